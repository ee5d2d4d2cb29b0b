"""What an output records of its run, and that the record repeats it."""

import json
import shlex

import numpy as np
import pytest
import zarr
from command import contents, copy, info, noise, run

WITH_TEXT = [
    "a.tif",
    "a.ome.tif",
    "slices/",
    "a.nii",
    "a.nii.gz",
    "a.nrrd",
    "a.nhdr",
    "a.mha",
    "a.mrc",
    "a.h5",
    "a.nxs",
]
WITH_TEXT += ["a.zarr", "a.ome.zarr", "pictures.png/"]
AWKWARD = "-a <b>&\"c\" 'd'\nsizes: 1 = µ\x1b[2J.npy"


@pytest.mark.parametrize("name", WITH_TEXT)
def test_the_recorded_arguments_give_the_same_bytes_and_any_name_stays_text(name, tmp_path):
    source, again = tmp_path / AWKWARD, tmp_path / "again"
    np.save(source, noise(6, 20, 24))
    said = json.loads(run("denoise", source, name, "--spacing", "2,1,1", "--json").stdout)
    made = info(name)["provenance"]
    assert made == {"version": run("--version").stdout.split()[1], "input": AWKWARD, "arguments": said["arguments"]}
    assert float(made["arguments"][made["arguments"].index("--weight") + 1]) == said["weight"] > 0
    again.mkdir()
    run("denoise", source, f"again/{name}", *made["arguments"], "--host-memory", "16MiB")
    assert contents(again / name) == contents(name)


@pytest.mark.parametrize(
    "options",
    [
        "--tolerance 20 --method ramp --norm anisotropic --min -5.5 --max 3000 --nan keep --axes CYX --dtype f32",
        "--region 1:4,:,3: --levels auto --ome-zarr-version 0.4 --weight 0.1 --iterations 7",
    ],
)
def test_every_setting_is_recorded_and_info_prints_it_for_a_shell(options):
    zarr.create_group("in.zarr").create_array("-it's one", data=noise(6, 20, 24, dtype="int16") - 50)
    zarr.open_group("in.zarr").create_array("other", data=noise(6, 20, 24))
    run("denoise", "in.zarr", "a.ome.zarr", "--dataset=-it's one", *options.split())
    (line,) = [line for line in run("info", "a.ome.zarr").stdout.splitlines() if line.startswith("with ")]
    assert shlex.split(line)[1:] == info("a.ome.zarr")["provenance"]["arguments"]
    run("denoise", "in.zarr", "b.ome.zarr", *shlex.split(line)[1:])
    assert contents("a.ome.zarr") == contents("b.ome.zarr")


def test_an_output_records_its_own_run_and_info_shows_no_control_character(tmp_path):
    np.save(tmp_path / AWKWARD, noise(6, 20, 24))
    assert info(tmp_path / AWKWARD)["provenance"] is None
    copy(tmp_path / AWKWARD, "first.zarr")
    assert "\x1b" not in run("info", "first.zarr").stdout
    copy("first.zarr", "second.zarr")
    assert info("second.zarr")["provenance"]["input"] == "first.zarr"
    copy("first.zarr", "third.ome.zarr")
    copy(tmp_path / "third.ome.zarr/0", "second.zarr")
    assert info("second.zarr")["provenance"]["input"] == "third.ome.zarr/0"
