"""The containers that a batch is made of."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from torch.nn.utils.rnn import PackedSequence


def map_leaves(value: Any, leaf_types: tuple[type, ...], change: Callable[[Any], object]) -> Any:  # noqa: ANN401
    """The same structure, with each leaf changed. A container in which nothing changes is returned as it is."""
    if isinstance(value, leaf_types):
        return change(value)
    if isinstance(value, PackedSequence):
        # Its batch sizes must stay on the CPU.
        data, sorted_indices, unsorted_indices = map_leaves([value[0], value[2], value[3]], leaf_types, change)
        return PackedSequence(data, value.batch_sizes, sorted_indices, unsorted_indices)
    if isinstance(value, list | tuple):
        parts: dict[Any, Any] = dict(enumerate(value))
    elif isinstance(value, Mapping):
        parts = dict(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    else:
        return value
    changed = {key: new for key, old in parts.items() if (new := map_leaves(old, leaf_types, change)) is not old}
    return _rebuilt(value, parts, changed) if changed else value


def _rebuilt(value: Any, parts: dict[Any, Any], changed: dict[Any, Any]) -> object:  # noqa: ANN401
    if isinstance(value, tuple):
        return getattr(type(value), "_make", type(value))((parts | changed).values())
    if isinstance(value, list | MutableMapping):
        # A copy keeps whatever else a subclass holds, and needs no knowledge of its constructor.
        rebuilt = copy.copy(value)
        for key, new in changed.items():
            rebuilt[key] = new
        return rebuilt
    if isinstance(value, Mapping):
        try:
            return type(value)(parts | changed)  # type: ignore[call-arg]
        except TypeError:
            return parts | changed
    instance = copy.copy(value)
    for name, new in changed.items():
        # This also suits a dataclass that is frozen.
        object.__setattr__(instance, name, new)
    return instance
