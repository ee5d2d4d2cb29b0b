"""`stillvox.torch.Patches` beside slicing with zarr and h5py. It needs Linux, the wheel and PyTorch.

Each takes boxes of 64³ at random places, in a process of its own. The volumes are noisy uint16, in compressed chunks.
Both are larger than the reader's cache, and the second is three times the first. It exits with 1 on a miss.
"""

import sys
import tempfile
import time
from typing import Any

import h5py
import numpy as np
import zarr
from python_loader import measured

# Memory levels off only once the reader's cache has filled and turned over, which takes about 1,000 boxes.
SIDE, BOXES, CHUNKS = 64, 1500, (64, 64, 64)
SHAPES = [(640, 512, 512), (1920, 512, 512)]
MOST_GROWTH = 1.1


def write(name: str, shape: tuple[int, ...]) -> None:
    """With each library's usual codec: zstd, and gzip."""
    layer = np.random.default_rng(0).normal(1000, 10, (CHUNKS[0], *shape[1:])).astype(np.uint16)
    with h5py.File(f"{name}.h5", "w") as file:
        for volume in [
            file.create_dataset("data", shape, "u2", chunks=CHUNKS, compression="gzip", compression_opts=1),
            zarr.create_array(f"{name}.zarr", shape=shape, dtype="u2", chunks=CHUNKS),
        ]:
            for start in range(0, shape[0], len(layer)):
                volume[start : start + len(layer)] = layer


def take_boxes(path: str, library: str) -> None:
    """Prints the boxes a second."""
    from stillvox.torch import Patches

    volume: Any = (
        path if library == "stillvox" else zarr.open_array(path) if library == "zarr" else h5py.File(path)["data"]
    )
    # Given another library's array, it only chooses the places and slices it.
    patches, started = Patches(volume, SIDE, BOXES), time.perf_counter()
    assert all(patches[index].shape == (SIDE,) * 3 for index in range(BOXES))
    print(BOXES / (time.perf_counter() - started))


def main() -> None:
    misses, peaks = [], dict[str, list[int]]()
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            write(f"{folder}/volume", shape)
            for suffix, peer in [("zarr", "zarr"), ("h5", "h5py")]:
                ([ours], peak), ([theirs], _) = (
                    measured(__file__, f"{folder}/volume.{suffix}", name) for name in ("stillvox", peer)
                )
                print(
                    f"{shape}: {float(ours):.0f} boxes a second in {peak >> 20} MiB, and {peer} {float(theirs):.0f}",
                    flush=True,
                )
                peaks.setdefault(peer, []).append(peak)
                misses += [f"slower than {peer} on {shape}"] * (float(ours) < float(theirs))
    misses += [
        f"memory grows with {peer}'s format" for peer, (small, large) in peaks.items() if large > MOST_GROWTH * small
    ]
    if misses:
        sys.exit(f"Missed: {'; '.join(misses)}.")


if __name__ == "__main__":
    take_boxes(*sys.argv[1:]) if sys.argv[1:] else main()
