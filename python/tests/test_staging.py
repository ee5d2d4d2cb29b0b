import gc
import itertools
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest
import scipy.sparse
from conftest import run_python
from numpy.testing import assert_allclose, assert_array_equal
from stillvox import Batch, Field, Loader, available_bytes, items_that_fit, stage


def lists(batch: Batch) -> dict[str, Any]:
    return {name: np.from_dlpack(array).tolist() for name, array in batch.items()}


def stamped(count: int) -> Iterator[dict[str, Any]]:
    """Batches of 4 KiB, all in one buffer."""
    buffer = np.empty((4, 256), np.int32)
    for stamp in range(count):
        buffer[...] = stamp
        yield {"x": buffer}


def test_the_first_batch_gives_the_schema() -> None:
    clouds = [np.zeros((0, 2), "f4"), np.float32([[1, 2], [3, 4]]), np.zeros((0, 2), "f4")]
    matrix = scipy.sparse.csr_array([[0, 2.0, 0], [0, 0, 0], [1, 0, 3]])
    given = {"label": np.array([7, 8, 9], ">i2"), "points": clouds, "words": matrix, "file": ["a", "b", "c"]}
    [batch] = stage([given | {"whole": np.arange(10)[::2], "step": 3}])
    assert lists(batch) == {
        "label": [7, 8, 9],
        "points": [[1, 2], [3, 4]],
        "points.offsets": [0, 0, 2, 2],
        "points.batch": [1, 1],
        "words": [1, 0, 2],
        "words.values": [2, 1, 3],
        "words.offsets": [0, 1, 1, 3],
        "words.batch": [0, 2, 2],
        "whole": [0, 2, 4, 6, 8],
        "step": [3],
    }
    assert (batch.text, batch.indices) == ({"file": ["a", "b", "c"]}, [0, 1, 2])
    assert list(stage([])) == []


def test_a_stager_and_a_loader_expand_each_kind_of_field_alike() -> None:
    schema = {
        "pixel": Field.dense("u1", [2], mean=[100, 0], deviation=2),
        "rows": Field.ragged("f2", padded="longest", to_f32=True),
        "words": Field.sparse(9, padded=3, wide_indices=True),
        "bag": Field.sparse(3, scattered=True, with_values=True),
        "absent": Field.dense("f4", optional=True),
    }
    samples = [
        {"pixel": [96, 10], "rows": [1.5], "words": [8, 2], "bag": [2, 2], "bag.values": [1, 0.5], "absent": None},
        {"pixel": [110, 0], "rows": [2, 3], "words": [], "bag": [0], "bag.values": [4]},
    ]
    whole = {name: [sample[name] for sample in samples] for name in samples[1]}
    joined = whole | {"words": np.array([8, 2]), "words.offsets": [0, 2, 2]}
    for batch in [*stage([whole, joined], schema=schema), *Loader(samples, schema, 2)]:
        assert batch["words"].dtype == np.int64 and batch["rows"].dtype == np.float32
        assert lists(batch) == {
            "pixel": [[-2, 5], [5, 0]],
            "rows": [[1.5, 0], [2, 3]],
            "rows.mask": [[1, 0], [1, 1]],
            "words": [[8, 2, -1], [-1, -1, -1]],
            "bag": [[0, 0, 1.5], [4, 0, 0]],
            "absent": [0, 0],
            "absent.present": [0, 0],
        }


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"])
def test_both_forms_of_dlpack_share_the_samples(dtype: str) -> None:
    given = np.arange(24, dtype=dtype).reshape(2, 3, 4)
    array = next(stage([{"x": given}]))["x"]

    class Legacy:
        __dlpack_device__ = array.__dlpack_device__

        def __dlpack__(self, **_: object) -> object:
            return array.__dlpack__()

    views = np.from_dlpack(array), np.from_dlpack(Legacy()), np.asarray(array)
    for view in views:
        assert_array_equal(view, given, strict=True)
        assert np.shares_memory(view, views[0])
    assert not np.shares_memory(np.from_dlpack(array, copy=True), views[0])


def test_a_tensor_outlives_its_batch_and_its_stager_while_the_other_slots_are_reused() -> None:
    batches, kept = stage(stamped(300), budget="24KiB"), {}
    for stamp, batch in enumerate(batches):
        view = np.from_dlpack(batch["x"])
        batch["x"].__dlpack__()  # A capsule that nobody claims must let go too.
        assert (view == stamp).all()
        if stamp % 100 == 0:
            kept[stamp] = view[1:]
    figures = batches.statistics()
    assert figures.batches == 300 and max(figures.peak_pinned_bytes, figures.peak_device_bytes) <= 24 << 10
    del batches, batch, view
    gc.collect()
    assert all((view == stamp).all() for stamp, view in kept.items())


