"""NumPy's indexing, for an array that is read a box at a time."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# The indices along one axis that a key picks, in rising order and each once.
Picks: TypeAlias = range | NDArray[np.intp]


def split_key(key: object, shape: Sequence[int]) -> tuple[list[Picks], tuple[Any, ...]]:
    """The picks along each axis, and the key that makes the result from the array of just those."""
    entries: list[Any] = []
    for entry in key if isinstance(key, tuple) else (key,):
        if not (entry is None or entry is Ellipsis or isinstance(entry, slice)):
            entry = np.asarray(entry) if np.size(entry) or isinstance(entry, np.ndarray) else np.asarray(entry, np.intp)
            if entry.dtype.kind not in "biu":
                raise IndexError("an index is an integer, a slice, `...`, None, or an array of integers or booleans")
        entries.append(entry)
    spare_axes = len(shape) - sum(map(_axes_taken, entries))
    if spare_axes < 0 or sum(entry is Ellipsis for entry in entries) > 1:
        raise IndexError(f"too many indices, or more than one `...`, for an array of {len(shape)} dimensions")

    picks: list[Picks] = []
    within: list[Any] = []
    for entry in entries:
        sides = shape[len(picks) :][: spare_axes if entry is Ellipsis else _axes_taken(entry)]
        if isinstance(entry, slice):
            indices = range(*entry.indices(sides[0]))
            picks.append(indices if indices.step > 0 else indices[::-1])
            within.append(slice(None, None, 1 if indices.step > 0 else -1))
        elif entry is Ellipsis or not sides:
            picks += map(range, sides)
            within.append(entry)
        else:
            if entry.dtype == bool and entry.shape != tuple(sides):
                raise IndexError(f"a boolean index of shape {entry.shape} does not suit axes of {tuple(sides)}")
            for given, side in zip(entry.nonzero() if entry.dtype == bool else [entry], sides, strict=True):
                if given.size and not -side <= operator.index(given.min()) <= operator.index(given.max()) < side:
                    raise IndexError(f"an index is out of bounds for axis {len(picks)} with size {side}")
                distinct, places = np.unique(given.astype(np.intp) % side, return_inverse=True)
                picks.append(distinct)
                within.append(places.reshape(given.shape) if given.ndim else 0)
    return [*picks, *map(range, shape[len(picks) :])], tuple(within)


def _axes_taken(entry: Any) -> int:  # noqa: ANN401
    if isinstance(entry, np.ndarray) and entry.dtype == bool:
        return entry.ndim
    return 0 if entry is None or entry is Ellipsis else 1
