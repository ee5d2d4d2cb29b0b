import inspect
import multiprocessing
import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import stillvox
from conftest import noisy
from numpy.testing import assert_array_equal

VOLUME = noisy(7, 2, 9, 11)


@pytest.fixture(autouse=True)
def in_a_folder_with_an_input(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", VOLUME)
    stillvox.denoise_file("in.npy", "in.ome.tif", 0, axes="ZCYX", spacing=(3, 1, 1))


def random_entry(rng: np.random.Generator, side: int) -> object:
    def end() -> int | None:
        return None if rng.random() < 0.3 else int(rng.integers(-side - 2, side + 2))

    return [
        lambda: int(rng.integers(-side, side + 1)),
        lambda: slice(end(), end()),
        lambda: slice(end(), end(), int(rng.choice([-3, -1, 2, 4]))),
        lambda: rng.integers(-side, side, 3).tolist(),
        lambda: rng.integers(0, side, (2, 1)).astype(np.uint8),
        lambda: rng.random(side) < 0.5,
        lambda: [None, ..., [], True, np.int16(0), 1.5][rng.integers(6)],
    ][rng.integers(7)]()


@pytest.mark.parametrize("small_bytes, large_bytes", [(1 << 20, 1 << 20), (8, 64)])
def test_any_key_gives_what_numpy_gives(small_bytes: int, large_bytes: int, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("stillvox._file_array._SMALL_BYTES", small_bytes)
    monkeypatch.setattr("stillvox._file_array._LARGE_BYTES", large_bytes)
    rng, array, compared = np.random.default_rng(1), stillvox.open("in.ome.tif"), 0
    keys = [tuple(random_entry(rng, side) for side in (*VOLUME.shape, 3)[: rng.integers(6)]) for _ in range(1500)]
    for key in [*keys, 3, ..., VOLUME > 0, (VOLUME[..., 0, 0] > 0, 2), (1, 1, 1, 1), VOLUME[0] > 0]:
        try:
            expected = VOLUME[key]
        except IndexError:
            with pytest.raises(IndexError):
                array[key]
        else:
            assert_array_equal(array[key], expected, strict=True)
            assert type(array[key]) is type(expected)
            compared += 1
    assert compared > 700


def test_it_has_the_files_axes_and_spacing() -> None:
    array, bare = stillvox.open(Path("in.ome.tif")), stillvox.open("in.npy")
    assert (array.shape, array.dtype, array.axes, array.spacing) == (VOLUME.shape, VOLUME.dtype, "ZCYX", (3, 1, 1))
    assert (bare.axes, bare.spacing, bare.unit, len(bare), bare.ndim, bare.size) == (None, None, None, 7, 4, 1386)
    assert_array_equal(np.asarray(array), VOLUME, strict=True)


@pytest.mark.parametrize("options", [{}, {"spacing": (1, 1, 2)}, {"axes": "ZTYX"}, {"axes": "CZYX"}])
def test_denoising_it_gives_what_denoising_the_file_gives(options: dict[str, object]) -> None:
    stillvox.denoise_file("in.ome.tif", "out.npy", **options)
    assert_array_equal(stillvox.denoise(stillvox.open("in.ome.tif"), **options), np.load("out.npy"), strict=True)


def test_a_few_voxels_of_a_vast_file_take_little_memory() -> None:
    with open("vast.raw", "wb") as file:
        file.seek(2 * 2000**3 - 2)
        file.write(b"\x07\x00")
    array = stillvox.open("vast.raw", raw="2000,2000,2000:u16")
    tracemalloc.start()
    corners = array[::1999, ::1999, ::1999]
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert corners.ravel().tolist() == [0] * 7 + [7] and peak_bytes < 40 << 20


def test_threads_pickles_and_dask_read_it_from_any_working_directory(monkeypatch: pytest.MonkeyPatch) -> None:
    array = stillvox.open("in.ome.tif")
    monkeypatch.chdir("..")
    with ThreadPoolExecutor(4) as threads:
        assert_array_equal(list(threads.map(array.__getitem__, range(7))), VOLUME)
    assert_array_equal(pickle.loads(pickle.dumps(array))[-1], VOLUME[-1])
    assert_array_equal(da.from_array(array, chunks=4).compute(), VOLUME)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_opens_the_file_again() -> None:
    array = stillvox.open("in.ome.tif")
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_array_equal(array[-1], VOLUME[-1]))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_failures_name_the_cause_and_the_keyword() -> None:
    with pytest.raises(FileNotFoundError, match="missing.tif"):
        stillvox.open("missing.tif")
    Path("a --force b.bin").write_bytes(b"voxels" * 99)
    with pytest.raises(ValueError, match=r"a --force b\.bin: .*\(raw="):
        stillvox.open("a --force b.bin")
    with stillvox.open("in.npy") as array:
        assert array[0, 0, 0, 0] == VOLUME[0, 0, 0, 0]
    with pytest.raises(ValueError, match="closed"):
        array[0]


def test_its_signature_is_kept_and_a_star_import_does_not_hide_pythons_open() -> None:
    assert list(inspect.signature(stillvox.open).parameters) == ["path", "dataset", "raw", "threads", "host_memory"]
    assert "open" not in stillvox.__all__
