"""Borrows other libraries' arrays on a CUDA card, in order with their streams."""

import math
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from . import _devices, _native
from ._frameworks import LEGACY_STREAM, Framework, Tensor, framework_of

# DLPack's numbers for places. Pinned memory is the host's, and managed memory is a card's.
HOST_PLACES, CARD_PLACES = (1, 3), (2, 13)
KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
ANY_CARD = {"auto", "all", "gpu", "cuda"}

Answer = TypeVar("Answer")


class View(NamedTuple):
    """An array in a card's memory. Its strides are in bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str

    def as_real(self) -> "View":
        """With the two parts of a complex64 sample along a last axis."""
        return View(self.address, (*self.shape, 2), (*self.strides, 4), "float32")

    def transposed(self, order: Sequence[int]) -> "View":
        shape, strides = (tuple(numbers[axis] for axis in order) for numbers in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)


def place_of(array: Tensor) -> tuple[int, int]:
    """DLPack's kind of place, and the device's number. Whatever does not say is taken to be on the host."""
    place, number = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else (HOST_PLACES[0], 0)
    return int(place), number


def card_of(array: Tensor) -> int | None:
    """The number of the CUDA card that holds the array, if one does."""
    place, number = place_of(array)
    return number if place in CARD_PLACES else None


class Card:
    """One card, as one denoiser uses it."""

    def __init__(self, number: int, device: _devices.Name) -> None:
        """`device` is the option, which must not name another."""
        self.number = number
        self._unfinished: _Unfinished | None = None
        name = f"cuda:{number}"
        if device is not None and not set(_devices.spelt(device).split(",")) & {*ANY_CARD, name}:
            raise ValueError(f"the array is on {name}, and device is {device!r}; move the array, or leave device out")
        self.devices = _devices.opened(name)
        self._stream = _native.card_stream(self.devices)

    def read(self, array: Tensor, question: Callable[[View], Answer]) -> Answer:
        """Waits until the card has finished with the array."""
        framework = framework_of(array)
        with framework.selecting_card(array):
            capsule, view, _ = self._borrow(framework.readable(array))
        try:
            return question(view)
        finally:
            _native.Mark(self.devices).wait()
            del capsule

    def transform(
        self,
        array: Tensor,
        out: Tensor | None,
        result_of: Callable[[View, View | None], tuple[tuple[int, ...], str]],
        work: Callable[[View, View], None],
    ) -> Tensor:
        """Has `work` fill `out`, or a new array of the input's kind, and orders the caller's stream after it.

        `result_of` checks the input and any `out`, and gives the shape and the type of the result.
        """
        framework = framework_of(array)
        if out is not None:
            framework_of(out).check_writable(out)
            if card_of(out) != self.number or type(framework_of(out)) is not type(framework):
                raise ValueError(f"out must be an array of the input's kind on the same card, cuda:{self.number}")
        with framework.selecting_card(array):
            source_capsule, source, _ = self._borrow(framework.readable(array))
            result = framework.empty(array, *result_of(source, None)) if out is None else out
            sink_capsule, sink, is_read_only = self._borrow(result)
            if out is not None:
                result_of(source, sink)
                check_out(sink.shape, sink.strides, is_read_only)
            try:
                work(source, sink)
            finally:
                # Even a call that fails may have queued work.
                mark = _native.Mark(self.devices)
                ordered = self._order_after(mark, framework, result, (source_capsule, sink_capsule))
                framework.note_written(result)
        return ordered if out is None else out

    def _borrow(self, array: Tensor) -> tuple[object, View, bool]:
        """The capsule keeps the array alive. Asking for it makes our stream wait for whatever fills the array."""
        try:
            capsule = array.__dlpack__(stream=self._stream, max_version=(1, 0))
        except TypeError:
            capsule = array.__dlpack__(stream=self._stream)
        facts = _native.describe_capsule(capsule)
        (code, bits, lanes), shape = facts["dtype"], tuple(facts["shape"])
        dtype = f"{KINDS[code]}{bits}" if code in KINDS and lanes == 1 else str(getattr(array, "dtype", "its type"))
        steps = facts["strides"] or [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        # CuPy gives a negative stride as a large positive one, which is right once it wraps around.
        strides = tuple((bits // 8 * step + 2**63) % 2**64 - 2**63 for step in steps)
        return capsule, View(facts["address"], shape, strides, dtype), facts["is_read_only"]

    def _order_after(self, mark: _native.Mark, framework: Framework, result: Tensor, capsules: object) -> Tensor:
        """Returns the result, as an array that the library will not use before the mark."""
        if (stream := framework.current_stream()) is not None:
            # The library reuses memory in the order of this stream too, so the arrays need not be kept.
            mark.hold_back(stream)
        elif framework.namespace is None:
            mark.wait()
        else:
            # Replacing the last call's record waits for that call. The card has this one to go on with.
            self._unfinished = _Unfinished(mark, capsules)
            return framework.from_dlpack(_Ordered(result, mark))
        return result


def check_out(shape: Sequence[int], strides: Sequence[int], is_read_only: bool) -> None:
    if is_read_only:
        raise ValueError("out is read-only")
    reach = 0
    for stride, side in sorted((abs(stride), side) for stride, side in zip(strides, shape, strict=True)):
        if side > 1 and stride <= reach:
            raise ValueError("samples of out may share memory, as in an expanded tensor; give an array of its own")
        reach += stride * (side - 1)


class _Unfinished:
    """Keeps arrays alive until the card has finished with them."""

    def __init__(self, mark: _native.Mark, capsules: object) -> None:
        self.mark, self.capsules, self.process = mark, capsules, os.getpid()

    def __del__(self, process_id: Callable[[], int] = os.getpid) -> None:
        if self.process == process_id():
            self.mark.wait()


class _Ordered:
    """An array that holds back the stream of whoever imports it."""

    def __init__(self, array: Tensor, mark: _native.Mark) -> None:
        self.array, self.mark = array, mark

    def __dlpack_device__(self) -> tuple[int, int]:
        return place_of(self.array)

    def __dlpack__(self, *, stream: int | None = None, **options: object) -> object:
        # With -1 the library names no stream to hold back.
        if stream == -1:
            self.mark.wait()
        else:
            self.mark.hold_back(stream or LEGACY_STREAM)
        return self.array.__dlpack__(stream=stream, **options)
