"""Denoising from file to file."""

import json
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _devices, _native
from ._options import Weight, slices_of
from ._runtime import check_unsigned


def _text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple | np.ndarray) else f"{value}"


def _type_name(dtype: Any) -> str | None:  # noqa: ANN401
    """NumPy's short names count bytes, and the command's count bits."""
    if isinstance(dtype, str) and dtype in ("u8", "i8", "f16"):
        raise ValueError(f"NumPy and the command read the dtype {dtype!r} differently; spell it out, as in 'uint8'")
    try:
        return str(np.dtype(dtype).name)
    except TypeError:
        return None if str(dtype).lower() == "same" else str(dtype)


def _region(region: Any) -> str:  # noqa: ANN401
    if isinstance(region, str):
        return region
    return ",".join(f"{part.start or 0}:{'' if part.stop is None else part.stop}" for part in slices_of(region))


def _switch(value: object) -> bool:
    """Text such as "false" would otherwise count as true, and might replace a file."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"force and resume are True or False, not {value!r}")
    return bool(value)


def _part(part: object) -> str:
    return "/".join(map(str, part)) if isinstance(part, tuple) else str(part)


# The options that are not part of the problem, each with what turns it into the form that the library takes.
_JOB_OPTIONS: dict[str, Callable[[Any], object]] = {
    "dataset": _text,
    "raw": _text,
    "region": _region,
    "dtype": _type_name,
    "levels": _text,
    "ome_zarr_version": _text,
    "preview": os.fspath,
    "resume": _switch,
    "part": _part,
    "force": _switch,
    "device": _devices.spelt,
    "device_memory": _text,
    "host_memory": _text,
    "threads": lambda threads: int(_text(threads)),
    "kernel": _text,
    "scratch": os.fspath,
    # The result is always what --json prints.
    "json": _switch,
}


def denoise_file(
    input: str | os.PathLike[str],
    output: str | os.PathLike[str],
    weight: Weight = "auto",
    *,
    progress: Callable[[str, float], object] | None = None,
    **options: object,
) -> dict[str, Any]:
    """Does what `stillvox denoise` does, and returns what its `--json` prints.

    Each flag is a keyword, such as `force=True`, `dataset="/exchange/data"` or `part=(0, 4)`. `keep_nan`, `region`
    and `dtype` are also taken as in `Options`. `progress` is given the stage and the fraction of it that is done.
    """
    given = {
        name.replace("-", "_"): value for name, value in options.items() if value is not None and value is not False
    }
    given["weight"] = "auto" if weight is None else weight
    if given.pop("keep_nan", False):
        given["nan"] = "keep"
    settings: dict[str, Any] = {name: read(given.pop(name)) for name, read in _JOB_OPTIONS.items() if name in given}
    problem = {name: None if value is True else _text(value) for name, value in given.items()}
    check_unsigned(threads=settings.get("threads"))
    settings["device"] = _devices.usable(settings.get("device"))
    report: dict[str, Any] = json.loads(_native.denoise_file(input, output, problem, settings, progress))
    return report