def test_hoarding_batches_is_an_error_and_any_thread_may_let_them_go() -> None:
    hoard = []
    with pytest.raises(MemoryError, match="drop some first.*budget="):
        hoard.extend(stage(stamped(10), device="auto", budget="16KiB"))
    assert len(hoard) == 4
    # Another with the same budget draws on the same pool.
    pytest.raises(MemoryError, next, stage(stamped(1), device="auto", budget="16KiB"))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(hoard.clear).result()
    assert sum(1 for _ in stage(stamped(10), device="auto", budget="16KiB")) == 10


def test_a_producers_failure_follows_its_batches() -> None:
    def failing() -> Iterator[dict[str, Any]]:
        yield from stamped(3)
        raise ConnectionResetError

    for source, error in [(failing(), ConnectionResetError), (itertools.chain(stamped(3), [{"x": [1.5]}]), ValueError)]:
        batches = stage(source)
        assert [lists(next(batches))["x"][0][0] for _ in range(3)] == [0, 1, 2]
        pytest.raises(error, next, batches)
        assert list(batches) == []


BYTE, WORDS = {"x": Field.dense("u1", [1])}, {"x": Field.sparse(9, with_values=True)}


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: list(stage([{"x": [np.array([300])]}], schema=BYTE)), "300 is out of range for uint8"),
        (lambda: list(Loader([{"x": [-1]}], BYTE)), "-1 is out of range for uint8"),
        (lambda: list(stage([{"x": [[1, 2], [3]], "x.values": [[5], [6, 7]]}], schema=WORDS)), "as long as"),
        (lambda: list(stage([{"x": np.arange(2), "x.offsets": [0, -1, 2]}], schema=WORDS)), "rise from 0"),
        (lambda: Field.dense("f4", [-1, 3]), "shape"),
        (lambda: Field.dense("f4", [3], mean=0, axis=-2), "no axis -2"),
        (lambda: Loader([], BYTE, -1), "batch_size"),
        (lambda: Loader([], BYTE).epoch(-1), "epoch"),
    ],
)
def test_numbers_that_do_not_fit_are_refused_and_never_wrapped(call: Callable[[], object], words: str) -> None:
    with pytest.raises(ValueError, match=words):
        call()


class Clouds:
    def __init__(self, fault: Any = None) -> None:
        self.fault = fault

    def __len__(self) -> int:
        return 40

    def __getitem__(self, index: int) -> dict[str, Any]:
        if index == 29 and self.fault:
            return self.fault()
        return {"points": np.full((index % 5, 3), index, "f4"), "file": f"{index}.ply"}


SCHEMA = {"points": Field.ragged("f4", [3]), "file": Field.text()}


def test_each_loop_is_an_epoch_whose_order_depends_on_the_seed_alone() -> None:
    def order(batches: Iterator[Batch]) -> list[int]:
        indices = []
        for batch in batches:
            owners = np.take(batch.indices, batch["points.batch"])
            assert_allclose(np.from_dlpack(batch["points"])[:, 0], owners)
            assert batch.text["file"] == [f"{index}.ply" for index in batch.indices]
            indices += batch.indices
        return indices

    loader, other = (Loader(Clouds(), SCHEMA, 6, shuffle=5, workers=workers) for workers in (1, 4))
    first, second = order(loader), order(loader)
    assert len(loader) == 7 and first != second and sorted(first) == sorted(second) == list(range(40))
    assert order(other.epoch(1, first_batch=2)) == second[12:]
    assert (loader.statistics().cache_misses, loader.statistics().cache_hits) == (40, 40)
    shards = [order(Loader(Clouds(), SCHEMA, 6, shard=(rank, 2), drop_last=True)) for rank in (0, 1)]
    assert len(set(shards[0] + shards[1])) == 36


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (lambda: {}["key"], KeyError),
        (lambda: next(iter(())), RuntimeError),
        (lambda: {"points": np.zeros((2, 3)), "file": ""}, ValueError),
        (lambda: (1, 2), TypeError),
    ],
)
def test_a_bad_sample_is_named_after_the_batches_before_it(fault: Any, error: type[Exception]) -> None:
    seen = []
    with pytest.raises(error, match="sample 29"):
        seen.extend(batch.indices[0] for batch in Loader(Clouds(fault), SCHEMA, 4))
    assert seen == list(range(0, 28, 4))


def test_leaving_a_loop_early_leaks_nothing() -> None:
    loader = Loader(Clouds(), SCHEMA, 4, cache=0, budget="8KiB")
    for _ in range(100):
        for batches in (loader, stage(stamped(1000), budget="20KiB")):
            assert next(iter(batches)).indices == [0, 1, 2, 3]
    del batches
    for thread in threading.enumerate():
        if thread.name == "stillvox-stage":
            thread.join(30)
            assert not thread.is_alive()


class Random:
    def __len__(self) -> int:
        return 12

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"x": [np.random.default_rng().integers(256)]}


