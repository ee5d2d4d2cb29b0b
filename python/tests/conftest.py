import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NoReturn

import numpy as np
import pytest
from numpy.typing import NDArray


def skip(reason: str) -> NoReturn:
    (pytest.fail if os.environ.get("STILLVOX_TEST_STRICT") else pytest.skip)(reason)


def noisy(*shape: int) -> NDArray[np.float32]:
    """Stripes of 0 and 1 along the last axis, with noise of 0.1."""
    return (np.arange(shape[-1]) // 8 % 2 + np.random.default_rng(1).normal(0, 0.1, shape)).astype(np.float32)


def run_python(code: str, **variables: str) -> str:
    """Runs a script in a process of its own, which must end well and soon."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("STILLVOX_DEVICE", "cpu")


@pytest.fixture
def golden() -> Path:
    folder = Path(os.environ.get("STILLVOX_TEST_DATA", "unset")) / "golden"
    return folder if folder.is_dir() else skip("STILLVOX_TEST_DATA does not name the test data")


@pytest.fixture
def emulated() -> dict[str, str]:
    """The environment of a process with two emulated CUDA cards, and no other GPU."""
    if sys.platform != "linux":
        pytest.skip("the emulator is built for Linux alone")
    folder = os.environ.get("STILLVOX_TEST_CUDA_EMULATOR") or skip("STILLVOX_TEST_CUDA_EMULATOR is not set")
    cards = {"LD_LIBRARY_PATH": folder, "CUDA_EMULATOR_CARDS": "90:4096:4096:1,90:4096:4096:0", "STILLVOX_DEVICE": ""}
    return cards | {"VK_DRIVER_FILES": "none", "__EGL_VENDOR_LIBRARY_FILENAMES": "none"}
