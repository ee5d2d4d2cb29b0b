"""Total-variation denoising of volumes of any size, and batch staging, on any GPU or on the CPU.

`stillvox.tigre` and `stillvox.skimage` stand in for those libraries' denoisers, and `stillvox.dask` runs on a cluster.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from . import skimage as skimage
from . import staging as staging
from . import tigre as tigre
from ._denoise import Denoiser, denoise, denoise_file
from ._devices import DeviceInfo, devices
from ._native import VERSION as __version__
from ._options import Options, Plan, Report
from ._runtime import DeviceError, NotConvergedError
from .staging import Batch, Field, Loader, stage

# With the modules in it, `import *` would hide the real `skimage` and `tigre`.
__all__ = [
    "Batch",
    "Denoiser",
    "DeviceError",
    "DeviceInfo",
    "Field",
    "Loader",
    "NotConvergedError",
    "Options",
    "Plan",
    "Report",
    "__version__",
    "denoise",
    "denoise_file",
    "devices",
    "stage",
]

if TYPE_CHECKING:
    from . import dask as dask
else:

    def __getattr__(name: str) -> object:
        if name != "dask":
            raise AttributeError(f"module 'stillvox' has no attribute {name!r}")
        return import_module(".dask", __name__)