def test_the_default_cache_does_not_freeze_random_augmentation(caplog: pytest.LogCaptureFixture) -> None:
    def distinct_epochs(loader: Loader) -> int:
        return len({str([lists(batch) for batch in loader]) for _ in range(3)})

    assert distinct_epochs(Loader(Random(), BYTE, 4, cache="1MiB")) == 1 and not caplog.text
    assert distinct_epochs(loader := Loader(Random(), BYTE, 4)) == 3 and loader.statistics().cache_bytes == 0
    assert caplog.text.count("nothing is cached") == 1 and "transform=" in caplog.text


def test_a_transform_gets_a_copy_of_whatever_the_dataset_gave() -> None:
    def crop(sample: tuple[Any, str]) -> dict[str, Any]:
        points, name = sample
        points += 1
        return {"points": points[:2], "file": name}

    dataset = [(np.zeros((9, 3), "f4"), f"{index}.ply") for index in range(40)]
    loader = Loader(dataset, SCHEMA, 8, transform=crop)
    for _ in range(3):
        assert all(lists(batch)["points"] == [[1, 1, 1]] * 16 for batch in loader)
    assert loader.statistics().cache_hits == 80
    with pytest.raises(ZeroDivisionError, match="sample 0"):
        next(iter(Loader(dataset, SCHEMA, transform=lambda _: 1 / 0)))


def test_a_thread_that_hands_batches_to_a_slower_one_waits_for_it() -> None:
    handed: queue.Queue[Batch] = queue.Queue()
    with ThreadPoolExecutor(1) as pool:
        receiving = pool.submit(lambda: sum(not handed.put(batch) for batch in stage(stamped(30), budget="17KiB")))
        for stamp in range(30):
            time.sleep(0.02)
            assert lists(handed.get(timeout=30))["x"][0][0] == stamp
        assert receiving.result() == 30


def test_batches_that_an_ended_thread_received_cannot_make_a_wait_endless() -> None:
    batches, hoard = stage(stamped(5), budget="9KiB"), []
    with ThreadPoolExecutor(1) as pool:
        pool.submit(hoard.extend, itertools.islice(batches, 2)).result()
    with pytest.raises(MemoryError, match="one that has ended"):
        next(batches)


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
@pytest.mark.parametrize("loop", ["for batch in loader: pass", "with iter(loader) as batches: list(batches)"])
def test_ctrl_c_ends_a_program_whose_sample_is_blocked(loop: str) -> None:
    output = run_python(f"""
        import os, signal, threading, stillvox
        signal.signal(signal.SIGINT, signal.default_int_handler)

        class Blocked:
            def __len__(self):
                return 1

            def __getitem__(self, index):
                os.kill(os.getpid(), signal.SIGINT)
                threading.Event().wait()

        loader = stillvox.Loader(Blocked(), dict(x=stillvox.Field.dense("u1")))
        try:
            {loop}
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert output == "interrupted\n"


def test_a_dataset_that_holds_its_own_loader_is_collected_but_not_during_an_epoch() -> None:
    dataset = Clouds()
    dataset.loader = Loader(dataset, SCHEMA, 4)
    batches, alive = iter(dataset.loader), weakref.ref(dataset)
    del dataset
    gc.collect()
    assert sum(1 for _ in batches) == 10
    del batches
    gc.collect()
    assert alive() is None


def test_sparse_indices_may_come_padded() -> None:
    indices, values = np.array([[3, 1, -1], [-1, -1, -1], [8, -1, 0]], "i4"), np.arange(9, dtype="f4").reshape(3, 3)
    [joined] = stage([{"x": indices, "x.values": values}], schema=WORDS)
    assert lists(joined) == {
        "x": [3, 1, 8, 0],
        "x.values": [0, 1, 6, 8],
        "x.offsets": [0, 2, 2, 4],
        "x.batch": [0, 0, 2, 2],
    }
    padded = {"x": Field.sparse(9, padded=3)}
    for batch in [*stage([{"x": indices}], schema=padded), *Loader([{"x": row} for row in indices], padded, 3)]:
        assert lists(batch) == {"x": [[3, 1, -1], [-1, -1, -1], [8, 0, -1]]}
    with pytest.raises(ValueError, match="-2 is out of range"):
        list(stage([{"x": indices - 1}], schema=padded))


def test_the_memory_that_is_available_follows_its_override(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("STILLVOX_HOST_MEMORY", "1MiB")
    assert available_bytes() == 1 << 20 and (items_that_fit(5, 1024), items_that_fit(5000, 1024)) == (5, 1024)
    pytest.raises(ValueError, items_that_fit, -1, 1)


def test_pytorch_is_not_imported_before_it_is_used() -> None:
    assert run_python("import sys, stillvox.torch; print('torch' in sys.modules)") == "False\n"
