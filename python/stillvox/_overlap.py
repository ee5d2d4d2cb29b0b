"""Finds out whether writing one array changes another."""

import math
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._arrays import SPARE_IN_RAM_BYTES, Region, Sliceable, chunks_of
from ._file_array import FileArray

WATCHED_ROWS = 5
WATCHED_ROW_LENGTH = 4096
CHUNKS_FOR_EACH_WATCHED_ROW = 8


class Storage(NamedTuple):
    """Where samples lie, if that is not the process's private memory."""

    file: int | str | None
    """An inode or a store's path. None is a mapping that could be of any file."""
    dataset: object = None
    """None is all of the file."""

    def may_be(self, other: "Storage") -> bool:
        return all(None in pair or pair[0] == pair[1] for pair in zip(self, other, strict=True))


def _inode(path: str | os.PathLike[str]) -> list[Storage]:
    try:
        return [Storage(os.stat(path).st_ino)]
    except OSError:
        return []


def _of_memory(array: NDArray[Any]) -> list[Storage]:
    owner: object = array
    while (base := getattr(owner, "obj" if isinstance(owner, memoryview) else "base", None)) is not None:
        if isinstance(owner, np.memmap) and owner.filename and (found := _inode(owner.filename)):
            return found
        owner = base
    if not isinstance(owner, mmap.mmap):
        return []
    # Linux lists the file behind each mapping.
    with suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            addresses, _, _, _, inode = line.split()[:5]
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            if start <= array.ctypes.data < end:
                return [Storage(int(inode))]
    return [Storage(None)]


def _of_hdf5(dataset: Any) -> list[Storage]:  # noqa: ANN401
    found = [storage._replace(dataset=dataset.id) for storage in _inode(dataset.file.filename)]
    found = found or [Storage("a file object", dataset.id)]
    others = [name for name, *_ in dataset.external or []]
    for _, name, dataset_name, _ in dataset.virtual_sources() if dataset.is_virtual else []:
        if name != ".":
            others.append(name)
        elif (inner := dataset.file.get(dataset_name)) is not None and inner.id != dataset.id:
            found += _of_hdf5(inner)
    beside = Path(dataset.file.filename).parent
    return found + [storage for name in others for storage in _inode(name) + _inode(beside / name)]


def _storages(array: object) -> list[Storage]:
    if isinstance(array, np.ndarray):
        return _of_memory(array)
    if isinstance(array, FileArray):
        return [*_inode(array._path), Storage(os.path.realpath(array._path))]
    if hasattr(array, "store"):
        return [Storage(os.path.realpath(f"{array.store}/{getattr(array, 'path', '')}".removeprefix("file://")))]
    if type(array).__module__.startswith("h5py") and hasattr(array, "is_virtual"):
        return _of_hdf5(array)
    return []


def _behind(array: Any) -> Any:  # noqa: ANN401
    """A wrapper, such as xarray's, shows the memory behind it in a slice: here its corners."""
    if isinstance(array, np.ndarray) or chunks_of(array) or _storages(array):
        return array
    return np.asarray(array[tuple(slice(None, None, max(side - 1, 1)) for side in array.shape)])


def may_overlap(source: Sliceable, out: Sliceable) -> bool:
    if source is out:
        return True
    # A Dask array may be made of anything. While a spare array costs little, it is taken to be made of `out`.
    if hasattr(source, "__dask_graph__") and math.prod(out.shape) * out.dtype.itemsize <= SPARE_IN_RAM_BYTES:
        return True
    one, other = _behind(source), _behind(out)
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray) and np.may_share_memory(one, other):
        return True
    theirs = _storages(other)
    return bool(theirs) and any(own.may_be(their) for own in _storages(one) for their in theirs)


def _is_private(array: object) -> bool:
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return isinstance(array, np.ndarray)


def _rows_to_watch(source: Sliceable, region: Region) -> int:
    """Watching a row decodes its chunks before and after the run. An input with few chunks gets fewer rows."""
    if not (chunks := chunks_of(source)):
        return WATCHED_ROWS
    count = math.prod(math.ceil((end - start) / side) for (start, end), side in zip(region, chunks, strict=True))
    return min(WATCHED_ROWS, math.ceil(count / CHUNKS_FOR_EACH_WATCHED_ROW))


@contextmanager
def watching(source: Sliceable, region: Region, out: Sliceable) -> Iterator[None]:
    """Raises if a few rows of `source` change meanwhile. Any class could hide a link to `out` from `may_overlap`."""
    is_plain = [isinstance(array, np.ndarray) or bool(_storages(array)) for array in (source, out)]
    is_watched = not (all(is_plain) and (_is_private(source) or _is_private(out)))
    count = _rows_to_watch(source, region) if is_watched else 0

    def rows() -> Iterator[bytes]:
        for row in range(count):
            *outer, last = (start + (end - start) * (2 * row + 1) // (2 * count) for start, end in region)
            start, end = region[-1]
            across = slice(max(start, last - WATCHED_ROW_LENGTH // 2), min(end, last + WATCHED_ROW_LENGTH // 2))
            yield np.asarray(source[(*(slice(at, at + 1) for at in outer), across)]).tobytes()

    before = list(rows())
    yield
    if before != list(rows()):
        raise ValueError(
            "the input changed during the run, so the result may be wrong; if `out` is stored in the same place, "
            "the input is overwritten, and next time `out` must lie elsewhere or be the very same object"
        )
