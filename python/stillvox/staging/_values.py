"""Puts the user's dicts in the form that the native module takes."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arrays import as_bytes, working_type
from ._fields import Field, Spec

Text: TypeAlias = list[tuple[str, list[str]]]


class Value(NamedTuple):
    """One array of a sample or of a batch."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    samples: NDArray[np.uint8]
    offsets: list[int] | None
    """In a whole batch, where each sample's rows start, and where the last one's end."""
    weights: NDArray[np.uint8] | None
    """The values of a sparse field."""


def given(item: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(item, Mapping):
        raise TypeError(f"a sample or a batch must be a dict of arrays, not a {type(item).__name__}")
    return {name: value for name, value in item.items() if value is not None}


def _is_text(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and all(isinstance(text, str) for text in value)


def _is_list_of_arrays(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and all(np.ndim(part) > 0 for part in value)


def _array(name: str, value: Any, field: Spec | None) -> NDArray[Any]:  # noqa: ANN401
    """Python's own numbers take the field's type. An array keeps its own, which the schema must match."""
    array = np.asarray(value)
    if field is None or hasattr(value, "dtype"):
        return array
    if array.size == 0 and field.kind == "ragged":
        return np.empty((0, *field.shape), field.dtype)
    loses_fractions = array.size > 0 and array.dtype.kind == "f" != field.dtype.kind
    if loses_fractions or array.dtype.kind not in "buif":
        return array
    converted = array.astype(field.dtype)
    if field.dtype.kind != "f" and (converted != array).any():
        raise ValueError(f"field `{name}`: {array[converted != array][0]} is out of range for {field.dtype}")
    return converted


def value_of(name: str, array: NDArray[Any], offsets: list[int] | None, weights: ArrayLike | None) -> Value:
    try:
        dtype = working_type(array.dtype)
    except TypeError as error:
        raise TypeError(f"field `{name}`: {error}") from None
    weights = None if weights is None else as_bytes(weights, np.dtype(np.float32))
    return Value(name, dtype.name, array.shape, as_bytes(array, dtype), offsets, weights)


def of_sample(schema: dict[str, Spec], sample: Mapping[str, Any]) -> tuple[list[Value], Text]:
    sample = given(sample)
    weights = {name: sample.pop(f"{name}.values", None) for name, field in schema.items() if field.kind == "sparse"}
    text = [(name, [sample.pop(name)]) for name, value in list(sample.items()) if isinstance(value, str)]
    values = []
    for name, value in sample.items():
        field, own_weights = schema.get(name), weights.get(name)
        array = _array(name, value, field)
        if field and field.kind == "sparse" and field.padded is not None and array.ndim == 1:
            array, _, own_weights = _without_padding(name, array, own_weights)
        values.append(value_of(name, array, None, own_weights))
    return values, text


def _without_padding(
    name: str, indices: NDArray[Any], weights: ArrayLike | None
) -> tuple[NDArray[Any], NDArray[np.intp], NDArray[Any] | None]:
    """The indices that are not -1, the offsets of each row's, and their values."""
    is_index = indices != -1
    if weights is not None and np.shape(weights) != indices.shape:
        raise ValueError(f"`{name}.values` must have the shape of `{name}`, which is {indices.shape}")
    offsets = np.append(0, np.cumsum(is_index.sum(-1)))
    return indices[is_index], offsets, None if weights is None else np.asarray(weights)[is_index]


def _samples_in(batch: dict[str, Any], name: str) -> int:
    if f"{name}.offsets" in batch:
        return len(batch[f"{name}.offsets"]) - 1
    value = batch[name]
    return len(value) if isinstance(value, list | tuple) else int((*np.shape(value), 1)[0])


def infer(batch: dict[str, Any]) -> tuple[dict[str, Field], set[str]]:
    """The schema, and the *loose* arrays, whose first axis is not the samples. Each travels as one ragged list."""
    schema, loose = {}, {}
    for name, value in batch.items():
        if "." in name:
            continue
        if _is_text(value):
            schema[name] = Field.text()
        elif hasattr(value, "tocsr"):
            schema[name] = Field.sparse(value.shape[1], with_values=True)
        elif _is_list_of_arrays(value) or f"{name}.offsets" in batch:
            rows = np.asarray(value if f"{name}.offsets" in batch else value[0])
            schema[name] = Field.ragged(value_of(name, rows[:0], None, None).dtype, rows.shape[1:])
        else:
            array = np.atleast_1d(value)
            dtype = value_of(name, array[:0], None, None).dtype
            schema[name] = Field.dense(dtype, array.shape[1:])
            loose[name] = Field.ragged(dtype, array.shape[1:])
    if len({_samples_in(batch, name) for name in schema}) <= 1:
        return schema, set()
    return schema | loose, set(loose)


def of_batch(schema: dict[str, Spec], loose: set[str], batch: dict[str, Any]) -> tuple[int, list[Value], Text]:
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
            parts = [np.atleast_1d(_array(name, part, field)) for part in value]
            value, offsets = np.concatenate(parts), list(accumulate(map(len, parts), initial=0))
            if weights is not None and list(map(np.size, weights)) != list(map(len, parts)):
                raise ValueError(f"`{name}.values` must have a list for each sample, as long as that of `{name}`")
            weights = None if weights is None else np.concatenate(weights)
        elif offsets is None and field and field.kind == "sparse" and np.ndim(value) == 2:
            value, offsets, weights = _without_padding(name, np.asarray(value), weights)
        offsets = None if offsets is None else np.asarray(offsets).tolist()
        if offsets and min(offsets) < 0:
            raise ValueError(f"`{name}.offsets` must rise from 0, unlike {min(offsets)}")
        if weights is not None and (field is None or field.kind != "sparse"):
            raise ValueError(f"`{name}.values` is only for a field that the schema calls sparse")
        values.append(value_of(name, np.atleast_1d(_array(name, value, field)), offsets, weights))
    return samples, values, text
