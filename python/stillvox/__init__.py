"""Total-variation denoising of volumes of any size, and batch staging, on any GPU or on the CPU.

`stillvox.tigre` and `stillvox.skimage` stand in for those libraries' denoisers, and `stillvox.dask` runs on a cluster.
`stillvox.torch` has a `DataLoader` for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from . import skimage as skimage
from . import staging as staging
from . import tigre as tigre
from ._denoise import Denoiser, denoise
from ._denoise_file import denoise_file
from ._devices import DeviceInfo, devices
from ._file_array import FileArray
from ._file_array import open as open
from ._memory import available_bytes, items_that_fit
from ._native import VERSION as __version__
from ._options import Options, Plan, Report
from ._prox import Prox
from ._runtime import DeviceError, NotConvergedError
from .staging import Batch, Field, Loader, stage

# The modules and `open` are left out, or `import *` would hide the real `skimage` and `tigre`, and Python's `open`.
__all__ = [
    "Batch",
    "Denoiser",
    "DeviceError",
    "DeviceInfo",
    "Field",
    "FileArray",
    "Loader",
    "NotConvergedError",
    "Options",
    "Plan",
    "Prox",
    "Report",
    "__version__",
    "available_bytes",
    "denoise",
    "denoise_file",
    "devices",
    "items_that_fit",
    "stage",
]

if TYPE_CHECKING:
    from . import dask as dask
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        if name not in ("dask", "torch"):
            raise AttributeError(f"module 'stillvox' has no attribute {name!r}")
        return import_module(f".{name}", __name__)
