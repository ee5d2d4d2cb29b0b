"""What differs between the array libraries. None of them is imported here: whoever has such an array has done that."""

import sys
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Tensor: TypeAlias = Any
"""An array of any library that speaks DLPack."""

# CUDA's name for the default stream. The libraries call it 0, which DLPack forbids.
LEGACY_STREAM = 1


class Framework:
    """A library that follows the array API standard. With no `namespace`, its arrays offer DLPack and nothing else."""

    def __init__(self, namespace: ModuleType | None) -> None:
        self.namespace = namespace

    def readable(self, array: Tensor) -> Tensor:
        """The array in a state that DLPack can describe."""
        return array

    def check_writable(self, array: Tensor) -> None:
        pass

    def note_written(self, array: Tensor) -> None:
        pass

    def selecting_card(self, array: Tensor) -> AbstractContextManager[object]:
        return nullcontext()

    def current_stream(self) -> int | None:
        """On the selected card. It is `None` if the library names its stream only when it imports an array."""
        return None

    def empty(self, like: Tensor, shape: tuple[int, ...], dtype: str) -> Tensor:
        namespace = self._maker()
        return namespace.empty(shape, dtype=getattr(namespace, dtype), device=like.device)

    def to_numpy(self, array: Tensor) -> NDArray[Any]:
        """A view of an array on the host."""
        return np.from_dlpack(array)

    def from_dlpack(self, array: object) -> Tensor:
        return self._maker().from_dlpack(array)

    def _maker(self) -> ModuleType:
        if self.namespace is None:
            raise TypeError("this kind of array has no __array_namespace__ to make a result with; give out=")
        return self.namespace


class Jax(Framework):
    def check_writable(self, array: Tensor) -> None:
        raise TypeError("a JAX array cannot be changed; leave out= out, and take the result")

    def to_numpy(self, array: Tensor) -> NDArray[Any]:
        return np.asarray(array)

    def from_dlpack(self, array: object) -> Tensor:
        # JAX would put a NumPy array on its default device, which may be a card.
        jax = sys.modules["jax"]
        is_on_host = isinstance(array, np.ndarray)
        return jax.device_put(array, jax.devices("cpu")[0]) if is_on_host else super().from_dlpack(array)


class Torch(Framework):
    def readable(self, array: Tensor) -> Tensor:
        if array.requires_grad:
            raise ValueError("the tensor requires gradients, and stillvox gives none; pass tensor.detach()")
        if array.layout != self._maker().strided:
            raise TypeError("the tensor is sparse; pass tensor.to_dense()")
        return array.resolve_conj().resolve_neg()

    def check_writable(self, array: Tensor) -> None:
        if self.readable(array) is not array:
            raise ValueError("out is a conjugated or negated view; give a tensor of its own")

    def note_written(self, array: Tensor) -> None:
        # Autograd can then refuse to use a value that it had saved.
        if not array.is_inference():
            self._maker().autograd.graph.increment_version(array)

    def selecting_card(self, array: Tensor) -> AbstractContextManager[object]:
        selecting: AbstractContextManager[object] = self._maker().cuda.device(array.device)
        return selecting

    def current_stream(self) -> int:
        return self._maker().cuda.current_stream().cuda_stream or LEGACY_STREAM

    def to_numpy(self, array: Tensor) -> NDArray[Any]:
        try:
            return np.asarray(array.numpy())
        except TypeError:
            raise TypeError(f"{array.dtype} is not supported; convert the tensor with .float()") from None

    def from_dlpack(self, array: object) -> Tensor:
        return self._maker().from_numpy(array)


class CuPy(Framework):
    def selecting_card(self, array: Tensor) -> AbstractContextManager[object]:
        selecting: AbstractContextManager[object] = array.device
        return selecting

    def current_stream(self) -> int:
        return self._maker().cuda.get_current_stream().ptr or LEGACY_STREAM

    def empty(self, like: Tensor, shape: tuple[int, ...], dtype: str) -> Tensor:
        return self._maker().empty(shape, dtype)


def _is_of(array: object, module: str, array_class: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(module), array_class, ()))


def is_of_torch_or_cupy(array: object) -> bool:
    return _is_of(array, "torch", "Tensor") or _is_of(array, "cupy", "ndarray")


def framework_of(array: Tensor) -> Framework:
    if _is_of(array, "torch", "Tensor"):
        return Torch(sys.modules["torch"])
    if _is_of(array, "cupy", "ndarray"):
        return CuPy(sys.modules["cupy"])
    if _is_of(array, "jax", "Array"):
        return Jax(array.__array_namespace__())
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"expected an array of NumPy, PyTorch, CuPy or JAX, and not a {type(array).__name__}")
    return Framework(array.__array_namespace__() if hasattr(array, "__array_namespace__") else None)
