"""Where batches come from: an iterable of whole ones, or a dataset of samples."""

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import Any, Protocol, TypeAlias

import numpy as np

from .. import _devices, _native
from .._frozen import freeze, thaw
from .._runtime import DeviceError, check_unsigned, size
from . import _fields, _values
from ._batch import Batches, Statistics
from ._fields import Field, Spec

Budget: TypeAlias = int | str | tuple[int | str, int | str] | None


class Dataset(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Mapping[str, Any]: ...


def pool(device: str | None, budget: Budget) -> tuple[_native.Devices, str]:
    """Those that name the same device and the same budget share a pool. Returns the device's id too."""
    budgets = None if budget is None else tuple(map(size, budget if isinstance(budget, tuple) else (budget, budget)))
    opened = partial(_devices.opened, threads=1, purpose=("staging", budgets))
    if _devices.spelt(device) != "auto":
        handle = opened(device)
    else:
        # DLPack reaches no other kind of device.
        try:
            handle = opened("cuda")
        except DeviceError:
            handle = opened("cpu")
    if budgets:
        _native.set_budgets(handle, *map(str, budgets))
    return handle, _devices.described(handle)[0].id


def stage(
    batches: Iterable[Mapping[str, Any]],
    *,
    device: str | None = None,
    budget: Budget = None,
    schema: Mapping[str, Field] | None = None,
) -> Batches:
    """Moves whole batches to a device, a few ahead of their use.

    Args:
        batches: Dicts of arrays, which a thread of its own goes through. Each is copied before the next is
            asked for, so a generator may reuse its buffers. A ragged or sparse field is a list with an array
            for each sample, or `x` joined beside `x.offsets`. A sparse one may also be a SciPy matrix, or a row of
            indices for each sample, padded with -1.
        device: "auto" is CUDA, or else the CPU. The default is `STILLVOX_DEVICE`, or "auto".
        budget: The most pinned memory and the most device memory: one size for each, or a pair.
        schema: By default the first batch decides it.
    """
    handle, device_id = pool(device, budget)
    items: Iterator[dict[str, Any]] = map(_values.given, batches)
    loose: set[str] = set()
    if schema is None:
        first = list(islice(items, 1))
        schema, loose = _values.infer(first[0]) if first else ({"nothing": Field.text()}, loose)
        items = chain(iter(first), items)
    fields = _fields.checked(schema)
    producer, native = _native.channel(handle, fields)
    failures: list[BaseException] = []

    def produce() -> None:
        try:
            for item in items:
                producer.send(*_values.of_batch(fields, loose, item))
        except BaseException as error:
            failures.append(error)
        finally:
            producer.close()

    def at_the_end() -> None:
        if failures:
            raise failures.pop()

    hidden = frozenset(f"{name}.{extra}" for name in loose for extra in ("offsets", "batch"))
    staged = Batches(native, device_id, hidden, at_the_end)
    threading.Thread(target=produce, name="stillvox-stage", daemon=True).start()
    return staged


Transform: TypeAlias = Callable[[Any], Mapping[str, Any]]


class _Samples:
    """What the workers call. They reach it by a weak reference, so a dataset that holds its loader can be collected."""

    def __init__(self, dataset: Dataset, schema: dict[str, Spec], transform: Transform | None) -> None:
        self.dataset, self.schema, self.transform = dataset, schema, transform

    def load(self, index: int) -> tuple[list[_values.Value], _values.Text]:
        if self.transform is None:
            return _values.of_sample(self.schema, self.dataset[index])
        return _values.of_sample({}, {"frozen": np.frombuffer(freeze(self.dataset[index]), np.uint8)})

    def transformed(self, frozen: bytes) -> tuple[list[_values.Value], _values.Text]:
        assert self.transform is not None
        return _values.of_sample(self.schema, self.transform(thaw(frozen)))


def _call(method: weakref.WeakMethod[Any], argument: object) -> Any:  # noqa: ANN401
    if (call := method()) is None:
        raise RuntimeError("the loader has been dropped")
    try:
        return call(argument)
    except StopIteration as error:
        raise RuntimeError("the dataset raised StopIteration, which would pass for the epoch's end") from error


class Loader:
    """Makes batches from a dataset on worker threads, and stages them. Each `for` loop is the next epoch.

    Args:
        dataset: Anything with a length, whose items are dicts that suit `schema`. **Several threads call it at once**,
            so it must not seek and read in one open file.
        shuffle: A seed, or `True` for seed 0. The order depends on it and the epoch alone.
        shard: `(rank, ranks)`, to take one share of each epoch.
        workers: One for each core by default, up to 4.
        prefetch: Batches kept ready on the device.
        cache: The budget for keeping samples, which are then not asked for again. By default it is a quarter of the
            RAM, and the loader warns and stops caching if it finds that the dataset augments at random.
        transform: Makes each sample from a copy of what the dataset or the cache gave, every time that it is needed.
            Only its result need be a dict that suits `schema`.
        device, budget: As for `stage`.
    """

    dataset: Dataset
    device: str
    """The id of the device that the batches go to."""

    def __init__(
        self,
        dataset: Dataset,
        schema: Mapping[str, Field],
        batch_size: int = 1,
        *,
        shuffle: int | None = None,
        drop_last: bool = False,
        shard: tuple[int, int] = (0, 1),
        workers: int | None = None,
        prefetch: int = 2,
        cache: int | str | None = None,
        transform: Transform | None = None,
        device: str | None = None,
        budget: Budget = None,
    ) -> None:
        self.dataset, self._schema, self._place = dataset, _fields.checked(schema), (device, budget)
        self._settings = {
            "batch_size": batch_size,
            "shuffle": {True: 0, False: None}[shuffle] if isinstance(shuffle, bool) else shuffle,
            "drop_last": drop_last,
            "shard": tuple(shard),
            "workers": workers,
            "prefetch": prefetch,
            "cache": size(cache),
        }
        check_unsigned(**self._settings)
        self._next_epoch, self._transform = 0, transform
        self._build()

    def _build(self) -> None:
        handle, self.device = pool(*self._place)
        self._samples = samples = _Samples(self.dataset, self._schema, self._transform)
        get, transformed = (
            partial(_call, weakref.WeakMethod(method)) for method in (samples.load, samples.transformed)
        )
        transform = None if self._transform is None else transformed
        self._loader = _native.Loader(handle, self._schema, len(self.dataset), get, transform, self._settings)
        self._len = self._loader.batches_per_epoch()
        self._process = os.getpid()

    def _here(self) -> _native.Loader:
        if self._process != os.getpid():
            self._build()
        return self._loader

    def __len__(self) -> int:
        return self._len

    def __iter__(self) -> Batches:
        return self.epoch(self._next_epoch)

    def epoch(self, epoch: int, *, first_batch: int = 0) -> Batches:
        """Starts this epoch, without loading the batches before `first_batch`. Later loops go on from it."""
        check_unsigned(epoch=epoch, first_batch=first_batch)
        native = self._here().epoch(epoch, first_batch)
        self._next_epoch = epoch + 1
        return Batches(native, self.device, keeps=self._samples)

    def statistics(self) -> Statistics:
        """The figures so far, over all epochs."""
        return Statistics(**self._here().statistics())
