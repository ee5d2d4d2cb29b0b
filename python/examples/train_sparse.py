"""An embedding bag learns a hidden weight for each of 2,000 features, from a stream of sparse batches.

The producer frees each batch as soon as the next is asked for, as a native library's does.
"""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from stillvox import Field
from stillvox.torch import Collate, prefetch

FEATURES, BATCH, LONGEST = 2000, 128, 32


def batches(steps: int) -> Iterator[dict[str, Any]]:
    """Each sample is a row of indices, padded with -1."""
    rng = np.random.default_rng(0)
    hidden = np.append(rng.standard_normal(FEATURES, np.float32), np.float32(0))
    for _ in range(steps):
        with mmap.mmap(-1, 4 * BATCH * LONGEST) as memory:
            rows = np.frombuffer(memory, np.int32).reshape(BATCH, LONGEST)
            is_used = np.arange(LONGEST) < rng.integers(0, LONGEST, (BATCH, 1))
            rows[:] = np.where(is_used, rng.integers(0, FEATURES, rows.shape), -1)
            yield (batch := {"features": rows, "target": hidden[rows].sum(1)})
            # Python would refuse to free the memory here if the loader still referred to it.
            batch.clear()
            del rows


def main() -> None:
    # Two bytes travel for each index, and none for the padding.
    collate = Collate({"features": Field.sparse(FEATURES), "target": Field.dense(np.float32)})
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.nn.EmbeddingBag(FEATURES, 1, mode="sum", include_last_offset=True).to(device)
    optimiser, losses = torch.optim.SGD(model.parameters(), 2.0), []
    for batch in prefetch(map(collate, batches(300)), device, budget="1MiB"):
        loss = torch.nn.functional.mse_loss(model(batch["features"], batch["features.offsets"])[:, 0], batch["target"])
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        losses.append(loss.item())
    print(f"the loss fell from {losses[0]:.3g} to {losses[-1]:.3g}")
    assert losses[-1] < losses[0] / 100


if __name__ == "__main__":
    main()
