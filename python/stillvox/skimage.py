"""scikit-image's TV denoiser, with its signature and its scaling."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arrays import Mapped, Sliceable, sliceable
from ._denoise import denoise
from ._labels import without_names
from ._runtime import saying_things_once

__all__ = ["denoise_tv_chambolle"]


def denoise_tv_chambolle(
    image: Sliceable | ArrayLike,
    weight: float = 0.1,
    eps: float = 2.0e-4,
    max_num_iter: int = 200,
    *,
    channel_axis: int | None = None,
) -> NDArray[np.floating[Any]]:
    """Solves the same problem as `skimage.restoration.denoise_tv_chambolle`, in up to three dimensions.

    Integers are scaled to 0..1, or to -1..1 if they are signed. The result is float32 for float16 and float32,
    and otherwise float64, though the arithmetic is float32.

    The method is a faster one, whose energy falls with the square of the iterations. `eps` sets their number
    on that footing: 50 at the default, and never more than `max_num_iter`.
    """
    source = without_names(sliceable(image))
    kind = source.dtype.kind
    dtype = np.float32 if kind == "f" and source.dtype.itemsize <= 4 else np.float64
    if kind in "ui":
        unit = 1 / np.iinfo(source.dtype).max
        source = Mapped(source, lambda part: np.maximum(part * unit, -1.0), np.float64)
    if len(source.shape) - source.shape.count(1) > 3 + (channel_axis is not None):
        raise ValueError(f"at most three axes can be spatial; stillvox.denoise takes {source.shape} with axes=")
    iterations = math.ceil(min(max_num_iter, max(50 * math.sqrt(2.0e-4 / eps), 1) if eps > 0 else math.inf))
    with saying_things_once():
        return denoise(source, weight, iterations=iterations, channel_axis=channel_axis, dtype=dtype)
