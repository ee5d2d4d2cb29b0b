"""Python's keywords, against the library's table of settings and the command's flags."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import stillvox
from conftest import noisy
from numpy.testing import assert_array_equal


def test_every_setting_of_the_problem_is_an_option() -> None:
    assert set(stillvox._native.problem_settings()) - set(stillvox.Options.__annotations__) == {"weight"}


def test_every_flag_of_the_command_is_a_keyword_of_denoise_file(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    noisy(6, 7, 8).tofile("in.raw")
    flags = {
        "weight": "0.1", "iterations": "7", "method": "RAMP", "norm": "anisotropic", "nan": "keep", "spacing": "2, 1,1",
        "min": "-0.5", "max": "0.9", "axes": "zyx", "region": "1:,:,:5", "dtype": "f64", "raw": "6,7,8:f32",
        "dataset": "any", "device": "cpu", "device-memory": "1MiB", "host-memory": "50%", "threads": "1",
        "kernel": "plain", "scratch": ".", "preview": "out.png", "force": True, "resume": True, "json": True,
    }  # fmt: skip
    pyramid = {"levels": "2", "ome-zarr-version": "0.4"}
    model = {
        "model": "tgv",
        "tgv-ratio": "0.5",
        "noise": "poisson",
        "camera": "0.1,-1,0",
        "fill": "7",
        "iterations": "4",
    }
    coupled = {"couple-channels": True, "axes": "cyx", "weight": "0.2", "raw": "3,14,8:f32"}
    command = [sys.executable, "-m", "stillvox", "denoise"]
    manual = subprocess.run([*command, "--help"], capture_output=True, text=True, check=True).stdout
    assert set(re.findall(r"^ +--([a-z-]+)", manual, re.M)) == {*flags, *pyramid, *model, *coupled, "tolerance", "part"}

    common = {"raw": flags["raw"], "force": True, "weight": "0.1"}
    for given in [common | model, common | coupled, flags]:
        arguments = [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]
        subprocess.run([*command, "in.raw", "command.npy", *arguments], capture_output=True, check=True)
        stillvox.denoise_file("in.raw", "python.npy", **given)
        assert_array_equal(np.load("python.npy"), np.load("command.npy"), strict=True)
    assert stillvox.denoise_file("python.npy", "out.npy", 0.1, tolerance="0.01")["rms_error_bound"] <= 0.01
    assert stillvox.denoise_file("python.npy", "out.zarr", 0.1, part="0/1")["parts"]["missing"] == []
    stillvox.denoise_file("python.npy", "out.ome.zarr", 0.1, **pyramid)
    [image] = json.loads(Path("out.ome.zarr/.zattrs").read_text())["multiscales"]
    assert (len(image["datasets"]), image["version"]) == (2, "0.4")


@pytest.mark.parametrize(
    "options", [{"force": "false"}, {"force": 0}, {"force": True, "threads": 1.5}, {"force": True, "weight": False}]
)
def test_a_doubtful_value_is_refused_and_replaces_nothing(options: dict[str, object], tmp_path: Path) -> None:
    np.save(tmp_path / "in.npy", noisy(6, 7))
    (tmp_path / "out.npy").write_text("kept")
    with pytest.raises(ValueError):
        stillvox.denoise_file(tmp_path / "in.npy", tmp_path / "out.npy", **options)
    assert (tmp_path / "out.npy").read_text() == "kept"
