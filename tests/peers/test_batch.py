"""`stillvox batch`"""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from command import contents, info, noise, run, write


@pytest.fixture(autouse=True)
def cohort(folder):
    for name, top in [("a.nii.gz", 100), ("b.ome.tif", 400), ("c.ome.zarr", 1600)]:
        write(noise(6, 20, 24, top=top), name)


def batch(*words, code=0):
    return json.loads(run("batch", *words, "--json", code=code).stdout)["files"]


def test_it_goes_on_past_a_bad_file_and_then_does_only_what_is_left():
    Path("bad\x1b.npy").write_bytes(b"no volume")
    inputs = ["a.nii.gz", "bad\x1b.npy", "absent.tif", "b.ome.tif", "c.ome.zarr/", "--into", "out/clean"]
    rows = batch(*inputs, code=1)
    assert [row["status"] for row in rows] == ["done", "failed", "failed", "done", "done"]
    assert "absent.tif" in rows[2]["error"]
    assert sorted(os.listdir("out/clean")) == ["a.nii.gz", "b.ome.tif", "c.ome.zarr"]
    run("denoise", "b.ome.tif", "alone.ome.tif")
    assert contents("alone.ome.tif") == contents("out/clean/b.ome.tif")

    np.save("bad\x1b.npy", noise(6, 20, 24))
    table = run("batch", *inputs, code=1).stdout
    assert [line.split()[1] for line in table.splitlines()[1:6]] == ["skipped", "done", "failed", "skipped", "skipped"]
    assert table.endswith("1 done, 3 skipped, 1 failed\n") and "\x1b" not in table


def test_an_output_of_other_settings_is_not_taken_for_finished():
    batch("a.nii.gz", "--into", "out", "--weight", "3")
    assert "--force" in batch("a.nii.gz", "--into", "out", "--weight", "4", code=1)[0]["error"]
    assert batch("a.nii.gz", "--into", "out", "--weight", "4", "--force")[0]["status"] == "done"


def test_a_shared_weight_is_the_median_of_the_automatic_ones():
    inputs = ["c.ome.zarr", "a.nii.gz", "b.ome.tif"]
    own = sorted(row["weight"] for row in batch(*inputs, "--into", "own"))
    for status in ["done", "skipped"]:
        rows = batch(*inputs, "absent.tif", "--into", "shared", "--shared-weight", "--suffix", "_tv.zarr", code=1)
        assert [(row["weight"], row["status"]) for row in rows[:3]] == [(own[1], status)] * 3
    assert own[0] < own[1] < own[2] and str(own[1]) in info("shared/a_tv.zarr")["provenance"]["arguments"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a.nii.gz --into .", "would replace the input"),
        ("a.nii.gz ./a.nii.gz --into out", "would both write"),
        ("scan.mhd scan.nhdr --into out", "would both write out/scan.raw"),
        ("a.nii.gz --into out --suffix /../x.tif", "only at its end"),
        ("a.nii.gz --into out --shared-weight --weight 2", "only one"),
        ("a.nii.gz --into out --iterations 0", "iterations"),
    ],
)
def test_a_mistake_is_refused_before_any_work(words, message):
    for name in ["scan.mhd", "scan.nhdr"]:
        write(noise(2, 3, 4), name)
    assert message in run("batch", *words.split(), code=2).stderr
    assert not Path("out").exists()
