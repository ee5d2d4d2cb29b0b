"""TIFF's codecs and tags, ImageJ's and tifffile's dialects, and what a .tif keeps."""

import json

import imagecodecs
import numpy as np
import pytest
import tifffile
from command import copy, info, noise, read, run, write
from numpy.testing import assert_allclose, assert_array_equal

GREY = {"photometric": "minisblack"}


def ramp(*colour):
    return np.outer(colour, np.arange(256)).astype("uint8")


def imagej(name, array, axes="ZYX", **metadata):
    tifffile.imwrite(name, array, imagej=True, metadata={"axes": axes, **metadata})


@pytest.mark.parametrize("cut", [{"rowsperstrip": 16}, {"tile": (16, 32)}], ids=["strips", "tiles"])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint16", {"compression": "zstd"}),
        ("int16", {"compression": "zstd", "predictor": True, "byteorder": ">"}),
        ("float32", {"compression": "zstd", "predictor": True}),
        ("uint8", {"compression": "png"}),
        ("uint16", {"compression": "png"}),
        ("uint16", {"compression": "jpeg2000"}),
        ("int16", {"compression": "jpeg2000"}),
        ("uint8", {"compression": "jpeg", "compressionargs": {"lossless": True}}),
        ("uint16", {"compression": "jpeg", "compressionargs": {"lossless": True}}),
    ],
)
def test_codecs(dtype, options, cut):
    array = noise(2, 37, 45, dtype=dtype) - (2000 if dtype == "int16" else 0)
    tifffile.imwrite("in.tif", array, **GREY, **options, **cut)
    assert_array_equal(read("in.tif"), array, strict=True)


@pytest.mark.parametrize("compression", ["png", "jpeg2000", "zstd"])
def test_codecs_with_colours(compression):
    array = noise(2, 20, 30, 3, dtype="uint8")
    tifffile.imwrite("in.tif", array, photometric="rgb", compression=compression)
    assert_array_equal(read("in.tif"), array)


def test_jpeg_ls_and_a_blank_page_of_zstandard():
    array = noise(2, 20, 30)
    strips = (imagecodecs.jpegls_encode(page) for page in array)
    tifffile.imwrite("in.tif", strips, shape=array.shape, dtype=array.dtype, compression="jpeg", rowsperstrip=20)
    assert_array_equal(read("in.tif"), array)
    tifffile.imwrite("blank.tif", np.zeros((1500, 1500), "uint8"), compression="zstd", rowsperstrip=1500)
    assert not read("blank.tif").any()


@pytest.mark.parametrize(("compression", "name"), [("jpeg", "lossy JPEG"), ("lzma", "LZMA")])
def test_other_codecs_are_named(compression, name):
    tifffile.imwrite("in.tif", noise(20, 30, dtype="uint8"), compression=compression)
    assert name in run("info", "in.tif", code=1).stderr


