"""`stillvox.Loader` beside PyTorch's `DataLoader`, on the CPU, over one dataset of point clouds in .npz files.

Both give the same tensors: rows joined, integers normalised to floats, and each row's sample. Each setting runs
in a process of its own, with PyTorch imported. The rate is over all epochs, the first included. Memory is the
peak of the proportional set sizes of the process and its workers, summed. It needs Linux, the wheel and PyTorch.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

CLOUDS, BATCH, EPOCHS = 480, 8, 10
TARGET = 2
# A cache trades memory for speed, so there are two matches, all with two workers: with the data in RAM on both
# sides, and against the usual DataLoader, which holds none of it.
MATCHES = {
    "stillvox.Loader": "DataLoader, 2 workers, data kept in RAM",
    "stillvox.Loader, 2/3 of the data cached": "DataLoader, 2 workers",
}
SETTINGS = {
    "DataLoader, no workers": ("torch", 0),
    "DataLoader, 2 workers": ("torch", 2),
    "DataLoader, no workers, data kept in RAM": ("torch-kept", 0),
    "DataLoader, 2 workers, data kept in RAM": ("torch-kept", 2),
    "stillvox.Loader, no cache": ("uncached", 2),
    "stillvox.Loader, 2/3 of the data cached": ("partly", 2),
    "stillvox.Loader": ("cached", 2),
}


class Clouds:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def __len__(self) -> int:
        return CLOUDS

    def __getitem__(self, index: int) -> dict[str, NDArray[Any]]:
        with np.load(f"{self.folder}/{index}.npz") as file:
            return dict(file)


def write_clouds(folder: str, save: Callable[..., None] = np.savez) -> int:
    """Returns the number of points."""
    rng = np.random.default_rng(1)
    counts = rng.integers(8000, 12000, CLOUDS)
    for index, points in enumerate(counts):
        save(
            f"{folder}/{index}.npz",
            coords=rng.random((points, 3), np.float32),
            feats=rng.integers(-32768, 32768, (points, 4), np.int16),
            rgb=rng.integers(0, 256, (points, 3), np.uint8),
            targets=rng.integers(0, 20, points, np.int32),
        )
    return int(counts.sum())


def consume(folder: str, kind: str, workers: str) -> None:
    """Prints the seconds taken and the points seen."""
    import stillvox
    import torch
    from stillvox import Field

    def collate(samples: list[dict[str, NDArray[Any]]]) -> dict[str, Any]:
        batch = {name: torch.cat([torch.from_numpy(sample[name]) for sample in samples]) for name in samples[0]}
        counts = torch.tensor([len(sample["coords"]) for sample in samples], dtype=torch.int32)
        owners = torch.repeat_interleave(counts)
        return batch | {"feats": batch["feats"] / 32768, "rgb": batch["rgb"] / 255, "coords.batch": owners}

    started, points = time.perf_counter(), 0
    dataset: Any = Clouds(folder)
    loader: Iterable[Mapping[str, Any]]
    if kind.startswith("torch"):
        dataset = [dataset[index] for index in range(CLOUDS)] if kind == "torch-kept" else dataset
        options: dict[str, Any] = {"num_workers": int(workers), "persistent_workers": workers != "0"}
        loader = torch.utils.data.DataLoader(dataset, BATCH, shuffle=True, collate_fn=collate, **options)
    else:
        schema = {
            "coords": Field.ragged(np.float32, [3]),
            "feats": Field.ragged(np.int16, [4], deviation=32768),
            "rgb": Field.ragged(np.uint8, [3], deviation=255),
            "targets": Field.ragged(np.int32),
        }
        data_bytes = sum(file.stat().st_size for file in Path(folder).iterdir())
        cache = {"uncached": 0, "partly": data_bytes * 2 // 3, "cached": None}[kind]
        loader = stillvox.Loader(dataset, schema, BATCH, shuffle=1, workers=int(workers), cache=cache, device="cpu")
    for _ in range(EPOCHS):
        for batch in loader:
            arrays = (batch[name] for name in ("coords", "feats", "rgb", "targets", "coords.batch"))
            points += min(len(array if torch.is_tensor(array) else torch.from_dlpack(array)) for array in arrays)
    print(time.perf_counter() - started, points)


def resident_bytes(process: int) -> int:
    with suppress(OSError, IndexError):
        own = int(Path(f"/proc/{process}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) << 10
        children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
        return own + sum(resident_bytes(int(child)) for child in children)
    return 0


def measured(script: str, *arguments: str) -> tuple[list[str], int]:
    """The words that a script prints, and the peak of its memory and its workers'."""
    child, peak = subprocess.Popen([sys.executable, script, *arguments], stdout=subprocess.PIPE, text=True), 0
    while child.poll() is None:
        peak = max(peak, resident_bytes(child.pid))
        time.sleep(0.1)
    return child.communicate()[0].split(), peak


def main() -> None:
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        points = write_clouds(folder)
        print(f"{'':44}samples/s   peak MiB")
        for name, (kind, workers) in SETTINGS.items():
            (seconds, seen), peak = measured(__file__, folder, kind, str(workers))
            assert int(seen) == EPOCHS * points
            results[name] = EPOCHS * CLOUDS / float(seconds), peak
            print(f"{name:44}{results[name][0]:9.0f}{peak >> 20:11}", flush=True)

    missed = []
    for ours, theirs in MATCHES.items():
        rate, memory = (own / other for own, other in zip(results[ours], results[theirs], strict=True))
        print(f"{ours} over {theirs}: {rate:.2f} times the rate, in {memory:.2f} of the memory")
        if rate < TARGET or memory >= 1:
            missed.append(ours)
    if missed:
        sys.exit(f"short of {TARGET} times the rate in less memory: {'; '.join(missed)}")


if __name__ == "__main__":
    consume(*sys.argv[1:]) if sys.argv[1:] else main()
