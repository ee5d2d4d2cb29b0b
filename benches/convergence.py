"""Error against time beside scikit-image, on a 256³ phantom with noise 0.1. It draws docs/convergence.png.

stillvox is timed as a whole process, from file to file; scikit-image on an array in memory.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from common import ROOT, best_seconds, build
from numpy.typing import NDArray
from skimage.restoration import denoise_tv_chambolle

SIDE = 256
WEIGHT = 0.067
CLOSE_RMS = 1.5e-3
TARGET = 240
EXACT_ITERATIONS = 1500

Volume = NDArray[np.float32]
# Iterations, seconds, and the RMS distance to the exact solution.
Point = tuple[int, float, float]


def noisy_phantom() -> Volume:
    z, y, x = np.ogrid[tuple(slice(-1, 1, SIDE * 1j) for _ in range(3))]
    volume = np.zeros((SIDE,) * 3, np.float32)
    for at_y, at_x, radius, density in [(0, 0, 0.9, 1), (0, 0, 0.8, 0.4), (-0.2, -0.3, 0.3, 0.1), (0.3, 0.3, 0.2, 0.7)]:
        volume[z**2 + (y - at_y) ** 2 + (x - at_x) ** 2 < radius**2] = density
    return volume + np.float32(0.1) * np.random.default_rng(1).standard_normal(volume.shape, dtype=np.float32)


def curve(name: str, counts: list[int], solve: Callable[[int], tuple[float, Volume]], exact: Volume) -> list[Point]:
    points = []
    for count in counts:
        seconds, result = solve(count)
        points.append((count, seconds, float(np.sqrt(np.mean(np.square(result - exact), dtype=np.float64)))))
        print(f"{name:14}{count:5} iterations{seconds:9.3f} s{points[-1][2]:10.2e} RMS", flush=True)
        if name == "scikit-image" and points[-1][2] <= CLOSE_RMS:
            break
    return points


def seconds_to_come_close(points: list[Point]) -> float:
    """Interpolated between the points on either side, on logarithmic scales."""
    _, seconds, errors = np.log(np.array(points[::-1])).T
    return float(np.exp(np.interp(np.log(CLOSE_RMS), errors, seconds, left=np.nan, right=np.nan)))


def main() -> None:
    binary, volume = build(), noisy_phantom()
    with tempfile.TemporaryDirectory() as temporary:
        folder, reports = Path(temporary), []
        np.save(folder / "in.npy", volume)

        def once(method: str, count: int) -> float:
            (folder / "out.npy").unlink(missing_ok=True)
            line = f"denoise in.npy out.npy --json --device cpu --threads 2 --weight {WEIGHT} --iterations {count}"
            line += f" --method {method}"
            run = partial(subprocess.run, [binary, *line.split()], cwd=folder, capture_output=True, check=True)
            return best_seconds(lambda: reports.append(json.loads(run().stdout)), repeats=1)

        def ours(method: str, count: int, repeats: int = 3) -> tuple[float, Volume]:
            return min(once(method, count) for _ in range(repeats)), np.load(folder / "out.npy")

        def theirs(count: int) -> tuple[float, Volume]:
            results: list[Volume] = []
            run = partial(denoise_tv_chambolle, volume, weight=WEIGHT, eps=0, max_num_iter=count)
            return best_seconds(lambda: results.append(run()), repeats=1), results[0]

        exact = ours("accelerated", EXACT_ITERATIONS, repeats=1)[1]
        print(f"the exact solution is known to {reports[-1]['rms_error_bound']:.1e} RMS")
        counts = [5, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100, 200]
        curves = {
            "stillvox, ramp": curve("ramp", counts, partial(ours, "ramp"), exact),
            "stillvox, accelerated": curve("accelerated", counts, partial(ours, "accelerated"), exact),
            "scikit-image": curve("scikit-image", [10, 40, 160, 320, 640], theirs, exact),
        }

    figure, axes = plt.subplots(figsize=(6, 3.6), layout="constrained")
    for name, points in curves.items():
        axes.loglog([point[1] for point in points], [point[2] for point in points], "o-", label=name)
    axes.axhline(CLOSE_RMS, color="grey", linestyle=":")
    axes.set(xlabel="seconds", ylabel="RMS distance to the exact solution")
    axes.legend()
    figure.savefig(ROOT / "docs/convergence.png", dpi=100)

    ramp, accelerated, skimage = map(seconds_to_come_close, curves.values())
    ratio = skimage / ramp
    print(f"to {CLOSE_RMS} RMS: ramp {ramp:.3f} s, accelerated {accelerated:.3f} s, scikit-image {skimage:.1f} s")
    print(f"scikit-image takes {ratio:.0f} times as long as ramp; the target is {TARGET}")
    if not ratio >= TARGET:
        sys.exit("below the target")


if __name__ == "__main__":
    main()
