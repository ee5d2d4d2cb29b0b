"""TIGRE's TV denoiser, with its signatures and its step sizes, for volumes of any size on any device."""

import importlib
import os
import sys
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arrays import Mapped, Sliceable
from ._denoise import denoise
from ._devices import close_if_cuda, listed
from ._labels import without_names
from ._runtime import saying_things_once

__all__ = ["GpuIds", "im3ddenoise", "patch", "tvdenoise"]


class _HasDevices(Protocol):
    @property
    def devices(self) -> Sequence[int]: ...


class GpuIds:
    """The CUDA cards of this name, or all of them. TIGRE's own class serves just as well."""

    name: str
    devices: list[int]

    def __init__(self, nameGPU: str | None = None) -> None:
        self.name = nameGPU or ""
        cards = [info for info in listed(free_memory=False) if info.backend == "cuda" and self.name in ("", info.name)]
        self.devices = [int(info.id.removeprefix("cuda:")) for info in cards]

    def __len__(self) -> int:
        return len(self.devices)

    def __repr__(self) -> str:
        return repr(vars(self))


def _device(gpuids: _HasDevices | Sequence[int] | None) -> str:
    numbers = () if gpuids is None else getattr(gpuids, "devices", gpuids)
    named = ",".join(f"cuda:{number}" for number in numbers)  # type: ignore[union-attr]
    return named or os.environ.get("STILLVOX_DEVICE", "").strip() or "all"


def tvdenoise(
    src: Sliceable | ArrayLike,
    maxiter: int = 100,
    lamda: float = 15.0,
    gpuids: _HasDevices | Sequence[int] | None = None,
) -> NDArray[np.float32]:
    """Denoises with the weight `1 / lamda`, so a larger `lamda` smooths less.

    With no `gpuids`, or none in it, it uses `STILLVOX_DEVICE`, else every GPU, else the CPU.
    """
    if not lamda > 0:
        raise ValueError(f"lambda must be positive, not {lamda}")
    weight, iterations = (1 / float(lamda), int(maxiter)) if maxiter else (0, 1)
    device, src = _device(gpuids), without_names(src)
    try:
        with saying_things_once():
            return denoise(src, weight, iterations=iterations, method="tigre", dtype=np.float32, device=device)
    finally:
        # TIGRE refuses a card that is half full, and some of its routines reset the card, which
        # would leave our streams dangling.
        if "tigre" in sys.modules:
            close_if_cuda(device)


def im3ddenoise(
    img: ArrayLike, iter: int = 50, lmbda: float = 15.0, gpuids: _HasDevices | Sequence[int] | None = None
) -> NDArray[np.float32]:
    """`tvdenoise` on the volume scaled to 0..1, and scaled back. A constant volume comes back unchanged."""
    volume = np.asarray(img)
    low, high = float(volume.min()), float(volume.max())
    if not 0 < high - low < np.inf:
        # This leaves a constant as it is, and says where a NaN is.
        return tvdenoise(volume, iter, lmbda, gpuids)
    # TIGRE's steps are not in proportion to the data, so a scaled weight would give other numbers.
    precise = np.result_type(volume.dtype, np.float32).type
    scaled = Mapped(volume, lambda part: (part.astype(precise, copy=False) - low) / (high - low), np.float32)
    result = tvdenoise(scaled, iter, lmbda, gpuids)
    result *= high - low
    result += low
    return result


def patch() -> list[str]:
    """Makes TIGRE use these functions, in `sart_tv`, `ossart_tv`, `fista`, `ista` and wherever else it does.

    Each of its modules holds a reference of its own, from `from ... import im3ddenoise`, so all are replaced.
    Returns their names. A reference that your own code took beforehand stays TIGRE's.
    """
    importlib.import_module("tigre")
    replaced = []
    for name, module in list(sys.modules.items()):
        for function in (im3ddenoise, tvdenoise):
            if name.partition(".")[0] == "tigre" and callable(getattr(module, "__dict__", {}).get(function.__name__)):
                setattr(module, function.__name__, function)
                replaced.append(f"{name}.{function.__name__}")
    if not replaced:
        raise ImportError(f"{sys.modules['tigre']} has no im3ddenoise to replace; is it CERN's TIGRE?")
    return replaced
