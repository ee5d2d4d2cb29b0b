"""What a consumer gets. Only the package makes these, so their constructors are no part of the API."""

import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _native
from .._arrays import as_bytes

# DLPack's numbers for two kinds of device, and for CUDA's legacy default stream.
_CPU, _CUDA, _DEFAULT_STREAM = 1, 2, 1
# How long a blocked sample may hold up the end of batches that Ctrl-C has interrupted.
_BRIEF_SECONDS = 2.0


class Array:
    """An array on the device. `torch.from_dlpack` and its like take it with no copy, on the CPU and on CUDA.

    Its batch's memory goes back to the pool when the last array and tensor of that batch is gone.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    device: str
    """The device's id, such as `cuda:0`."""

    def __init__(self, native: _native.Array, device: str) -> None:
        self._native = native
        self.shape, self.dtype, self.device = tuple(native.shape), np.dtype(native.dtype), device

    def __repr__(self) -> str:
        return f"Array(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"

    def __len__(self) -> int:
        return self.shape[0]

    def __dlpack_device__(self) -> tuple[int, int]:
        api, _, number = self.device.partition(":")
        if api not in ("cpu", "cuda"):
            raise BufferError(f"DLPack cannot share an array on {self.device}; copy it with np.asarray")
        return (_CUDA, int(number)) if number else (_CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:  # noqa: ANN401
        is_for_the_host = tuple(dl_device or self.__dlpack_device__()) == (_CPU, 0)
        if is_for_the_host and (copy or (copy is None and self.device != "cpu")):
            return self._download().__dlpack__(**({"max_version": max_version} if max_version else {}))  # type: ignore[arg-type]
        place = self.__dlpack_device__()
        if copy or tuple(dl_device or place) != place:
            raise BufferError(f"an array on {self.device} can only be shared where it is, or copied to the CPU")
        if place[0] == _CUDA and (stream is None or stream < 1):
            stream = _DEFAULT_STREAM
        is_versioned = max_version is not None and max_version[0] >= 1
        return self._native.export(place, stream if place[0] == _CUDA else None, is_versioned)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self.device != "cpu" and copy is False:
            raise ValueError(f"an array on {self.device} cannot be viewed without a copy")
        return np.asarray(self._download() if copy or self.device != "cpu" else np.from_dlpack(self), dtype)

    def _download(self) -> NDArray[Any]:
        array = np.empty(self.shape, self.dtype)
        self._native.download(as_bytes(array, self.dtype))
        return array


class Batch(Mapping[str, Array]):
    """A batch's arrays by name, such as `points` and `points.offsets`."""

    indices: list[int]
    """Where each sample is in its dataset. `stage` numbers its samples from 0."""
    text: dict[str, list[str]]
    """The text fields, with a string for each sample."""

    def __init__(self, arrays: dict[str, Array], text: dict[str, list[str]], indices: list[int]) -> None:
        self._arrays, self.text, self.indices = arrays, text, indices

    def __getitem__(self, name: str) -> Array:
        if name not in self._arrays:
            where = f"; that is batch.text[{name!r}]" if name in self.text else ""
            raise KeyError(f"the batch has no array {name!r}{where}; it has {list(self._arrays)}")
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return f"Batch({len(self.indices)} samples, {self._arrays | self.text})"


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """If the consumer waits, loading is too slow. If both sides do, the budget is too small to overlap them."""

    batches: int
    bytes_sent: int
    peak_pinned_bytes: int
    peak_device_bytes: int
    allocations: int
    cache_hits: int
    cache_misses: int
    cache_bytes: int
    producer_wait_seconds: float
    consumer_wait_seconds: float


class Batches(Iterator[Batch]):
    """Batches in order. They end at the first error, and closing or dropping them stops what makes them."""

    def __init__(
        self,
        native: _native.Batches,
        device: str,
        hidden: frozenset[str] = frozenset(),
        at_the_end: Callable[[], None] = lambda: None,
        keeps: object = None,
    ) -> None:
        self._keeps = keeps
        self._native, self._device, self._hidden, self._at_the_end = native, device, hidden, at_the_end
        # This also runs at exit, while the workers can still finish with Python.
        self._patience = patience = [math.inf]
        self._close = weakref.finalize(self, lambda: native.close(patience[0]))

    def __next__(self) -> Batch:
        try:
            batch = self._native.next()
        except Exception:
            self.close()
            raise
        except KeyboardInterrupt:
            self._patience[0] = _BRIEF_SECONDS
            raise
        if batch is None:
            if self._close.alive:
                self.close()
                self._at_the_end()
            raise StopIteration
        arrays = {name: Array(array, self._device) for name, array in batch["arrays"] if name not in self._hidden}
        return Batch(arrays, dict(batch["text"]), batch["indices"])

    def close(self) -> None:
        """Waits for any sample that a loader's workers are loading. Batches already taken stay good."""
        self._close()

    def statistics(self) -> Statistics:
        """The figures of the loader, or of the call to `stage`, that these come from."""
        return Statistics(**self._native.statistics())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object = None, *_: object) -> None:
        if kind is KeyboardInterrupt:
            self._patience[0] = _BRIEF_SECONDS
        self.close()
