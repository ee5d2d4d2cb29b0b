"""Reads and writes anything that slices as NumPy does, a region at a time."""

import itertools
import math
import os
import tempfile
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Region: TypeAlias = Sequence[tuple[int, int]]

SPARE_IN_RAM_BYTES = 64 << 20


class Sliceable(Protocol):
    """A NumPy array or memmap, an h5py dataset, a Zarr array, or the like."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> Any: ...  # noqa: ANN401
    def __getitem__(self, key: Any, /) -> Any: ...  # noqa: ANN401


def sliceable(array: Sliceable | ArrayLike) -> Any:  # noqa: ANN401
    """The array itself if it can be read in parts, and otherwise NumPy's view of it."""
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError("a mask would be ignored; pass array.filled(np.nan) with keep_nan=True")
    is_lazy = isinstance(getattr(array, "dtype", None), np.dtype) and hasattr(array, "__getitem__")
    return array if is_lazy and not isinstance(array, np.generic) else np.asarray(array)


def working_type(dtype: DTypeLike) -> np.dtype[Any]:
    """The nearest type that the library has, in this machine's byte order."""
    return _working_type(np.dtype(dtype))


@lru_cache
def _working_type(given: np.dtype[Any]) -> np.dtype[Any]:
    if given.kind not in "buif":
        raise TypeError(f"samples must be integers or real numbers, not {given}")
    return np.dtype("u1" if given.kind == "b" else f"{given.kind}{min(given.itemsize, 8)}")


@lru_cache
def type_name(dtype: np.dtype[Any]) -> str:
    """NumPy works a name out afresh each time, which a solver's many small calls would notice."""
    return dtype.name


def result_type(dtype: DTypeLike | None, source: np.dtype[Any]) -> np.dtype[Any]:
    if dtype is None:
        return np.dtype(np.float32) if source.kind == "b" else working_type(source)
    if np.dtype(dtype).kind == "b":
        raise TypeError("the result cannot be bool; take floats, and threshold them")
    return working_type(dtype)


def as_bytes(array: ArrayLike, dtype: np.dtype[Any]) -> NDArray[np.uint8]:
    """A view, unless the type, the order or the alignment calls for a copy."""
    packed = np.asarray(array, dtype=dtype, order="C")
    return (packed if packed.flags.aligned else packed.copy()).reshape(-1).view(np.uint8)


def _key(region: Region, within: Region | None = None) -> tuple[slice, ...]:
    corner = [start for start, _ in within] if within else [0] * len(region)
    return tuple(slice(start - at, end - at) for (start, end), at in zip(region, corner, strict=True))


def _shape(region: Region) -> list[int]:
    return [end - start for start, end in region]


def _contains(outer: Region, inner: Region) -> bool:
    return all(a <= start and end <= b for (a, b), (start, end) in zip(outer, inner, strict=True))


def chunks_of(array: object, name: str = "chunks") -> tuple[int, ...] | None:
    """The chunk shape of an h5py dataset or a Zarr array."""
    chunks = getattr(array, name, None)
    return chunks if isinstance(chunks, tuple) and all(isinstance(side, int) for side in chunks) else None


class Mapped:
    """A function of each sample of an array, worked out as it is read."""

    def __init__(self, array: Sliceable, function: Callable[[NDArray[Any]], NDArray[Any]], dtype: DTypeLike) -> None:
        self.array, self.function = array, function
        self.shape, self.dtype, self.chunks = array.shape, np.dtype(dtype), chunks_of(array)

    def __getitem__(self, key: tuple[slice, ...]) -> NDArray[Any]:
        return self.function(np.asarray(self.array[key]))


def runs(indices: Sequence[int]) -> list[slice]:
    """Ascending indices, as few slices."""
    groups = np.split(np.array(indices), np.flatnonzero(np.diff(indices) > 1) + 1)
    return [slice(int(group[0]), int(group[-1]) + 1) for group in groups]


class Sampled:
    """An array that has `sample` at the crossings of `picks`, which lists indices for each axis, and else zeros."""

    def __init__(self, sample: NDArray[Any], shape: Sequence[int], picks: list[list[int]]) -> None:
        self.sample, self.shape, self.dtype, self.picks = sample, tuple(shape), sample.dtype, list(map(np.array, picks))

    @classmethod
    def of(cls, array: Sliceable, picks: list[list[int]]) -> "Sampled":
        sampled = cls(np.empty(list(map(len, picks)), array.dtype), array.shape, picks)
        for key in itertools.product(*map(runs, picks)):
            sampled.sample[sampled._inside(key)] = array[key]
        return sampled

    def _inside(self, key: tuple[slice, ...]) -> tuple[slice, ...]:
        axes = zip(self.picks, key, strict=True)
        return tuple(slice(*np.searchsorted(picks, [ends.start, ends.stop])) for picks, ends in axes)

    def __getitem__(self, key: tuple[slice, ...]) -> NDArray[Any]:
        part, inside = np.zeros([ends.stop - ends.start for ends in key], self.dtype), self._inside(key)
        places = (picks[own] - ends.start for picks, own, ends in zip(self.picks, inside, key, strict=True))
        part[np.ix_(*places)] = self.sample[inside]
        return part


