"""OME-TIFF: the XML decides which page of which file is which plane."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import tifffile
from command import copy, info, noise, read, run
from numpy.testing import assert_array_equal

SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
# Its axes are TCZYX.
VOLUME = noise(2, 2, 3, 6, 7)
PLANES = list(itertools.product(range(2), range(2), range(3)))


def ome(inner, uuid="none"):
    return f'<?xml version="1.0" encoding="UTF-8"?><OME xmlns="{SCHEMA}" UUID="urn:uuid:{uuid}">{inner}</OME>'


def image(inner, t=2, c=2, z=3, before=""):
    sizes = f'SizeX="7" SizeY="6" SizeZ="{z}" SizeC="{c}" SizeT="{t}"'
    spacing = 'PhysicalSizeX="0.5" PhysicalSizeY="0.5" PhysicalSizeZ="2000" PhysicalSizeZUnit="nm"'
    pixels = f'<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" {sizes} {spacing}>{inner}</Pixels>'
    return f'<Image ID="Image:0">{before}{pixels}</Image>'


def data(page, t=0, c=0, z=0, count=1, name=None):
    link = f'<UUID FileName="{name}.ome.tif">urn:uuid:{name}</UUID>' if name else ""
    return f'<TiffData IFD="{page}" FirstT="{t}" FirstC="{c}" FirstZ="{z}" PlaneCount="{count}">{link}</TiffData>'


def save(name, pages, xml):
    Path(name).parent.mkdir(exist_ok=True)
    tifffile.imwrite(name, pages, description=xml, metadata=None, photometric="minisblack")


def save_set(kind="embedded"):
    """A file for each stack."""
    stacks = {f"t{t}c{c}": (t, c) for t in range(2) for c in range(2)}
    whole = image("".join(data(0, t, c, count=3, name=name) for name, (t, c) in stacks.items()))
    home = {"companion": "set.companion.ome", "master": "t0c0.ome.tif"}.get(kind)
    for name, place in stacks.items():
        inner = whole if home in [None, f"{name}.ome.tif"] else f'<BinaryOnly MetadataFile="{home}" UUID="x"/>'
        save(f"set/{name}.ome.tif", VOLUME[place], ome(inner, name))
    if kind == "companion":
        Path("set", home).write_text(ome(whole))


def test_pages_in_any_order():
    order = np.random.default_rng(2).permutation(PLANES)
    xml = ome(image("".join(data(page, *plane) for page, plane in enumerate(order))))
    save("in.ome.tif", np.stack([VOLUME[tuple(plane)] for plane in order]), xml)
    assert_array_equal(tifffile.imread("in.ome.tif"), VOLUME)
    assert_array_equal(read("in.ome.tif"), VOLUME)
    assert (info("in.ome.tif")["axes"], info("in.ome.tif")["spacing"]) == ("TCZYX", [None, None, 2, 0.5, 0.5])


@pytest.mark.parametrize("listed", ["", "<TiffData/>", '<TiffData IFD="0"/>'])
def test_pages_that_are_not_listed_come_in_order(listed):
    save("in.ome.tif", VOLUME.reshape(-1, 6, 7), ome(image(listed)))
    assert_array_equal(read("in.ome.tif"), VOLUME)


@pytest.mark.parametrize("kind", ["embedded", "companion", "master"])
def test_any_file_of_a_set_or_its_folder_gives_it_all(kind):
    save_set(kind)
    for name in ["set", *Path("set").iterdir()]:
        assert_array_equal(read(name), VOLUME)


def test_renamed_files_are_found_by_their_uuids():
    save_set()
    for path in list(Path("set").iterdir()):
        path.rename(path.with_name(f"new {path.name}"))
    for name in ["set", "set/new t1c0.ome.tif"]:
        assert_array_equal(read(name), VOLUME)


def test_a_renamed_copy_is_read_and_not_its_original():
    xml = ome(image(data(0, count=3, name="old"), t=1, c=1), "old")
    save("old.ome.tif", VOLUME[0, 0], xml)
    save("new.ome.tif", VOLUME[1, 1], xml)
    assert_array_equal(read("new.ome.tif"), VOLUME[1, 1])


def test_slices_that_each_have_the_xml_of_a_set_that_is_gone():
    xml = ome(image("".join(data(0, z=z, name=f"old{z}") for z in range(3)), t=1, c=1), "old0")
    for z in range(3):
        save(f"new/{z}.tif", VOLUME[0, 0, z], xml)
    assert_array_equal(read("new"), VOLUME[0, 0])


def test_missing_files_are_named():
    save_set()
    Path("set/t1c1.ome.tif").unlink()
    assert "t1c1.ome.tif" in copy("set", "out.npy")
    assert_array_equal(np.load("out.npy"), VOLUME[0])
    save("lone.ome.tif", VOLUME[0, 0], ome('<BinaryOnly MetadataFile="gone.companion.ome" UUID="x"/>'))
    assert "gone.companion.ome" in copy("lone.ome.tif", "out.npy")


def test_a_hole_is_refused():
    listed = "".join(data(page, *plane) for page, plane in enumerate(PLANES) if page != 1)
    save("in.ome.tif", VOLUME.reshape(-1, 6, 7), ome(image(listed)))
    assert "no whole volume" in run("info", "in.ome.tif", code=1).stderr


def test_a_file_for_each_position_gives_its_own_series():
    whole = "".join(image(data(0, count=3, name=f"pos{index}"), t=1, c=1) for index in range(2))
    for index in range(2):
        save(f"set/pos{index}.ome.tif", VOLUME[0, index], ome(whole, f"pos{index}"))
    assert_array_equal(read("set/pos1.ome.tif"), VOLUME[0, 1])
    assert "--dataset '1'" in run("info", "set", code=1).stderr
    assert_array_equal(read("set", "--dataset", "1"), VOLUME[0, 1])


def test_folders_of_files_that_name_no_others():
    for index in range(3):
        save(f"z/{index}.ome.tif", VOLUME[0, 0, index], ome(image(data(0), t=1, c=1, z=1)))
        save(f"t/{index}.ome.tif", VOLUME[0, 0, index], ome(image(data(0, t=index), t=3, c=1, z=1)))
    assert (info("z")["axes"], info("z")["spacing"], info("t")["axes"]) == ("ZYX", [2, 0.5, 0.5], "TYX")
    assert_array_equal(read("t"), VOLUME[0, 0])


def test_series_are_chosen_by_number_or_name():
    with tifffile.TiffWriter("in.ome.tif") as file:
        file.write(noise(5, 6, 7), metadata={"axes": "ZYX", "Name": "left"})
        file.write(noise(2, 8, 9), metadata={"axes": "TYX", "Name": "right"})
    assert "--dataset '1'  2×8×9 (TYX)  right" in run("info", "in.ome.tif", code=1).stderr
    assert_array_equal(read("in.ome.tif", "--dataset", "0"), noise(5, 6, 7))
    assert_array_equal(read("in.ome.tif", "--dataset", "right"), noise(2, 8, 9))


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("flags", [0, 1])
def test_a_pyramid_with_a_thumbnail(is_first, flags):
    array = noise(5, 32, 48)
    with tifffile.TiffWriter("in.ome.tif") as file:
        for is_thumbnail in [is_first, not is_first]:
            if is_thumbnail:
                file.write(noise(4, 6, 3, dtype="uint8"), photometric="rgb", subfiletype=flags)
                continue
            file.write(array, subifds=2, metadata={"axes": "ZYX"})
            for step in [2, 4]:
                file.write(array[:, ::step, ::step], subfiletype=1)
    assert_array_equal(read("in.ome.tif"), array)


def test_the_instrument_and_the_planes_are_kept():
    channels = "".join(f'<Channel ID="Channel:0:{c}" Name="c{c}" EmissionWavelength="{500 + c}"/>' for c in range(2))
    planes = "".join(f'<Plane TheT="{t}" TheC="{c}" TheZ="{z}" DeltaT="{t + z}"/>' for t, c, z in PLANES)
    instrument = '<Instrument ID="Instrument:0"><Objective ID="Objective:0" LensNA="1.4"/></Instrument>'
    before = '<AcquisitionDate>2020-01-02T03:04:05</AcquisitionDate><ObjectiveSettings ID="Objective:0"/>'
    xml = ome(instrument + image(channels + data(0, count=12) + planes, before=before))
    save("in.ome.tif", VOLUME.reshape(-1, 6, 7), xml)
    assert "warning" not in copy("in.ome.tif", "out.ome.tif")
    with tifffile.TiffFile("out.ome.tif") as file:
        found = tifffile.xml2dict(file.ome_metadata)["OME"]
    given = tifffile.xml2dict(xml)["OME"]
    assert found["Instrument"] == given["Instrument"]
    assert found["Image"]["AcquisitionDate"] == given["Image"]["AcquisitionDate"]
    assert found["Image"]["Pixels"]["Plane"] == given["Image"]["Pixels"]["Plane"]
    assert [channel["EmissionWavelength"] for channel in found["Image"]["Pixels"]["Channel"]] == [500, 501]
    assert "times and positions" in copy("in.ome.tif", "crop.ome.tif", "--region", "0:2,:,:")
    assert "instrument" in copy("in.ome.tif", "out.tif")


def test_xml_that_cannot_be_parsed_is_named():
    save("in.ome.tif", VOLUME[0, 0], ome("<Image>"))
    assert "OME-XML cannot be parsed" in copy("in.ome.tif", "out.npy")


def test_axes_that_do_not_end_in_a_page_are_reordered_with_their_spacing():
    np.save("in.npy", noise(9, 8, 2, 7))
    options = ["--axes", "XYCZ", "--spacing", "1,2,3", "--weight", "300", "--iterations", "4"]
    run("denoise", "in.npy", "plain.npy", *options)
    assert "in the order CZYX" in run("denoise", "in.npy", "out.ome.tif", *options).stderr
    assert_array_equal(tifffile.imread("out.ome.tif"), np.load("plain.npy").transpose(2, 3, 1, 0))
    assert info("out.ome.tif")["spacing"] == [None, 3, 2, 1]
