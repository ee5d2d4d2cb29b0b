"""Staging for PyTorch: change `from torch.utils.data import DataLoader` to `from stillvox.torch import DataLoader`.

PyTorch is imported when one of these names is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Cached", "Collate", "DataLoader", "Patches", "prefetch"]

if TYPE_CHECKING:
    from ._cached import Cached
    from ._collate import Collate
    from ._loaders import DataLoader, prefetch
    from ._patches import Patches
else:
    _MODULES = {
        "Cached": "_cached",
        "Collate": "_collate",
        "DataLoader": "_loaders",
        "Patches": "_patches",
        "prefetch": "_loaders",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'stillvox.torch' has no attribute {name!r}")
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)
