"""What a batch consists of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._arrays import working_type
from .._runtime import check_unsigned

Padding: TypeAlias = int | Literal["longest"] | None
Normalization: TypeAlias = tuple[int, list[float], list[float]] | None

_U8, _I64 = np.dtype(np.uint8), np.dtype(np.int64)


@dataclass(frozen=True)
class Spec:
    """A field, as the native module reads it."""

    kind: Literal["dense", "ragged", "sparse", "text"]
    dtype: np.dtype[Any] = _U8
    shape: tuple[int, ...] = ()
    optional: bool = False
    to_f32: bool = False
    normalize: Normalization = None
    padded: Padding = None
    scattered: bool = False
    with_values: bool = False
    wide_indices: bool = False
    is_bool: bool = field(default=False, compare=False)
    """It travels as uint8, and only `stillvox.torch` turns it back."""

    def __post_init__(self) -> None:
        if self.padded is True or (isinstance(self.padded, str) and self.padded != "longest"):
            raise ValueError(f"padded is a length or 'longest', not {self.padded!r}")
        check_unsigned(shape=self.shape, padded=self.padded)


@dataclass(frozen=True)
class Field:
    """One field of a schema, made by `dense`, `ragged`, `sparse` or `text`.

    With `optional`, a sample may leave field `x` out or give `None`, and the batch also has `x.present`.
    """

    _spec: Spec

    @classmethod
    def dense(
        cls,
        dtype: DTypeLike,
        shape: Sequence[int] = (),
        *,
        optional: bool = False,
        to_f32: bool = False,
        mean: ArrayLike | None = None,
        deviation: ArrayLike | None = None,
        axis: int = 0,
    ) -> Self:
        """An array of one shape in every sample.

        `to_f32` converts it on the device. So do `mean` and `deviation`, which give `(x - mean) / deviation`.
        Each is one number, or one for each place along `axis` of the shape.
        """
        normalize = _normalization(mean, deviation, axis, shape)
        return cls(
            Spec(
                "dense", working_type(dtype), tuple(shape), optional, to_f32, normalize, is_bool=np.dtype(dtype) == bool
            )
        )

    @classmethod
    def ragged(
        cls,
        dtype: DTypeLike,
        row: Sequence[int] = (),
        *,
        padded: Padding = None,
        optional: bool = False,
        to_f32: bool = False,
        mean: ArrayLike | None = None,
        deviation: ArrayLike | None = None,
        axis: int = 0,
    ) -> Self:
        """Any number of rows of one shape: joined, with `x.offsets` and `x.batch`, or `padded`, with `x.mask`."""
        normalize = _normalization(mean, deviation, axis, row)
        return cls(
            Spec(
                "ragged",
                working_type(dtype),
                tuple(row),
                optional,
                to_f32,
                normalize,
                padded,
                is_bool=np.dtype(dtype) == bool,
            )
        )

    @classmethod
    def sparse(
        cls,
        dimension: int,
        *,
        padded: Padding = None,
        scattered: bool = False,
        with_values: bool = False,
        wide_indices: bool = False,
        optional: bool = False,
    ) -> Self:
        """Indices below `dimension`, as int32 unless `wide_indices`: joined, `padded` with -1, or `scattered`.

        Wide indices are int64, and a scattered field is dense float32. With `with_values`, a sample may give
        `x.values`, and a batch has them.
        """
        if scattered and padded is not None:
            raise ValueError("a sparse field is padded or scattered, not both")
        return cls(
            Spec("sparse", _I64, (dimension,), optional, False, None, padded, scattered, with_values, wide_indices)
        )

    @classmethod
    def text(cls, *, optional: bool = False) -> Self:
        """A string, which stays on the host."""
        return cls(Spec("text", optional=optional))


def _normalization(
    mean: ArrayLike | None, deviation: ArrayLike | None, axis: int, shape: Sequence[int]
) -> Normalization:
    if mean is None and deviation is None:
        return None
    if axis < -len(shape):
        raise ValueError(f"the shape {tuple(shape)} has no axis {axis}")
    both = np.broadcast_arrays(np.ravel(0 if mean is None else mean), np.ravel(1 if deviation is None else deviation))
    return axis + len(shape) * (axis < 0), both[0].tolist(), both[1].tolist()


def checked(schema: Mapping[str, Field]) -> dict[str, Spec]:
    if not isinstance(schema, Mapping) or not all(isinstance(own, Field) for own in schema.values()):
        raise TypeError("a schema is a dict of Fields, such as {'points': Field.ragged(np.float32, [3])}")
    return {name: own._spec for name, own in schema.items()}
