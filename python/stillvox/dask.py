"""Denoising past one machine: lazy, and with the bits of a single run for any chunking."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, Unpack

import dask
import dask.array as da
import numpy as np
from dask.graph_manipulation import bind
from numpy.typing import NDArray

from . import _arrays, _dask_offset, _devices, _native
from ._denoise import Denoiser
from ._labels import layout_of
from ._options import Options, Weight, axes_of, checked, is_named, leaves_a_choice, region_of
from ._runtime import saying_things_once

__all__ = ["choose_weight", "choose_weights", "denoise"]

# Tasks that denoise at once in one process. They share its devices, so more would only divide the memory.
_AT_ONCE = 2
_turns = threading.Semaphore(_AT_ONCE)


def _after_a_fork() -> None:
    global _turns
    _turns = threading.Semaphore(_AT_ONCE)
    _cards.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_a_fork)

_PROBLEM = [name for name in _native.problem_settings() if name != "weight"]


def denoise(array: da.Array, weight: Weight = "auto", **options: Unpack[Options]) -> da.Array:
    """As `stillvox.denoise`, with the input's chunks. Nothing is computed until the result is.

    An xarray that holds a Dask array serves too, and its names give the axes.
    It takes `iterations`, and no `tolerance`. Budgets that you give are for each task. By default the workers of a
    host share out its GPUs and its memory. The halos depend on the iterations, so with `model="auto"` and no
    `iterations` the choice is computed at once, from the chunks that it samples.
    """
    given = checked(options, weight=weight)
    if "tolerance" in given:
        raise ValueError("a tolerance needs the whole array's error; give iterations, found on a region if need be")
    array, problem = _posed(array, given)
    dtype = _arrays.result_type(given.get("dtype"), array.dtype)
    # Mistakes show here, and not in a thousand tasks.
    Denoiser(weight, device="cpu", dtype=dtype, **problem).plan(array.shape, array.dtype)
    region = region_of(given, array.shape)
    posed = problem | ({"weight": given["weight"]} if "weight" in given else {})
    chosen: da.Array | None = _lazily(_choose, array, posed, object) if leaves_a_choice(given) else None
    if chosen is not None and is_named(given, "model", "auto") and "iterations" not in given:
        posed, chosen = posed | np.asarray(chosen.compute()).item(), None
    is_copy = "weight" in given and not np.any(given["weight"])
    offset = 0.0 if is_copy else _dask_offset.choose(array, region, problem)
    # Without this, chunks would be loaded, and held, while those two are still unknown.
    awaited = [value for value in (chosen, offset) if isinstance(value, da.Array)]
    source = bind(array, awaited) if awaited else array

    halo = _halo(array, posed)
    labels = problem.get("axes", "X" * array.ndim).strip().upper()
    spatial = [axis for axis, label in enumerate(labels) if label in "ZYX" and array.shape[axis] > 1]
    # Small chunks are joined, or most of the work would go on halos.
    least = max(halo, min(4 * halo, round(2 ** (24 / max(len(spatial), 1)))))
    coupled = _channel_axes(problem) if given.get("couple_channels") else []
    lengths = [least if axis in spatial else side if axis in coupled else 1 for axis, side in enumerate(array.shape)]
    chunks = tuple(map(_joined, array.chunks, lengths))
    depth = {axis: halo if axis in spatial and len(sides) > 1 else 0 for axis, sides in enumerate(chunks)}
    blocks = da.overlap.overlap(source.rechunk(chunks), depth, "none")

    rest = {name: value for name, value in given.items() if name not in ("weight", "region", "channel_axis")}
    settings = _Settings(rest | posed | {"dtype": dtype}, chunks, depth)
    result: da.Array = da.map_blocks(
        _denoise_block, blocks, chosen, offset, settings, chunks=chunks, meta=np.empty((0,) * array.ndim, dtype)
    )
    result = result.rechunk(array.chunks)
    return result[tuple(slice(*ends) for ends in region)] if region else result


def choose_weight(array: da.Array, **options: Unpack[Options]) -> da.Array:
    """The first of `choose_weights`, as a lazy scalar."""
    first: da.Array = choose_weights(array, **options)[0]
    return first


def choose_weights(array: da.Array, **options: Unpack[Options]) -> da.Array:
    """The weight that a single run would choose for each channel, lazily. Only the sampled chunks are loaded."""
    array, problem = _posed(array, checked(options))
    problem.pop("tolerance", None)
    return _lazily(_weigh, array, problem, float, (math.prod(array.shape[axis] for axis in _channel_axes(problem)),))


def _lazily(
    choose: Callable[..., object], array: da.Array, problem: dict[str, Any], dtype: type, shape: tuple[int, ...] = ()
) -> da.Array:
    """Calls `choose` with the array's sample, its shape and the problem."""
    picks = Denoiser(device="cpu", **problem)._weight_sample(array.shape)
    sample = array
    for axis, indices in enumerate(picks):
        sample = da.concatenate([sample[(slice(None),) * axis + (run,)] for run in _arrays.runs(indices)], axis)
    result: da.Array = da.from_delayed(dask.delayed(choose, pure=True)(sample, array.shape, problem), shape, dtype)
    return result


