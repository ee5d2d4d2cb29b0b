"""Moves batches to a device. On CUDA they go through the pinned pool, into tensors of PyTorch's own."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from .. import _devices, _native
from .._frameworks import LEGACY_STREAM
from ..staging._sources import pool
from ._collate import Packed, Staged
from ._structure import map_leaves

Place: TypeAlias = str | int | torch.device | None
Budget: TypeAlias = int | str | None

# A smaller batch is copied sooner than a thread can be woken for it.
THREADED_FROM_BYTES = 1 << 20


def resolved(device: Place) -> torch.device:
    """By default it is this process's own card, or else the CPU."""
    if device is None:
        named = _devices.spelt(None)
        device = named if named.startswith(("cpu", "cuda:")) and "," not in named else "auto"
    if is_automatic := isinstance(device, str) and device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    found = torch.device(device)
    if found.type != "cuda":
        return torch.device("cpu") if found.type == "cpu" else found
    if not torch.cuda.is_available() or (found.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"PyTorch has no device {found}; leave device out, to get a card only where there is one")
    if found.index is not None:
        return found
    # A rank that has not chosen a card yet is still on the first.
    of_rank = int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count() if is_automatic else 0
    return torch.device("cuda", torch.cuda.current_device() or of_rank)


class Mover:
    """One loader's way to one device. It keeps its slots from epoch to epoch."""

    def __init__(self, device: torch.device, budget: Budget, takes_numpy: bool) -> None:
        self.device, self.process, self._budget = device, os.getpid(), budget
        self._leaf_types = (torch.Tensor, Packed, np.ndarray) if takes_numpy else (torch.Tensor, Packed)
        # AMD's cards go by the same name in PyTorch.
        self.is_cuda = device.type == "cuda" and not torch.version.hip
        self._stagers: dict[str, tuple[_native.Stager, str]] = {}
        if self.is_cuda:
            self._relay, self._helper = _native.Relay(self._pool()[0]), ThreadPoolExecutor(1, "stillvox-upload")

    def _pool(self) -> tuple[_native.Devices, str]:
        return pool(
            str(self.device) if self.is_cuda else "cpu", None if self._budget is None else (self._budget, "25%")
        )

    def move(self, batch: object) -> object:
        return self.start(batch).finish() if self.is_cuda else map_leaves(batch, self._leaf_types, self._move_leaf)

    def _move_leaf(self, leaf: Any) -> object:  # noqa: ANN401
        if isinstance(leaf, Packed):
            return self._stage(leaf).tensors(self.device)
        tensor = _tensor_of(leaf)
        return tensor.to(self.device) if isinstance(tensor, torch.Tensor) else tensor

    def _stage(self, packed: Packed) -> Staged:
        if (key := repr(packed.fields)) not in self._stagers:
            handle, device = self._pool()
            self._stagers[key] = _native.Stager(handle, packed.fields), device
        return packed.stage(*self._stagers[key])

    def start(self, batch: object) -> "Transit":
        """On CUDA, begins to upload a batch. Its memory on the host must stay as it is until that is finished."""
        tensors, uploads = [], []

        def place(leaf: Any) -> object:  # noqa: ANN401
            if isinstance(leaf, Packed):
                return self._stage(leaf)
            if not _is_plain(source := _tensor_of(leaf)):
                # The source may be overwritten before this batch is handed over.
                return source.copy() if isinstance(source, np.ndarray) else self._move_leaf(source)
            tensors.append(target := torch.empty_like(source, device=self.device))
            if source.numel():
                uploads.append((_bytes_in_order_of(target, source), target.data_ptr()))
            return target

        placed, stream = map_leaves(batch, self._leaf_types, place, copies=True), torch.cuda.current_stream(self.device)
        self._relay.follow(stream.cuda_stream or LEGACY_STREAM)
        if sum(len(data) for data, _ in uploads) >= THREADED_FROM_BYTES:
            sent = self._helper.submit(self._relay.send, uploads)
        else:
            sent = Future()
            sent.set_result(self._relay.send(uploads))
        return Transit(self.device, placed, tensors, stream, sent)


class Transit:
    """A batch on its way to a card."""

    def __init__(
        self,
        device: torch.device,
        placed: object,
        tensors: list[Any],
        stream: torch.cuda.Stream,
        sent: Future[_native.Mark | None],
    ) -> None:
        self.device, self.placed, self.tensors, self.stream, self.sent = device, placed, tensors, stream, sent
        self.process, self.is_finished = os.getpid(), False

    def finish(self) -> object:
        """Waits for the host's copy, and makes the current stream wait for the upload."""
        stream = torch.cuda.current_stream(self.device)
        if (mark := self.sent.result()) is not None:
            mark.hold_back(stream.cuda_stream or LEGACY_STREAM)
        if stream != self.stream:
            for tensor in self.tensors:
                tensor.record_stream(stream)
        self.is_finished = True
        with torch.cuda.device(self.device):
            return map_leaves(self.placed, (Staged,), lambda staged: staged.tensors(self.device))

    def __del__(self) -> None:
        """PyTorch would give the tensors' memory to others while the upload is still under way."""
        if self.is_finished or self.process != os.getpid():
            return
        stream, tensors = self.stream.cuda_stream or LEGACY_STREAM, self.tensors

        def release(sent: Future[_native.Mark | None]) -> None:
            if sent.exception() is None and (mark := sent.result()) is not None:
                mark.hold_back(stream)
            tensors.clear()

        self.sent.add_done_callback(release)


def _tensor_of(leaf: Any) -> Any:  # noqa: ANN401
    """An array of numbers becomes a tensor, which shares its memory if PyTorch allows."""
    if type(leaf) not in (np.ndarray, np.memmap) or leaf.dtype.kind not in "buifc" or leaf.dtype.char in "gG":
        return leaf
    strides_suit = all(stride >= 0 and stride % leaf.itemsize == 0 for stride in leaf.strides)
    can_share = leaf.flags.writeable and leaf.dtype.isnative and strides_suit
    # NumPy has two names for some integers, and PyTorch knows only this one.
    dtype = np.dtype(leaf.dtype.name)
    return torch.from_numpy((leaf if can_share else leaf.astype(dtype, order="C")).view(dtype))


def _is_plain(tensor: Any) -> bool:  # noqa: ANN401
    """Whether it is nothing but bytes on the host. PyTorch moves any other itself."""
    is_dense = type(tensor) is torch.Tensor and tensor.layout == torch.strided and tensor.is_cpu
    return is_dense and not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested)


def _bytes_in_order_of(target: Any, source: Any) -> NDArray[np.uint8]:  # noqa: ANN401
    """The target has no gaps, but may have its axes in any order, as with `channels_last`."""
    if source.stride() != target.stride() or source.is_conj() or source.is_neg():
        source = torch.empty_strided(target.shape, target.stride(), dtype=source.dtype, device="cpu").copy_(source)
    return np.asarray(source.as_strided((source.numel(),), (1,)).view(torch.uint8).numpy())
