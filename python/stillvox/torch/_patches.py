"""Random boxes from large volumes."""

import math
import operator
import os
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .. import _file_array
from .._runtime import check_unsigned
from ._shared import SharedBlock

# Each open file has buffers of its own, so a process keeps only those that it used last.
MOST_OPEN = 8


class Patches(torch.utils.data.Dataset):  # type: ignore[misc]
    """A dataset of random boxes. Each depends on the seed, the epoch and its index alone, so call `set_epoch`.

    Args:
        volumes: One volume or a list of them. Each is the name of a file in any format that `stillvox.open` reads, or
            anything that slices as NumPy does. Every place in every volume is as likely as any other.
        size: The box's side, or its side along each spatial axis. Those are the axes that the file calls Z, Y and X, or
            else the last ones, up to three. Channels and time points are taken whole.
        count: The boxes in an epoch.
        labels: A volume for each of `volumes`, of the same spatial shape. An item is then a pair of tensors.
    """

    def __init__(self, volumes: Any, size: int | Sequence[int], count: int, labels: Any = None, seed: int = 0) -> None:  # noqa: ANN401
        check_unsigned(size=size, count=count, seed=seed)
        self._count, self._seed, self._epoch = operator.index(count), operator.index(seed), _Epoch(0)
        self._size = tuple(map(operator.index, size)) if isinstance(size, Sequence) else operator.index(size)
        groups = [_listed(volumes)] + ([] if labels is None else [_listed(labels)])
        if not groups[0] or len(groups[-1]) != len(groups[0]):
            raise ValueError(f"there are {len(groups[0])} volumes; give at least one, and as many labels if any")
        self._sources, self._open = list(zip(*groups, strict=True)), _OpenFiles()
        self._starts = [self._starts_in(number) for number in range(len(self._sources))]
        places = np.cumsum([float(math.prod(starts)) for starts in self._starts])
        self._shares = places / places[-1]

    def set_epoch(self, epoch: int) -> None:
        """Chooses the boxes of the next pass, in the workers too. It is 0 at first."""
        check_unsigned(epoch=epoch)
        self._epoch.set(operator.index(epoch))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Any:  # noqa: ANN401
        rng = np.random.default_rng([self._seed, self._epoch.get(), range(self._count)[index]])
        number = int(np.searchsorted(self._shares, rng.random(), "right"))
        corner, boxes = rng.integers(0, self._starts[number]).tolist(), []
        for volume in map(self._open.get, self._sources[number]):
            key = [slice(None)] * len(volume.shape)
            for axis, start, side in zip(
                self._axes(volume, len(corner)), corner, self._sides(len(corner)), strict=True
            ):
                key[axis] = slice(start, start + side)
            box = np.asarray(volume[tuple(key)])
            # A box of an array in memory is a view of it, which a transform could then change.
            is_own = isinstance(volume, _file_array.FileArray) and box.flags.c_contiguous
            boxes.append(torch.from_numpy(box if is_own else box.astype(box.dtype.newbyteorder("="), order="C")))
        return boxes[0] if len(boxes) == 1 else tuple(boxes)

    def _sides(self, axes: int) -> tuple[int, ...]:
        return (self._size,) * axes if isinstance(self._size, int) else self._size

    @staticmethod
    def _axes(volume: Any, count: int | None) -> list[int]:  # noqa: ANN401
        """The spatial axes. Where the volume does not name them, they are the last `count`."""
        if isinstance(volume, _file_array.FileArray) and volume.axes:
            return [axis for axis, letter in enumerate(volume.axes) if letter in "ZYX"]
        return list(range(len(volume.shape)))[-(count or 3) :]

    def _starts_in(self, number: int) -> list[int]:
        """How many places a box has along each spatial axis of a volume."""
        count, shapes = None if isinstance(self._size, int) else len(self._size), []
        for volume in map(self._open.get, self._sources[number]):
            shapes.append(tuple(volume.shape[axis] for axis in self._axes(volume, count)))
            count = len(shapes[0])
        if shapes[-1] != shapes[0]:
            raise ValueError(f"volume {number} has the spatial shape {shapes[0]}, and its labels have {shapes[-1]}")
        sides = self._sides(len(shapes[0]))
        if len(sides) != len(shapes[0]) or not all(
            0 < side <= most for side, most in zip(sides, shapes[0], strict=True)
        ):
            raise ValueError(f"a box of {sides} does not fit volume {number}, whose spatial shape is {shapes[0]}")
        return [most - side + 1 for side, most in zip(sides, shapes[0], strict=True)]


def _listed(volumes: Any) -> list[Any]:  # noqa: ANN401
    """A name is made absolute, since a worker may have another working directory by the time that it opens the file."""
    given = list(volumes) if isinstance(volumes, list | tuple) else [volumes]
    if unfit := [own for own in given if not isinstance(own, str | os.PathLike) and not hasattr(own, "shape")]:
        raise TypeError(f"a volume is the name of a file, or an array, and not a {type(unfit[0]).__name__}")
    return [_file_array.absolute(os.fspath(own)) if isinstance(own, str | os.PathLike) else own for own in given]


class _OpenFiles:
    """Those of one process. A worker opens its own, and decodes on one thread."""

    def __init__(self) -> None:
        self._process, self._files = os.getpid(), OrderedDict[str, _file_array.FileArray]()

    def __reduce__(self) -> tuple[object, ...]:
        return _OpenFiles, ()

    def get(self, source: Any) -> Any:  # noqa: ANN401
        if not isinstance(source, str):
            return source
        if self._process != os.getpid():
            self._process, self._files = os.getpid(), OrderedDict()
        if (file := self._files.pop(source, None)) is None:
            file = _file_array.open(source, threads=None if torch.utils.data.get_worker_info() is None else 1)
        self._files[source] = file
        if len(self._files) > MOST_OPEN:
            self._files.popitem(last=False)
        return file


class _Epoch:
    """A number that workers see change, even those that last from one epoch to the next."""

    def __init__(self, value: int, block: SharedBlock | None = None) -> None:
        self._block = block or SharedBlock(8)
        # A spawned worker's block is its parent's, and has a value already.
        self._block.replace_word(0, 0, value)

    def __reduce__(self) -> tuple[object, ...]:
        return _Epoch, (self.get(), self._block)

    def get(self) -> int:
        return self._block.word(0)

    def set(self, value: int) -> None:
        self._block.replace_word(0, self.get(), value)
