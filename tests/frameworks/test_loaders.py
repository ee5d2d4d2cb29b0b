"""`DataLoader`, `prefetch` and `Collate` on the CPU, beside PyTorch's own loader."""

import collections
import copy
import dataclasses
import itertools
import os
import pickle
import random
import types

import numpy as np
import pytest
import stillvox
import torch
from conftest import ROOT, run_script
from stillvox import Field
from stillvox.torch import Collate, DataLoader, prefetch
from test_api import check_snapshot
from torch.utils import data


class Augmented(data.Dataset):
    def __len__(self):
        return 23

    def __getitem__(self, index):
        return {"a.b": torch.rand(2).bfloat16(), "rest": (np.random.rand(3) > 0.5, random.random(), index, f"#{index}")}


class Batched(Augmented):
    def __getitems__(self, indices):
        return [self[index] for index in reversed(indices)]


class Stream(data.IterableDataset):
    def __iter__(self):
        worker = data.get_worker_info()
        return (Augmented()[index] for index in range(worker.id if worker else 0, 23, 2))


def as_lists(samples):
    return [np.asarray(sample["rest"][0]) for sample in samples], len(samples)


CASES = {
    "in order": lambda: (Augmented(), {"batch_size": 4}),
    "shuffled": lambda: (Augmented(), {"batch_size": 4, "shuffle": True, "drop_last": True}),
    "own generator": lambda: (
        Batched(),
        {"batch_size": 5, "shuffle": True, "generator": torch.Generator().manual_seed(3)},
    ),
    "weighted": lambda: (Augmented(), {"batch_size": 3, "sampler": data.WeightedRandomSampler(range(23), 10)}),
    "distributed": lambda: (Augmented(), {"batch_size": 2, "sampler": data.DistributedSampler(range(23), 3, 1)}),
    "batch sampler": lambda: (Augmented(), {"batch_sampler": [[0], [5, 2, 9], [1, 1]], "collate_fn": as_lists}),
    "unbatched": lambda: (data.TensorDataset(torch.arange(5), torch.eye(5)), {"batch_size": None}),
    "iterable": lambda: (Stream(), {"batch_size": 4}),
}
WORKERS = [{}, {"num_workers": 1}, {"num_workers": 2, "persistent_workers": True, "prefetch_factor": 1}]


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        assert ours.dtype == theirs.dtype and torch.equal(ours, theirs)
    elif isinstance(ours, dict):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(ours, list | tuple):
        for own, other in zip(ours, theirs, strict=True):
            assert_same(own, other)
    else:
        assert np.array_equal(ours, theirs)


def history(loader_class, case, workers):
    """Three epochs, one of them cut short, with the loop's own random numbers between the batches."""
    torch.manual_seed(1), np.random.seed(2), random.seed(3)
    dataset, options = CASES[case]()
    loader = loader_class(dataset, **options, **workers)
    epochs = [[(batch, torch.rand(1)) for batch in itertools.islice(loader, most)] for most in (99, 2, 99)]
    return epochs, None if case == "iterable" else (len(loader), len(iter(loader)))


@pytest.mark.parametrize("workers", WORKERS, ids=["no workers", "one", "two that persist"])
@pytest.mark.parametrize("case", CASES)
def test_the_batches_are_exactly_pytorchs(case, workers):
    assert_same(history(DataLoader, case, workers), history(data.DataLoader, case, workers))


def test_they_are_so_with_spawned_workers_too():
    workers = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"}
    assert_same(history(DataLoader, "unbatched", workers), history(data.DataLoader, "unbatched", workers))


def test_a_loader_that_has_run_can_be_copied_and_pickled():
    loader = DataLoader(range(6), 4, pin_memory=True, device=torch.device("cpu"), budget="1MiB")
    for made in (loader, prefetch(loader)):
        first = list(made)
        assert_same([list(pickle.loads(pickle.dumps(made))), list(copy.deepcopy(made))], [first, first])
    assert isinstance(loader, data.DataLoader) and not loader.pin_memory


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class Scene:
    depth: object
    name: str


def test_prefetch_keeps_the_structure_and_copies_nothing_on_the_cpu():
    array, tensor, other = np.arange(4.0), torch.ones(2, dtype=torch.bfloat16), object()
    inner = collections.OrderedDict({"a.b": Pair(array, [tensor, other]), 3: Scene(array > 1, "x")})
    given = (inner, types.MappingProxyType({"x": array[::-1]}), np.array(["text"]), None)
    [batch] = loader = prefetch([given])
    assert list(map(type, batch)) == list(map(type, given)) and len(loader) == 1 and len(list(loader)) == 1
    pair, scene = batch[0]["a.b"], batch[0][3]
    assert type(pair) is Pair and np.shares_memory(pair.left.numpy(), array) and pair.right == [tensor, other]
    assert (
        scene.name == "x" and scene.depth.dtype == torch.bool and (~scene.depth).tolist() == [True, True, False, False]
    )
    assert batch[1]["x"].tolist() == [3, 2, 1, 0] and batch[2] is given[2] and inner["a.b"].left is array


def test_any_device_of_pytorchs_can_be_named():
    packed = torch.nn.utils.rnn.pack_sequence([torch.ones(2), torch.ones(1)])
    [(tensor, sequence)] = prefetch([(torch.ones(2), packed)], "meta")
    assert tensor.is_meta and sequence.data.is_meta and sequence.batch_sizes.is_cpu
    with pytest.raises(ValueError, match="no device cuda:0; leave device out"):
        iter(DataLoader([1], device="cuda:0"))
    pytest.raises(ValueError, prefetch, [], budget="lots")


