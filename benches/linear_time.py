"""Reads ten times the chunks or slices of each format, which may take at most 13 times the CPU time.

It needs h5py, zarr and tifffile. The chunks are small, so that the cost of finding them is not hidden by the rest.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np
import tifffile
import zarr
from common import build
from numpy.typing import NDArray

from formats import save_dicom

Volume: TypeAlias = NDArray[np.uint16]

MOST_GROWTH = 13
CHUNK = (2, 32, 32)
# The first has ten times the slices, and the second slices of ten times the size, which makes for more tiles.
GROWTHS = {"slices": ((48, 256, 256), (480, 256, 256)), "width": ((48, 256, 256), (48, 256, 2560))}
BUDGETS = {"ample": "1GiB", "tiles": "8MiB"}


def save_hdf5(path: Path, volume: Volume, libver: str, maxshape: tuple[int | None, ...] | None = None) -> None:
    most = maxshape and tuple(side if limit else None for side, limit in zip(volume.shape, maxshape, strict=True))
    with h5py.File(path, "w", libver=libver) as file:
        file.create_dataset("data", data=volume, chunks=CHUNK, maxshape=most, compression="gzip", compression_opts=1)


def save_zarr(path: Path, volume: Volume) -> None:
    zarr.create_array(path, data=volume, chunks=(2, 64, 64))


def save_tiff(path: Path, volume: Volume, rows: int) -> None:
    tifffile.imwrite(path, volume, compression="zlib", compressionargs={"level": 1}, rowsperstrip=rows)


FORMATS: dict[str, Callable[[Path, Volume], None]] = {
    "btree1.h5": partial(save_hdf5, libver="earliest"),
    "fixed-array.h5": partial(save_hdf5, libver="latest"),
    "extensible-array.h5": partial(save_hdf5, libver="latest", maxshape=(None, 1, 1)),
    "btree2.h5": partial(save_hdf5, libver="latest", maxshape=(None, None, 1)),
    "chunks.zarr": save_zarr,
    "strips.tif": partial(save_tiff, rows=2),
    "one-strip.tif": partial(save_tiff, rows=256),
    "dicom": save_dicom,
}


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(binary: str, path: Path, budget: str) -> tuple[float, int]:
    """The least CPU time of three runs, and the number of tiles."""
    flags = f"--device cpu --weight 40 --iterations 3 --host-memory {budget} --force --json".split()
    times = []
    for _ in range(3):
        before = cpu_seconds()
        ran = subprocess.run([binary, "denoise", path, path.with_name("out.npy"), *flags], capture_output=True)
        times.append(cpu_seconds() - before)
        if ran.returncode:
            sys.exit(ran.stderr.decode())
    report: dict[str, Any] = json.loads(ran.stdout)
    return min(times), report["plan"]["tiles"]


def trial(binary: str, name: str, shape: tuple[int, int, int]) -> dict[str, tuple[float, int]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / name
        FORMATS[name](path, np.random.default_rng(1).integers(1000, 1200, shape, dtype=np.uint16))
        return {kind: measure(binary, path, budget) for kind, budget in BUDGETS.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FORMATS), help=f"any of {', '.join(FORMATS)}")
    binary, missed = build(), []
    print("| Input | Ten times the | Memory | Tiles | CPU seconds | Growth |\n|---|---|---|---|---|---|")
    for name in parser.parse_args().names:
        for what, shapes in GROWTHS.items():
            small, large = (trial(binary, name, shape) for shape in shapes)
            for kind in BUDGETS:
                (before, few), (after, many) = small[kind], large[kind]
                figures = f"{few}, {many} | {before:.2f}, {after:.2f} | {after / before:.1f}"
                print(f"| {name} | {what} | {kind} | {figures} |", flush=True)
                if after > MOST_GROWTH * before or (kind == "tiles" and few == 1):
                    missed.append(f"{name} ({what}, {kind})")
    if missed:
        sys.exit(f"over {MOST_GROWTH} times as slow, or not cut into tiles: {', '.join(missed)}")


if __name__ == "__main__":
    main()
