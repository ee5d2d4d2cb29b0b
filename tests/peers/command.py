"""Runs the binary that STILLVOX_BIN names."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np

BINARY = str(Path(os.environ["STILLVOX_BIN"]).resolve())


def run(*words, code=0):
    """`code` may be None, for any outcome but a crash."""
    environment = {**os.environ, "STILLVOX_DEVICE": "cpu"}
    ran = subprocess.run([BINARY, *map(str, words)], capture_output=True, text=True, timeout=120, env=environment)
    assert ran.returncode in ([0, 1, 2] if code is None else [code]), ran.stderr
    return ran


def copy(source, target, *options, code=0):
    """Copies exactly, and returns the messages."""
    return run("denoise", source, target, "--weight", "0", "--force", *options, code=code).stderr


def info(source, *options):
    return json.loads(run("info", source, "--json", *options).stdout)


def read(source, *options):
    copy(source, "read.npy", *options)
    return np.load("read.npy")


def write(array, target, *options):
    np.save("source.npy", array)
    return copy("source.npy", target, *options)


def noise(*shape, dtype="uint16", top=4000):
    return np.random.default_rng(1).integers(0, min(top, 127) if "8" in dtype else top, shape).astype(dtype)


def contents(path):
    """The bytes of a file, or of each file under a folder but for the records of parts."""
    path = Path(path)
    files = [file for file in path.rglob("*") if file.is_file() and "stillvox-parts" not in file.parts]
    return (
        path.read_bytes()
        if path.is_file()
        else {file.relative_to(path).as_posix(): file.read_bytes() for file in files}
    )
