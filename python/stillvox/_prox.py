"""The proximal operator, for iterative reconstruction."""

import os
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, SupportsFloat, TypeVar, Unpack, cast

import numpy as np
from numpy.typing import NDArray

from . import _devices, _native
from ._arrays import Packed, Reader, Writer, is_packed, sliceable, type_name, working_type
from ._card import HOST_PLACES, Card, View, card_of, check_out, place_of
from ._frameworks import Tensor, framework_of
from ._options import Options, Report, axes_of, checked, is_named, native_denoiser, report_from
from ._runtime import saying_things_once

Array = TypeVar("Array")


class _Form(NamedTuple):
    """All that decides which native denoiser an array needs."""

    card: int | None
    ndim: int
    is_complex: bool


class Prox:
    """The proximal operator of total variation, or of another `model`, for a solver that calls it again and again.

    `prox(x, weight)` is the `u` that minimises `½‖u − x‖² + weight·TV(u)`. Each call starts from the dual field of the
    last, unless `warm_start` is false, so few `iterations` are needed. The method is ramp by default.

    It takes arrays of NumPy, PyTorch, CuPy and JAX, and returns the same kind on the same device. An array on a CUDA
    card stays there, and the call is queued in order with the library's stream. Complex input is two coupled channels.
    Threads that share it take turns. In another process, by a fork or by pickling, it starts afresh.
    """

    def __init__(self, *, warm_start: bool = True, **options: Unpack[Options]) -> None:
        if "weight" in options:
            raise TypeError("the weight is given with each call, as prox(x, weight)")
        given = checked(options, warm_start=warm_start)
        if unfit := [name for name in ("region", "dtype") if name in given]:
            raise TypeError(f"Prox has no option {unfit[0]!r}, since its result is like its input; use a Denoiser")
        if is_named(given, "model", "auto"):
            raise ValueError("model='auto' would change the problem from call to call; give 'tv' or 'tgv'")
        if is_named(given, "noise", "poisson") and "camera" not in given:
            raise ValueError("an estimated camera would change the problem from call to call; give camera=")
        self._start(given if is_named(given, "model", "tgv") else {"method": "ramp"} | given)
        # A mistake in the options should show now, though the device is not known yet.
        self._build(self._options, _devices.opened("cpu", given.get("threads")))

    def _start(self, options: dict[str, Any]) -> None:
        self._options, self._process, self._turn = options, os.getpid(), threading.RLock()
        self._built: tuple[_Form, _native.Denoiser, list[int]] | None = None
        self._last_kind: tuple[int | None, int, str] | None = None
        self._card: Card | None = None
        self._report: Report | None = None
        self._has_run = False

    def __getstate__(self) -> dict[str, Any]:
        return self._options

    __setstate__ = _start

    def __repr__(self) -> str:
        return f"Prox({', '.join(f'{name}={value!r}' for name, value in self._options.items())})"

    def __call__(self, x: Array, weight: SupportsFloat | Sequence[float], out: Array | None = None) -> Array:
        """Returns `out`, which may be `x` itself, or else a new array. `weight` may be one for each channel."""
        with self._own_turn():
            self._report, self._has_run = None, False
            weights, card = _weights(weight), self._card_for(x)
            if len(weights) > 1 and "complex" in str(getattr(x, "dtype", "")):
                raise ValueError("complex input takes one weight; for one weight a channel, use a Prox for each")
            result = self._on_host(x, weights, out) if card is None else self._on_card(card, x, weights, out)
            self._has_run = True
        return cast(Array, result)

    def value(self, x: object) -> float:
        """The regulariser at `x`, without the weight and the bounds. It waits for the card.

        TGV's value is itself a minimum, so it takes 500 iterations, and comes out about 0.3% high.
        """
        with self._own_turn(), saying_things_once("line"):
            form = _Form(card_of(x), len(getattr(x, "shape", ())), "complex" in str(getattr(x, "dtype", "")))
            if self._built is not None and self._built[0] != form:
                # Another kind of array would end the warm start.
                return Prox(**self._options).value(x)
            if (card := self._card_for(x)) is not None:
                return card.read(x, partial(self._value_on_card, card))
            array = _on_host(x)
            return self._native_for(None, array.ndim, array.dtype.name)[0].variation(Reader(_as_real(array)))

    @property
    def report(self) -> Report | None:
        """The account of the last call, if that succeeded. Reading it waits for the card."""
        with self._own_turn(), saying_things_once("line"):
            if self._report is None and self._has_run and self._built:
                self._report = report_from(self._built[1])
            return self._report

    def reset(self) -> None:
        """Frees the buffers and forgets the warm start. After a `DeviceError`, it lets the device open again."""
        self._start(self._options)

    def _own_turn(self) -> threading.RLock:
        if self._process != os.getpid():
            self._start(self._options)
        return self._turn

    def _card_for(self, x: Tensor) -> Card | None:
        if type(x) is np.ndarray or (number := card_of(x)) is None:
            return None
        if self._card is None or self._card.number != number:
            self._card, self._built = Card(number, self._options.get("device")), None
        return self._card

    def _on_host(self, x: Tensor, weights: list[float], out: Tensor | None) -> Tensor:
        source = _on_host(x)
        native, _ = self._native_for(None, source.ndim, type_name(source.dtype))
        sink = np.empty(source.shape, source.dtype) if out is None else _writable_on_host(out, source)
        overlaps = out is not None and np.may_share_memory(source, sink)
        is_same = overlaps and (source is sink or source.__array_interface__ == sink.__array_interface__)
        real_source, real_sink = _as_real(source), _as_real(sink)
        working = working_type(real_sink.dtype)
        writer = Packed(real_sink) if is_packed(real_sink, working) else Writer(real_sink)
        reader: Packed | Reader | None = None
        if not (is_same and writer.memory is not None):
            real_source = real_source.copy() if overlaps else real_source
            reader = Packed(real_source) if is_packed(real_source, working) else Reader(real_source)
        with saying_things_once("line"):
            native.start(reader, writer, weights, None)
        if isinstance(writer, Writer):
            writer.flush()
        if out is None:
            return sink if isinstance(x, np.ndarray) else framework_of(x).from_dlpack(sink)
        if not isinstance(out, np.ndarray):
            framework_of(out).note_written(out)
        return out

    def _on_card(self, card: Card, x: Tensor, weights: list[float], out: Tensor | None) -> Tensor:
        def result_of(source: View, sink: View | None) -> tuple[tuple[int, ...], str]:
            self._native_for(card.number, len(source.shape), source.dtype)
            if sink is not None:
                _check_alike(source, sink)
            return source.shape, source.dtype

        def work(source: View, sink: View) -> None:
            native, order = self._native_for(card.number, len(source.shape), source.dtype)
            with saying_things_once("line"):
                native.start(_planar(source, order), _planar(sink, order), weights, None)

        return card.transform(x, out, result_of, work)

    def _value_on_card(self, card: Card, view: View) -> float:
        native, order = self._native_for(card.number, len(view.shape), view.dtype)
        return native.variation(_planar(view, order))

    def _native_for(self, card: int | None, ndim: int, dtype: str) -> tuple[_native.Denoiser, list[int]]:
        """Also gives the order in which the denoiser takes the axes, of which a complex array has one more."""
        if self._built is not None and self._last_kind == (card, ndim, dtype):
            return self._built[1:]
        if card is not None and dtype not in ("float32", "complex64"):
            raise TypeError(
                f"on a card, Prox takes float32 and complex64, not {dtype}; convert the array to one of them"
            )
        if not dtype.startswith(("float", "complex")):
            raise TypeError(f"Prox takes real or complex floats, not {dtype}; convert the array, or use a Denoiser")
        form = _Form(card, ndim, dtype.startswith("complex"))
        if self._built is None or self._built[0] != form:
            # The last call's report cannot be had from another denoiser.
            self._built, self._has_run, options = None, False, self._options
            changes, order = _layout(options, form)
            device = options.get("device"), options.get("threads"), options.get("fallback", False)
            devices = self._card.devices if self._card and card is not None else _devices.opened(*device)
            self._built = form, self._build(options | changes, devices), order
        self._last_kind = card, ndim, dtype
        return self._built[1:]

    @staticmethod
    def _build(options: dict[str, Any], devices: _native.Devices) -> _native.Denoiser:
        return native_denoiser(options | {"weight": 1.0, "is_inner_step": True}, devices)


