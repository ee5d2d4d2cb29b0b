"""Checks that a batch lent through DLPack is ordered on its consumer's stream, at both ends of its life.

The pool has room for one batch, so each takes the buffer of the one before. Batches go to two streams in turn.

- The first stream is kept busy before it reads its batch, and the tensor is dropped at once. If the buffer is
  reused too soon, the stream reads the next batch.
- The second stream reads at once, while its batch's upload may still wait for the first. If the stream is not made
  to wait for the upload, it reads the batch before.

The argument is `torch` or `cupy`.
"""

import importlib
import sys
from typing import Any, Protocol

import numpy as np
import stillvox
from numpy.typing import NDArray

from . import emit, skip

BATCHES = 12
BATCH_BYTES = 16 << 20
# About a tenth of a second, in which the host could stage many batches.
DELAY_CYCLES = 200_000_000

SPIN = r"""
extern "C" __global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}
"""


class Framework(Protocol):
    streams: dict[str, Any]
    """`default`, and `first` and `second`, which are not ordered with it."""

    def clear(self) -> None:
        """Makes a zeroed row on the card for each batch, and waits for that."""

    def consume(self, array: object, row: int, stream: str, delayed: bool) -> tuple[int, bool]:
        """Imports the array on the stream, queues a copy to the row, and drops the tensor.

        Returns the tensor's address, and whether the stream was still busy just before the drop.
        """

    def rows(self) -> NDArray[np.uint8]:
        """Waits for every stream."""


class Torch:
    def __init__(self) -> None:
        self.torch = torch = importlib.import_module("torch")
        if not torch.cuda.is_available():
            skip("This PyTorch cannot use CUDA.")
        self.streams = {"first": torch.cuda.Stream(), "second": torch.cuda.Stream()}
        self.streams["default"] = torch.cuda.default_stream()
        # Loading a kernel may wait for the whole card, so it must not happen during the check.
        torch.cuda._sleep(1)

    def clear(self) -> None:
        self.seen = self.torch.zeros((BATCHES, 1, BATCH_BYTES), dtype=self.torch.uint8, device="cuda:0")
        self.torch.cuda.synchronize()

    def consume(self, array: object, row: int, stream: str, delayed: bool) -> tuple[int, bool]:
        with self.torch.cuda.stream(self.streams[stream]):
            tensor = self.torch.from_dlpack(array)
            if delayed:
                self.torch.cuda._sleep(DELAY_CYCLES)
            self.seen[row].copy_(tensor, non_blocking=True)
        return tensor.data_ptr(), not self.streams[stream].query()

    def rows(self) -> NDArray[np.uint8]:
        self.torch.cuda.synchronize()
        return np.asarray(self.seen.cpu().numpy())


class CuPy:
    def __init__(self) -> None:
        self.cupy = cupy = importlib.import_module("cupy")
        self.streams = {name: cupy.cuda.Stream(non_blocking=True) for name in ("first", "second")}
        self.streams["default"] = cupy.cuda.Stream.null
        self.spin = cupy.RawKernel(SPIN, "spin")
        # Compiling and loading a kernel may wait for the whole card, so it must not happen during the check.
        self.spin((1,), (1,), (np.int64(1),))

    def clear(self) -> None:
        self.seen = self.cupy.zeros((BATCHES, 1, BATCH_BYTES), np.uint8)
        self.cupy.cuda.Device().synchronize()

    def consume(self, array: object, row: int, stream: str, delayed: bool) -> tuple[int, bool]:
        with self.streams[stream]:
            tensor = self.cupy.from_dlpack(array)
            if delayed:
                self.spin((1,), (1,), (np.int64(DELAY_CYCLES),))
            self.seen[row].data.copy_from_device_async(tensor.data, BATCH_BYTES, self.streams[stream])
        return tensor.data.ptr, not self.streams[stream].done

    def rows(self) -> NDArray[np.uint8]:
        self.cupy.cuda.Device().synchronize()
        return np.asarray(self.seen.get())


def check(framework: Framework, delayed_stream: str, prompt_stream: str) -> None:
    framework.clear()
    pages = ({"x": np.full((1, BATCH_BYTES), row + 1, np.uint8)} for row in range(BATCHES))
    addresses, still_busy = set(), 0
    with stillvox.stage(pages, device="cuda:0", budget=BATCH_BYTES) as batches:
        for row in range(BATCHES):
            delayed = row % 2 == 0
            # Nothing else may refer to the batch, or the next one would have no room.
            address, busy = framework.consume(
                next(batches)["x"], row, delayed_stream if delayed else prompt_stream, delayed
            )
            addresses.add(address)
            still_busy += delayed and busy
        rows = framework.rows()

    what = f"With the {delayed_stream} stream delayed and the {prompt_stream} one prompt"
    if wrong := {row + 1: np.unique(seen).tolist() for row, seen in enumerate(rows) if (seen != row + 1).any()}:
        sys.exit(f"{what}, these batches were read as other batches: {wrong}.")
    if len(addresses) > 1 or still_busy == 0:
        sys.exit(f"{what}, nothing was proved: {len(addresses)} buffers were used, and {still_busy} reads were late.")
    emit(f"{what}, all {BATCHES} batches were intact.", late_reads=still_busy)


def main() -> None:
    framework: Framework = Torch() if sys.argv[1] == "torch" else CuPy()
    for streams in [("first", "second"), ("default", "second"), ("first", "default")]:
        check(framework, *streams)


if __name__ == "__main__":
    main()
