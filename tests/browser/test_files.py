"""Slice files, colour and voxel sizes."""

import json
import re

import numpy as np
import pytest
import tifffile
from user import (
    assert_matches_native,
    command_line,
    complaint_about,
    download,
    download_file,
    drop,
    pixels,
    save,
    steps,
)

VOLUME = steps((5, 20, 24))


def save_slices(folder, names, volume=VOLUME, **tiff_options):
    return [save(folder / name, image, **tiff_options) for name, image in zip(names, volume, strict=True)]


def test_slice_files_make_one_stack_in_the_order_of_their_numbers(page, tmp_path):
    for names in [
        [f"slice{z}.tif" for z in (8, 9, 10, 11, 12)],
        [f"z{z}.npy" for z in (1, 1.25, 1.5, 1.75, 2)],
        [f"scan1.{z}.TIF" for z in (8, 9, 10, 11, 12)],
    ]:
        paths = save_slices(tmp_path, names)
        drop(page, *[paths[z] for z in (2, 4, 0, 3, 1)])
        assert_matches_native(download(page, tmp_path), VOLUME, page, tmp_path)
        assert not page.inner_text("#notes")


def test_the_file_chooser_takes_several_files(page, tmp_path):
    page.set_input_files("#file", save_slices(tmp_path, [f"bone_{z:04}.tif" for z in range(5)]))
    assert download_file(page, tmp_path).name == "bone_denoised.tif"
    assert_matches_native(download(page, tmp_path), VOLUME, page, tmp_path)


def test_a_gap_in_the_numbering_and_a_file_that_is_no_slice_are_pointed_out(page, tmp_path):
    (tmp_path / "scan.log").write_text("no slice")
    drop(page, tmp_path / "scan.log", *save_slices(tmp_path, [f"s{z}.tif" for z in (1, 2, 3, 5, 6)]))
    assert_matches_native(download(page, tmp_path), VOLUME, page, tmp_path)
    assert all(name in page.inner_text("#notes") for name in ("scan.log", "s3.tif", "s5.tif"))


def test_a_slice_that_does_not_fit_the_stack_is_named(page, tmp_path):
    others = save_slices(tmp_path, ["s1.tif", "s2.tif"], VOLUME[:2])
    for name, odd, cause in [
        ("s3.tif", VOLUME[2, :19], "19×24.*20×24"),
        ("s3.tif", VOLUME[2].T, "24×20.*20×24"),
        ("s3.tif", VOLUME[2].astype(np.uint8), "uint8.*uint16"),
        ("s3.tif", VOLUME, "5 slices"),
        ("s3.npy", VOLUME[2], r"\.npy.*TIFF"),
    ]:
        assert re.search(f"{name}.*{cause}", complaint_about(page, *others, save(tmp_path / name, odd)))
    (tmp_path / "s3.tif").write_bytes(others[0].read_bytes()[:-10])
    assert re.search("s3.tif.*cut short", complaint_about(page, *others, tmp_path / "s3.tif"))


def coloured(shape):
    """The last axis holds the channels. The first is brighter than the others."""
    channels_first = steps((shape[-1], *shape[:-1]))
    channels_first[0] += 1000
    return np.moveaxis(channels_first, 0, -1).copy()


@pytest.mark.parametrize("suffix", ["npy", "tif"])
def test_a_short_last_axis_is_colour(page, suffix, tmp_path):
    shapes = [(200, 200, 3), (20, 24, 4), (5, 20, 24, 3)] + [(20, 24, 1), (20, 24, 2)] * (suffix == "npy")
    for shape in shapes:
        image = coloured(shape)
        assert not complaint_about(page, save(tmp_path / f"colour.{suffix}", image, photometric="rgb"))
        shown = pixels(page, "after")
        assert shown.shape[:2] == shape[-3:-1]
        assert shape[-1] < 3 or shown[..., 0].mean() > shown[..., 1].mean() + 50
        assert_matches_native(download(page, tmp_path), image, page, tmp_path, f"--axes={'ZYXC'[-len(shape) :]}")


def test_colour_in_fortran_order_and_in_slice_files_is_read_alike(page, tmp_path):
    volume = coloured((5, 20, 24, 3))
    slices = save_slices(tmp_path, [f"s{z}.npy" for z in range(5)], volume)
    for paths in [[save(tmp_path / "columns.npy", np.asfortranarray(volume))], slices]:
        assert not complaint_about(page, *paths)
        assert_matches_native(download(page, tmp_path), volume, page, tmp_path, "--axes=ZYXC")


