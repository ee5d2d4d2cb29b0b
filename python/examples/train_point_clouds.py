"""A small PointNet learns to tell spheres, slabs and cubes apart.

Each scan is decoded once and cached. Every epoch then crops it at random and voxelises it, so its size varies.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stillvox import Field
from stillvox.torch import Cached, Collate, DataLoader

SCANS, VOXEL = 300, 0.1


def write_scans(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for index in range(SCANS):
        points, label = rng.uniform(-1, 1, (2000, 3)), index % 3
        if label == 0:
            points /= np.linalg.norm(points, axis=1, keepdims=True)
        elif label == 1:
            points[:, 2] *= 0.1
        np.savez_compressed(folder / f"{index}.npz", points=points.astype(np.float32), label=label)


class Scans:
    def __init__(self, folder: Path) -> None:
        self.files = sorted(folder.glob("*.npz"))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> dict[str, Any]:
        with np.load(self.files[index]) as file:
            return dict(file)


def crop_and_voxelise(scan: dict[str, Any]) -> dict[str, Any]:
    # PyTorch seeds NumPy anew in each worker and epoch.
    points = scan["points"][np.abs(scan["points"][:, 0] - np.random.uniform(-0.7, 0.7)) < 0.3]
    # A byte for each coordinate travels, and the device turns it into a float.
    return {"voxels": np.unique(np.round(points / VOXEL).astype(np.int8), axis=0), "label": int(scan["label"])}


def train(folder: Path) -> float:
    collate = Collate({"voxels": Field.ragged(np.int8, [3], deviation=1 / VOXEL), "label": Field.dense(np.int64)})
    dataset = Cached(Scans(folder), "256MiB", transform=crop_and_voxelise)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = DataLoader(dataset, batch_size=20, shuffle=True, num_workers=2, collate_fn=collate, device=device)

    torch.manual_seed(0)
    each = torch.nn.Sequential(torch.nn.Linear(3, 32), torch.nn.ReLU(), torch.nn.Linear(32, 32), torch.nn.ReLU())
    each, head = each.to(device), torch.nn.Linear(32, 3).to(device)
    optimiser = torch.optim.Adam([*each.parameters(), *head.parameters()], 0.02)
    for epoch in range(10):
        right = 0
        for batch in loader:
            features, owners = each(batch["voxels"]), batch["voxels.batch"].long()
            pooled = features.new_zeros(len(batch["label"]), 32).index_add(0, owners, features)
            scores = head(pooled / batch["voxels.offsets"].diff()[:, None])
            optimiser.zero_grad()
            torch.autograd.backward(torch.nn.functional.cross_entropy(scores, batch["label"]))
            optimiser.step()
            right += int((scores.argmax(1) == batch["label"]).sum())
        print(f"epoch {epoch}: {right / SCANS:.0%} right")
    return right / SCANS


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_scans(Path(folder))
        assert train(Path(folder)) > 0.9


if __name__ == "__main__":
    main()
