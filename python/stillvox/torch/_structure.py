"""The containers that a batch is made of."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any

from torch.nn.utils.rnn import PackedSequence


def map_leaves(value: Any, leaf_types: tuple[type, ...], change: Callable[[Any], object], copies: bool = False) -> Any:  # noqa: ANN401
    """The same structure, with each leaf changed. A container with no change in it is copied only with `copies`."""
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
    mapped = {key: map_leaves(old, leaf_types, change, copies) for key, old in parts.items()}
    changed = {key: new for key, new in mapped.items() if new is not parts[key]}
    return _rebuilt(value, mapped, changed) if changed or (copies and not isinstance(value, tuple)) else value


def _rebuilt(value: Any, parts: dict[Any, Any], changed: dict[Any, Any]) -> object:  # noqa: ANN401
    if isinstance(value, tuple):
        try:
            return tuple.__new__(type(value), parts.values())
        except TypeError:
            # Those that are written in C, such as the results of `torch.max`, take a sequence.
            return type(value)(list(parts.values()))
    if isinstance(value, Mapping) and not isinstance(value, dict | UserDict):
        try:
            return type(value)(parts)  # type: ignore[call-arg]
        except TypeError:
            return parts
    # A copy keeps whatever else a subclass holds, and needs no knowledge of its constructor.
    rebuilt = copy.copy(value)
    for key, new in changed.items():
        if isinstance(value, list | Mapping):
            rebuilt[key] = new
        else:
            # This also suits a dataclass that is frozen.
            object.__setattr__(rebuilt, key, new)
    # Some dicts offer their items as attributes in this way.
    if getattr(value, "__dict__", None) is value:
        rebuilt.__dict__ = rebuilt
    return rebuilt
