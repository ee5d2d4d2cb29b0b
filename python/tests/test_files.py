import json
import signal
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import stillvox
from conftest import noisy
from numpy.testing import assert_array_equal

VOLUME = noisy(10, 12, 20)


@pytest.fixture(autouse=True)
def in_a_folder_with_an_input(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    np.save("-in.npy", VOLUME)


def test_a_file_gets_what_an_array_gets_and_nothing_is_printed(capfd: pytest.CaptureFixture[str]) -> None:
    options = {"iterations": 7, "spacing": (2, 1, 1), "min": -0.1, "region": np.s_[2:, :, :9], "dtype": np.float64}
    stages = []
    report = stillvox.denoise_file(
        Path("-in.npy"), "out.npy", 0.1, keep_nan=True, progress=lambda stage, _: stages.append(stage), **options
    )
    assert_array_equal(np.load("out.npy"), stillvox.denoise(VOLUME, 0.1, **options), strict=True)
    assert (report["shape"], report["iterations"], stages[0]) == ([8, 12, 9], 7, "denoising")
    assert capfd.readouterr() == ("", "")


def test_a_type_has_numpys_name_or_the_commands_unless_they_disagree() -> None:
    for name, expected in [("u2", np.uint16), ("u16", np.uint16), ("same", np.float32)]:
        stillvox.denoise_file("-in.npy", f"{name}.npy", 0, dtype=name)
        assert np.load(f"{name}.npy").dtype == expected
    with pytest.raises(ValueError, match="spell it out"):
        stillvox.denoise_file("-in.npy", "out.npy", 0, dtype="u8")


def test_failures_are_exceptions_and_leave_no_output() -> None:
    with pytest.raises(FileNotFoundError, match="missing.npy"):
        stillvox.denoise_file("missing.npy", "out.npy", 0.1)
    with pytest.raises(ValueError, match="colour"):
        stillvox.denoise_file("-in.npy", "out.npy", 0.1, colour="red")
    with pytest.raises(KeyboardInterrupt):
        stillvox.denoise_file("-in.npy", "out.npy", 0.1, progress=lambda *_: signal.default_int_handler(2, None))
    assert not Path("out.npy").exists()
    stillvox.denoise_file("-in.npy", "out.npy", 0)
    with pytest.raises((ValueError, OSError), match="force="):
        stillvox.denoise_file("-in.npy", "out.npy", 0.1)
    assert_array_equal(np.load("out.npy"), VOLUME)
    stillvox.denoise_file("-in.npy", "out.npy", 0.1, force=True)
    assert_array_equal(np.load("out.npy"), stillvox.denoise(VOLUME, 0.1))


def test_the_command_is_installed() -> None:
    command = [Path(sysconfig.get_path("scripts")) / "stillvox", "denoise", "./-in.npy", "out.npy", "--json"]
    done = subprocess.run([*command, "--weight", "0.1"], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["weight"] == 0.1 and "using cpu" in done.stderr
    assert_array_equal(np.load("out.npy"), stillvox.denoise(VOLUME, 0.1))
    assert subprocess.run([*command, "--force", "--weight", "-1"], capture_output=True).returncode == 2
