"""Turns the library's errors and log records into Python's. The native module calls this."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral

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

_in_a_loop = ContextVar("in_a_loop", default=False)
_said: set[str] = set()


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
    if _in_a_loop.get():
        if origin in _said:
            return
        _said.add(origin)
    logger.log(level, message)


@contextmanager
def saying_things_once() -> Iterator[None]:
    """For what is called a thousand times with a new denoiser each time."""
    token = _in_a_loop.set(True)
    try:
        yield
    finally:
        _in_a_loop.reset(token)


def check_unsigned(**arguments: object) -> None:
    """Refuses a number, or one in a sequence, that the native module would answer with an `OverflowError`."""
    for name, given in arguments.items():
        numbers = given if isinstance(given, list | tuple) else [given]
        if any(isinstance(number, Integral) and not 0 <= int(number) < 1 << 64 for number in numbers):
            raise ValueError(f"{name} must be from 0 to 2**64 - 1, unlike {given!r}")


def size(amount: int | float | str | None) -> str | None:
    """A budget, as the library parses it."""
    return amount if amount is None or isinstance(amount, str) else str(int(amount))
