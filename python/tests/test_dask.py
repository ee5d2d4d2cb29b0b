import os
import signal
import time
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import pytest
import stillvox.dask
import zarr
from conftest import noisy
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from numpy.typing import NDArray


@pytest.mark.parametrize(
    ("shape", "chunks", "options"),
    [
        ((40, 35, 50), (16, 20, 17), {}),
        ((40, 5, 34), (1, 2, 17), {"spacing": (1, 0.5, 3), "norm": "anisotropic"}),
        ((1, 50, 50), (1, (1, 0, 30, 18, 1), 16), {"spacing": (0.1, 1, 2), "min": 0.1, "dtype": "f8"}),
        ((100,), 7, {"region": np.s_[20:70]}),
        ((3, 40, 2, 40), (1, 16, 1, 20), {"axes": "TYCX"}),
        ((40, 40, 3), (20, 20, 1), {"channel_axis": -1}),
        ((36, 1, 3, 36), (18, 1, 1, 18), {}),
        ((300, 20), (130, 20), {"method": "tigre", "iterations": 31}),
        ((300, 20), (130, 20), {"method": "ramp", "iterations": None}),
        ((30, 70), 9, {"iterations": 100}),
        ((40, 35, 50), (16, 20, 17), {"model": "tgv", "tgv_ratio": 0.5}),
        ((40, 3, 50), (16, 1, 17), {"couple_channels": True, "axes": "YCX"}),
        ((300, 20), (130, 20), {"camera": (0.01, -1, 0), "iterations": None}),
        ((3, 40, 40), (2, 20, 20), {"noise": "poisson", "channel_axis": 0}),
        ((2, 3, 40), (1, 2, 20), {"axes": "CSX", "camera": [0.01, -1, 0, 0.02, -2, 0] * 3}),
    ],
)
def test_any_chunking_has_the_bits_of_a_single_run(
    shape: tuple[int, ...], chunks: Any, options: dict[str, Any]
) -> None:
    volume, options = noisy(*shape), {"iterations": 3} | options
    lazy = da.from_array(volume, chunks)
    result = stillvox.dask.denoise(lazy, 0.3, **options)
    assert "region" in options or result.chunks == lazy.chunks
    assert_array_equal(result.compute(), stillvox.denoise(volume, 0.3, **options), strict=True)


@pytest.mark.parametrize(
    "options", [{"weight": [0.1, 0, 3]}, {}, {"model": "auto"}, {"model": "auto", "iterations": 5}, {"fill": -9}]
)
def test_each_channel_keeps_its_own_weight_in_any_block(options: dict[str, Any]) -> None:
    volume = noisy(3, 50, 60) * np.array([1.0, 5, 30])[:, None, None] + 1e9 * ("fill" in options)
    volume[:, :3] = -9
    lazy, denoiser = da.from_array(volume, (2, 25, 30)), stillvox.Denoiser(channel_axis=0, **options)
    assert_array_equal(stillvox.dask.denoise(lazy, channel_axis=0, **options).compute(), denoiser.run(volume))
    if "weight" not in options:
        assert (
            stillvox.dask.choose_weights(lazy, channel_axis=0, **options).compute().tolist() == denoiser.report.weights
        )


def test_the_weight_is_chosen_lazily_and_is_that_of_a_single_run() -> None:
    # The noise grows along the first axis, so no block would choose the whole's weight.
    volume, loads = noisy(70, 130, 140) * np.linspace(1, 3, 70, dtype="f4")[:, None, None], []
    lazy = da.from_array(volume, (35, 70, 70)).map_blocks(
        lambda block: loads.append(1) or block, meta=volume[:0, :0, :0]
    )
    result = stillvox.dask.denoise(lazy, iterations=4)
    assert not loads
    expected = stillvox.denoise(volume, iterations=4)
    assert_array_equal(result.compute(), expected)
    assert_array_equal(
        stillvox.denoise(zarr.create_array({}, data=volume, chunks=(35, 70, 70)), iterations=4), expected
    )


def test_mistakes_show_before_anything_is_computed() -> None:
    lazy = da.zeros((10, 10), chunks=5)
    for array, options, words in [
        (lazy, {"tolerance": 0.1}, "give iterations"),
        (lazy, {"spacing": (1, 2, 3)}, "spacing"),
        (lazy[lazy > 0], {}, "unknown size"),
    ]:
        with pytest.raises(ValueError, match=words):
            stillvox.dask.denoise(array, 0.1, **options)


def test_zarr_to_zarr_on_a_cluster_survives_a_killed_worker(tmp_path: Path) -> None:
    volume = noisy(64, 48, 48)
    zarr.create_array(tmp_path / "in.zarr", data=volume, chunks=(8, 24, 24))

    def stall_once(block: NDArray[Any], block_id: tuple[int, ...] = ()) -> NDArray[Any]:
        if block_id == (5, 1, 1) and not (tmp_path / "stalled").exists():
            (tmp_path / "pid").write_text(str(os.getpid()))
            (tmp_path / "stalled").touch()
            time.sleep(100)
        return block

    private = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    # With no dashboard, the scheduler's health check still takes a port.
    private["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="3GB", **private) as cluster,
        Client(cluster) as client,
    ):
        # The survivor would otherwise keep trying to reach the dead worker for half a minute.
        client.run(lambda: dask.config.set({"distributed.comm.timeouts.connect": "2s"}) and None)
        alone = stillvox.dask._share("cpu")["host_memory"]
        for worker in client.nthreads():
            share = client.submit(stillvox.dask._share, "cpu", workers=[worker], pure=False).result()
            assert share["threads"] == 1 and share["host_memory"] <= min(1e9, 1.2 * alone)

        clean = stillvox.dask.denoise(da.from_zarr(tmp_path / "in.zarr"), iterations=5)
        stored = client.compute(
            clean.map_blocks(stall_once, meta=clean._meta).to_zarr(tmp_path / "out.zarr", compute=False)
        )
        while not (tmp_path / "stalled").exists():
            assert not stored.done(), stored.result()
            time.sleep(0.02)
        os.kill(int((tmp_path / "pid").read_text()), getattr(signal, "SIGKILL", signal.SIGTERM))
        stored.result(timeout=100)
    assert_array_equal(zarr.open_array(tmp_path / "out.zarr")[...], stillvox.denoise(volume, iterations=5))
