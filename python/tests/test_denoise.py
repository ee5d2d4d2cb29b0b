import logging
import pickle
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pytest
import stillvox
import zarr
from conftest import noisy
from numpy.testing import assert_allclose, assert_array_equal
from numpy.typing import NDArray

STEP = np.repeat(np.float32([0, 1]), 16)
# It makes a run on 40×48×64 use tiles, whose halos are read again.
TIGHT: dict[str, Any] = {"iterations": 8, "device_memory": "400KiB"}


@pytest.mark.parametrize(
    ("step", "options", "ends"),
    [
        (STEP, {"weight": 0.8}, [0.05, 0.95]),
        (STEP, {"weight": 0.8, "min": 0.1, "max": 0.8}, [0.1, 0.8]),
        (np.tile(STEP, (3, 1)), {"weight": 0.8, "spacing": (1, 2)}, [0.025, 0.975]),
        (np.uint16(1000 + 2000 * STEP), {"weight": 800}, [1050, 2950]),
        (STEP > 0, {"weight": 0.8}, [0.05, 0.95]),
        (STEP.tolist(), {"weight": 0.8}, [0.05, 0.95]),
        (np.uint8(STEP), {"weight": 0.8, "dtype": "f8"}, [0.05, 0.95]),
    ],
)
def test_a_step_shrinks_by_weight_over_length(step: Any, options: dict[str, Any], ends: list[float]) -> None:
    result = stillvox.denoise(step, iterations=5000, **options)
    assert_allclose(result, np.broadcast_to(np.repeat(ends, 16), result.shape), atol=2e-5)


def _in_a_record(volume: NDArray[Any]) -> NDArray[Any]:
    records = np.zeros(volume.shape, [("pad", "u1"), ("value", volume.dtype)])
    records["value"] = volume
    return records["value"]


LAYOUTS: list[Callable[[NDArray[Any]], NDArray[Any]]] = [
    np.asfortranarray,
    lambda volume: volume[::-1, :, ::-1].copy()[::-1, :, ::-1],
    lambda volume: np.repeat(volume, 2, axis=2)[:, :, ::2],
    lambda volume: volume.astype(volume.dtype.newbyteorder()),
    _in_a_record,
    lambda volume: np.frombuffer(bytearray(b"x" + volume.tobytes()), volume.dtype, offset=1).reshape(volume.shape),
]


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "g"])
def test_every_type_and_layout_gives_the_result_of_plain_floats(dtype: str) -> None:
    volume = (50 + 40 * noisy(5, 6, 20)).astype(dtype)
    expected = stillvox.denoise(volume, 3)
    assert expected.dtype == ("f8" if dtype == "g" else dtype)
    assert_allclose(expected, stillvox.denoise(volume.astype("f4"), 3), atol=0.501)
    for layout in LAYOUTS:
        out = layout(np.zeros_like(volume))
        assert stillvox.denoise(layout(volume), 3, out=out) is out
        assert_array_equal(out, expected)


def test_no_layout_is_copied_whole() -> None:
    volume = np.asfortranarray(noisy(200, 64, 64).astype(">f4"))
    out = np.empty_like(volume)
    tracemalloc.start()
    stillvox.denoise(volume, 0.1, iterations=2, out=out, device_memory="3MiB")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < volume.nbytes / 2
    assert_array_equal(out, stillvox.denoise(volume.astype("f4", order="C"), 0.1, iterations=2))


def _stored(kind: str, path: Path, volume: NDArray[Any]) -> Callable[[], Any]:
    """Stores a volume, and returns what opens it."""
    if kind == "memmap":
        np.save(path.with_suffix(".npy"), volume)
        return lambda: np.load(path.with_suffix(".npy"), mmap_mode="r+")
    if kind == "h5py":
        file = h5py.File(path, "w")
        file.create_dataset("volume", data=volume.astype(">f4"), chunks=(16, 24, 32), compression="lzf")
        return lambda: file["volume"]
    zarr.create_array(path, data=volume, chunks=(16, 24, 32))
    return lambda: zarr.open_array(path, mode="r+")


@pytest.mark.parametrize("kind", ["memmap", "h5py", "zarr"])
def test_arrays_on_disk_stream_into_others_and_into_themselves(kind: str, tmp_path: Path) -> None:
    volume = noisy(40, 48, 64)
    expected = stillvox.denoise(volume, 0.1, iterations=8)
    source, target = _stored(kind, tmp_path / "in", volume), _stored(kind, tmp_path / "out", 0 * volume)
    denoiser = stillvox.Denoiser(0.1, **TIGHT)
    for out in (target, source):
        denoiser.run(source(), out=out())
        assert denoiser.report.plan.tiles > 1
        assert_array_equal(out()[...], expected)