@pytest.mark.parametrize("options", [{}, {"truncate": True, "byteorder": ">"}, {"compression": "zlib"}])
def test_imagej_signed_values_are_plain_int16(options):
    stored = noise(5, 40, 50) + 31000
    calibration = {"cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "HU", "min": 31768, "max": 33768}
    tifffile.imwrite("in.tif", stored, imagej=True, metadata={"axes": "ZYX", **calibration}, **options)
    values = (stored.astype(int) - 32768).astype("int16")
    assert (info("in.tif")["dtype"], info("in.tif")["scaled_dtype"]) == ("int16", None)
    assert_array_equal(read("in.tif"), values, strict=True)
    assert "ImageJ will not" not in copy("in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert_array_equal(file.asarray(), values, strict=True)
        # ImageJ's display range is in its own unsigned values.
        assert [file.imagej_metadata[key] for key in ["min", "max", "vunit"]] == [31768, 33768, "HU"]
    assert_array_equal(read("out.tif"), values, strict=True)


@pytest.mark.parametrize(
    ("calibration", "function"),
    [
        ({"cf": 0, "c0": -1.5, "c1": 0.25}, lambda x: 0.25 * x - 1.5),
        ({"cf": 0, "c0": -50, "c1": 1, "zeroclip": "true"}, lambda x: np.maximum(x - 50, 0)),
        ({"cf": 1, "c0": 1, "c1": 2, "c2": 0.5}, lambda x: 1 + 2 * x + 0.5 * x * x),
        ({"cf": 4, "c0": 2, "c1": 0.01}, lambda x: 2 * np.exp(0.01 * x)),
        ({"cf": 7, "c0": 1, "c1": 2, "c2": 30, "c3": 9}, lambda x: 9 - 8 / (1 + (x / 30) ** 2)),
        ({"cf": 21}, lambda x: np.log10(255 / np.maximum(x, 0.5))),
    ],
)
def test_imagej_calibration_functions(calibration, function):
    stored = noise(5, 40, 50, dtype="uint8")
    imagej("in.tif", stored, vunit="OD", **calibration)
    assert_allclose(read("in.tif"), function(stored.astype(float)), rtol=1e-6)


def test_an_unknown_calibration_is_named_and_each_slice_has_its_own(tmp_path):
    imagej("in.tif", noise(5, 6, 7), cf=19, c0=1, c1=2)
    assert "calibration function 19" in copy("in.tif", "out.npy")
    (tmp_path / "slices").mkdir()
    for z in range(3):
        imagej(f"slices/{z}.tif", noise(6, 7), "YX", cf=0, c0=-1000 * z, c1=1, vunit="HU")
    assert_array_equal(read("slices"), [noise(6, 7).astype(int) - 1000 * z for z in range(3)])


def test_imagej_colour_stacks():
    array = noise(5, 6, 7, 3, dtype="uint8")
    imagej("in.tif", array, "ZYXS", unit="mm", spacing=2)
    assert "warning" not in copy("in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert (file.series[0].axes, file.imagej_metadata["spacing"]) == ("ZYXS", 2)
        assert_array_equal(file.asarray(), array)
    # ImageJ counts the colours of a 48-bit picture as channels.
    deep = noise(6, 7, 3)
    tifffile.imwrite("deep.tif", deep, photometric="rgb", description="ImageJ=1.53t\nchannels=3\n", metadata=None)
    assert_array_equal(read("deep.tif"), deep)


@pytest.mark.parametrize("order", "<>")
def test_channels_pass_through_every_kind_of_tiff(order):
    array, names = noise(5, 2, 6, 7), ['DAPI <"µ">', "GFP&co"]
    shown = {"mode": "composite", "LUTs": [ramp(0, 0, 1), ramp(1, 1, 0)], "Ranges": (10.0, 300.0, 20.0, 400.5)}
    metadata = {"axes": "ZCYX", "Labels": names * 5, **shown}
    tifffile.imwrite("in.tif", array, imagej=True, metadata=metadata, byteorder=order)
    copy("in.tif", "a.ome.tif")
    with tifffile.TiffFile("a.ome.tif") as file:
        channels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]["Channel"]
    assert [(one["Name"], one["Color"]) for one in channels] == [(names[0], 65535), (names[1], -65281)]
    copy("a.ome.tif", "b.tif", "--dtype", "f64")
    copy("b.tif", "out.tif", "--dtype", "u16")
    with tifffile.TiffFile("out.tif") as file:
        found = file.imagej_metadata
        assert_array_equal(file.asarray(), array)
    assert (found["mode"], found["Ranges"], found["Labels"]) == ("composite", shown["Ranges"], names * 5)
    assert_array_equal(found["LUTs"], shown["LUTs"])


def test_a_composite_with_no_tables_has_imagej_s_own_colours():
    imagej("in.tif", noise(5, 2, 6, 7), "ZCYX", mode="color")
    copy("in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert file.imagej_metadata["mode"] == "color"
        assert_array_equal(file.imagej_metadata["LUTs"], [ramp(1, 0, 0), ramp(0, 1, 0)])


def test_imagej_s_other_fields_are_kept_or_named():
    fire = np.clip(3 * np.arange(256) - [[0], [255], [510]], 0, 255).astype("uint16") * 257
    labels = [f"depth {z}" for z in range(5)]
    metadata = {"axes": "ZYX", "Labels": labels, "Info": "objective = 40x", "fps": 7}
    array = noise(5, 6, 7, dtype="uint8")
    tifffile.imwrite("in.tif", array, imagej=True, colormap=fire, metadata=metadata, datetime="2020:01:02 03:04:05")
    assert "warning" not in copy("in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert [file.imagej_metadata[key] for key in ["Labels", "Info", "fps"]] == [labels, "objective = 40x", 7]
        assert_array_equal(file.pages[0].colormap, fire)
        assert file.pages[0].tags["DateTime"].value == "2020:01:02 03:04:05"
    assert "slice labels" in copy("in.tif", "crop.tif", "--region", "1:3,:,:")
    assert "colour tables" in copy("in.tif", "out.ome.tif")


def test_a_patient_s_details_are_not_copied(tmp_path):
    header = "0010,0010  Patient's Name: Doe^Jane"
    imagej("in.tif", noise(5, 6, 7), Info=header, Labels=[f"IM{z}\n{header}" for z in range(5)], patient="Doe")
    copy("in.tif", "out.tif")
    assert b"Doe" not in (tmp_path / "out.tif").read_bytes().replace(b"\0", b"")


@pytest.mark.parametrize(
    ("resolution", "unit", "spacing"),
    [
        ((2000, 1000), "centimeter", [10, 5]),
        ((2540, 2540), "inch", [10, 10]),
        ((72, 72), "inch", None),
        ((300, 300), "inch", None),
        ((37.8, 37.8), "centimeter", None),
        ((1, 1), "centimeter", None),
        ((2, 4), "none", None),
    ],
)
def test_resolution_tags(resolution, unit, spacing):
    tifffile.imwrite("in.tif", noise(6, 7), resolution=resolution, resolutionunit=unit)
    assert (info("in.tif")["spacing"], info("in.tif")["unit"]) == (spacing, spacing and "µm")


@pytest.mark.parametrize(("shape", "axes"), [((5, 6, 7), "ZYX"), ((5, 2, 6, 7), "ZCYX")])
def test_a_pixel_size_is_kept_and_no_slice_spacing_is_invented(shape, axes):
    tifffile.imwrite("in.tif", noise(*shape), resolution=(2000, 1000), resolutionunit=3, metadata={"axes": axes})
    assert "no slice spacing" in copy("in.tif", "a.tif")
    copy("a.tif", "b.ome.tif")
    assert [info(name)["spacing"] for name in ["in.tif", "a.tif", "b.ome.tif"]] == [None] * 3
    with tifffile.TiffFile("b.ome.tif") as file:
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
    assert [pixels.get(f"PhysicalSize{letter}") for letter in "XYZ"] == [5, 10, None]


def test_a_printer_s_resolution_that_imagej_saved_is_no_calibration():
    tifffile.imwrite("in.tif", noise(5, 6, 7), imagej=True, resolution=(300, 300), metadata={"unit": "inch"})
    assert info("in.tif")["spacing"] is None


@pytest.mark.parametrize("name", ["out.tif", "out.ome.tif", "out/"])
def test_white_is_zero_is_written_back(name):
    tifffile.imwrite("in.tif", noise(5, 6, 7), photometric="miniswhite")
    copy("in.tif", name)
    assert_array_equal(read(name), noise(5, 6, 7))
    with tifffile.TiffFile(name.replace("/", "/slice_0003.tif")) as file:
        assert file.pages[0].photometric == tifffile.PHOTOMETRIC.MINISWHITE


@pytest.mark.parametrize("options", [{}, {"truncate": True}, {"compression": "zlib"}])
@pytest.mark.parametrize(("axes", "inner"), [("ZYX", ()), ("TZYX", (2,)), ("ZCYX", (2,))])
def test_slabs_that_were_appended_are_joined(axes, inner, options):
    array = noise(11, *inner, 6, 7)
    for start in [0, 5, 10]:
        tifffile.imwrite("in.tif", array[start : start + 5], append=True, metadata={"axes": axes}, **GREY, **options)
    assert "appended" in copy("in.tif", "out.npy")
    assert info("in.tif")["axes"] == axes
    assert_array_equal(read("in.tif"), array)
    assert_array_equal(read("in.tif", "--dataset", "1"), array[5:10])


def test_pages_that_were_appended_to_an_imagej_stack():
    array = noise(4, 2, 6, 7)
    imagej("in.tif", array[:3], "ZCYX", unit="mm", spacing=2)
    tifffile.imwrite("in.tif", array[3], append="force", metadata=None)
    assert_array_equal(read("in.tif"), array)
    assert info("in.tif")["spacing"] == [2, None, 1, 1]


def test_series_of_other_sizes_are_chosen():
    tifffile.imwrite("in.tif", noise(5, 6, 7))
    tifffile.imwrite("in.tif", noise(2, 8, 9), append=True)
    assert "--dataset '1'  2 pages of 8×9" in run("info", "in.tif", code=1).stderr
    assert_array_equal(read("in.tif", "--dataset", "1"), noise(2, 8, 9))


@pytest.mark.parametrize(
    ("tag", "word"),
    [((34361, "B", 8, b"12345678"), "FluoView"), ((33445, "I", 1, 2), "GEL"), ((274, "H", 1, 4), "Orientation")],
)
def test_other_dialects_are_named(tag, word):
    tifffile.imwrite("in.tif", noise(5, 6, 7), extratags=[tag], metadata=None)
    assert word in copy("in.tif", "out.npy")


@pytest.mark.parametrize(
    ("dtype", "axes", "warns"),
    [
        ("int16", "ZCYX", False),
        ("float32", "TZYX", False),
        ("uint16", "CZYX", True),
        ("uint16", "ZYXC", True),
        ("float64", "ZCYX", True),
        ("int8", "ZCYX", True),
    ],
)
def test_a_tif_suits_imagej_or_the_run_warns(dtype, axes, warns):
    array = noise(2, 5, 6, 7, dtype=dtype)
    assert (".ome.tif" in write(array, "out.tif", "--axes", axes)) == warns
    with tifffile.TiffFile("out.tif") as file:
        assert file.is_imagej != warns
        assert_array_equal(file.asarray(), array)


@pytest.mark.parametrize(("name", "dtype"), [("a.tif", "u16"), ("b.tif", "f64"), ("c.ome.tif", "u16")])
def test_other_readers_find_the_provenance(name, dtype):
    source = "images=9 & é.npy"
    np.save(source, noise(5, 6, 7))
    copy(source, name, "--dtype", dtype)
    assert_array_equal(read(name), noise(5, 6, 7))
    with tifffile.TiffFile(name) as file:
        if file.is_ome:
            annotations = tifffile.xml2dict(file.ome_metadata)["OME"]["StructuredAnnotations"]
            record = json.loads(annotations["MapAnnotation"]["Value"]["M"]["value"])
        elif file.is_imagej:
            record = json.loads(file.imagej_metadata["stillvox_provenance"])
        else:
            record = file.shaped_metadata[0]["stillvox_provenance"]
    assert record["input"] == source
