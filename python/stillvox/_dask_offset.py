"""The offset that a single run would subtract from a Dask array, which all its blocks must share."""

import sys
from typing import Any

import dask
import dask.array as da
import numpy as np
from numpy.typing import NDArray

from ._arrays import Region, working_type
from ._denoise import Denoiser


def choose(array: da.Array, region: Region | None, problem: dict[str, Any]) -> da.Array | float:
    """A lazy scalar. One chunk nearly always shows that it is zero, and only otherwise is the whole array read."""
    dtype = working_type(array.dtype)
    if np.can_cast(dtype, np.float32):
        return 0.0
    middle = [(start + end) // 2 for start, end in region or [(0, side) for side in array.shape]]
    axes = zip(array.chunks, middle, strict=True)
    place = tuple(int(np.searchsorted(np.cumsum(sides), at, "right")) for sides, at in axes)
    bounds = {name: problem[name] for name in ("min", "max") if name in problem}
    key = f"offset-{dask.base.tokenize(array, place, bounds, problem.get('fill'))}"
    task = dask.delayed(_offset_of)(
        array.blocks[place], _Unscheduled(array), bounds, problem.get("fill"), dask_key_name=key
    )
    offset: da.Array = da.from_delayed(task, (), float)
    return offset


class _Unscheduled:
    """Hides an array from Dask, which would otherwise compute all of it before the task that is given it."""

    def __init__(self, array: da.Array) -> None:
        self.array = array


def _offset_of(
    chunk: NDArray[Any], whole: _Unscheduled, bounds: dict[str, Any], fill: float | None
) -> NDArray[np.float64]:
    # The offset follows from the extremes, and what rules one out in a part rules it out in the whole.
    extremes = _extremes(chunk, fill)
    if extremes.size and not Denoiser(1, device="cpu")._choose_offset(extremes):
        return np.zeros(())
    tasks = [dask.delayed(_extremes)(block, fill) for block in whole.array.to_delayed().flat]
    extremes = np.concatenate(_compute_within_a_task(tasks))
    return np.array(Denoiser(1, device="cpu", **bounds)._choose_offset(extremes) if extremes.size else 0.0)


def _extremes(chunk: NDArray[Any], fill: float | None) -> NDArray[Any]:
    """The least and the greatest finite value other than `fill`, if there is any."""
    finite = np.asarray(chunk)[np.isfinite(chunk)]
    if fill is not None:
        finite = finite[finite != float(fill)]
    return np.array([finite.min(), finite.max()], finite.dtype) if finite.size else finite


def _compute_within_a_task(tasks: list[Any]) -> Any:  # noqa: ANN401
    """It must not wait for a thread of the pool that it occupies, since there may be no other."""
    try:
        distributed = sys.modules["distributed"]
        distributed.get_worker()
    except (KeyError, ValueError):
        return dask.compute(*tasks, scheduler="synchronous")
    with distributed.worker_client():
        return dask.compute(*tasks)
