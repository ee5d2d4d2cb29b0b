"""A bounded cache of samples, which a loader's workers share."""

import operator
from collections.abc import Callable
from typing import Any, SupportsIndex

import torch

from .. import _native
from .._frozen import freeze, thaw
from .._runtime import check_unsigned, size
from ._shared import SharedBlock

# The block's first word counts the bytes that are in use. A word for each sample follows, and then the samples. Such a
# word is the place of its sample, or one of these.
UNSEEN, NOT_KEPT = 0, 1
WORD_BYTES = 8


class Cached(torch.utils.data.Dataset):  # type: ignore[misc]
    """Keeps a dataset's samples in ordinary memory, which the workers of any loader share. It never evicts or pins.

    Args:
        dataset: A sample that has been cached is never loaded again. So the dataset should only read and
            decode, and do nothing at random. Its samples may be anything that can be pickled.
        budget: The most memory, as bytes or text such as "8GiB" or "25%". Each rank of a job has its own.
        transform: Applied to a copy of the sample at every access. This is the place for random augmentation.
    """

    dataset: Any
    transform: Callable[[Any], Any] | None

    def __init__(self, dataset: Any, budget: int | str, transform: Callable[[Any], Any] | None = None) -> None:  # noqa: ANN401
        if isinstance(dataset, torch.utils.data.IterableDataset) or not hasattr(dataset, "__len__"):
            raise TypeError("only a dataset with a length and indices can be cached, and not an iterable one")
        if budget is None:
            raise TypeError("the cache needs a budget, such as '8GiB' or '25%'")
        check_unsigned(budget=budget)
        room, self._count = _native.host_budget(size(budget)), len(dataset)
        self.dataset, self.transform = dataset, transform
        # The table takes at most half of the budget, and samples beyond its end are not kept.
        self._listed = min(self._count, room // 2 // WORD_BYTES)
        self._block = SharedBlock(max(room, WORD_BYTES))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:  # noqa: ANN401
        is_number = isinstance(index, SupportsIndex) and getattr(index, "ndim", 0) == 0
        is_listed = (
            is_number
            and -self._count <= (at := operator.index(index)) < self._count
            and at % self._count < self._listed
        )
        word = 1 + at % self._count if is_listed else None
        if word is not None and (place := self._block.word(word)) > NOT_KEPT:
            sample = thaw(memoryview(self._block.memory)[place:])
        else:
            sample = self._load(index, word if word is not None and place == UNSEEN else None)
        return sample if self.transform is None else self.transform(sample)

    def _load(self, index: object, word: int | None) -> Any:  # noqa: ANN401
        """With the sample's word, it also tries to keep it. A transform must not reach the dataset's own memory."""
        sample, block = self.dataset[index], self._block
        if word is None and self.transform is None:
            return sample
        frozen = freeze(sample)
        # Of several workers that have loaded it at once, one stores it.
        if word is not None and block.replace_word(word, UNSEEN, NOT_KEPT):
            if (start := self._reserve(len(frozen))) is not None:
                block.memory[start : start + len(frozen)] = frozen
                block.replace_word(word, NOT_KEPT, start)
        return sample if self.transform is None else thaw(frozen)

    def _reserve(self, length: int) -> int | None:
        while True:
            used = self._block.word(0)
            if (start := WORD_BYTES * (1 + self._listed) + used) + length > len(self._block.memory):
                return None
            if self._block.replace_word(0, used, used + length):
                return start
