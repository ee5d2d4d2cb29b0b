"""Iterables of batches that arrive on a device.

The source is always advanced on the caller's own thread, so random numbers, errors and Ctrl-C behave as they would
without this package. Only the copy into pinned memory runs on another.
"""

import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any, cast

import torch

from .. import _native
from .._runtime import logger, size
from ._mover import Budget, Mover, Place, Transit, resolved


class _Route:
    """Makes a mover when it is first needed, which is after a rank has chosen its card, and again in a new process."""

    def __init__(self, device: Place, budget: Budget, takes_numpy: bool) -> None:
        if budget is not None:
            _native.host_budget(size(budget))
        self._takes_numpy = takes_numpy
        self._kept: tuple[object, Mover] | None = None
        if device is not None and device != "auto":
            torch.device(device)

    def __reduce__(self) -> tuple[object, ...]:
        return _Route, (None, None, self._takes_numpy)

    def batches(self, source: Iterator[object], device: Place, budget: Budget, looks_ahead: bool) -> Iterator[Any]:
        key = os.getpid(), resolved(device), budget
        if self._kept is None or self._kept[0] != key:
            self._kept = key, Mover(key[1], budget, self._takes_numpy)
        mover = self._kept[1]
        return _OneAhead(source, mover) if looks_ahead and mover.is_cuda else map(mover.move, source)


class _OneAhead(Iterator[object]):
    """Each batch is copied before the next is asked for, so the source may reuse or free its memory then."""

    def __init__(self, source: Iterator[object], mover: Mover) -> None:
        self._transits = map(mover.start, source)
        self._next: Transit | Exception | None = None

    def _fetch(self) -> Transit | Exception:
        """An error waits for its turn, and so does the end."""
        try:
            return next(self._transits)
        except Exception as error:
            return error

    def __next__(self) -> object:
        # As PyTorch's iterators do, it goes on after an error.
        current, self._next = [self._next or self._fetch()], None
        if isinstance(current[0], Exception):
            # With no name left for it, its traceback does not keep the workers alive.
            raise cast(Exception, current.pop())
        batch = current[0].finish()
        self._next = self._fetch()
        if isinstance(self._next, StopIteration):
            self._next = StopIteration()
        return batch


class _Epoch(Iterator[Any]):
    """As PyTorch's own iterator does, it has a length."""

    def __init__(self, batches: Iterator[Any], length: Callable[[], int]) -> None:
        self._batches, self._length = batches, length

    def __next__(self) -> Any:  # noqa: ANN401
        return next(self._batches)

    def __len__(self) -> int:
        return self._length()


class DataLoader(torch.utils.data.DataLoader):  # type: ignore[misc]
    """PyTorch's `DataLoader`, whose batches arrive on the device through a bounded pool of pinned memory.

    Args:
        device: By default this process's own CUDA card, or else the CPU.
        budget: The most pinned memory, as bytes or text such as "256MiB". A batch may be larger. By default it is an
            eighth of the available RAM, up to 1 GiB. It takes the place of `pin_memory`, which is ignored.

    All other arguments are PyTorch's, and so are the batches.
    """

    def __init__(
        self,
        dataset: Any,  # noqa: ANN401
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: object = None,
        generator: torch.Generator | None = None,
        *,
        device: Place = None,
        budget: Budget = None,
        **options: Any,  # noqa: ANN401
    ) -> None:
        # Lightning makes a copy of a loader from the names in its signature, and the attributes of those names.
        self.device, self.budget, self._route = device, budget, _Route(device, budget, takes_numpy=False)
        first = dataset, batch_size, shuffle, sampler, batch_sampler, num_workers, collate_fn
        super().__init__(
            *first, False, drop_last, timeout, worker_init_fn, multiprocessing_context, generator, **options
        )

    def __iter__(self) -> Iterator[Any]:
        source = super().__iter__()
        # Without workers, loading ahead would draw random numbers in another order than PyTorch does.
        return _Epoch(self._route.batches(source, self.device, self.budget, self.num_workers > 0), source.__len__)


class _Prefetched:
    """What `prefetch` returns. It has the attributes of its loader too, such as `dataset` and `sampler`."""

    def __init__(self, loader: Iterable[Any], device: Place, budget: Budget) -> None:
        self._loader, self._place, self._route = loader, (device, budget), _Route(device, budget, takes_numpy=True)
        self._only_pass: Iterator[Any] | None = None

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        loader = self._loader
        if self._only_pass is not None:
            return _resumed(self._only_pass)
        source = iter(loader)
        # A loader that is its own iterator may start again in `__iter__`, or not. A generator never does.
        is_single_use = source is loader and not isinstance(type(loader).__iter__, FunctionType)
        # Nor may a loader be ahead of the loop if its place can be saved, or it draws on this thread's random numbers.
        minds_its_place = hasattr(loader, "state_dict") or getattr(loader, "num_workers", None) == 0
        _warn_if_ranks_agree(loader)
        batches = self._route.batches(source, *self._place, is_single_use or not (minds_its_place or source is loader))
        # The next loop over a generator goes on from this one, which may hold a batch already.
        self._only_pass = batches if is_single_use else None
        return batches


def _resumed(batches: Iterator[Any]) -> Iterator[Any]:
    for first in batches:
        # The list's iterator lets go of the first batch once it has been used.
        return itertools.chain(iter([first]), batches)
    logger.warning("prefetch was given an iterator, which has run out; for several epochs, give it the loader itself")
    return batches


def _warn_if_ranks_agree(loader: object) -> None:
    """Lightning divides the samples among the ranks only for a loader that it can see."""
    has_ranks = torch.distributed.is_available() and torch.distributed.is_initialized()
    is_undivided = type(getattr(loader, "sampler", None)) in (
        torch.utils.data.RandomSampler,
        torch.utils.data.SequentialSampler,
    )
    if has_ranks and is_undivided and torch.distributed.get_world_size() > 1:
        warnings.warn(
            "every rank goes through all of this loader's samples; give it a DistributedSampler, or in Lightning use "
            "stillvox.torch.DataLoader in place of prefetch",
            stacklevel=3,
        )


def prefetch(loader: Iterable[Any], device: Place = None, budget: Budget = None) -> _Prefetched:
    """Wraps any iterable of batches, so that they arrive on the device. It has the loader's length, and can be reused.

    Tensors and NumPy arrays become tensors on the device, within tuples, lists, dicts, named tuples and dataclasses.
    Every other value passes through. On CUDA the next batch is uploaded while this one is in use. On the CPU a tensor
    is not copied. `device` and `budget` are as for `DataLoader`.
    """
    return _Prefetched(loader, device, budget)
