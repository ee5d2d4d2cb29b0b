"""Samples as bytes, for a cache. Whoever thaws one gets a copy, and so cannot change what is cached."""

import io
import pickle
import sys
from typing import Any

import numpy as np

PROTOCOL = 5


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:  # noqa: ANN401
        """PyTorch's own way is slow, stores the whole tensor that a slice is part of, and varies in its bytes."""
        if type(value) is np.ndarray and not value.flags.writeable:
            return value.copy().__reduce_ex__(PROTOCOL)
        torch = sys.modules.get("torch")
        if torch is None or type(value) is not torch.Tensor:
            return NotImplemented
        is_plain = value.is_cpu and value.layout == torch.strided and not (value.is_quantized or value.is_nested)
        if not is_plain or value.requires_grad:
            return NotImplemented
        if value.numel() == 0:
            return _tensor, (None, value.dtype, tuple(value.shape))
        flat = value.resolve_conj().resolve_neg().contiguous().as_strided((value.numel(),), (1,))
        return _tensor, (flat.view(torch.uint8).numpy(), value.dtype, tuple(value.shape))


def _tensor(data: Any, dtype: object, shape: tuple[int, ...]) -> object:  # noqa: ANN401
    torch = sys.modules["torch"]
    return (
        torch.empty(shape, dtype=dtype, device="cpu")
        if data is None
        else torch.from_numpy(data).view(dtype).reshape(shape)
    )


def freeze(sample: object) -> memoryview:
    file = io.BytesIO()
    try:
        _Pickler(file, PROTOCOL).dump(sample)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise TypeError(
            f"a sample must be picklable to be cached ({error}); make that part in the transform"
        ) from error
    return file.getbuffer()


def thaw(frozen: bytes | memoryview) -> Any:  # noqa: ANN401
    """Any bytes after the sample's own are ignored."""
    return pickle.loads(frozen)
