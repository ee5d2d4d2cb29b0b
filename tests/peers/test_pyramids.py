"""The OME-Zarr that we write, as ome-zarr-models and zarr see it."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from command import contents, copy, info, noise, read, run, write
from numpy.testing import assert_allclose, assert_array_equal
from ome_zarr_models import v04, v05

VERSIONS = {"0.4": v04.Image, "0.5": v05.Image}


def validated(name, version):
    """The image's attributes, and the values of each level."""
    group = zarr.open_group(name, mode="r")
    with warnings.catch_warnings(action="error"):
        VERSIONS[version].from_zarr(group)
    attributes = group.attrs["ome"] if version == "0.5" else group.attrs.asdict()
    return attributes, [group[level["path"]][...] for level in attributes["multiscales"][0]["datasets"]]


def halved(values, shape):
    factors = [1 if fine == coarse else 2 for fine, coarse in zip(values.shape, shape, strict=True)]
    padded = np.full(np.multiply(shape, factors), np.nan)
    padded[tuple(map(slice, values.shape))] = values
    with warnings.catch_warnings(action="ignore"):
        means = np.nanmean(padded.reshape(np.ravel([shape, factors], "F")), axis=tuple(range(1, 2 * len(shape), 2)))
    return (means if values.dtype.kind == "f" else np.rint(means)).astype(values.dtype)


def with_channels(name, values):
    write(values, name, "--axes", "CZYX", "--levels", "2", "--ome-zarr-version", "0.4")
    window = {"min": 0, "max": 65535, "start": 10, "end": 900}
    channels = [{"label": label, "color": colour, "window": window} for label, colour in CHANNELS]
    zarr.open_group(name, mode="r+").attrs["omero"] = {"channels": channels}


CHANNELS = [('DAPI <"&µ">', "0000FF"), ("GFP", "00FF80")]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_each_level_is_the_mean_of_the_one_before_at_any_budget(version, dtype):
    values = noise(2, 21, 261, 303, dtype=dtype)
    if dtype == "float32":
        values[0, :4, :9, 5:40] = np.nan
    options = [
        "--axes",
        "CZYX",
        "--spacing",
        "2,0.5,0.5",
        "--nan",
        "keep",
        "--levels",
        "4",
        "--ome-zarr-version",
        version,
    ]
    write(values, "a.ome.zarr", *options)
    attributes, levels = validated("a.ome.zarr", version)
    assert [level.shape[1:] for level in levels] == [(21, 261, 303), (21, 131, 152), (21, 66, 76), (11, 33, 38)]
    assert_array_equal(levels[0], values)
    for finer, level in zip(levels, levels[1:], strict=False):
        assert_allclose(level, halved(finer, level.shape), rtol=1e-7)
    scale, shift = attributes["multiscales"][0]["datasets"][3]["coordinateTransformations"]
    assert (scale["scale"], shift["translation"]) == ([1, 4, 4, 4], [0, 1, 1.75, 1.75])
    assert info("a.ome.zarr", "--dataset", "3")["spacing"] == [None, 4, 4, 4]

    write(values, "b.ome.zarr", *options, "--host-memory", "8MiB", "--threads", "1")
    assert contents("a.ome.zarr") == contents("b.ome.zarr")


@pytest.mark.parametrize("version", VERSIONS)
def test_channels_and_levels_go_from_store_to_store_and_follow_a_crop(version):
    with_channels("in.ome.zarr", noise(2, 4, 20, 30))
    assert "warning" not in copy("in.ome.zarr", "out.ome.zarr", "--ome-zarr-version", version)
    attributes, levels = validated("out.ome.zarr", version)
    channels = attributes["omero"]["channels"]
    assert [(channel["label"], channel["color"]) for channel in channels] == CHANNELS
    assert (len(levels), channels[1]["window"]["start"], channels[1]["window"]["end"]) == (2, 10, 900)

    copy("in.ome.zarr", "out.ome.zarr", "--ome-zarr-version", version, "--region", "1,:,:,:", "--levels", "1")
    attributes, levels = validated("out.ome.zarr", version)
    assert ([channel["label"] for channel in attributes["omero"]["channels"]], len(levels)) == (["GFP"], 1)
    assert not Path("out.ome.zarr/1").exists()


def test_an_images_name_and_its_other_settings_for_a_viewer_are_kept():
    with_channels("in.ome.zarr", noise(2, 4, 20, 30))
    attributes = zarr.open_group("in.ome.zarr", mode="r+").attrs
    omero = {**attributes["omero"], "name": "Embryo 7", "rdefs": {"defaultZ": 3}}
    omero["channels"][0] |= {"active": False, "inverted": True, "window": {"min": 0, "max": 4095, "start": 1, "end": 2}}
    omero["channels"][1] |= {"active": True, "inverted": False}
    attributes.update(omero=omero, multiscales=[{**attributes["multiscales"][0], "name": "Embryo 7"}])
    copy("in.ome.zarr", "out.ome.zarr")
    written = validated("out.ome.zarr", "0.5")[0]
    assert (written["multiscales"][0]["name"], written["omero"]) == ("Embryo 7", omero)


