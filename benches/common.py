"""What the benchmarks share: the release binary, test data and timing."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).parent.parent


def build() -> str:
    """Builds the release binary and returns its path, unless STILLVOX_BIN names one."""
    if named := os.environ.get("STILLVOX_BIN"):
        return str(Path(named).resolve())
    command = ["cargo", "build", "--release", "--bin", "stillvox", "--message-format=json"]
    lines = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return str(next(filter(None, (json.loads(line).get("executable") for line in lines))))


def noisy_slabs(shape: tuple[int, ...], seed: int = 1) -> NDArray[np.float32]:
    """Stripes of 0 and 1 along the last axis, with Gaussian noise of 0.1."""
    volume = np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)
    volume *= 0.1
    volume += np.arange(shape[-1]) // 32 % 2
    return volume


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return min(once() for _ in range(repeats))
