"""Memory that a process shares with the workers that it starts."""

import mmap
import multiprocessing.context
import multiprocessing.reduction
import sys
import tempfile
import uuid
from typing import Any

from .. import _native


class SharedBlock:
    """Zeros at first, which take up RAM only once they are written. It is not in `/dev/shm`, so that may be small.

    Workers share it whether they are forked or spawned. Any other copy, such as a pickled one, is a new block of zeros.
    """

    def __init__(self, size: int, origin: Any = None) -> None:  # noqa: ANN401
        """`origin` is how a spawned worker finds its parent's block."""
        if sys.platform == "win32":
            self._name = origin or f"stillvox-{uuid.uuid4()}"
            self.memory = mmap.mmap(-1, size, tagname=self._name)
            return
        if origin is not None:
            self._file = open(origin.detach(), "r+b")
        else:
            self._file = open(_native.memory_file(), "r+b") if sys.platform == "linux" else tempfile.TemporaryFile()
            self._file.truncate(size)
        self.memory = mmap.mmap(self._file.fileno(), size)

    def __reduce__(self) -> tuple[object, ...]:
        if multiprocessing.context.get_spawning_popen() is None:
            return SharedBlock, (len(self.memory),)
        if sys.platform == "win32":
            return SharedBlock, (len(self.memory), self._name)
        return SharedBlock, (len(self.memory), multiprocessing.reduction.DupFd(self._file.fileno()))

    def __del__(self) -> None:
        if file := getattr(self, "_file", None):
            file.close()

    def word(self, index: int) -> int:
        """One of the block's first words of 64 bits. What was written before it was set can be read after this."""
        return _native.compare_exchange(self.memory, index, 0, 0)

    def replace_word(self, index: int, old: int, new: int) -> bool:
        """Sets a word, unless another process has changed it. It needs no lock, so a killed worker blocks nobody."""
        return _native.compare_exchange(self.memory, index, old, new) == old
