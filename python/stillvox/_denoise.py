"""Denoising arrays."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeAlias, TypeVar, Unpack, cast, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _arrays, _devices, _native, _overlap
from ._arrays import Reader, Sliceable, Writer
from ._card import Card, View, card_of
from ._frameworks import Tensor, is_of_torch_or_cupy
from ._labels import layout_of
from ._options import (
    Options,
    Plan,
    Report,
    Weight,
    axes_of,
    checked,
    chosen_options,
    leaves_a_choice,
    native_denoiser,
    region_of,
    report_from,
)
from ._runtime import check_unsigned, saying_things_once, size

Out = TypeVar("Out", bound=Sliceable)
Answer = TypeVar("Answer")
Input: TypeAlias = Sliceable | ArrayLike
Progress: TypeAlias = Callable[[float], object] | None


class Denoiser:
    """Minimises `½‖u − f‖² + weight·TV(u)` or another `model`, and keeps its buffers from one run to the next.

    With `warm_start`, each run starts from the dual field that the last one of the same shape ended with,
    so inputs that are alike need fewer iterations. Threads that share a denoiser take turns. In another
    process, by a fork or by pickling, it starts afresh.
    """

    report: Report | None = None
    """The account of the last run, if that succeeded."""
    _built: tuple[object, _native.Denoiser] | None

    def __init__(self, weight: Weight = "auto", *, warm_start: bool = False, **options: Unpack[Options]) -> None:
        self._start(checked(options, weight=weight, warm_start=warm_start))
        self._built = ({"axes": self._options.get("axes"), "region": None}, False), self._build(region=None)

    def _start(self, options: dict[str, Any]) -> None:
        self._options, self._process, self._turn = options, os.getpid(), threading.RLock()
        self._built = None
        self._card: Card | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self._options

    __setstate__ = _start

    def __setattr__(self, name: str, value: object) -> None:
        # A subclass may have attributes of its own by these names.
        if type(self) is Denoiser and name in ("weight", "warm_start", *Options.__annotations__):
            raise AttributeError(f"a denoiser's settings are fixed; make another, with Denoiser({name}=...)")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"Denoiser({', '.join(f'{name}={value!r}' for name, value in self._options.items())})"

    def _build(self, **changes: object) -> _native.Denoiser:
        settings: dict[str, Any] = self._options | changes
        if isinstance(card := changes.get("card"), Card):
            return native_denoiser(settings, card.devices)
        devices = _devices.opened(settings.get("device"), settings.get("threads"), settings.get("fallback", False))
        return native_denoiser(settings, devices)

    def _card_for(self, array: object) -> Card | None:
        """Other libraries' arrays are left to NumPy, which can read them from any device."""
        if not is_of_torch_or_cupy(array) or (number := card_of(array)) is None:
            return None
        if self._process != os.getpid():
            self._start(self._options)
        if self._card is None or self._card.number != number:
            self._card = Card(number, self._options.get("device"))
        return self._card

    @contextmanager
    def _native_for(
        self, shape: Sequence[int], is_chunked: bool = False, **changes: object
    ) -> Iterator[tuple[_native.Denoiser, int]]:
        """Also gives the bytes that a chunked array at either end may buffer, out of the host budget."""
        if self._process != os.getpid():
            self._start(self._options)
        if not shape:
            raise ValueError("the array needs at least one dimension")
        changes = {"axes": axes_of(self._options, len(shape)), "region": region_of(self._options, shape)} | changes
        with self._turn, saying_things_once("line"):
            room = _native.host_budget(size(self._options.get("host_memory"))) // 8 if is_chunked else 0
            if self._built is None or self._built[0] != (changes, is_chunked):
                share = {"host_memory": 6 * room} if is_chunked else {}
                self._built = (changes, is_chunked), self._build(**changes, **share)
            yield self._built[1], room

    @overload
    def run(self, array: Input, *, out: None = None, progress: Progress = None) -> NDArray[Any]: ...
    @overload
    def run(self, array: Input, *, out: Out, progress: Progress = None) -> Out: ...
    def run(self, array: Input, *, out: Sliceable | None = None, progress: Progress = None) -> Sliceable:
        """As `denoise`, and sets `report`."""
        self.report = None
        if (card := self._card_for(array)) is not None:
            return cast(Sliceable, self._run_on_card(card, array, out, progress))
        source = _arrays.sliceable(array)
        region, shape = region_of(self._options, source.shape), self._result_shape(source.shape)
        dtype = _arrays.result_type(self._options.get("dtype"), source.dtype)
        is_watched = False
        if out is None:
            out = results = np.empty(shape, dtype)
        else:
            dtype = _check_out(out, shape, dtype if "dtype" in self._options else None)
            # Halos, passes and a tolerance all read again what an earlier result would have overwritten.
            apart = not shape or 0 in shape or not _overlap.may_overlap(source, out)
            results = cast(Any, out) if apart else _arrays.spare(shape, dtype, self._options.get("scratch"))
            is_watched = apart and bool(shape) and 0 not in shape

        is_chunked = bool(_arrays.chunks_of(source) or _arrays.chunks_of(results))
        # Choosing beforehand reads chunks in a better order than a run would, but new settings end a warm start.
        chooses = _arrays.chunks_of(source) and leaves_a_choice(self._options) and not self._options["warm_start"]
        changes = self._layout_of(source) | (self._choose_options(source) if chooses else {})
        read = region or [(0, side) for side in source.shape]
        with (
            self._native_for(source.shape, is_chunked, **changes) as (native, room),
            _overlap.watching(source, read, out) if is_watched else nullcontext(),
        ):
            writer = Writer(results, room)
            native.start(Reader(source, room), writer, None, _observer(progress))
            writer.flush()
            report = report_from(native)
        if results is not out:
            _arrays.copy_into(out, results)
        self._finish(report, progress)
        return out

    def _finish(self, report: Report | None, progress: Progress) -> None:
        self.report = report
        if progress is not None:
            progress(1.0)

    def _result_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        region = region_of(self._options, shape)
        return tuple(end - start for start, end in region) if region else tuple(shape)

    def _run_on_card(self, card: Card, array: Tensor, out: Tensor | None, progress: Progress) -> Tensor:
        reports: list[Report | None] = []

        def result_of(source: View, sink: View | None) -> tuple[tuple[int, ...], str]:
            shape, dtype = (
                self._result_shape(source.shape),
                _arrays.result_type(self._options.get("dtype"), _type_of(source)),
            )
            if sink is not None:
                _check_result(sink.shape, _type_of(sink), shape, dtype if "dtype" in self._options else None)
            return shape, dtype.name

        def work(source: View, sink: View) -> None:
            with self._native_for(source.shape, card=card) as (native, _):
                native.start(source, sink, None, _observer(progress))
                reports.append(report_from(native))

        result = card.transform(array, out, result_of, work)
        self._finish(reports[0], progress)
        return result

    def choose_weight(self, array: Input) -> float:
        """The first of `choose_weights`, which is the only one unless there are several channels."""
        return self._ask(array, _native.Denoiser.choose_weight)

    def choose_weights(self, array: Input) -> list[float]:
        """The weight that a run would use for each channel. Automatic ones come from a fixed sample, so it is quick."""
        return self._ask(array, _native.Denoiser.choose_weights)

    def _choose_options(self, array: Input) -> dict[str, Any]:
        """The options that give this denoiser's result, and leave nothing to choose."""
        return chosen_options(dict(self._ask(array, _native.Denoiser.choose_settings)))

    def _ask(self, array: Input, question: Callable[[_native.Denoiser, Reader | View], Answer]) -> Answer:
        """A denoiser of its own samples the array, which leaves this one's buffers and warm start alone."""
        if (card := self._card_for(array)) is not None:

            def ask_on_card(view: View) -> Answer:
                _type_of(view)
                with Denoiser(**self._options)._native_for(view.shape, card=card) as (native, _):
                    return question(native, view)

            return card.read(array, ask_on_card)
        source = _arrays.sliceable(array)
        chooser = Denoiser(**(self._options | self._layout_of(source)))
        if _arrays.chunks_of(source) and leaves_a_choice(self._options):
            source = _arrays.Sampled.of(source, chooser._weight_sample(source.shape))
        with chooser._native_for(source.shape) as (native, _):
            return question(native, Reader(source))

    def _layout_of(self, source: object) -> dict[str, Any]:
        with saying_things_once("line"):
            return layout_of(source, self._options)

    def _choose_offset(self, array: NDArray[Any]) -> float:
        with self._native_for(array.shape) as (native, _):
            return native.choose_offset(Reader(array))

    def _use_offset(self, offset: float) -> "Denoiser":
        """For a block of a larger array, whose offset it must share."""
        self._start(self._options | {"offset": offset})
        return self

    def _weight_sample(self, shape: Sequence[int]) -> list[list[int]]:
        with self._native_for(shape) as (native, _):
            return native.weight_sample(shape)

    def plan(self, shape: Sequence[int], dtype: DTypeLike = np.float32) -> Plan:
        """How a run on an array of this shape and type would be cut. It allocates nothing."""
        check_unsigned(shape=tuple(shape))
        types = _arrays.working_type(dtype), _arrays.result_type(self._options.get("dtype"), np.dtype(dtype))
        with self._native_for(shape) as (native, _):
            return Plan(**native.plan(shape, types[0].name, types[1].name))

    def reset(self) -> None:
        """Frees the buffers and forgets a warm start. After a `DeviceError`, it lets the device open again."""
        self._start(self._options)


