"""Plays an array library on the emulated CUDA driver, whose streams run as late as they may.

All its work is on one stream of its own, and an array's memory is overwritten on that stream once it is dropped.
"""

import ctypes as c
import sys
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

cuda, api = c.CDLL("libcuda.so"), c.pythonapi
api.PyCapsule_New.restype, api.PyCapsule_New.argtypes = c.py_object, [c.c_void_p, c.c_char_p, c.c_void_p]
CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
NAME = b"dltensor"


def call(function: str, *arguments: object) -> None:
    assert getattr(cuda, function)(*(c.c_size_t(it) if isinstance(it, int) else it for it in arguments)) == 0


def made(function: str, *arguments: object) -> int:
    handle = c.c_void_p()
    call(function, c.byref(handle), *arguments)
    return handle.value


call("cuCtxPushCurrent_v2", CONTEXT := made("cuDevicePrimaryCtxRetain", 0))
STREAM, JUNK = made("cuStreamCreate", 1), made("cuMemAlloc_v2", 4 << 20)
free_memory: dict[int, list[int]] = {}
# What each live capsule keeps alive, by the capsule's address.
loans: dict[int, object] = {}
end_loan = c.CFUNCTYPE(None, c.c_void_p)(lambda capsule, forget=loans.pop: forget(capsule) and None)


def take_counts() -> SimpleNamespace:
    counts = (c.c_long * 3)()
    cuda.emulatorTakeCounts(counts)
    return SimpleNamespace(bus_bytes=counts[0], allocations=counts[1], waits=counts[2])


class Tensor(c.Structure):
    _fields_ = [
        *[("data", c.c_void_p), ("device", c.c_int * 2), ("ndim", c.c_int)],
        *[("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16)],
        *[("shape", c.c_void_p), ("strides", c.c_void_p), ("offset", c.c_uint64), ("rest", c.c_void_p * 2)],
    ]


class Memory:
    def __init__(self, size: int) -> None:
        spare = free_memory.setdefault(size, [])
        self.size, self.address = size, spare.pop() if spare else made("cuMemAlloc_v2", size)

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():
            # Any thread may drop an array.
            call("cuCtxPushCurrent_v2", CONTEXT)
            call("cuMemcpyDtoDAsync_v2", self.address, JUNK, self.size, STREAM)
            made("cuCtxPopCurrent_v2")
            free_memory[self.size].append(self.address)


class BareArray:
    """`layout` is a NumPy view of `base`, and stands for the same view of the memory."""

    card = 0

    def __init__(self, base: NDArray[Any], layout: NDArray[Any] | None = None, memory: Memory | None = None) -> None:
        self.base, self.layout = base, base if layout is None else layout
        self.memory, self.shape, self.dtype = memory or Memory(base.nbytes), self.layout.shape, self.layout.dtype
        self.device = nullcontext()

    @classmethod
    def of(cls, values: NDArray[Any]) -> "BareArray":
        array, pinned = cls(np.empty_like(values, order="C")), made("cuMemHostAlloc", values.nbytes, 0)
        c.memmove(pinned, values.tobytes(), values.nbytes)
        call("cuMemcpyHtoDAsync_v2", array.memory.address, pinned, values.nbytes, STREAM)
        return array

    def view(self, select: Any) -> "BareArray":
        return type(self)(self.base, select(self.layout), self.memory)

    def copy(self) -> "BareArray":
        copy = type(self)(np.empty_like(self.base))
        call("cuMemcpyDtoDAsync_v2", copy.memory.address, self.memory.address, self.base.nbytes, STREAM)
        return copy

    def get(self) -> NDArray[Any]:
        pinned = made("cuMemHostAlloc", self.base.nbytes, 0)
        call("cuMemcpyDtoHAsync_v2", pinned, self.memory.address, self.base.nbytes, STREAM)
        call("cuStreamSynchronize", STREAM)
        c.memmove(self.base.ctypes.data, pinned, self.base.nbytes)
        return self.layout.copy()

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, self.card

    def __dlpack__(self, stream: int) -> object:
        event = made("cuEventCreate", 0)
        call("cuEventRecord", event, STREAM)
        call("cuStreamWaitEvent", stream, event, 0)
        size, offset = self.dtype.itemsize, self.layout.ctypes.data - self.base.ctypes.data
        # As CuPy does, it divides the strides as if they had no sign.
        shape, strides = np.array(self.shape, "i8"), np.array(self.layout.strides, "i8").view("u8") // size
        kind = CODES[self.dtype.kind], 8 * size, 1
        tensor = Tensor(self.memory.address, (2, 0), len(shape), *kind, shape.ctypes.data, strides.ctypes.data, offset)
        capsule = api.PyCapsule_New(c.addressof(tensor), NAME, end_loan)
        loans[id(capsule)] = tensor, shape, strides, self
        return capsule


class CuPyArray(BareArray):
    """Its library says which stream is current."""


class StandardArray(BareArray):
    """Its library names its stream only when it imports an array, as JAX does."""

    def __array_namespace__(self) -> SimpleNamespace:
        def from_dlpack(array: Any) -> BareArray:
            capsule = array.__dlpack__(stream=STREAM)
            return loans[id(capsule)][-1]

        def empty(shape: tuple[int, ...], dtype: Any, device: object) -> BareArray:
            return StandardArray(np.empty(shape, dtype))

        return SimpleNamespace(from_dlpack=from_dlpack, empty=empty, float32="f4", complex64="c8")


cupy = sys.modules["cupy"] = ModuleType("cupy")
cupy.ndarray, cupy.empty = CuPyArray, lambda shape, dtype: CuPyArray(np.empty(shape, dtype))
cupy.cuda = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=STREAM))
