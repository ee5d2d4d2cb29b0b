"""`Cached` and `Patches`."""

import os
import pickle
import shutil
from collections import Counter

import h5py
import numpy as np
import pytest
import stillvox
import torch
import zarr
from stillvox.torch import Cached, DataLoader, Patches

WORKERS = [{}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"}]
WORKER_NAMES = ["no workers", "forked", "spawned"]


class Logged:
    """It notes each sample that it is asked for in a file, whichever process asks."""

    def __init__(self, log, floats=250):
        self.log, self.floats = log, floats
        log.touch()

    def __len__(self):
        return 30

    def __getitem__(self, index):
        with open(self.log, "a") as log:
            log.write(f"{range(30)[index]}\n")
        return np.full(self.floats, index, "f4"), torch.arange(10**5).bfloat16()[index : index + 2], f"#{index}"

    def loads(self):
        return Counter(map(int, self.log.read_text().split()))


def spoil(sample):
    array, tensor, name = sample
    array += 1
    return array[0], tensor.mul_(2), name, torch.rand(())


@pytest.mark.parametrize("workers", WORKERS, ids=WORKER_NAMES)
def test_workers_share_one_cache_which_no_transform_can_change(workers, tmp_path):
    dataset, draws = Logged(tmp_path / "log"), []
    loader = DataLoader(cached := Cached(dataset, "100KiB", spoil), 30 if not workers else 5, True, **workers)
    for _ in range(3):
        for firsts, tensors, names, drawn in loader:
            assert [f"#{first - 1:.0f}" for first in firsts] == list(names) and torch.equal(
                tensors[:, 0].float(), 2 * firsts - 2
            )
            draws += drawn.tolist()
    assert cached[-1][2] == "#29" and dataset.loads() == Counter(range(30)) and len(set(draws)) == 90
    pytest.raises(IndexError, cached.__getitem__, 30)
    assert pickle.loads(pickle.dumps(cached))[0][2] == "#0" and dataset.loads()[0] == 2


@pytest.mark.parametrize(("budget", "least", "most"), [(0, 0, 0), (100, 0, 0), (16_000, 8, 15)])
def test_the_cache_fills_once_within_its_budget(budget, least, most, tmp_path):
    cached = Cached(dataset := Logged(tmp_path / "log"), budget)
    for _ in range(3):
        assert [sample[2] for sample in cached] == [f"#{index}" for index in range(30)]
    kept = [index for index, loads in sorted(dataset.loads().items()) if loads == 1]
    assert kept == list(range(len(kept))) and least <= len(kept) <= most


def test_the_cache_takes_nothing_of_dev_shm(tmp_path):
    before, cached = shutil.disk_usage("/dev/shm").used, Cached(dataset := Logged(tmp_path / "log", 1 << 20), "200MiB")
    assert len([*map(len, cached), *map(len, cached)]) == 60 and dataset.loads() == Counter(range(30))
    assert shutil.disk_usage("/dev/shm").used - before < 1 << 20


def test_what_cannot_be_cached_is_refused():
    with pytest.raises(TypeError, match="picklable.*in the transform"):
        Cached([lambda: None], 1000)[0]
    with pytest.raises(TypeError, match="not an iterable one"):
        Cached(iter([]), 1000)
    pytest.raises(ValueError, Cached, [], -1)


@pytest.fixture
def files(tmp_path):
    """Two volumes in two formats, whose samples are all different, and labels that are minus those."""
    arrays = [
        np.arange(20 * 30 * 25, dtype="i4").reshape(20, 30, 25),
        10**6 + np.arange(9**3, dtype="i4").reshape(9, 9, 9),
    ]
    zarr.create_array(tmp_path / "0.zarr", data=arrays[0], chunks=(7, 8, 9))
    with h5py.File(tmp_path / "1.h5", "w") as file:
        file.create_dataset("data", data=arrays[1].astype(">i4"), chunks=(4, 4, 4), compression="gzip")
    np.save(tmp_path / "labels.npy", -arrays[0])
    return arrays, [tmp_path / "0.zarr", str(tmp_path / "1.h5")], [stillvox.open(tmp_path / "labels.npy"), -arrays[1]]


def test_every_place_is_as_likely_as_any_other_and_the_labels_match(files):
    arrays, volumes, labels = files
    corners = []
    for box, label in Patches(volumes, (8, 4, 2), 2000, labels):
        array = arrays[int(box[0, 0, 0] >= 10**6)]
        z, y, x = np.unravel_index(int(box[0, 0, 0]) % 10**6, array.shape)
        assert np.array_equal(box, array[z : z + 8, y : y + 4, x : x + 2]) and torch.equal(label, -box)
        corners.append((array is arrays[1], z, y, x))
        label.zero_()
    assert np.array_equal(np.ptp(corners, 0), [1, 12, 26, 23]) and np.array_equal(labels[1], -arrays[1])
    assert 8 < sum(corner[0] for corner in corners) < 45  # 96 of the 8,520 places


@pytest.mark.parametrize("workers", WORKERS, ids=WORKER_NAMES)
def test_a_box_depends_on_the_seed_the_epoch_and_its_index_alone(workers, files):
    patches, alone = Patches(files[1], 4, 12, seed=3), Patches(files[0], 4, 99, seed=3)
    loader, epochs = DataLoader(patches, 12, **workers), []
    for epoch in (0, 5, 0):
        patches.set_epoch(epoch), alone.set_epoch(epoch)
        [boxes] = loader
        assert torch.equal(boxes, torch.stack([alone[index] for index in range(12)]))
        assert torch.equal(pickle.loads(pickle.dumps(patches))[-1], boxes[-1])
        epochs.append(boxes)
    assert not torch.equal(epochs[0], epochs[1]) and not torch.equal(Patches(files[1], 4, 1, seed=4)[0], epochs[0][0])


def test_channels_are_taken_whole_wherever_the_file_has_them(tmp_path):
    stack = np.arange(6 * 2 * 8 * 9, dtype="u2").reshape(6, 2, 8, 9)
    np.save(tmp_path / "stack.npy", stack)
    stillvox.denoise_file(tmp_path / "stack.npy", tmp_path / "stack.tif", 0, axes="ZCYX")
    box, label = Patches(tmp_path / "stack.tif", 3, 1, labels=stack[:, 1])[0]
    assert box.shape == (3, 2, 3, 3) and box.dtype == torch.uint16 and torch.equal(box[:, 1], label)
    assert Patches(stack, (4, 5), 1)[0].shape == (6, 2, 4, 5)


def test_few_of_many_files_are_open_at_once(tmp_path):
    for number in range(40):
        np.save(tmp_path / f"{number}.npy", np.full((4, 4), number))
    before, patches = len(os.listdir("/proc/self/fd")), Patches(sorted(tmp_path.iterdir()), 2, 400)
    assert len({int(box[0, 0]) for box in patches}) == 40 and len(os.listdir("/proc/self/fd")) < before + 25


def test_mistakes_are_named(files):
    arrays, volumes, labels = files
    for error, message, arguments in [
        (ValueError, r"\(10, 10, 10\) does not fit volume 1", (volumes, 10, 1)),
        (ValueError, "does not fit volume 0", (volumes, 0, 1)),
        (ValueError, "and its labels have", (volumes, 2, 1, labels[::-1])),
        (ValueError, "as many labels", (volumes, 2, 1, labels[0])),
        (ValueError, "at least one", ([], 2, 1)),
        (ValueError, "count must be", (volumes, 2, -1)),
        (TypeError, "not a int", (3, 2, 1)),
        (FileNotFoundError, "missing.tif", ("missing.tif", 2, 1)),
    ]:
        with pytest.raises(error, match=message):
            Patches(*arguments)


@pytest.mark.parametrize("budget", [0, 600, "1MiB"])
def test_a_transform_never_reaches_the_datasets_own_memory(budget):
    def raised(sample):
        for part in sample:
            part += 1
        return sample

    whole = torch.zeros(9)
    cached = Cached(
        [(window, np.frombuffer(bytes(8)), torch.zeros(0, 4)) for window in whole.unfold(0, 5, 1)], budget, raised
    )
    for window, array, empty in [*cached, *cached]:
        assert (window == 1).all() and array == 1 and empty.shape == (0, 4) and not whole.any()
