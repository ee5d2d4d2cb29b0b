"""Devices stay open from call to call, and are forgotten at a fork."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from . import _native
from ._runtime import DeviceError, logger

Name: TypeAlias = str | Sequence[str] | None


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    """One device. `id` is what `device=` takes, and `kind` is discrete, integrated, cpu or software."""

    id: str
    name: str
    backend: str
    kind: str
    driver: str
    memory_bytes: int
    free_memory_bytes: int
    limits: dict[str, int]


_open: dict[tuple[str, int | None, bool, object], _native.Devices] = {}
# The process that first asked a GPU driver anything. Drivers do not survive a fork, and some hang.
_prober: int | None = None
_may_have_a_gpu = True

forget = _open.clear
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget)


def _may_probe() -> bool:
    global _prober
    _prober = _prober or os.getpid()
    return _prober == os.getpid()


def spelt(device: Name) -> str:
    """The name, or names, with the default filled in."""
    if device is None:
        device = os.environ.get("STILLVOX_DEVICE", "").strip() or "auto"
    return (device if isinstance(device, str) else ",".join(device)).strip().lower()


def usable(device: Name) -> str:
    """As `spelt`, for something that is about to be opened."""
    name = spelt(device)
    if set(name.split(",")) <= {"cpu", "cpu:0"} or _may_probe():
        return name
    advice = "GPU drivers do not survive a fork; start processes with multiprocessing's `spawn`"
    if name not in ("auto", "all"):
        raise DeviceError(f"device `{name}` is not available: {advice}")
    if _may_have_a_gpu:
        logger.warning("using the CPU: %s", advice)
    return "cpu"


def opened(device: Name, threads: int | None = None, fallback: bool = False, purpose: object = None) -> _native.Devices:
    """Calls with the same arguments share one handle, and so its queue and its staging budgets."""
    global _may_have_a_gpu
    key = (spelt(device), threads, fallback, purpose)
    if (handle := _open.get(key)) is None:
        handle = _open.setdefault(key, _native.Devices(usable(device), threads, fallback))
        # Each count of threads has a pool of its own, so only the latest is kept. A denoiser keeps the one it uses.
        for other in list(_open) if threads is not None and purpose is None else []:
            if other[1] not in (None, threads) and other[3] is None:
                _open.pop(other, None)
        if key[0] in ("auto", "all") and _may_probe():
            _may_have_a_gpu = described(handle)[0].kind != "cpu"
    return handle


def close_if_cuda(device: Name) -> None:
    """Has the next call open it afresh. It closes once no denoiser uses it."""
    key = (spelt(device), None, False, None)
    if (handle := _open.get(key)) is not None and any(info.backend == "cuda" for info in described(handle)):
        _open.pop(key, None)


def described(handle: _native.Devices) -> list[DeviceInfo]:
    return [DeviceInfo(**facts) for facts in handle.describe()]


def listed(free_memory: bool) -> list[DeviceInfo]:
    """To learn a CUDA card's free memory takes a context on it, which costs others time and memory."""
    if not _may_probe():
        return described(opened("cpu"))
    return [DeviceInfo(**facts) for facts in _native.list_devices(free_memory)]


def devices() -> list[DeviceInfo]:
    """Every device on this machine, best API first. A card is listed once for each API that reaches it."""
    return listed(free_memory=True)
