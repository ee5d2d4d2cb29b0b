"""A small PointNet learns to tell spheres, slabs and cubes apart, from clouds of different sizes."""

from typing import Any

import numpy as np
import stillvox
import torch
from stillvox import Field


class Shapes:
    def __len__(self) -> int:
        return 600

    def __getitem__(self, index: int) -> dict[str, Any]:
        rng, label = np.random.default_rng(index), index % 3
        points = rng.uniform(-1, 1, (rng.integers(20, 120), 3))
        if label == 0:
            points /= np.linalg.norm(points, axis=1, keepdims=True)
        elif label == 1:
            points[:, 2] *= 0.1
        # Half the bytes travel, and the device widens them.
        return {"points": points.astype(np.float16), "label": label}


def main() -> None:
    schema = {"points": Field.ragged(np.float16, [3], to_f32=True), "label": Field.dense(np.int64)}
    loader = stillvox.Loader(Shapes(), schema, batch_size=20, shuffle=1)
    torch.manual_seed(0)
    each = torch.nn.Sequential(torch.nn.Linear(3, 32), torch.nn.ReLU()).to(loader.device)
    head = torch.nn.Linear(32, 3).to(loader.device)
    optimiser = torch.optim.Adam([*each.parameters(), *head.parameters()], 0.02)

    for epoch in range(6):
        right = 0
        for batch in loader:
            points, owners, labels = (torch.from_dlpack(batch[name]) for name in ("points", "points.batch", "label"))
            features = each(points)
            pooled = features.new_zeros(len(labels), 32)
            scores = head(pooled.scatter_reduce(0, owners.long()[:, None].expand_as(features), features, "amax"))
            optimiser.zero_grad()
            torch.autograd.backward(torch.nn.functional.cross_entropy(scores, labels))
            optimiser.step()
            right += int((scores.argmax(1) == labels).sum())
        print(f"epoch {epoch}: {right / 600:.0%} right")
    assert right > 0.95 * 600


if __name__ == "__main__":
    main()
