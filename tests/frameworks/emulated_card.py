"""Runs `prefetch` and `DataLoader` on the emulated CUDA driver, whose streams run as late as they may.

This PyTorch has no CUDA, so its few calls for that are played here. The emulated card's memory is the host's, so a
tensor can lie over it. Its values are right only once the stream has been waited for, and a tensor that is dropped is
overwritten on the stream, as PyTorch's next one would do.
"""

import ctypes as c
import os
import sys
import weakref
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

sys.path.append(str(Path(__file__).parents[2] / "python/tests"))
import played_framework as played  # noqa: E402
from stillvox import Field  # noqa: E402
from stillvox.torch import Collate, DataLoader, prefetch  # noqa: E402
from stillvox.torch._mover import resolved  # noqa: E402

CARD, BUDGET = torch.device("cuda", 0), 256 << 10
real_empty_like = torch.empty_like


def on_card(like):
    layout = real_empty_like(like)
    if not layout.numel():
        return layout
    memory = played.Memory(layout.nbytes)
    storage = (c.c_uint8 * layout.nbytes).from_address(memory.address)
    weakref.finalize(storage, lambda _: None, memory)
    return torch.frombuffer(storage, dtype=like.dtype).as_strided(layout.shape, layout.stride())


def copied(address, like):
    """Queues a copy, as any work on a batch would be."""
    copy = on_card(like)
    if like.numel():
        played.call("cuMemcpyDtoDAsync_v2", copy.data_ptr(), address, like.nbytes, played.STREAM)
    return copy


def from_dlpack(array):
    capsule = c.py_object(array.__dlpack__(stream=played.STREAM))
    played.api.PyCapsule_GetPointer.restype = c.c_void_p
    address = played.Tensor.from_address(played.api.PyCapsule_GetPointer(capsule, b"dltensor")).data
    like = torch.from_numpy(np.empty(array.shape, array.dtype))
    return SimpleNamespace(to=lambda device, dtype, copy: copied(address, like).view(dtype or like.dtype), loan=capsule)


torch.empty_like = lambda like, device: on_card(like) if device == CARD else pytest.fail(str(device))
torch.from_dlpack = from_dlpack
torch.cuda.is_available, torch.cuda.device_count, torch.cuda.current_device = lambda: True, lambda: 2, lambda: 0
torch.cuda.current_stream = lambda device: SimpleNamespace(cuda_stream=played.STREAM)
torch.cuda.device = lambda device: nullcontext()


def peak_pinned_bytes():
    figures = (c.c_double * 4)()
    played.cuda.emulatorTakeFigures(figures)
    return figures[3]


def batch_of(step):
    """From nothing to six times the budget, which is enough to be copied on another thread."""
    rng, rows = torch.Generator().manual_seed(step), [3, 0, 50, 1, 2][step % 5]
    image = torch.rand(rows, 4, 32, 32, generator=rng)
    return [
        image.contiguous(memory_format=torch.channels_last),
        image[:, ::2].bfloat16(),
        image[:, 1] > 0.5,
        torch.complex(image[:, 0], image[:, 1]).conj(),
        torch.tensor(step),
    ]


def producer(steps):
    """It spoils each batch as soon as the next is asked for."""
    for step in range(steps):
        yield {"tensors": (batch := batch_of(step)), "step": step}
        for tensor in batch:
            tensor.zero_()


def check(loader, steps):
    seen = [[copied(tensor.data_ptr(), tensor) for tensor in batch["tensors"]] for batch in loader]
    played.call("cuStreamSynchronize", played.STREAM)
    assert len(seen) == steps
    for step, tensors in enumerate(seen):
        for tensor, expected in zip(tensors, batch_of(step), strict=True):
            assert tensor.dtype == expected.dtype and torch.equal(tensor, expected), step
    assert seen[2][0].is_contiguous(memory_format=torch.channels_last)


def main():
    check(prefetch(producer(20), budget=BUDGET), 20)
    assert played.take_counts().bus_bytes > 10 * BUDGET and 0 < peak_pinned_bytes() <= BUDGET

    dataset = [
        {"tensors": batch_of(step)[:3] + [batch_of(step)[3].resolve_conj(), torch.tensor(step)]} for step in range(10)
    ]
    for workers in (0, 2):
        loader = DataLoader(dataset, None, num_workers=workers, budget=BUDGET)
        # The batch that was on its way when this loop was left must not land in the next loop's memory.
        for step, _ in enumerate(loader):
            if step == 1:
                break
        check(loader, 10)
    assert peak_pinned_bytes() <= BUDGET

    # An error comes in its turn, and the loop can go on after it.
    batches = iter(prefetch(map(lambda step: 6 // step, [1, 2, 0, 3]), budget=BUDGET))
    assert (next(batches), next(batches)) == (6, 3) and pytest.raises(ZeroDivisionError, next, batches)
    assert list(batches) == [2]

    def reusing():
        names, text = [], np.array([""])
        for name in "abc":
            names[:], text[0] = [name], name
            yield names, text

    batches = prefetch(reusing(), budget=BUDGET)
    assert [names[0] + text[0] for names, text in [next(iter(batches)), *batches]] == ["aa", "bb", "cc"]

    class Resumable:
        def __iter__(self):
            for self.done in range(1, 5):  # noqa: B020
                yield self.done

        def state_dict(self):
            return self.done

    batches = prefetch(Resumable(), budget=BUDGET)
    assert all(done == batches.state_dict() for done in batches)

    collate = Collate({"x": Field.sparse(999, padded=40)})
    rows = [np.random.default_rng(step).integers(0, 999, (500, 30), "i4") for step in range(100)]
    played.take_counts()
    kept = list(prefetch((collate({"x": own}) for own in rows), budget=BUDGET))
    played.call("cuStreamSynchronize", played.STREAM)
    for batch, own in zip(kept, rows, strict=True):
        assert np.array_equal(batch["x"][:, :30], own) and (batch["x"][:, 30:] == -1).all()
    assert 10 * BUDGET < played.take_counts().bus_bytes < 0.6 * 100 * rows[0].nbytes and peak_pinned_bytes() <= BUDGET

    os.environ["LOCAL_RANK"] = "1"
    assert resolved(None) == torch.device("cuda:1") and resolved("cuda:0") == resolved("cuda") == CARD
    print("passed")


main()