def _channel_axes(problem: dict[str, Any]) -> list[int]:
    return [axis for axis, label in enumerate(problem.get("axes", "").strip().upper()) if label in "CS"]


def _halo(array: da.Array, problem: dict[str, Any]) -> int:
    """One more than the levels of a run. TGV has a level after its last iteration."""
    if problem.get("iterations") is None:
        # No weight, camera or ratio changes the default count.
        stand_ins: dict[str, Any] = {
            "weight": 0,
            "camera": [1, 0, 0] if is_named(problem, "noise", "poisson") else problem.get("camera"),
        }
        problem = Denoiser(device="cpu", **(problem | stand_ins))._choose_options(np.zeros([1] * array.ndim))
    may_be_tgv = is_named(problem, "model", "tgv") or is_named(problem, "model", "auto")
    return int(problem["iterations"]) + 1 + may_be_tgv


def _posed(array: da.Array, given: dict[str, Any]) -> tuple[da.Array, dict[str, Any]]:
    """The array, and the options that decide the result."""
    given = given | layout_of(array, given)
    if hasattr(array, "dims") and isinstance(getattr(array, "data", None), da.Array):
        array = array.data
    if not isinstance(array, da.Array):
        raise TypeError(f"this takes a Dask array, not a {type(array).__name__}; see dask.array.from_array")
    if any(math.isnan(side) for side in array.shape):
        raise ValueError("the array's chunks are of unknown size; call compute_chunk_sizes() first")
    given = given | {"axes": axes_of(given, array.ndim)}
    return array, {name: given[name] for name in _PROBLEM if given.get(name) is not None}


def _joined(sides: Sequence[int], least: int) -> tuple[int, ...]:
    """Neighbouring chunks, joined until each is `least` long."""
    joined = [0]
    for side in sides:
        if joined[-1] >= least:
            joined.append(0)
        joined[-1] += side
    return (*joined[:-2], sum(joined[-2:])) if joined[-1] < least else tuple(joined)


def _sampled(sample: NDArray[Any], shape: tuple[int, ...], denoiser: Denoiser) -> _arrays.Sampled:
    return _arrays.Sampled(sample, shape, denoiser._weight_sample(shape))


def _weigh(sample: NDArray[Any], shape: tuple[int, ...], problem: dict[str, Any]) -> NDArray[np.float64]:
    denoiser = Denoiser(device="cpu", **problem)
    return np.array(denoiser.choose_weights(_sampled(sample, shape, denoiser)))


def _choose(sample: NDArray[Any], shape: tuple[int, ...], problem: dict[str, Any]) -> NDArray[np.object_]:
    denoiser = Denoiser(device="cpu", **problem)
    return np.array(denoiser._choose_options(_sampled(sample, shape, denoiser)), object)


