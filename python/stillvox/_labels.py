"""The axes and the spacing that an array brings with it."""

import logging
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ._arrays import Mapped
from ._file_array import FileArray
from ._options import axes_of
from ._runtime import log

_TIMES = {"t", "time", "times", "timepoint", "timepoints", "frame", "frames"}
_CHANNELS = {"c", "ch", "channel", "channels", "band", "bands", "s", "rgb", "rgba", "color", "colour"}


def layout_of(source: Any, options: dict[str, Any]) -> dict[str, Any]:  # noqa: ANN401
    """The axes and the spacing of an open file, or the axes of an xarray, unless the options give others."""
    are_axes_given = "axes" in options or "channel_axis" in options
    if not isinstance(source, FileArray):
        # h5py has `dims` too, which are no names.
        names = getattr(source, "dims", None)
        # A spacing for every dimension says that they are all spatial.
        are_axes_given = are_axes_given or len(options.get("spacing", ())) == len(source.shape)
        axes = _axes_named(names) if isinstance(names, tuple) and not are_axes_given else None
        return {"axes": axes} if axes else {}
    if not are_axes_given:
        layout = {"axes": source.axes, "spacing": options.get("spacing", source.spacing)}
        return {name: value for name, value in layout.items() if value is not None}
    own, given = source.axes or "X" * source.ndim, (axes_of(options, source.ndim) or "").strip().upper()
    if source.axes and any(given.find(letter) not in (-1, place) for place, letter in enumerate(own)):
        message = f"the file's axes are {own}, and {given} only relabels them; to reorder them, use numpy.transpose"
        log(logging.WARNING, message, "relabelled axes")
    # The file's spacing belongs to the file's own idea of which axes are spatial.
    is_same_space = [letter in "ZYX" for letter in own] == [letter in "ZYX" for letter in given]
    return {"spacing": source.spacing} if is_same_space and source.spacing and "spacing" not in options else {}


def without_names(array: Any) -> Any:  # noqa: ANN401
    """For the functions that stand in for other libraries', which take no notice of an xarray's names."""
    return Mapped(array, np.asarray, array.dtype) if isinstance(getattr(array, "dims", None), tuple) else array


def _axes_named(dims: Sequence[Hashable]) -> str | None:
    """A dimension is spatial unless its name means time or channels. `None` if they all are."""
    names = [str(name).strip().lower() for name in dims]
    # With no space at all, it is a signal, which is smoothed along its time.
    apart = _CHANNELS if all(name in _TIMES | _CHANNELS for name in names) else _TIMES | _CHANNELS
    count = sum(name in apart for name in names)
    if count == 0 or len(names) == 1:
        return None
    if count > 3 or not 1 <= len(names) - count <= 3:
        raise ValueError(f"one to three of the dimensions {tuple(dims)} must be spatial; say which, with axes=")
    spatial, letters = iter("ZYX"[3 - (len(names) - count) :]), ""
    for name in names:
        free = (letter for letter in ("TCS" if name in _TIMES else "CST") if letter not in letters)
        letters += next(free if name in apart else spatial)
    return letters