def _weights(weight: Any) -> list[float]:  # noqa: ANN401
    if isinstance(weight, float | int):
        return [weight]
    if weight is None or isinstance(weight, str):
        raise TypeError(f"the weight must be a number, or one for each channel, not {weight!r}")
    if getattr(weight, "requires_grad", False):
        raise ValueError("the weight requires gradients, and stillvox gives none; pass weight.detach()")
    numbers = weight.tolist() if hasattr(weight, "tolist") else weight
    return [float(number) for number in np.ravel(numbers)]


def _layout(options: dict[str, Any], form: _Form) -> tuple[dict[str, Any], list[int]]:
    """The options that suit an array, and the order of its axes. A card needs those that are not spatial first."""
    if form.ndim == 0:
        raise ValueError("the array needs at least one dimension")
    given, changes = axes_of(options, form.ndim), dict[str, Any]()
    if given is None and not form.is_complex:
        return changes, list(range(form.ndim))
    if given is None and form.ndim > 3:
        raise ValueError(f"a complex array has {form.ndim} axes; name them, such as axes='TZYX'")
    axes = (given or "ZYX"[-form.ndim :]).strip().upper()
    if len(axes) != form.ndim:
        raise ValueError(f"the axes {axes} do not suit an array of {form.ndim} dimensions; give a letter for each")
    if form.is_complex:
        axes, changes = _complex_axes(options, axes), {"couple_channels": True}
    order = list(range(len(axes)))
    if form.card is not None:
        order.sort(key=lambda axis: axes[axis] in "ZYX")
    return changes | {"axes": "".join(axes[axis] for axis in order)}, order


