"""What a denoiser is told, and what it reports."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypedDict

from numpy.typing import DTypeLike

from ._runtime import check_unsigned

Weight: TypeAlias = float | Literal["auto"] | None


class Options(TypedDict, total=False):
    """The keywords of `denoise`, `Denoiser` and `dask.denoise`. `None` is the default."""

    iterations: int | None
    """50 by default, or 25 with the ramp method. Strong weights need more."""
    tolerance: float | None
    """Instead, iterate until the certified RMS distance to the exact solution is at most this."""
    method: Literal["accelerated", "ramp", "tigre"]
    """The default is accelerated, and ramp is about twice as fast."""
    norm: Literal["isotropic", "anisotropic"]
    keep_nan: bool
    """Whether a NaN is a voxel outside the image, which stays NaN. By default it is an error."""
    spacing: Sequence[float] | None
    """The voxel's size along each spatial axis. Only the ratios matter."""
    min: float | None
    max: float | None
    axes: str | None
    """A letter of TZCYX for each axis. Each T and C is denoised by itself."""
    channel_axis: int | None
    """Instead of `axes`, the one axis that is not spatial."""
    region: Sequence[slice] | slice | None
    """Only this box. The result is identical to the same crop of a full run."""
    dtype: DTypeLike | None
    """The result's type; the input's by default. Integers are rounded, and saturate."""
    device: str | Sequence[str] | None
    """As `devices()` lists them, or auto, gpu, all, cuda and so on. Several share the work."""
    fallback: bool
    """Whether a missing device is only a warning."""
    threads: int | None
    kernel: str | None
    """Pins the kernel that GPUs iterate with. By default the first large job times them."""
    device_memory: int | str | None
    """Bytes, or text such as "512MiB" or "50%"."""
    host_memory: int | str | None
    scratch: str | os.PathLike[str] | None
    """The folder for what outgrows the host budget."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How a run is cut to fit its budgets. `work_ratio` is the work done over the work needed."""

    passes: int
    tiles: int
    device_bytes: int
    host_bytes: int
    scratch_bytes: int
    work_ratio: float


@dataclass(frozen=True, kw_only=True)
class Report:
    """The account of a finished run."""

    weight: float
    iterations: int
    rms_error_bound: float
    """A certified upper bound on the RMS distance to the exact solution, before any rounding."""
    rms_output_error_bound: float = math.inf
    """The same for the array that was returned, with the rounding to its type. Neither is the image's quality."""
    rms_change: float
    converged: bool
    """Whether the bound is at most a tenth of the change, or the input is constant."""
    devices: list[str]
    kernels: list[str]
    peak_device_bytes: int
    seconds: float
    stage_seconds: dict[str, float] = field(default_factory=dict)
    """How long the stages `read`, `device` and `write` were busy. They work at the same time."""
    limited_by: str | None = None
    """The slowest of those stages, or None if there was nothing to smooth."""
    plan: Plan


def checked(options: Options, **more: object) -> dict[str, Any]:
    """Those that are given, once a misspelt one has been refused."""
    if unknown := [name for name in options if name not in Options.__annotations__]:
        raise TypeError(f"there is no option {unknown[0]!r}; there are {', '.join(Options.__annotations__)}")
    given: dict[str, Any] = {name: value for name, value in (dict(options) | more).items() if value is not None}
    if isinstance(weight := given.get("weight"), str) and given.pop("weight") != "auto":
        raise ValueError(f"the weight must be a number or 'auto', not {weight!r}")
    if "axes" in given and "channel_axis" in given:
        raise ValueError("give axes or channel_axis, not both")
    check_unsigned(iterations=given.get("iterations"), threads=given.get("threads"))
    return given


def axes_of(options: dict[str, Any], ndim: int) -> str | None:
    if "channel_axis" not in options:
        return options.get("axes")
    axis: int = options["channel_axis"]
    if not -ndim <= axis < ndim:
        raise ValueError(f"an array of {ndim} dimensions has no axis {axis} (channel_axis=)")
    if ndim > 4:
        raise ValueError(f"at most 3 of these {ndim} axes can be spatial; name them all, such as axes='TZYXC'")
    spatial = "ZYX"[4 - ndim :]
    return spatial[: axis % ndim] + "C" + spatial[axis % ndim :]


def slices_of(region: Sequence[slice] | slice) -> tuple[slice, ...]:
    slices = tuple(region) if isinstance(region, Sequence) else (region,)
    if not all(isinstance(part, slice) and part.step in (None, 1) for part in slices):
        raise ValueError(f"a region is slices with no step, such as np.s_[0:64, :, 100:200], unlike {region!r}")
    return slices


def region_of(options: dict[str, Any], shape: Sequence[int]) -> list[tuple[int, int]] | None:
    """The start and end along each axis, by NumPy's rules."""
    if "region" not in options:
        return None
    slices = slices_of(options["region"])
    slices += (slice(None),) * (len(shape) - len(slices))
    ends = [part.indices(side)[:2] for part, side in zip(slices, shape, strict=False)]
    if len(slices) > len(shape) or any(start >= end for start, end in ends):
        raise ValueError(f"the region {options['region']!r} is empty or does not suit the shape {tuple(shape)}")
    return ends