def _observer(progress: Progress) -> Callable[[str, float], object] | None:
    return None if progress is None else lambda _, done: progress(done)


def _type_of(view: View) -> np.dtype[Any]:
    if not view.dtype.startswith(("int", "uint", "float")) or view.dtype.startswith("float8"):
        raise TypeError(
            f"samples must be integers or real numbers that NumPy has, not {view.dtype}; convert them to float32"
        )
    return np.dtype(view.dtype)


def _check_out(out: Sliceable, shape: tuple[int, ...], wanted: np.dtype[Any] | None) -> np.dtype[Any]:
    if _arrays.sliceable(out) is not out or not hasattr(out, "__setitem__"):
        raise TypeError(f"out must be a NumPy array or slice like one, unlike a {type(out).__name__}")
    dtype = _check_result(out.shape, out.dtype, shape, wanted)
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only")
    return dtype


def _check_result(
    out_shape: Sequence[int], out_type: np.dtype[Any], shape: tuple[int, ...], wanted: np.dtype[Any] | None
) -> np.dtype[Any]:
    if tuple(out_shape) != shape:
        raise ValueError(f"out has the shape {tuple(out_shape)}, and the result has {shape}")
    dtype = _arrays.result_type(out_type, out_type)
    if wanted is not None and wanted != dtype:
        raise ValueError(f"out is {dtype}, and dtype is {wanted}; leave dtype out")
    return dtype