def _complex_axes(options: dict[str, Any], axes: str) -> str:
    """With one more for the real and the imaginary part, which must be coupled even where the channels are not."""
    if is_named(options, "model", "tgv") or is_named(options, "norm", "anisotropic"):
        raise ValueError("complex input needs the tv model with the isotropic norm; or pass its two parts as channels")
    if unfit := [name for name in ("min", "max", "camera", "fill") if name in options]:
        raise ValueError(f"{unfit[0]} has no meaning for complex input; leave it out")
    if "S" in axes or ("T" in axes and "C" in axes and not options.get("couple_channels")):
        raise ValueError(
            "complex input may have only one axis that is neither spatial nor coupled; join them with reshape"
        )
    return (axes if options.get("couple_channels") else axes.replace("C", "T")) + "S"


def _planar(view: View, order: list[int]) -> View:
    return (view.as_real() if view.dtype == "complex64" else view).transposed(order)


def _as_real(array: NDArray[Any]) -> NDArray[Any]:
    return array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array


def _on_host(x: Tensor) -> NDArray[Any]:
    if isinstance(x, np.ndarray):
        return x if type(x) is np.ndarray else np.asarray(sliceable(x))
    framework = framework_of(x)
    if place_of(x)[0] not in HOST_PLACES:
        raise ValueError("the array is neither on the host nor on the input's CUDA card; move it, such as with .cpu()")
    return framework.to_numpy(framework.readable(x))


def _writable_on_host(out: Tensor, source: NDArray[Any]) -> NDArray[Any]:
    if not isinstance(out, np.ndarray):
        framework_of(out).check_writable(out)
    sink = _on_host(out)
    _check_alike(source, sink)
    if not (sink.flags.c_contiguous and sink.flags.writeable):
        check_out(sink.shape, sink.strides, not sink.flags.writeable)
    return sink


def _check_alike(source: View | NDArray[Any], sink: View | NDArray[Any]) -> None:
    if (source.shape, source.dtype) != (sink.shape, sink.dtype):
        raise ValueError(
            f"out is {sink.shape} of {sink.dtype}, and must be like the input, {source.shape} of {source.dtype}"
        )
