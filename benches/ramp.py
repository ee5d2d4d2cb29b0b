"""The time that ramp and accelerated take to come within 1% of what the exact solution removes. It needs the wheel.

python benches/ramp.py SCAN WEIGHT

The scan is any file that stillvox reads. It is denoised from one array into another, by a denoiser that has run before.
"""

import argparse
import logging
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import stillvox
from common import best_seconds
from numpy.typing import NDArray

Method = Literal["ramp", "accelerated"]

METHODS: tuple[Method, ...] = ("ramp", "accelerated")
SHARE = 0.01
TARGET = 0.5
EXACT_ITERATIONS = 2000
TURNS = 30


def rms_distance(one: NDArray[Any], other: NDArray[Any]) -> float:
    return float(np.sqrt(np.mean(np.square(one - other), dtype=np.float64)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Times the ramp method beside the accelerated one.")
    parser.add_argument("scan")
    parser.add_argument("weight", type=float)
    arguments = parser.parse_args()
    # The search runs too few iterations on purpose, and each such run would warn of it.
    logging.getLogger("stillvox").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        stillvox.denoise_file(arguments.scan, Path(folder) / "scan.npy", 0)
        scan = np.load(Path(folder) / "scan.npy")

    def denoiser(method: Method, iterations: int) -> stillvox.Denoiser:
        return stillvox.Denoiser(arguments.weight, method=method, iterations=iterations, dtype=np.float32, device="cpu")

    exact = denoiser("accelerated", EXACT_ITERATIONS).run(scan)
    close = SHARE * rms_distance(exact, scan)

    def fewest_iterations(method: Method) -> int:
        counts = range(1, EXACT_ITERATIONS)
        return next(count for count in counts if rms_distance(denoiser(method, count).run(scan), exact) <= close)

    counts, out = [fewest_iterations(method) for method in METHODS], np.zeros_like(exact)
    runs = [partial(denoiser(method, count).run, scan, out=out) for method, count in zip(METHODS, counts, strict=True)]
    # In turns, so that a busy spell of the machine falls on both alike.
    seconds = np.min([[best_seconds(run, repeats=1) for run in runs] for _ in range(TURNS)], axis=0)
    for method, count, own in zip(METHODS, counts, seconds, strict=True):
        print(f"{method:12}{count:5} iterations{own:9.3f} s")
    ratio = seconds[0] / seconds[1]
    print(f"ramp takes {ratio:.2f} of the time; the target is at most {TARGET}")
    if ratio > TARGET:
        sys.exit("above the target")


if __name__ == "__main__":
    main()
