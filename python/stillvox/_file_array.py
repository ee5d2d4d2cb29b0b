"""A file as an array that is read when it is sliced."""

import math
import os
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._arrays import as_bytes
from ._keys import Picks, split_key
from ._runtime import check_unsigned, size

# A box of this size is read whole, however little of it is wanted.
_SMALL_BYTES = 256 << 10
# No larger box is read in one call, which bounds the memory and lets Ctrl-C through.
_LARGE_BYTES = 32 << 20


class FileArray:
    """A volume in a file, from `stillvox.open`. It slices as a NumPy array does, and reads only what is asked for.

    Threads that share it take turns. In another process, by a fork or by pickling, it opens the file again.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    axes: str | None
    """A letter of TZCYX for each axis, if the file labels them."""
    spacing: tuple[float, ...] | None
    """The voxel's size along each spatial axis, if the file gives it."""
    unit: str | None
    """The unit of the spacing."""

    def _start(self, path: str, settings: dict[str, Any]) -> None:
        # A folder's slices are opened as they are needed, by when the working directory may be another.
        path = absolute(path)
        self._name = _native.File.shown_address(path) or path
        file = _native.File(path, settings)
        self._file: _native.File | None = file
        self._path, self._settings, self._process = path, settings, os.getpid()
        self.shape, self.dtype, self.axes, self.unit = tuple(file.shape), np.dtype(file.dtype), file.axes, file.unit
        self.spacing = tuple(file.spacing) if file.spacing else None

    def __reduce__(self) -> tuple[object, ...]:
        return _opened, (self._path, self._settings)

    def __repr__(self) -> str:
        return f"FileArray({self._name!r}, shape={self.shape}, dtype={self.dtype}, axes={self.axes!r})"

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of samples."""
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any, /) -> Any:  # noqa: ANN401
        picks, within_picks = split_key(key, self.shape)
        picked = np.empty([len(each) for each in picks], self.dtype)
        if picked.size:
            self._fill(picked, picks)
        return picked[within_picks]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a file cannot be viewed as an array without a copy")
        return np.asarray(self[...], dtype)

    def close(self) -> None:
        """Lets go of the file and of its buffers. So does dropping the last reference."""
        self._file = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _fill(self, out: NDArray[Any], picks: list[Picks]) -> None:
        """Reads the box around the picks, or halves it while it is large or mostly unwanted."""
        ends = [(int(each[0]), int(each[-1]) + 1) for each in picks]
        sides = [end - start for start, end in ends]
        box_bytes = math.prod(sides) * self.dtype.itemsize
        # Gaps within a slice are left in: many formats decode whole slices, and a call for each row would be slow.
        has_gaps = math.prod(sides[:-2]) > math.prod(out.shape[:-2])
        if box_bytes > _LARGE_BYTES or (box_bytes > _SMALL_BYTES and has_gaps):
            axis = next(axis for axis, each in enumerate(picks) if len(each) > 1)
            for half in slice(None, len(picks[axis]) // 2), slice(len(picks[axis]) // 2, None):
                self._fill(out[(slice(None),) * axis + (half,)], [*picks[:axis], picks[axis][half], *picks[axis + 1 :]])
            return
        is_direct = out.nbytes == box_bytes and out.flags.c_contiguous
        box = out if is_direct else np.empty(sides, self.dtype)
        self._here().read(ends, as_bytes(box, self.dtype))
        if not is_direct:
            for axis, (each, (start, _)) in enumerate(zip(picks, ends, strict=True)):
                within = slice(None, None, each.step) if isinstance(each, range) else each - start
                box = box[(slice(None),) * axis + (within,)]
            out[...] = box

    def _here(self) -> _native.File:
        if self._file is not None and self._process != os.getpid():
            self._start(self._path, self._settings)
        if self._file is None:
            raise ValueError(f"{self._name} has been closed; open it again")
        return self._file


def absolute(name: str) -> str:
    """An address stays as it is."""
    return name if _native.File.shown_address(name) else os.path.join(os.getcwd(), name)


def _opened(path: str, settings: dict[str, Any]) -> FileArray:
    array = FileArray()
    array._start(path, settings)
    return array


def open(
    path: str | os.PathLike[str],
    *,
    dataset: str | None = None,
    raw: str | None = None,
    threads: int | None = None,
    host_memory: int | str | None = None,
) -> FileArray:
    """Opens a file or a folder in any format that `denoise_file` reads. No voxel is read until it is sliced.

    A Zarr store may also be named by its s3://, https:// or http:// address.

    Args:
        dataset: Which array or series to read, in a file or a folder that has several.
        raw: The shape and the type of a file with no header, such as "100,512,512:u16".
        threads: The most that decompress at once; one for each core by default.
        host_memory: The budget for its buffers and its cache; at most 256 MiB by default.
    """
    check_unsigned(threads=threads)
    settings = {"dataset": dataset, "raw": raw, "threads": threads, "host_memory": size(host_memory)}
    return _opened(os.fspath(path), settings)