def test_channels_that_a_tiff_stores_as_pages_are_not_taken_for_slices(page, tmp_path):
    path = save(tmp_path / "cells.tif", VOLUME, metadata={"axes": "CYX"})
    assert "channels" in complaint_about(page, path)


IMAGEJ = {"imagej": True, "resolution": (1 / 0.094, 1 / 0.125)}
OME = {"PhysicalSizeX": 0.094, "PhysicalSizeY": 0.125, "PhysicalSizeZ": 400, "PhysicalSizeZUnit": "nm"}
CALIBRATIONS = {
    "imagej": IMAGEJ | {"metadata": {"axes": "ZYX", "spacing": 0.4, "unit": "\\u00B5m"}},
    "imagej-two-units": IMAGEJ | {"metadata": {"axes": "ZYX", "spacing": 400, "unit": "um", "zunit": "nm"}},
    "ome": {"ome": True, "metadata": OME | {"axes": "ZYX"}},
    "json": {"metadata": {"axes": "ZYX", "spacing": [0.4, 0.125, 0.094], "unit": "um"}},
}


def assert_keeps_the_voxel_size(page, folder, spacing=(0.4, 0.125, 0.094)):
    path = download_file(page, folder)
    info = json.loads(command_line("info", "--json", path, folder=folder))
    sides = [side for side in info["spacing"] or [] if side is not None]
    assert sides == pytest.approx(spacing, rel=1e-6) and info["unit"] in ("µm", "um")
    with tifffile.TiffFile(path) as tiff:
        assert tiff.pages[0].resolution == pytest.approx((1 / 0.094, 1 / 0.125), rel=1e-6)
        return tiff.asarray()


def test_a_calibrated_tiff_is_denoised_with_its_voxel_size_and_keeps_it(page, tmp_path):
    for name, options in CALIBRATIONS.items():
        drop(page, save(tmp_path / f"{name}.tif", VOLUME, **options))
        result = assert_keeps_the_voxel_size(page, tmp_path)
        assert_matches_native(result, VOLUME, page, tmp_path, "--spacing=0.4,0.125,0.094")


def test_an_image_slice_files_and_colour_keep_their_voxel_size(page, tmp_path):
    options = IMAGEJ | {"metadata": {"spacing": 0.4, "unit": "um"}}
    slices = save_slices(tmp_path, [f"s{z}.tif" for z in range(5)], **options)
    drop(page, *slices)
    assert_keeps_the_voxel_size(page, tmp_path)
    drop(page, slices[0])
    assert_keeps_the_voxel_size(page, tmp_path, (0.125, 0.094))
    drop(page, save(tmp_path / "rgb.tif", coloured((20, 24, 3)).astype(np.uint8), **options))
    assert_keeps_the_voxel_size(page, tmp_path, (0.125, 0.094))


def test_imagejs_calibration_of_the_values_is_applied(page, tmp_path):
    metadata = {"axes": "ZYX", "cf": 0, "c0": -32768.0, "c1": 1.0}
    drop(page, save(tmp_path / "signed.tif", VOLUME + 32768, imagej=True, metadata=metadata))
    assert_matches_native(download(page, tmp_path), VOLUME, page, tmp_path)


def test_a_plain_tiff_keeps_its_resolution_tags(page, tmp_path):
    drop(page, save(tmp_path / "plain.tif", VOLUME, resolution=(2000, 1000), resolutionunit="CENTIMETER"))
    with tifffile.TiffFile(download_file(page, tmp_path)) as tiff:
        assert {(each.resolution, each.resolutionunit.name) for each in tiff.pages} == {((2000, 1000), "CENTIMETER")}


def test_a_unit_cannot_add_lines_to_the_downloads_header(page, tmp_path):
    metadata = {"axes": "ZYX", "spacing": [2, 1, 1], "unit": "um\nchannels=5"}
    drop(page, save(tmp_path / "odd.tif", VOLUME, metadata=metadata))
    with tifffile.TiffFile(download_file(page, tmp_path)) as tiff:
        assert tiff.is_imagej and tiff.imagej_metadata["spacing"] == 2 and "channels" not in tiff.imagej_metadata
