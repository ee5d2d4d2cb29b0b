"""What a batch consists of, and the user's dicts in the form that the native module takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._arrays import as_bytes, working_type

if TYPE_CHECKING:
    from .._native import Text, Value

Padding: TypeAlias = int | Literal["longest"] | None
Normalization: TypeAlias = tuple[int, list[float], list[float]] | None

_U8, _F32, _I64 = np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.int64)


@dataclass(frozen=True)
class Field:
    """One field of a schema, made by `dense`, `ragged`, `sparse` or `text`.

    With `optional`, a sample may leave field `x` out or give `None`, and the batch also has `x.present`.
    """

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
        return cls("dense", working_type(dtype), tuple(shape), optional, to_f32, normalize)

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
        return cls("ragged", working_type(dtype), tuple(row), optional, to_f32, normalize, _padding(padded))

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
        """Indices below `dimension`, as int32 or `wide`: joined, `padded` with -1, or `scattered` to dense float32.

        With `with_values`, a sample may give `x.values`, and a batch has them.
        """
        if scattered and padded is not None:
            raise ValueError("a sparse field is padded or scattered, not both")
        return cls(
            "sparse", _I64, (dimension,), optional, False, None, _padding(padded), scattered, with_values, wide_indices
        )

    @classmethod
    def text(cls, *, optional: bool = False) -> Self:
        """A string, which stays on the host."""
        return cls("text", optional=optional)


def _padding(padded: Padding) -> Padding:
    if padded is True or (isinstance(padded, str) and padded != "longest"):
        raise ValueError(f"padded is a length or 'longest', not {padded!r}")
    return padded


def _normalization(
    mean: ArrayLike | None, deviation: ArrayLike | None, axis: int, shape: Sequence[int]
) -> Normalization:
    if mean is None and deviation is None:
        return None
    both = np.broadcast_arrays(np.ravel(0 if mean is None else mean), np.ravel(1 if deviation is None else deviation))
    return axis + len(shape) * (axis < 0), both[0].tolist(), both[1].tolist()


def checked(schema: Mapping[str, Field]) -> dict[str, Field]:
    if not isinstance(schema, Mapping) or not all(isinstance(field, Field) for field in schema.values()):
        raise TypeError("a schema is a dict of Fields, such as {'points': Field.ragged(np.float32, [3])}")
    return dict(schema)


def given(item: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(item, Mapping):
        raise TypeError(f"a sample or a batch must be a dict of arrays, not a {type(item).__name__}")
    return {name: value for name, value in item.items() if value is not None}


def _is_text(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and all(isinstance(text, str) for text in value)


def _is_list_of_arrays(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and all(np.ndim(part) > 0 for part in value)


def _array(value: Any, field: Field | None) -> NDArray[Any]:  # noqa: ANN401
    """Python's own numbers take the field's type. An array keeps its own, which the schema must match."""
    array = np.asarray(value)
    if field is None or hasattr(value, "dtype"):
        return array
    if array.size == 0 and field.kind == "ragged":
        return np.empty((0, *field.shape), field.dtype)
    loses_fractions = array.size > 0 and array.dtype.kind == "f" != field.dtype.kind
    return array if loses_fractions or array.dtype.kind not in "buif" else np.asarray(value, field.dtype)


def _value(name: str, array: NDArray[Any], offsets: list[int] | None, weights: ArrayLike | None) -> "Value":
    try:
        dtype = working_type(array.dtype)
    except TypeError as error:
        raise TypeError(f"field `{name}`: {error}") from None
    weights = None if weights is None else as_bytes(weights, _F32)
    return name, dtype.name, array.shape, as_bytes(array, dtype), offsets, weights


def of_sample(schema: dict[str, Field], sample: Mapping[str, Any]) -> "tuple[list[Value], Text]":
    sample = given(sample)
    weights = {name: sample.pop(f"{name}.values", None) for name, field in schema.items() if field.kind == "sparse"}
    text = [(name, [sample.pop(name)]) for name, value in list(sample.items()) if isinstance(value, str)]
    return [
        _value(name, _array(value, schema.get(name)), None, weights.get(name)) for name, value in sample.items()
    ], text


def _samples_in(batch: dict[str, Any], name: str) -> int:
    if f"{name}.offsets" in batch:
        return len(batch[f"{name}.offsets"]) - 1
    value = batch[name]
    return len(value) if isinstance(value, list | tuple) else int((*np.shape(value), 1)[0])


def infer(batch: dict[str, Any]) -> tuple[dict[str, Field], set[str]]:
    """The schema, and the *loose* arrays, whose first axis is not the samples. Each travels as one ragged list."""
    schema, plain = {}, set()
    for name, value in batch.items():
        if "." in name:
            continue
        if _is_text(value):
            schema[name] = Field.text()
        elif hasattr(value, "tocsr"):
            schema[name] = Field.sparse(value.shape[1], with_values=True)
        elif _is_list_of_arrays(value) or f"{name}.offsets" in batch:
            rows = np.asarray(value if f"{name}.offsets" in batch else value[0])
            schema[name] = Field.ragged(_value(name, rows[:0], None, None)[1], rows.shape[1:])
        else:
            array = np.atleast_1d(value)
            schema[name] = Field.dense(_value(name, array[:0], None, None)[1], array.shape[1:])
            plain.add(name)
    if len({_samples_in(batch, name) for name in schema}) <= 1:
        return schema, set()
    return schema | {name: Field.ragged(schema[name].dtype, schema[name].shape) for name in plain}, plain


def of_batch(schema: dict[str, Field], loose: set[str], batch: dict[str, Any]) -> "tuple[int, list[Value], Text]":
    """The number of samples, and the arrays and the text."""
    samples = next((_samples_in(batch, name) for name in schema if name in batch and name not in loose), 1)
    extras = {f"{name}.{extra}" for name in batch for extra in ("offsets", "values")}
    values, text = [], []
    for name, value in batch.items():
        field, weights = schema.get(name), batch.get(f"{name}.values")
        if name in extras:
            continue
        if _is_text(value):
            text.append((name, list(value)))
            continue
        offsets = batch.get(f"{name}.offsets")
        if hasattr(value, "tocsr"):
            matrix = value.tocsr()
            value, offsets = matrix.indices, matrix.indptr
            weights = None if (matrix.data == 1).all() else matrix.data
        elif name in loose:
            offsets = [0] + [len(np.atleast_1d(value))] * samples
        elif offsets is None and field and field.kind != "dense" and isinstance(value, list | tuple) and value:
            parts = [np.atleast_1d(_array(part, field)) for part in value]
            value, offsets = np.concatenate(parts), list(accumulate(map(len, parts), initial=0))
            weights = None if weights is None else np.concatenate(weights)
        offsets = None if offsets is None else np.asarray(offsets).tolist()
        if weights is not None and (field is None or field.kind != "sparse"):
            raise ValueError(f"`{name}.values` is only for a field that the schema calls sparse")
        values.append(_value(name, np.atleast_1d(_array(value, field)), offsets, weights))
    return samples, values, text
