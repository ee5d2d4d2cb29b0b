"""Turns the library's errors and log records into Python's. The native module calls this."""

import logging
import os
import sys
from contextvars import ContextVar
from numbers import Integral
from types import FrameType
from typing import Literal

logger = logging.getLogger("stillvox")


class DeviceError(RuntimeError):
    """A device is not there, cannot be opened, or failed while it was working."""

    __module__ = "stillvox"


class NotConvergedError(RuntimeError):
    """The error bound stalled short of the tolerance."""

    __module__ = "stillvox"


_CLASSES: dict[str, type[Exception]] = {
    "InvalidArgument": ValueError,
    "InvalidData": ValueError,
    "Io": OSError,
    "BudgetTooSmall": MemoryError,
    "OutOfMemory": MemoryError,
    "DeviceUnavailable": DeviceError,
    "DeviceLost": DeviceError,
    "NotConverged": NotConvergedError,
}

_Scope = Literal["process", "line"]
_once_in: ContextVar[_Scope | None] = ContextVar("once_in", default=None)
_said: set[object] = set()


def exception(
    kind: str, message: str, raised: BaseException | None, code: int | None, sample: list[int] | None
) -> BaseException:
    """`raised` is what the user's own code raised, and `code` the system's error, if either was the cause."""
    if raised is not None:
        if sample:
            raised.add_note(f"while loading sample {sample[0]}")
        return raised
    if kind == "DeviceLost":
        from ._devices import forget

        forget()
    if code is not None:
        message = message.removesuffix(f" (os error {code})")
        # Windows has numbers of its own, from which Python works out the errno and the subclass.
        return OSError(None, message, None, code) if os.name == "nt" else OSError(code, message)
    return _CLASSES.get(kind, RuntimeError)(message)


def log(level: int, message: str, origin: str) -> None:
    """`origin` names the place in stillvox that has something to say."""
    if scope := _once_in.get():
        key = origin if scope == "process" else (origin, _calling_line())
        if key in _said:
            level = logging.DEBUG
        _said.add(key)
    logger.log(level, message)


def _calling_line() -> tuple[str, int] | None:
    """The line of the user's code that called stillvox."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("stillvox", "contextlib"):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


class saying_things_once:
    """For what a solver may call a thousand times. A repeat within the scope is only a debug record."""

    def __init__(self, scope: _Scope = "process") -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._token = _once_in.set(_once_in.get() or self._scope)

    def __exit__(self, *_: object) -> None:
        _once_in.reset(self._token)


def check_unsigned(**arguments: object) -> None:
    """Refuses a number, or one in a sequence, that the native module would answer with an `OverflowError`."""
    for name, given in arguments.items():
        numbers = given if isinstance(given, list | tuple) else [given]
        if any(isinstance(number, Integral) and not 0 <= int(number) < 1 << 64 for number in numbers):
            raise ValueError(f"{name} must be from 0 to 2**64 - 1, unlike {given!r}")


def size(amount: int | float | str | None) -> str | None:
    """A budget, as the library parses it."""
    return amount if amount is None or isinstance(amount, str) else str(int(amount))
