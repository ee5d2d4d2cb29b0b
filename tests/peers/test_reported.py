"""Small files from the test data that show situations which people have reported, each with its right outcome."""

import json
import os
from pathlib import Path

import mrcfile
import nibabel
import nrrd
import numpy as np
import pytest
import tifffile
import zarr
from command import copy, info, read, run
from numpy.testing import assert_allclose, assert_array_equal

INPUTS = Path(os.environ.get("STILLVOX_TEST_DATA", "")).resolve() / "inputs"
if not (INPUTS / "expected.json").is_file() and not os.environ.get("STILLVOX_TEST_STRICT"):
    pytest.skip("STILLVOX_TEST_DATA does not name the test data", allow_module_level=True)
ENTRIES = json.loads((INPUTS / "expected.json").read_text(encoding="utf-8"))


def check_volume(path, args, expected):
    # `info` takes the choice of a dataset, but no axes.
    said = info(path, *(args if "--dataset" in args else []))
    assert (said["shape"], said["axes"], said["unit"]) == (expected["shape"], expected["axes"], expected["unit"])
    assert said["spacing"] == (expected["spacing"] and pytest.approx(expected["spacing"]))
    assert expected["dtype"] == (said["scaled_dtype"] or said["dtype"])
    values = read(path, *args)
    assert (list(values.shape), values.dtype.name) == (expected["shape"], expected["dtype"])
    values = values.astype(float)
    assert values.mean() == pytest.approx(expected["mean"], abs=1e-4)
    assert_allclose(values.mean(axis=(-2, -1)).ravel(), expected["plane_means"], atol=1e-3)
    for sample in expected["samples"]:
        assert values[tuple(sample["index"])] == pytest.approx(sample["value"], abs=1e-3)
    if "origin" in expected:
        copy(path, "placed.nrrd", *args)
        header = nrrd.read_header("placed.nrrd")
        steps = header["space directions"]
        assert_allclose(header["space origin"], expected["origin"])
        directions = [expected["directions"][axis] for axis in "xyz"]
        assert_allclose(steps / np.linalg.norm(steps, axis=1, keepdims=True), directions, atol=1e-6)


def tiff_fields(name, source):
    with tifffile.TiffFile(name) as file:
        page, imagej = file.pages[0], file.imagej_metadata or {}
        fields = {"imagej": imagej}
        unit = {"um": 1, "micron": 1, "mm": 1e3, "cm": 1e4}.get(imagej.get("unit"))
        if micrometres := unit or {2: 25400, 3: 1e4}.get(page.resolutionunit):
            fields["pixel_size_um"] = {axis: micrometres / n for axis, n in zip("xy", page.resolution, strict=True)}
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            assert_array_equal(file.asarray(), tifffile.imread(source))
            fields["photometric"] = "miniswhite, or else inverted values"
        colours = {(255, 0, 0): "red", (0, 255, 0): "green", (0, 0, 255): "blue"}
        fields["luts"] = [colours[tuple(lut[:, -1])] for lut in imagej.get("LUTs", [])]
        if file.is_ome:
            channels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]["Channel"]
            fields["channel_names"] = [channel.get("Name") for channel in channels]
        return fields


def zarr_fields(name, source):
    group = zarr.open_group(name, mode="r")
    attributes = group.attrs.get("ome", group.attrs)
    pyramid = attributes["multiscales"][0]
    return {
        "axes": "".join(axis["name"] for axis in pyramid["axes"]),
        "shape": list(group[pyramid["datasets"][0]["path"]].shape),
        "levels": len(pyramid["datasets"]),
        "channel_names": [channel.get("label") for channel in attributes.get("omero", {}).get("channels", [])],
    }


def nifti_fields(name, source):
    header = nibabel.load(name).header
    numbers = {key: float(value) for key, value in header.items() if value.ndim == 0 and value.dtype.kind in "iuf"}
    return {**numbers, "pixdim[4]": float(header["pixdim"][4]), "time_unit": header.get_xyzt_units()[1]}


def mrc_fields(name, source):
    with mrcfile.open(name) as file:
        return {key: float(file.header[key]) for key in ["dmin", "dmax", "dmean"]}


FIELDS = {".tif": tiff_fields, ".zarr": zarr_fields, ".nii": nifti_fields, ".mrc": mrc_fields}


def assert_holds(found, expected):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    else:
        assert found == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["path"].split("/")[0])
def test_a_reported_file_has_its_right_outcome(entry):
    path, args, output = INPUTS / entry["path"], entry["args"], entry.get("output", "out.npy")
    ran = run("denoise", path, output, "--weight", "0", *args, code=None if "message" in entry else 0)
    # The input's own name must not pass for a message about it.
    messages = ran.stderr.replace(str(path), "")
    if "message" in entry and not ("volume" in entry and ran.returncode == 0):
        assert "warning:" in messages or "error:" in messages
        assert all(word in messages for word in entry["message"]), messages
    elif "volume" in entry:
        check_volume(path, args, entry["volume"])
    if "written" in entry:
        assert_holds(FIELDS[Path(output).suffix](output, path), entry["written"])
