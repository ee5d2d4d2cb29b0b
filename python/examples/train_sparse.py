"""An embedding bag learns a hidden weight for each of 2,000 features, from short lists of indices."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import stillvox
import torch

FEATURES, BATCH = 2000, 128


def batches(steps: int) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(0)
    hidden = rng.standard_normal(FEATURES, np.float32)
    for _ in range(steps):
        lists = [rng.integers(0, FEATURES, length) for length in rng.integers(0, 30, BATCH)]
        yield {"features": lists, "target": np.array([hidden[indices].sum() for indices in lists])}


def main() -> None:
    schema = {"features": stillvox.Field.sparse(FEATURES), "target": stillvox.Field.dense(np.float32)}
    model = torch.nn.EmbeddingBag(FEATURES, 1, mode="sum", include_last_offset=True)
    optimiser, losses = torch.optim.SGD(model.parameters(), 2.0), []
    for batch in stillvox.stage(batches(300), budget="1MiB", schema=schema):
        tensors = {name: torch.from_dlpack(array) for name, array in batch.items()}
        guesses = model.to(tensors["target"].device)(tensors["features"], tensors["features.offsets"])
        loss = torch.nn.functional.mse_loss(guesses[:, 0], tensors["target"])
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        losses.append(loss.item())
    print(f"the loss fell from {losses[0]:.3g} to {losses[-1]:.3g}")
    assert losses[-1] < losses[0] / 100


if __name__ == "__main__":
    main()