@overload
def denoise(
    array: Input, weight: Weight = "auto", *, out: None = None, progress: Progress = None, **options: Unpack[Options]
) -> NDArray[Any]: ...
@overload
def denoise(
    array: Input, weight: Weight = "auto", *, out: Out, progress: Progress = None, **options: Unpack[Options]
) -> Out: ...
def denoise(
    array: Input,
    weight: Weight = "auto",
    *,
    out: Sliceable | None = None,
    progress: Progress = None,
    **options: Unpack[Options],
) -> Sliceable:
    """Denoises an array of any size and layout, within the memory budgets.

    Args:
        array: A NumPy array, or a memmap, an h5py dataset, a Zarr array or a file from `open`, which is read in
            slabs. A file brings its own axes and spacing, and an xarray's names give its axes. An array of PyTorch or
            CuPy on a CUDA card is denoised on that card.
        weight: The strength, in the data's own units, or a list with one for each channel. "auto" chooses them from
            the noise, and 0 copies.
        out: Where the result goes, of the same kinds. It may be `array` itself.
        progress: Called on this thread with the share that is done. An exception from it stops the run.
        options: `model`, `iterations`, `spacing`, `channel_axis`, `device` and the rest of `Options`.

    Returns:
        `out`, or else a new array of the input's type. That is NumPy's, unless the input is denoised on its own card.
        A `Denoiser` also reports the error.
    """
    result: Sliceable = Denoiser(weight, **options).run(array, out=cast(Any, out), progress=progress)
    return result
