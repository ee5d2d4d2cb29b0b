"""Inputs and calls that could give a wrong result without a word."""

import logging
import mmap
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import stillvox.dask
import stillvox.skimage
import stillvox.tigre
import xarray
import zarr
from conftest import noisy, run_python
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

TILED = {"iterations": 6, "device_memory": "300KiB"}


def test_a_setting_cannot_be_assigned() -> None:
    denoiser = stillvox.Denoiser(0.5)
    for name in ("weight", "iterations", "warm_start"):
        with pytest.raises(AttributeError, match=rf"Denoiser\({name}=\.\.\.\)"):
            setattr(denoiser, name, 1)


@pytest.mark.parametrize(
    ("dims", "axes"),
    [
        (("c", "y", "x"), "CYX"),
        (("row", "col", "Channel"), "YXC"),
        (("time", "y", "x"), "TYX"),
        (("time", "band"), "XC"),
        (("x", "y", "z"), "ZYX"),
        (("channel",), "X"),
        (("dim_0", "dim_1"), "YX"),
    ],
)
def test_the_names_of_an_xarray_give_its_axes(dims: tuple[str, ...], axes: str) -> None:
    volume = noisy(*[9, 20, 24][-len(dims) :])
    labelled, expected = xarray.DataArray(volume, dims=dims), stillvox.denoise(volume, iterations=3, axes=axes)
    assert_array_equal(stillvox.denoise(labelled, iterations=3), expected)
    assert_array_equal(stillvox.dask.denoise(labelled.chunk(8), iterations=3).compute(), expected)
    spatial = {"axes": "ZYX"[-len(dims) :], "iterations": 3}
    assert_array_equal(stillvox.denoise(labelled, 0.2, **spatial), stillvox.denoise(volume, 0.2, **spatial))


def test_names_give_way_to_a_full_spacing_and_mean_nothing_to_the_drop_ins() -> None:
    volume = noisy(5, 20, 24)
    for call in (
        lambda array: stillvox.denoise(array, 0.1, spacing=(2, 1, 1)),
        stillvox.skimage.denoise_tv_chambolle,
        stillvox.tigre.tvdenoise,
    ):
        assert_array_equal(call(xarray.DataArray(volume, dims=("time", "y", "x"))), call(volume))


def two_shared_memories(volume: Any, folder: Path) -> Iterator[tuple[Any, Any]]:
    with closing(SharedMemory(create=True, size=volume.nbytes)) as one, closing(SharedMemory(one.name)) as other:
        one.unlink()
        yield tuple(np.ndarray(volume.shape, volume.dtype, memory.buf) for memory in (one, other))


def two_mmaps(volume: Any, folder: Path) -> Iterator[tuple[Any, Any]]:
    volume.tofile(folder / "raw")
    with (folder / "raw").open("r+b") as file:
        yield tuple(np.frombuffer(mmap.mmap(file.fileno(), 0), volume.dtype).reshape(volume.shape) for _ in range(2))


def an_xarray_of_a_second_memmap(volume: Any, folder: Path) -> Iterator[tuple[Any, Any]]:
    np.save(folder / "in.npy", volume)
    yield xarray.DataArray(np.load(folder / "in.npy", "r+")), np.load(folder / "in.npy", "r+")


def a_virtual_dataset(volume: Any, folder: Path) -> Iterator[tuple[Any, Any]]:
    with h5py.File(folder / "in.h5", "w") as file:
        layout = h5py.VirtualLayout(volume.shape, volume.dtype)
        layout[:] = h5py.VirtualSource(file.create_dataset("data", data=volume))
        yield file["data"], file.create_virtual_dataset("view", layout)


def a_virtual_dataset_in_another_file(volume: Any, folder: Path) -> Iterator[tuple[Any, Any]]:
    with h5py.File(folder / "in.h5", "w") as file, h5py.File(folder / "view.h5", "w") as other:
        layout = h5py.VirtualLayout(volume.shape, volume.dtype)
        layout[:] = h5py.VirtualSource(file.create_dataset("data", data=volume))
        yield file["data"], other.create_virtual_dataset("view", layout)


def a_dask_array_of_a_store(volume: Any, folder: Path) -> Iterator[tuple[Any, Any]]:
    store = zarr.create_array(folder / "in.zarr", data=volume, chunks=(10, 45, 45))
    yield da.from_zarr(store), store


@pytest.mark.parametrize(
    "pair",
    [
        two_shared_memories,
        two_mmaps,
        an_xarray_of_a_second_memmap,
        a_dask_array_of_a_store,
        a_virtual_dataset,
        a_virtual_dataset_in_another_file,
    ],
)
def test_out_may_be_a_second_view_of_the_inputs_storage(pair: Callable[..., Any], tmp_path: Path) -> None:
    volume = noisy(20, 90, 90)
    expected = stillvox.denoise(volume, 0.3, iterations=6)
    for source, out in pair(volume, tmp_path):
        out[...] = volume
        stillvox.denoise(source, 0.3, out=out, **TILED)
        assert_array_equal(out[...], expected)
        del source, out


