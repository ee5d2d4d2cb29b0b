"""The CPU backend beside scikit-image, and a GPU beside a two-kernel CuPy baseline where there is one.

stillvox is timed as a whole process, from file to file; the peers on an array in memory. Each is the
best of three, taken in turns so that a busy spell of the machine falls on all alike.
"""

import argparse
import importlib.util
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np
from common import best_seconds, build, noisy_slabs
from skimage.restoration import denoise_tv_chambolle

WEIGHT = 0.067
OUR_ITERATIONS = 100
THEIR_ITERATIONS = 10
CUBE = (384, 384, 384)

# What is measured, its value, and the least that it should be.
Ratio = tuple[str, float, float]


def save(path: Path, shape: tuple[int, ...]) -> None:
    """A slab at a time, as the largest volume is 4 GiB."""
    file = np.lib.format.open_memmap(path, "w+", np.float32, shape)
    for start in range(0, shape[0], 64):
        file[start : start + 64] = noisy_slabs((64, *shape[1:]), seed=start)
    file.flush()


def on_the_cpu(binary: str, folder: Path, large: bool) -> list[Ratio]:
    def ours(shape: tuple[int, ...], flags: str) -> tuple[int, Callable[[], object]]:
        path = folder / f"{shape[0]}.npy"
        if not path.exists():
            save(path, shape)
        line = f"denoise {path.name} out.npy --device cpu --weight {WEIGHT} --iterations {OUR_ITERATIONS} {flags}"
        command = [binary, *line.split()]
        work = math.prod(shape) * OUR_ITERATIONS
        return work, lambda: subprocess.run(command, cwd=folder, capture_output=True, check=True)

    peer, two = f"scikit-image {version('scikit-image')}", "384³, two threads"
    runs = {
        two: ours(CUBE, "--threads 2"),
        "384³, one thread": ours(CUBE, "--threads 1"),
        "384³ in 256 MiB": ours(CUBE, "--threads 2 --device-memory 256MiB"),
        "8192²": ours((8192, 8192), "--threads 2"),
    }
    if large:
        runs["1024³"] = ours((1024, 1024, 1024), "--threads 2")
    volume = np.load(folder / f"{CUBE[0]}.npy")
    runs[peer] = (
        volume.size * THEIR_ITERATIONS,
        lambda: denoise_tv_chambolle(volume, weight=WEIGHT, eps=0, max_num_iter=THEIR_ITERATIONS),  # type: ignore[no-untyped-call]
    )

    rates = dict.fromkeys(runs, 0.0)
    for turn in range(3):
        # A virtual machine is slow to hand out memory that has lain idle, which favours a run that follows one of
        # its own size. So the order goes both ways.
        for name in reversed(runs) if turn == 1 else runs:
            work, run = runs[name]
            (folder / "out.npy").unlink(missing_ok=True)
            rates[name] = max(rates[name], work / best_seconds(run, repeats=1))
    for name, rate in rates.items():
        print(f"{name:24}{rate / 1e6:8.0f} M voxel-iterations/s")
    ratios = [(f"{two} ÷ {peer}", rates[two] / rates[peer], 30.0)]
    ratios.append((f"{two} ÷ one", rates[two] / rates["384³, one thread"], 1.6))
    shares = [("384³ in 256 MiB", 0.7), ("8192²", 0.8), ("1024³", 0.8)]
    return ratios + [(f"{name} ÷ {two}", rates[name] / rates[two], least) for name, least in shares if name in rates]


def on_a_gpu(binary: str) -> list[Ratio]:
    """Both on data that stays on the card."""
    from two_kernels import voxel_iterations_per_second

    def ours(api: str) -> float:
        ran = subprocess.run([binary, "bench", "--json", "--seconds=40", f"--device={api}"], capture_output=True)
        kernels = json.loads(ran.stdout).get("devices", [{}])[0].get("kernels", [])
        return max((float(kernel.get("voxel_iterations_per_second", 0)) for kernel in kernels), default=math.nan)

    baseline, cuda, vulkan = voxel_iterations_per_second((128, 768, 768), WEIGHT), ours("cuda"), ours("vulkan")
    for name, rate in [("two kernels in CuPy", baseline), ("CUDA", cuda), ("Vulkan", vulkan)]:
        print(f"{name:24}{rate / 1e6:8.0f} M voxel-iterations/s")
    return [("CUDA ÷ two kernels", cuda / baseline, 2.5), ("Vulkan ÷ CUDA", vulkan / cuda, 0.8)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="leave out 1024³, which needs 8 GiB of disk")
    binary, large = build(), not parser.parse_args().small
    with tempfile.TemporaryDirectory() as folder:
        ratios = on_the_cpu(binary, Path(folder), large)
    if importlib.util.find_spec("cupy"):
        ratios += on_a_gpu(binary)
    else:
        print("CuPy is not installed, so no GPU is compared")
    for name, ratio, least in ratios:
        print(f"{name:50}{ratio:7.2f}   target {least}")
    if missed := [name for name, ratio, least in ratios if not ratio >= least]:
        sys.exit(f"below the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
