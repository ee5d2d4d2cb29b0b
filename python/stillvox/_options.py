"""What a denoiser is told, and what it reports."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypedDict

from numpy.typing import DTypeLike

from . import _native
from ._runtime import check_unsigned, saying_things_once, size

Weight: TypeAlias = float | Sequence[float] | Literal["auto"] | None


class Options(TypedDict, total=False):
    """The keywords of `denoise`, `Denoiser`, `Prox` and `dask.denoise`. `None` is the default."""

    model: Literal["tv", "tgv", "auto"]
    """tv, the default, suits flat regions, and tgv smooth ones. auto chooses it, the noise, weights and iterations."""
    tgv_ratio: float | None
    """How much TGV resists bending. By default it is chosen with the weight, or else it is 2."""
    noise: Literal["gaussian", "poisson"] | None
    """With poisson, which is shot noise, the weight is in units of the noise's standard deviation."""
    camera: Sequence[float] | None
    """For shot noise: gain, offset and read noise, once or for each channel in turn. By default they are estimated."""
    couple_channels: bool
    """Whether up to four channels share their edges, and one weight."""
    iterations: int | None
    """50 by default, 25 with the ramp method and 300 with TGV. Strong weights need more."""
    tolerance: float | None
    """Instead, iterate until the certified RMS distance to the exact solution is at most this."""
    method: Literal["accelerated", "ramp", "tigre"]
    """ramp is about twice as fast as accelerated. It is the default only with poisson, coupled channels or auto."""
    norm: Literal["isotropic", "anisotropic"]
    keep_nan: bool
    """Whether a NaN is a voxel outside the image, which stays NaN. By default it is an error."""
    fill: float | None
    """Voxels of this value are padding, which stays as it is and affects nothing."""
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
    """That of the first channel."""
    weights: list[float] = field(default_factory=list)
    """One for each channel."""
    model: str = "tv"
    """It is never auto. This and the next four are as in `Options`, and repeat the run."""
    tgv_ratio: float | None = None
    noise: str = "gaussian"
    camera: list[float] = field(default_factory=list)
    method: str = "accelerated"
    iterations: int
    rms_error_bound: float
    """A certified upper bound on the RMS distance to the exact solution, before any rounding."""
    rms_output_error_bound: float = math.inf
    """The same for the array that was returned, with the rounding to its type. Neither is the image's quality."""
    rms_change: float
    """The RMS difference between the result and the input. With shot noise it is an estimate."""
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
        raise ValueError(
            f"the weight must be a number or 'auto', or a list with a number for each channel, not {weight!r}"
        )
    if "axes" in given and "channel_axis" in given:
        raise ValueError("give axes or channel_axis, not both")
    check_unsigned(iterations=given.get("iterations"), threads=given.get("threads"))
    return given


def native_denoiser(settings: dict[str, Any], devices: _native.Devices) -> _native.Denoiser:
    budgets = {name: size(settings.get(name)) for name in ("device_memory", "host_memory")}
    with saying_things_once("line"):
        return _native.Denoiser(settings | budgets, devices)


def report_from(native: _native.Denoiser) -> Report | None:
    """Waits for its last run."""
    facts = native.report()
    return None if facts is None else Report(plan=Plan(**facts.pop("plan")), **facts)


def is_named(options: dict[str, Any], name: str, word: str) -> bool:
    """The library takes a word in any letter case."""
    return str(options.get(name)).strip().lower() == word


def leaves_a_choice(options: dict[str, Any]) -> bool:
    """Whether a run would choose anything from the data."""
    estimates_camera = is_named(options, "noise", "poisson") and "camera" not in options
    return "weight" not in options or is_named(options, "model", "auto") or estimates_camera


def chosen_options(settings: dict[str, str]) -> dict[str, Any]:
    """What can be chosen from the data, from the library's text for each setting. `None` undoes what was given."""

    def numbers(text: str) -> list[float]:
        return [float(number) for number in text.split(",")]

    readers: dict[str, Callable[[str], object]] = {
        "weight": numbers,
        "model": str,
        "tgv_ratio": float,
        "noise": str,
        "camera": numbers,
        "iterations": int,
        "method": str,
    }
    return {name: read(settings[name]) if name in settings else None for name, read in readers.items()}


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
