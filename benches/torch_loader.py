"""`stillvox.torch` beside PyTorch's own loader, on the CPU. It needs Linux, the wheel and PyTorch.

The point clouds come from compressed .npz files, and are cropped at random and voxelised by two workers. Each setting
runs in a process of its own. The rate is over all epochs, the first included. Memory is the peak of the proportional
set sizes of the process and its workers, summed. It exits with 1 on a miss.
"""

import sys
import tempfile
import time
from functools import cache, partial
from typing import Any

import numpy as np
from common import best_seconds
from python_loader import BATCH, CLOUDS, EPOCHS, Clouds, measured, write_clouds

LEAST_SPEEDUP, MOST_TABULAR_COST = 1.5, 1.1
SETTINGS = {"plain": "PyTorch, no cache", "dict": "PyTorch, a dict in each worker", "cached": "stillvox, Cached"}


def crop_and_voxelise(cloud: dict[str, Any]) -> dict[str, Any]:
    inside = np.flatnonzero((np.abs(cloud["coords"] - np.random.uniform(0.4, 0.6, 3)) < 0.4).all(1))
    _, first = np.unique((cloud["coords"][inside] * 32).astype(np.int32) @ [1, 32, 1024], return_index=True)
    return {name: values[inside[first]] for name, values in cloud.items()}


class Cropped:
    def __init__(self, clouds: Clouds, keeps: bool) -> None:
        self.load = cache(clouds.__getitem__) if keeps else clouds.__getitem__

    def __len__(self) -> int:
        return CLOUDS

    def __getitem__(self, index: int) -> dict[str, Any]:
        return crop_and_voxelise(self.load(index))


def consume(folder: str, kind: str) -> None:
    """Prints the seconds taken, and how many epochs had crops of their own."""
    import stillvox.torch
    import torch

    def collate(samples: list[dict[str, Any]]) -> dict[str, Any]:
        return {name: torch.cat([torch.from_numpy(sample[name]) for sample in samples]) for name in samples[0]}

    started, loader_class = (
        time.perf_counter(),
        stillvox.torch.DataLoader if kind == "cached" else torch.utils.data.DataLoader,
    )
    clouds = Clouds(folder)
    dataset = (
        stillvox.torch.Cached(clouds, "1GiB", crop_and_voxelise)
        if kind == "cached"
        else Cropped(clouds, kind == "dict")
    )
    loader = loader_class(dataset, BATCH, shuffle=True, num_workers=2, persistent_workers=True, collate_fn=collate)
    sums = {sum(float(batch["coords"].sum()) for batch in loader) // 1 for _ in range(EPOCHS)}
    print(time.perf_counter() - started, len(sums))


def tabular_cost() -> float:
    """Batches of 32 rows of 16 numbers, in turns."""
    import stillvox.torch
    import torch

    dataset = torch.utils.data.TensorDataset(torch.rand(16_000, 16), torch.arange(16_000))
    loaders = [make(dataset, 32, shuffle=True) for make in (stillvox.torch.DataLoader, torch.utils.data.DataLoader)]
    ours, theirs = np.min(
        [[best_seconds(partial(sum, map(len, loader)), 1) for loader in loaders] for _ in range(25)], 0
    )
    return float(ours / theirs)


def main() -> None:
    rates, peaks = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        write_clouds(folder, np.savez_compressed)
        for kind, name in SETTINGS.items():
            (seconds, distinct), peaks[kind] = measured(__file__, folder, kind)
            assert int(distinct) == EPOCHS, "an epoch repeated another's crops"
            rates[kind] = EPOCHS * CLOUDS / float(seconds)
            print(f"{name}: {rates[kind]:.0f} samples a second in {peaks[kind] >> 20} MiB", flush=True)
    speedup, memory, cost = rates["cached"] / rates["plain"], peaks["cached"] / peaks["dict"], tabular_cost()
    print(f"{speedup:.2f} times the rate with no cache, in {memory:.2f} of the memory with a dict")
    print(f"Small tabular batches take {cost:.2f} times as long as PyTorch's")
    if speedup < LEAST_SPEEDUP or memory >= 1 or cost > MOST_TABULAR_COST:
        sys.exit(f"Missed: the targets are {LEAST_SPEEDUP}, under 1, and {MOST_TABULAR_COST}.")


if __name__ == "__main__":
    consume(*sys.argv[1:]) if sys.argv[1:] else main()