class _Settings:
    """One object, so that Dask does not look for tasks in it."""

    def __init__(self, options: dict[str, Any], chunks: tuple[tuple[int, ...], ...], depth: dict[int, int]) -> None:
        self.options, self.chunks, self.depth = options, chunks, depth
        self.starts = [list(accumulate(sides, initial=0)) for sides in chunks]

    def of_channels(self, options: dict[str, Any], block_id: tuple[int, ...]) -> dict[str, Any]:
        """The weights and the cameras of the channels that a block has, where each channel has its own."""
        axes = _channel_axes(options)
        sides = [self.starts[axis][-1] for axis in axes]
        own = tuple(slice(*self.starts[axis][block_id[axis] : block_id[axis] + 2]) for axis in axes)
        return {
            name: np.reshape(options[name], (*sides, count))[own].ravel().tolist()
            for name, count in [("weight", 1), ("camera", 3)]
            if np.size(options.get(name, 0)) > count
        }


def _denoise_block(
    block: NDArray[Any], chosen: object, offset: float, settings: _Settings, block_id: tuple[int, ...] = ()
) -> NDArray[Any]:
    before = [settings.depth[axis] if index else 0 for axis, index in enumerate(block_id)]
    region = [slice(at, at + sides[i]) for at, sides, i in zip(before, settings.chunks, block_id, strict=True)]
    with _turns, saying_things_once():
        share = _share(settings.options.get("device"))
        options: dict[str, Any] = share | settings.options | {"region": region, "device": share["device"]}
        options |= np.asarray(chosen).item() or {}
        options |= settings.of_channels(options, block_id)
        try:
            return Denoiser(**options)._use_offset(float(offset)).run(block)
        except ValueError as error:
            corner = [starts[i] - at for starts, i, at in zip(settings.starts, block_id, before, strict=True)]
            error.add_note(f"in the block that starts at {tuple(corner)}")
            raise


@lru_cache(1)
def _cards() -> list[str]:
    """This host's best GPUs, each once: those of the best kind, through the best API that has any."""
    everything = _devices.listed(free_memory=False)
    real = sorted((info for info in everything if info.kind in ("discrete", "integrated")), key=lambda i: i.kind)
    return [info.id for info in real if (info.kind, info.backend) == (real[0].kind, real[0].backend)]


def _cards_of(name: str, rank: int, workers: int) -> tuple[str, int]:
    """The devices of one of a host's workers, and how many workers use them. A name with a number stands."""
    if name in ("auto", "all", "gpu", "cuda") and (cards := _cards()) and (name != "cuda" or "cuda" in cards[0]):
        first = rank % len(cards)
        return ",".join(cards[first::workers]), len(range(first, workers, len(cards)))
    return "cpu" if name in ("auto", "all") else name, workers


@lru_cache(1)
def _neighbours(address: str, _moment: int) -> list[str]:
    """The workers on this one's host, itself included."""
    from distributed import get_client
    from distributed.comm import get_address_host

    workers = {address, *get_client().nthreads()}
    return sorted(other for other in workers if get_address_host(other) == get_address_host(address))


def _share(device: _devices.Name) -> dict[str, Any]:
    """The devices, threads and budgets of one task of this worker."""
    rank, workers, threads, host_bytes = 0, 1, None, _native.host_budget(None)
    try:
        worker = sys.modules["distributed"].get_worker()
    except (KeyError, ValueError):
        pass
    else:
        neighbours = _neighbours(worker.address, int(time.monotonic() / 10))
        rank, workers, threads = neighbours.index(worker.address), len(neighbours), worker.state.nthreads
        # Dask needs the rest of a worker's limit for chunks, and pauses the worker before it is reached.
        host_bytes = min(host_bytes // workers, (worker.memory_manager.memory_limit or 3 * host_bytes) // 3)
    tasks, (name, sharers) = min(threads or _AT_ONCE, _AT_ONCE), _cards_of(_devices.spelt(device), rank, workers)
    share: dict[str, Any] = {"device": name, "threads": threads, "host_memory": host_bytes // tasks}
    if name != "cpu" and not os.environ.get("STILLVOX_DEVICE_MEMORY"):
        share["device_memory"] = f"{80 / sharers / tasks:f}%"
    return share
