"""Checks `stillvox.torch` on a real card, with forty times its budget in data and a stream that lags behind the host.

Each batch is read late and dropped at once, so a pinned slot or a tensor that is reused too soon gives wrong sums.
"""

import importlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import stillvox.torch

from . import emit, skip
from .delayed_stream import DELAY_CYCLES

STEPS, BUDGET = 40, 8 << 20


def main() -> None:
    torch = importlib.import_module("torch")
    if not torch.cuda.is_available():
        skip("This PyTorch cannot use CUDA.")

    def batch_of(step: int) -> dict[str, Any]:
        """Every fourth is larger than the budget."""
        image = torch.full((16 if step % 4 == 0 else 5, 4, 256, 256), step, dtype=torch.int32)
        return {
            "image": image.contiguous(memory_format=torch.channels_last),
            "rest": (image[0] > 3, torch.tensor(step).bfloat16()),
        }

    def spoiling() -> Iterator[dict[str, Any]]:
        for step in range(STEPS):
            yield (batch := batch_of(step))
            batch["image"].zero_()

    def sums(batch: dict[str, Any]) -> Any:  # noqa: ANN401
        tensors = [part for value in batch.values() for part in (value if isinstance(value, tuple | list) else [value])]
        return torch.stack([tensor.double().sum() for tensor in tensors])

    def check(name: str, batches: Iterable[dict[str, Any]], expected: Iterable[dict[str, Any]]) -> None:
        found = []
        with torch.cuda.stream(torch.cuda.Stream()):
            for batch in batches:
                torch.cuda._sleep(DELAY_CYCLES // 20)
                found.append(sums(batch))
        torch.cuda.synchronize()
        if not found[0].is_cuda or not torch.equal(torch.stack(found).cpu(), torch.stack(list(map(sums, expected)))):
            sys.exit(f"{name}: the batches on the card are not those that were given.")
        emit(f"{name}: all {len(found)} batches were intact.")

    class Batches:
        def __len__(self) -> int:
            return STEPS

        def __getitem__(self, step: int) -> dict[str, Any]:
            return batch_of(step)

    check("prefetch", stillvox.torch.prefetch(spoiling(), budget=BUDGET), map(batch_of, range(STEPS)))
    loader = stillvox.torch.DataLoader(Batches(), None, num_workers=1, budget=BUDGET, multiprocessing_context="fork")
    check("DataLoader", loader, map(batch_of, range(STEPS)))

    rng = np.random.default_rng(0)
    clouds = [{"x": rng.integers(0, 256, (rng.integers(1, 99_999), 3), np.uint8)} for _ in range(4 * STEPS)]
    collate = stillvox.torch.Collate({"x": stillvox.Field.ragged(np.uint8, [3], padded="longest", to_f32=True)})
    on_card, on_cpu = (
        stillvox.torch.DataLoader(clouds, 4, collate_fn=collate, device=name) for name in ("cuda", "cpu")
    )
    check("Collate", on_card, on_cpu)


if __name__ == "__main__":
    main()