def test_a_colour_picture_stays_in_colour():
    tifffile.imwrite("in.tif", noise(5, 20, 30, 3, dtype="uint8"), photometric="rgb")
    copy("in.tif", "out.ome.zarr")
    channels = validated("out.ome.zarr", "0.5")[0]["omero"]["channels"]
    assert [channel["color"] for channel in channels] == ["FF0000", "00FF00", "0000FF"]


def test_tifffile_finds_the_channels_of_a_store_and_they_come_back():
    with_channels("in.ome.zarr", noise(2, 4, 20, 30))
    assert "coarser levels" in copy("in.ome.zarr", "out.ome.tif")
    with tifffile.TiffFile("out.ome.tif") as file:
        found = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]["Channel"]
    assert [(channel["Name"], f"{channel['Color'] % 2**32:08X}"[:6]) for channel in found] == CHANNELS
    copy("out.ome.tif", "back.ome.zarr")
    channels = validated("back.ome.zarr", "0.5")[0]["omero"]["channels"]
    assert [(channel["label"], channel["color"], channel["window"]["end"]) for channel in channels] == [
        (*channel, 900) for channel in CHANNELS
    ]


def test_a_format_with_no_place_for_channels_names_what_it_drops():
    with_channels("in.ome.zarr", noise(2, 4, 20, 30))
    zarr.create_group("in.ome.zarr/labels", zarr_format=2)
    messages = copy("in.ome.zarr", "out.npy")
    assert all(words in messages for words in ["channel names", "colours", "display ranges", "levels", "label images"])


@pytest.mark.parametrize("axes", ["ZCYX", "ZYXC", "ZTYX"])
def test_axes_are_put_in_the_formats_order_whole_or_in_parts(axes):
    values = noise(70, 6, 66, 130) if axes != "ZYXC" else noise(70, 66, 130, 6)
    np.save("in.npy", values)
    options = ["--axes", axes, "--spacing", "3,2,1", "--iterations", "2", "--weight", "50"]
    run("denoise", "in.npy", "plain.npy", *options)
    run("denoise", "in.npy", "whole.ome.zarr", *options, "--levels", "2", "--preview", "whole.png")
    expected = np.moveaxis(np.load("plain.npy"), axes.index(axes.strip("ZYX")), 0)
    assert_array_equal(validated("whole.ome.zarr", "0.5")[1][0], expected)
    assert info("whole.ome.zarr")["spacing"] == [None, 3, 2, 1]
    run("denoise", "in.npy", "whole.ome.zarr", *options, "--levels", "2", "--preview", "read.png", "--resume")
    assert contents("read.png") == contents("whole.png")

    for part in [2, 0, 3, 1]:
        run("denoise", "in.npy", "parts.ome.zarr", *options, "--levels", "2", "--part", f"{part}/4")
    assert contents("parts.ome.zarr") == contents("whole.ome.zarr")


def test_automatic_levels_end_at_256_and_bad_counts_are_refused():
    values = noise(600, 20)
    write(values, "a.ome.zarr", "--levels", "auto")
    assert [level.shape for level in validated("a.ome.zarr", "0.5")[1]] == [(600, 20), (300, 10), (150, 5)]
    assert "11 levels" in copy("source.npy", "a.ome.zarr", "--levels", "12", code=2)
    assert "1 or more" in copy("source.npy", "a.ome.zarr", "--levels", "0", code=2)
    assert "0.4 or 0.5" in copy("source.npy", "a.ome.zarr", "--ome-zarr-version", "0.3", code=2)
    assert ".ome.zarr" in copy("source.npy", "a.zarr", "--levels", "2", code=2)
    assert_array_equal(read("a.ome.zarr"), values)


def test_force_replaces_our_pyramids_and_nobody_elses():
    for version in ["0.4", "0.5", "0.4"]:
        write(noise(8, 8, 8), "a.ome.zarr", "--levels", "3", "--ome-zarr-version", version)
        assert len(validated("a.ome.zarr", version)[1]) == 3
    group = zarr.open_group("a.ome.zarr", mode="r+")
    group.attrs["multiscales"] = [{**group.attrs["multiscales"][0], "metadata": {}}]
    assert "never replaced" in copy("source.npy", "a.ome.zarr", code=1)


@pytest.mark.parametrize("name", ["out.zarr", "out.ome.zarr"])
def test_attributes_go_from_store_to_store_and_packed_values_are_unpacked(name):
    stored = noise(4, 5, 6, dtype="int16")
    attributes = {"scale_factor": 0.5, "add_offset": 3, "energy": {"keV": 30}, "center": 2, "PatientName": "Doe^J"}
    zarr.create_array("in.zarr", data=stored, attributes=attributes)
    assert "identify a person" in copy("in.zarr", name)
    array = zarr.open_array(f"{name}/0" if "ome" in name else name)
    assert_array_equal(array[...], stored * 0.5 + 3)
    assert {key: array.attrs[key] for key in attributes if key in array.attrs} == {"energy": {"keV": 30}, "center": 2}
    assert "own grid" in copy("in.zarr", name, "--region", "1:,:,:")
    assert "Zarr attributes (energy, center)" in copy("in.zarr", "out.npy")
