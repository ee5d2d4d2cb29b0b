"""Ragged and sparse batches, which travel in their compact form and are expanded on the device."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .. import _native
from ..staging import Array, Field, _fields, _values
from ..staging._fields import Spec


class Collate:
    """A `collate_fn` for this package's `DataLoader` or `prefetch`, which turn its result into a dict of tensors.

    Args:
        schema: A `stillvox.Field` for each name in the samples. It decides which tensors the batch has, such as
            `points`, `points.offsets` and `points.batch` for a ragged field. Masks are bool, and text is a list.

    It takes a list of samples, each a dict. It also takes one whole batch in any form that `stillvox.stage` does.
    """

    def __init__(self, schema: Mapping[str, Field]) -> None:
        self._fields = _fields.checked(schema)

    def __call__(self, samples: Sequence[Mapping[str, Any]] | Mapping[str, Any]) -> "Packed":
        if isinstance(samples, Mapping):
            return Packed(self._fields, *_values.of_batch(self._fields, set(), _values.given(samples)), present={})
        converted = [_values.of_sample(self._fields, sample) for sample in samples]
        arrays = [{value.name: value for value in values} for values, _ in converted]
        texts = [dict(text) for _, text in converted]
        values, text, present = [], [], {}
        for name in dict.fromkeys([*self._fields, *(name for given in arrays + texts for name in given)]):
            if name not in self._fields:
                raise ValueError(f"field `{name}`: the schema has no such field")
            field = self._fields[name]
            own: list[Any] = [given.get(name) for given in (texts if field.kind == "text" else arrays)]
            if not field.optional and any(value is None for value in own):
                raise ValueError(f"field `{name}`: a sample has no {field.kind} value, and it is not optional")
            if field.kind == "text":
                text.append((name, [strings[0] if strings else "" for strings in own]))
                continue
            values.append(_joined(name, field, own))
            if field.optional:
                present[f"{name}.present"] = torch.tensor([value is not None for value in own])
        return Packed(self._fields, len(samples), values, text, present)


def _joined(name: str, field: Spec, values: list[_values.Value | None]) -> _values.Value:
    """One field of several samples, as that of a whole batch. An absent value counts as zeros, or as no rows."""
    is_sparse, is_dense = field.kind == "sparse", field.kind == "dense"
    row = () if is_sparse else field.shape
    absent = np.zeros(row if is_dense else (0, *row), field.dtype)
    parts = [absent if value is None else value.samples.view(value.dtype).reshape(value.shape) for value in values]
    for part in parts:
        suits = (part.dtype.kind in "iu" if is_sparse else part.dtype == field.dtype) and (is_dense or part.ndim > 0)
        if not suits or part.shape[not is_dense :] != row:
            wanted = "integers" if is_sparse else field.dtype
            raise ValueError(
                f"field `{name}`: {part.dtype} of shape {part.shape} is not {field.kind} {wanted} of {row}"
            )
    if is_dense:
        return _values.value_of(name, np.stack(parts), None, None)
    weights = None
    if any(value is not None and value.weights is not None for value in values):
        given = [None if value is None else value.weights for value in values]
        lists = [
            np.ones(len(part), "f4") if own is None else own.view("f4") for part, own in zip(parts, given, strict=True)
        ]
        if list(map(len, lists)) != list(map(len, parts)):
            raise ValueError(f"`{name}.values` must be as long as `{name}` in each sample")
        weights = np.concatenate(lists)
    offsets = np.cumsum([0, *map(len, parts)]).tolist()
    return _values.value_of(name, np.concatenate(parts, dtype=field.dtype, casting="unsafe"), offsets, weights)


class Packed:
    """A batch in its compact form. Give it to `stillvox.torch.prefetch`, or use `stillvox.torch.DataLoader`."""

    def __init__(
        self,
        fields: dict[str, Spec],
        count: int,
        values: list[_values.Value],
        text: _values.Text,
        present: dict[str, Any],
    ) -> None:
        self.fields, self.count, self.text, self.present = fields, count, text, present
        self.values: list[Any] = values
        if torch.utils.data.get_worker_info() is not None:
            # Tensors reach the main process through shared memory, where arrays would go down a pipe.
            self.values = [
                value._replace(samples=_shared(value.samples), weights=_shared(value.weights)) for value in values
            ]

    def __getitem__(self, name: str) -> None:
        raise TypeError(
            "this batch is still packed; load it with stillvox.torch.DataLoader, or wrap the loader in prefetch"
        )

    def stage(self, stager: _native.Stager, device: str) -> "Staged":
        values = [value._replace(samples=_array(value.samples), weights=_array(value.weights)) for value in self.values]
        return Staged(self, stager.stage(self.count, values, self.text), device)


def _shared(data: Any) -> Any:  # noqa: ANN401
    return None if data is None else torch.tensor(data)


def _array(data: Any) -> Any:  # noqa: ANN401
    return data.numpy() if isinstance(data, torch.Tensor) else data


class Staged:
    """A batch that has been expanded in a slot of the pool."""

    def __init__(self, packed: Packed, batch: dict[str, Any], device: str) -> None:
        self.arrays, self.text = {name: Array(array, device) for name, array in batch["arrays"]}, dict(batch["text"])
        self.present = packed.present
        is_bool = [
            name for name, field in packed.fields.items() if field.is_bool and not (field.to_f32 or field.normalize)
        ]
        self.bools = {*is_bool, *(f"{name}.{extra}" for name in packed.fields for extra in ("mask", "present"))}

    def tensors(self, device: torch.device) -> dict[str, Any]:
        """They are copies in PyTorch's own memory, so keeping one does not keep the slot."""
        tensors = {}
        for name in list(self.arrays):
            lent = torch.from_dlpack(self.arrays.pop(name))
            tensors[name] = self.present.get(name, lent).to(
                device, torch.bool if name in self.bools else None, copy=True
            )
        return tensors | self.text