def test_a_sweep_in_thin_slabs_writes_each_chunk_once_and_reads_it_at_most_twice() -> None:
    class Chunked:
        def __init__(self, samples: NDArray[Any]) -> None:
            self.samples, self.shape, self.dtype, self.chunks = samples, samples.shape, samples.dtype, (64, 32, 32)
            self.visits = 0

        def __getitem__(self, key: tuple[slice, ...]) -> NDArray[Any]:
            self.visits += len({index // 64 for index in range(key[0].start, key[0].stop)})
            return self.samples[key]

        def __setitem__(self, key: tuple[slice, ...], value: NDArray[Any]) -> None:
            self[key][...] = value

    source, out = Chunked(noisy(256, 32, 32)), Chunked(np.zeros((256, 32, 32), "f4"))
    denoiser = stillvox.Denoiser(0.1, iterations=4, device_memory="500KiB")
    denoiser.run(source, out=out)
    assert source.visits / 2 <= out.visits == 4 * denoiser.report.plan.tiles
    assert_array_equal(out.samples, stillvox.denoise(source.samples, 0.1, iterations=4))


@pytest.mark.parametrize("spare_in_ram_bytes", [1 << 30, 1 << 16])
def test_out_may_overlap_the_input(spare_in_ram_bytes: int, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("stillvox._arrays.SPARE_IN_RAM_BYTES", spare_in_ram_bytes)
    for source, out in [(np.s_[:], np.s_[:]), (np.s_[:], np.s_[::-1]), (np.s_[:-9], np.s_[9:])]:
        volume = noisy(40, 48, 64)
        expected = stillvox.denoise(volume[source], 0.1, **TIGHT)
        assert_array_equal(stillvox.denoise(volume[source], 0.1, out=volume[out], **TIGHT), expected)


def test_channels_and_time_points_are_denoised_each_by_itself() -> None:
    volume = noisy(6, 7, 3, 20)
    for axis in (0, 2, -1):
        alone = np.stack([stillvox.denoise(part, 0.1) for part in np.moveaxis(volume, axis, 0)], axis)
        assert_array_equal(stillvox.denoise(volume, 0.1, channel_axis=axis), alone)
    assert_array_equal(stillvox.denoise(volume, 0.1, axes="TYCX")[4, :, 1], stillvox.denoise(volume[4, :, 1], 0.1))


def test_a_region_and_several_devices_give_the_bits_of_a_whole_run() -> None:
    volume = noisy(33, 33, 33)
    whole = stillvox.denoise(volume, 0.1, iterations=5)
    assert_array_equal(stillvox.denoise(volume, 0.1, iterations=5, region=np.s_[10:20, -5:]), whole[10:20, -5:])
    denoiser = stillvox.Denoiser(0.1, iterations=5, device=["cpu", "cpu"], threads=1)
    assert_array_equal(denoiser.run(volume), whole)
    assert denoiser.report.devices == ["cpu", "cpu"]


def test_a_kept_nan_divides_the_signal_and_the_anisotropic_norm_separates_axes() -> None:
    gapped = np.insert(STEP, 16, np.nan)
    assert_array_equal(stillvox.denoise(gapped, 0.8, keep_nan=True), gapped)
    result = stillvox.denoise(STEP + STEP[:, None], 0.8, norm="anisotropic", iterations=5000)
    assert_allclose(result, 0.1 + 0.9 * (STEP + STEP[:, None]), atol=1e-4)


def test_the_report_bounds_the_error_and_a_tolerance_is_met() -> None:
    denoiser = stillvox.Denoiser(0.8, tolerance=2e-3)
    error = np.sqrt(np.mean((denoiser.run(STEP) - (0.05 + 0.9 * STEP)) ** 2))
    assert error <= denoiser.report.rms_error_bound <= 2e-3
    with pytest.raises(stillvox.NotConvergedError):
        stillvox.denoise(STEP, 0.8, tolerance=1e-12)


def test_ramp_comes_about_as_close_in_half_the_iterations() -> None:
    volume = noisy(20, 21, 22)
    exact = stillvox.denoise(volume, 0.1, iterations=3000)
    ramp = stillvox.Denoiser(0.1, method="ramp")
    errors = [np.linalg.norm(result - exact) for result in (ramp.run(volume), stillvox.denoise(volume, 0.1))]
    assert ramp.report.iterations == 25 and errors[0] < 1.2 * errors[1]


def test_the_report_names_the_stage_that_limited_the_run() -> None:
    class SlowDisk:
        shape, dtype = STEP.shape, STEP.dtype

        def __getitem__(self, region: Any) -> Any:
            time.sleep(0.3)
            return STEP[region]

    denoiser = stillvox.Denoiser(0.1)
    denoiser.run(SlowDisk())
    stages = denoiser.report.stage_seconds
    assert set(stages) == {"read", "device", "write"} and stages["read"] >= 0.3
    assert denoiser.report.limited_by == "read"


def test_a_warm_start_comes_closer_until_it_is_reset_or_pickled() -> None:
    denoiser, volume = stillvox.Denoiser(0.2, iterations=10, warm_start=True), noisy(8, 9, 20)
    cold, first = denoiser.run(volume), denoiser.report
    for _ in range(3):
        denoiser.run(volume)
    assert denoiser.report.rms_error_bound < first.rms_error_bound / 2
    assert denoiser.plan(volume.shape).tiles == first.plan.tiles
    assert_array_equal(pickle.loads(pickle.dumps(denoiser)).run(volume), cold)
    denoiser.reset()
    assert_array_equal(denoiser.run(volume), cold)


def test_the_automatic_weight_follows_the_noise() -> None:
    denoiser, volume = stillvox.Denoiser(), np.random.default_rng(1).normal(STEP, 0.1, (16, 32, 32))
    result = denoiser.run(volume)
    assert 0.03 < denoiser.report.weight < 0.3 and denoiser.choose_weight(volume) == denoiser.report.weight
    assert np.std(result - STEP) < 0.04


@pytest.mark.parametrize(
    ("array", "options", "error", "words"),
    [
        (STEP, {"weight": -1}, ValueError, "weight"),
        (STEP, {"weight": "strong"}, ValueError, "weight"),
        (STEP, {"iterations": -1}, ValueError, "iterations"),
        (STEP, {"iterations": 2.5}, TypeError, "iterations"),
        (STEP, {"iteration": 5}, TypeError, "no option 'iteration'"),
        (STEP, {"spacing": (1, 2)}, ValueError, r"\(spacing=\)"),
        (STEP, {"channel_axis": 1}, ValueError, "no axis 1"),
        (STEP, {"region": np.s_[40:]}, ValueError, "region"),
        (STEP, {"region": np.s_[::2]}, ValueError, "no step"),
        (STEP, {"out": np.zeros(5)}, ValueError, "shape"),
        (STEP, {"out": [0] * 32}, TypeError, "out must"),
        (STEP, {"out": np.broadcast_to(0.0, 32)}, ValueError, "read-only"),
        (STEP, {"device_memory": 16}, MemoryError, "needs at least .*device_memory="),
        (STEP, {"kernel": "quick"}, ValueError, "quick"),
        (STEP, {"host_memory": "lots"}, ValueError, "not a size"),
        (STEP, {"device": "cuda:99"}, stillvox.DeviceError, "cuda:99"),
        (STEP * 1j, {}, TypeError, "complex"),
        (np.ma.masked_equal(STEP, 0), {}, TypeError, "mask"),
        (np.float32([0, 1, np.nan]), {}, ValueError, "NaN"),
        (np.zeros((0, 3)), {}, ValueError, "no samples"),
        (np.zeros((2, 3, 4, 5)), {}, ValueError, "axes="),
        (np.float32(1), {}, ValueError, "one dimension"),
    ],
)
def test_bad_input_is_an_ordinary_exception(array: Any, options: dict[str, Any], error: type, words: str) -> None:
    with pytest.raises(error, match=words):
        stillvox.denoise(array, **{"weight": 0.1} | options)


def test_an_exception_from_an_array_or_a_callback_comes_out_as_itself() -> None:
    class Broken:
        shape, dtype = (128, 128, 128), np.dtype("f4")

        def __getitem__(self, key: object) -> None:
            raise ConnectionResetError

    denoiser = stillvox.Denoiser(0.1)
    with pytest.raises(ConnectionResetError):
        denoiser.run(Broken())
    with pytest.raises(ZeroDivisionError):
        denoiser.run(STEP, progress=lambda _: 1 / 0)
    with pytest.raises(ValueError, match="middle of a run"):
        denoiser.run(STEP, progress=lambda _: denoiser.run(STEP))
    assert_array_equal(denoiser.run(STEP), stillvox.denoise(STEP, 0.1))


def test_warnings_go_to_logging(caplog: pytest.LogCaptureFixture) -> None:
    stillvox.denoise(STEP, 0.8)
    [record] = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert record.name == "stillvox" and "(iterations=, tolerance=)" in record.message
    assert "the ramp method" in record.message and "(method=)" in record.message


def test_a_listed_device_opens_by_its_id() -> None:
    listed = stillvox.devices()
    assert listed[-1].id == "cpu" and listed[-1].memory_bytes > 0
    volume = noisy(5, 6, 20)
    assert_allclose(stillvox.denoise(volume, 0.1, device=listed[0].id), stillvox.denoise(volume, 0.1), atol=1e-5)