def is_packed(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    """Whether the library's threads can copy samples of this type from or to it, with no help from Python."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype == dtype and array.size > 0


def memory_of(array: object, dtype: np.dtype[Any]) -> NDArray[np.uint8] | None:
    """The array's own bytes, if it `is_packed`."""
    if type(array) not in (np.ndarray, np.memmap):
        return None
    plain = np.asarray(array)
    return Packed(plain).memory if is_packed(plain, dtype) else None


class Packed:
    """Stands for a `Reader` or a `Writer` of an array that `is_packed`, and is quicker to make."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.shape, self.type_name, self.memory = array.shape, type_name(array.dtype), array.ravel().view(np.uint8)


class Reader:
    """Slabs are thinner than chunks, so it keeps the last layer of whole chunks if that fits in `room` bytes."""

    def __init__(self, array: Sliceable, room: int = 0) -> None:
        self.array, self.shape, self.dtype = array, tuple(array.shape), working_type(array.dtype)
        self.type_name, self.memory, self.room = type_name(self.dtype), memory_of(array, self.dtype), room
        self.chunks = chunks_of(array) if self.memory is None else None
        self.kept: tuple[Region, NDArray[Any]] | None = None

    def read(self, region: Region) -> NDArray[np.uint8]:
        if self.chunks and not (self.kept and _contains(self.kept[0], region)):
            axes = zip(region, self.chunks, self.shape, strict=True)
            wide = [(start - start % chunk, min(end + -end % chunk, side)) for (start, end), chunk, side in axes]
            self.kept = None
            if math.prod(_shape(wide)) * self.array.dtype.itemsize <= self.room:
                self.kept = wide, np.asarray(self.array[_key(wide)])
        return as_bytes(self.kept[1][_key(region, self.kept[0])] if self.kept else self.array[_key(region)], self.dtype)


class Writer:
    """`open` gives the bytes to fill: the array's own if it can, else a copy for `commit` to store.

    Writing part of a chunk means decoding and encoding all of it, so slabs that follow one another wait
    for the rest of their chunks while they fit in `room` bytes. `flush` stores any that are left.
    """

    def __init__(self, array: Any, room: int = 0) -> None:  # noqa: ANN401
        self.array, self.shape, self.dtype = array, tuple(array.shape), result_type(array.dtype, array.dtype)
        self.type_name, self.memory, self.room = type_name(self.dtype), memory_of(array, self.dtype), room
        self.chunks = (chunks_of(array, "shards") or chunks_of(array)) if self.memory is None else None
        self.waiting: list[NDArray[Any]] = []
        self.region: list[tuple[int, int]] = []
        self.axis = 0

    def open(self, region: Region) -> NDArray[np.uint8]:
        if isinstance(self.array, np.ndarray) and self.array.dtype == self.dtype:
            part = np.asarray(self.array)[_key(region)]
            if part.flags.c_contiguous and part.flags.aligned:
                return as_bytes(part, self.dtype)
        if self.waiting:
            moved = [axis for axis, ends in enumerate(region) if ends != self.region[axis]]
            follows = len(moved) == 1 and region[moved[0]][0] == self.region[moved[0]][1]
            if follows and (len(self.waiting) == 1 or moved == [self.axis]):
                self.axis = moved[0]
                self.region[self.axis] = (self.region[self.axis][0], region[self.axis][1])
            else:
                self.flush()
        if not self.waiting:
            self.region = list(region)
        self.waiting.append(np.empty(_shape(region), self.dtype))
        return as_bytes(self.waiting[-1], self.dtype)

    def commit(self) -> None:
        # Joining them takes as much again.
        if not self.chunks or 2 * sum(part.nbytes for part in self.waiting) > self.room:
            self.flush()
        elif len(self.waiting) > 1:
            start, end = self.region[self.axis]
            if (border := end - end % self.chunks[self.axis]) > start:
                whole, rest = np.split(np.concatenate(self.waiting, self.axis), [border - start], self.axis)
                self.waiting, self.region[self.axis] = [whole], (start, border)
                self.flush()
                self.waiting, self.region[self.axis] = [rest.copy()] if rest.size else [], (border, end)

    def flush(self) -> None:
        parts, self.waiting = self.waiting, []
        if parts:
            self.array[_key(self.region)] = parts[0] if len(parts) == 1 else np.concatenate(parts, self.axis)


def spare(shape: Sequence[int], dtype: np.dtype[Any], folder: str | os.PathLike[str] | None) -> NDArray[Any]:
    """An array for results to wait in. A large one lies in a nameless file."""
    size = math.prod(shape) * dtype.itemsize
    if size <= SPARE_IN_RAM_BYTES:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile(dir=folder) as file:
        # A disk that fills up under a mapping would kill the process.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        return np.memmap(file, dtype, "w+", shape=tuple(shape))


def copy_into(out: Any, results: NDArray[Any]) -> None:  # noqa: ANN401
    layer = (chunks_of(out) or [1])[0]
    step = max(SPARE_IN_RAM_BYTES * len(results) // results.nbytes // layer, 1) * layer
    for start in range(0, len(results), step):
        out[start : start + step] = results[start : start + step]