def test_an_iterator_goes_on_where_it_was_and_says_when_it_has_run_out(caplog):
    batches = prefetch(iter(range(4)))
    assert (next(iter(batches)), list(batches), caplog.text) == (0, [1, 2, 3], "")
    assert list(batches) == [] and "has run out" in caplog.text


SCHEMA = {
    "pixel": Field.dense("u1", [2], mean=[100, 0], deviation=2),
    "flag": Field.dense(bool),
    "points": Field.ragged("f4", [3]),
    "rows": Field.ragged("f2", padded="longest", to_f32=True, optional=True),
    "words": Field.sparse(9, padded=3, wide_indices=True),
    "bag": Field.sparse(3, scattered=True, with_values=True),
    "absent": Field.dense("i8", optional=True),
    "name": Field.text(),
}
SAMPLES = [
    {"pixel": [96, index], "flag": index % 2 == 0, "points": torch.rand(index % 3, 3), "name": f"#{index}"}
    | {"words": [8, 2][: index % 3], "bag": np.array([2, 2], "u1"), "rows": [1.5] * index or None}
    | ({"bag.values": [1, 0.5], "absent": index} if index % 4 else {})
    for index in range(10)
]


@pytest.mark.parametrize("workers", [0, 2])
def test_collate_gives_the_arrays_of_the_native_loader_and_they_can_all_be_kept(workers):
    kept = list(DataLoader(SAMPLES * 20, 4, num_workers=workers, collate_fn=Collate(SCHEMA), budget="4KiB"))
    for ours, theirs in zip(kept, stillvox.Loader(SAMPLES * 20, SCHEMA, 4), strict=True):
        assert ours.pop("name") == theirs.text["name"] and list(ours) == list(theirs)
        for name, tensor in ours.items():
            expected = torch.from_dlpack(theirs[name])
            assert_same(tensor, expected.bool() if name.endswith(("flag", "mask", "present")) else expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": np.zeros((1, 3))}, "`points`: float64 of shape"),
        ({"points": np.zeros((1, 2), "f4")}, r"of shape \(1, 2\)"),
        ({"words": np.array([1.5])}, "not sparse integers"),
        ({"words": [9]}, "9 is out of range"),
        ({"bag.values": [1]}, "as long as"),
        ({"flag": None}, "`flag`.*not optional"),
        ({"more": 1}, "no such field"),
    ],
)
def test_a_sample_that_breaks_the_schema_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        list(DataLoader([SAMPLES[1], SAMPLES[2] | change], 2, collate_fn=Collate(SCHEMA)))


def test_a_packed_batch_in_pytorchs_own_loader_says_what_is_missing():
    loader = data.DataLoader(SAMPLES, 2, collate_fn=Collate(SCHEMA))
    with pytest.raises(TypeError, match="wrap the loader in prefetch"):
        next(iter(loader))["flag"]
    assert next(iter(prefetch(loader)))["flag"].tolist() == [True, False] and prefetch(loader).batch_size == 2


def test_the_cuda_path_on_the_emulated_driver():
    emulator = os.environ.get("STILLVOX_TEST_CUDA_EMULATOR")
    if not emulator:
        (pytest.fail if os.environ.get("STILLVOX_TEST_STRICT") else pytest.skip)(
            "STILLVOX_TEST_CUDA_EMULATOR is not set"
        )
    cards = {"LD_LIBRARY_PATH": emulator, "CUDA_EMULATOR_CARDS": "90:4096:4096:1,90:4096:4096:0", "STILLVOX_DEVICE": ""}
    assert run_script("tests/frameworks/emulated_card.py", **cards).endswith("passed\n")


@pytest.mark.parametrize(("name", "words"), [("train_point_clouds", "right"), ("train_sparse", "the loss fell")])
def test_each_example_learns(name, words):
    assert words in run_script(f"python/examples/{name}.py")


def test_the_public_names_and_signatures_are_those_of_the_snapshot():
    check_snapshot(["stillvox.torch"], ROOT / "tests/snapshots/python-torch.txt")


def test_a_loader_that_is_its_own_iterator_starts_again_in_each_loop():
    class Counting:
        def __iter__(self):
            self.left = iter(range(4))
            return self

        def __next__(self):
            return next(self.left)

    batches = prefetch(Counting())
    assert next(iter(batches)) == 0 and list(batches) == list(batches) == [0, 1, 2, 3]


def test_unusual_containers_keep_their_kind_and_the_source_is_left_alone():
    class Attributes(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.__dict__ = self

    class Point(tuple):
        def __new__(cls, *parts):
            return super().__new__(cls, parts)

    x = torch.ones(2)
    given = [Attributes(x=x), Point(x, 1), x.max(0), collections.ChainMap({"x": x}), np.ones(2, np.ulonglong)]
    [batch] = prefetch([given], "meta")
    assert list(map(type, batch[:4])) == list(map(type, given[:4])) and given[3]["x"] is x is given[0].x
    assert all(tensor.is_meta for tensor in (batch[0].x, batch[1][0], batch[2].values, batch[3]["x"], batch[4]))