@pytest.mark.parametrize("chunk", [None, (10, 90, 90), (4, 30, 30)])
def test_an_input_that_hides_its_link_to_out_is_an_error(chunk: tuple[int, ...] | None) -> None:
    volume = noisy(20, 90, 90)

    class Copying:
        shape, dtype, chunks = volume.shape, volume.dtype, chunk

        def __getitem__(self, key: Any) -> Any:
            return volume[key].copy()

    with pytest.raises(ValueError, match="the input changed during the run"):
        stillvox.denoise(Copying(), 0.3, out=volume, **TILED)


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1e9), ("u4", 3 * 10**9), ("i8", -(2**62))])
def test_dask_has_the_offset_of_a_single_run(dtype: str, offset: float) -> None:
    plain = np.round(20 * noisy(30, 40) + 50 * np.arange(1, 31)[:, None]).astype(dtype)
    volume = plain + np.array(offset, dtype)
    expected = stillvox.denoise(volume, 3, iterations=4)
    assert_allclose(expected - np.array(offset, dtype), stillvox.denoise(plain, 3, iterations=4), atol=1)
    assert_array_equal(stillvox.dask.denoise(da.from_array(volume, 10), 3, iterations=4).compute(), expected)
    # One outlier in a far chunk means that there is no offset anywhere.
    volume[0, 0] = offset * 0.9
    lazy = stillvox.dask.denoise(da.from_array(volume, 10), 1e6, iterations=4)
    assert_array_equal(lazy.compute(), stillvox.denoise(volume, 1e6, iterations=4))


def test_a_cluster_or_a_pool_of_one_thread_finds_the_offset() -> None:
    volume = noisy(40, 40).astype("f8") + 1e9
    with LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=None) as cluster, Client(cluster):
        result = stillvox.dask.denoise(da.from_array(volume, 20).persist(), iterations=4).compute()
    assert_array_equal(result, stillvox.denoise(volume, iterations=4))
    assert 0.01 < np.std(result - volume) < 0.2
    with ThreadPoolExecutor(1) as pool, dask.config.set(pool=pool):
        assert_array_equal(stillvox.dask.denoise(da.from_array(volume, 20), iterations=4).compute(), result)


def test_ordinary_data_is_not_read_in_full_for_its_offset() -> None:
    volume, loads = noisy(400, 40).astype("f8"), set()

    def load(block: Any, block_id: tuple[int, ...] = ()) -> Any:
        loads.add(block_id)
        return block

    lazy = da.from_array(volume, 40).map_blocks(load, meta=volume[:0, :0])
    stillvox.dask.denoise(lazy, 0.3, iterations=2, region=np.s_[:20]).compute()
    assert loads <= {(0, 0), (1, 0)}


def test_the_report_bounds_the_rounded_result() -> None:
    volume, denoiser = (40 * noisy(20, 30) + 50).astype("u1"), stillvox.Denoiser(5, tolerance=0.05)
    distance = np.std(denoiser.run(volume) - stillvox.denoise(volume, 5, iterations=2000, dtype="f8"))
    assert denoiser.report.rms_error_bound < 0.05 < distance < denoiser.report.rms_output_error_bound < 0.6


def test_a_warm_start_follows_the_weight_across_a_power_of_two() -> None:
    volume = noisy(24, 40, 40)
    unit = stillvox.Denoiser().choose_weight(volume)

    def bound_after(first: float, second: float) -> float:
        denoiser = stillvox.Denoiser(warm_start=True, iterations=3)
        for weight in [first] * 12 + [second]:
            denoiser.run(volume * np.float32(weight / unit))
        assert (denoiser.report.weight < 2) == (second < 2)
        return denoiser.report.rms_error_bound

    same_side = bound_after(2.1, 2.04)
    assert max(bound_after(2.03, 1.97), bound_after(1.97, 2.03)) < 1.2 * same_side


def test_a_call_in_a_loop_warns_once(caplog: pytest.LogCaptureFixture) -> None:
    volume, blank = noisy(20, 20), np.ones((20, 20), "f4")
    denoiser = stillvox.Denoiser()
    for _ in range(150):
        stillvox.denoise(volume, 5, iterations=2)
        stillvox.denoise(volume, 0.01, iterations=29, method="tigre")
        denoiser.run(blank)
    warnings = [record.message for record in caplog.records if record.levelno >= logging.WARNING]
    assert 3 <= len(warnings) == len(set(warnings)) <= 4
    stillvox.denoise(volume, 5, iterations=2)
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == [
        *warnings,
        warnings[0],
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_pools_that_are_no_longer_used_end() -> None:
    code = """
        import os, time, numpy as np, stillvox
        count = lambda: len(os.listdir("/proc/self/task"))
        image, before = np.eye(9), count()
        for threads in range(1, 41):
            stillvox.denoise(image, 0.1, threads=threads)
        deadline = time.monotonic() + 20
        while count() > before + 45 and time.monotonic() < deadline:
            time.sleep(0.01)
        print(count() - before)
    """
    assert int(run_python(code)) <= 45
