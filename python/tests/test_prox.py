"""`Prox` on NumPy's arrays."""

import pickle
import runpy
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import stillvox
from conftest import noisy
from numpy.typing import NDArray
from scipy.optimize import minimize


def slopes(x: NDArray[Any], axes: tuple[int, ...]) -> NDArray[Any]:
    x = x.astype(np.promote_types(x.dtype, "f8"))
    return np.stack([np.diff(x, axis=axis, append=np.take(x, [-1], axis)) for axis in axes])


def variation(x: NDArray[Any]) -> float:
    return np.linalg.norm(slopes(x, tuple(range(x.ndim))), axis=0).sum()


def test_the_first_call_is_a_run_with_the_ramp_method_and_later_ones_are_warm() -> None:
    x, prox = noisy(12, 20, 30), stillvox.Prox(iterations=5)
    assert prox.report is None
    cold = prox(x, 0.1)
    assert np.array_equal(cold, stillvox.denoise(x, 0.1, iterations=5, method="ramp"))
    cold_bound = prox.report.rms_error_bound
    for weight in [0.13, 0.06, 0.12, 0.09, 0.1]:
        prox(x, weight)
    assert prox.report.rms_error_bound < cold_bound / 3 and prox.report.weight == 0.1
    assert np.array_equal(pickle.loads(pickle.dumps(prox))(x, 0.1), cold)
    prox.reset()
    assert np.array_equal(prox(x, np.array(0.1)), cold)
    assert np.array_equal(prox(x, 0), x)


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("budget", [None, "300KiB"])
def test_out_may_be_the_input_or_overlap_it(dtype: str, budget: str | None) -> None:
    whole = (noisy(21, 30, 40) * np.array(1 + 0.5j if "c" in dtype else 1)).astype(dtype)
    same, shifted, strided = (np.s_[1:], np.s_[1:]), (np.s_[:-1], np.s_[1:]), (np.s_[:, ::2], np.s_[:, ::2])
    for source, sink in [same, shifted, strided]:
        x, expected = whole.copy(), stillvox.Prox(iterations=4)(whole[source], 0.1)
        out = x[sink]
        assert stillvox.Prox(iterations=4, device_memory=budget)(x[source], 0.1, out=out) is out
        assert expected.dtype == dtype and np.array_equal(out, expected) and not np.array_equal(out, whole[sink])


def test_complex_input_is_two_coupled_channels_and_so_its_phase_does_not_matter() -> None:
    parts = np.stack([noisy(3, 20, 30), noisy(3, 20, 30)[::-1, ::-1, ::-1]], -1)
    x, turn = parts.view("c8")[..., 0], np.complex64(np.exp(0.7j))
    result = stillvox.Prox()(x, 0.1)
    assert np.array_equal(result[..., None].view("f4"), stillvox.denoise(parts, 0.1, axes="ZYXC", couple_channels=True))
    assert np.allclose(stillvox.Prox()(turn * x, 0.1), turn * result, atol=1e-5)
    assert np.array_equal(stillvox.Prox(channel_axis=0)(x, 0.1), [stillvox.Prox()(image, 0.1) for image in x])
    both = stillvox.Prox(channel_axis=0, couple_channels=True)(x[:2], 0.1)
    assert np.array_equal(
        both[..., None].view("f4"), stillvox.denoise(parts[:2], 0.1, axes="CYXS", couple_channels=True)
    )


def test_the_value_is_the_regulariser_that_is_minimised() -> None:
    x = noisy(7, 20, 33)
    steps = slopes(x, (0, 1, 2))
    holed = np.where(np.arange(33) == 5, np.nan, x)
    for array, options, expected in [
        (x, {}, variation(x)),
        (x[0], {"min": 0.4, "max": 0.5, "device_memory": "8KiB"}, variation(x[0])),
        (x[0, 0], {}, variation(x[0, 0])),
        (x * np.float32(1e-22), {}, 1e-22 * variation(x)),
        (x.astype("f8") + 1e9, {}, variation(x)),
        (x + 1j * x[::-1], {}, variation(x + 1j * x[::-1])),
        (x, {"norm": "anisotropic"}, np.abs(steps).sum()),
        (x, {"spacing": (4, 2, 2)}, np.linalg.norm(steps / np.reshape([2, 1, 1], (3, 1, 1, 1)), axis=0).sum()),
        (x, {"channel_axis": 0}, sum(map(variation, x))),
        (x[:3], {"channel_axis": 0, "couple_channels": True}, np.sqrt((steps[1:, :3] ** 2).sum((0, 1))).sum()),
        (holed, {"keep_nan": True}, variation(x[..., :5]) + variation(x[..., 6:])),
        (np.ones((4, 5)), {}, 0),
        (np.ones(1), {}, 0),
    ]:
        assert stillvox.Prox(**options).value(array) == pytest.approx(expected, rel=1e-5, abs=0), options


def test_asking_for_the_value_changes_neither_the_warm_start_nor_the_report() -> None:
    x, asked, plain = noisy(20, 30), stillvox.Prox(iterations=3), stillvox.Prox(iterations=3)
    for weight in [0.1, 0.2, 0.15]:
        assert np.array_equal(asked(x, weight), plain(x, weight))
        assert asked.value(x) > asked.value(x[0]) > 0 and asked.report.rms_error_bound == plain.report.rms_error_bound


def test_tgvs_value_is_close_to_the_minimum_over_the_slope() -> None:
    x = np.abs(np.arange(40) - 15.0) * 0.1 + (np.arange(40) > 30)

    def smoothed(v: NDArray[Any]) -> float:
        return np.hypot(np.diff(x) - v, 1e-5).sum() + 2 * np.hypot(np.diff(v), 1e-5).sum()

    least, prox = minimize(smoothed, np.diff(x)).fun, stillvox.Prox(model="tgv")
    assert least == pytest.approx(2 * 0.2 + 1, rel=0.01)
    assert 1.4 <= prox.value(x) <= 1.03 * 1.4
    ramp = np.add.outer(0.3 * np.arange(20), 0.1 * np.arange(30))
    assert prox.value(ramp) < 0.01 * variation(ramp)
    # At the solution, the change's product with the result is the weight times the value.
    image = noisy(30, 40)
    result = stillvox.denoise(image, 0.08, model="tgv", iterations=20_000, dtype="f8")
    assert prox.value(result) == pytest.approx(((image - result) * result).sum() / 0.08, rel=0.02)


def test_mistakes_are_named_with_the_way_out() -> None:
    x, prox = noisy(4, 6), stillvox.Prox()
    frozen = np.broadcast_to(x, x.shape)
    for error, message, mistake in [
        (TypeError, "with each call", lambda: stillvox.Prox(weight=1)),
        (TypeError, "use a Denoiser", lambda: stillvox.Prox(dtype="f8")),
        (ValueError, "give 'tv' or 'tgv'", lambda: stillvox.Prox(model="auto")),
        (ValueError, "give camera=", lambda: stillvox.Prox(noise="poisson")),
        (ValueError, "iterations must number", lambda: stillvox.Prox(iterations=0)),
        (TypeError, "must be a number", lambda: prox(x, "auto")),
        (ValueError, "zero or positive", lambda: prox(x, np.nan)),
        (ValueError, "weights", lambda: prox(x, [1, 2])),
        (TypeError, "not uint8; convert", lambda: prox(x.astype("u1"), 1)),
        (TypeError, "not a list", lambda: prox([1.0], 1)),
        (TypeError, "mask would be ignored", lambda: prox(np.ma.masked_less(x, 0), 1)),
        (ValueError, "at least one dimension", lambda: prox(np.array(1.0), 1)),
        (ValueError, "no samples", lambda: prox(x[:0], 1)),
        (ValueError, "must be like the input", lambda: prox(x, 1, out=x.astype("f8"))),
        (ValueError, "read-only", lambda: prox(x, 1, out=frozen)),
        (ValueError, r"NaN at index \[0, 0\]", lambda: prox(x * np.nan, 1)),
        (ValueError, "takes one weight", lambda: stillvox.Prox(channel_axis=0)(x + 1j, [1] * 4)),
        (ValueError, "min has no meaning", lambda: stillvox.Prox(min=0)(x + 1j, 1)),
        (ValueError, "needs the tv model", lambda: stillvox.Prox(model="tgv")(x + 1j, 1)),
        (ValueError, "join them", lambda: stillvox.Prox(axes="TCX")(x[None] + 1j, 1)),
    ]:
        with pytest.raises(error, match=message):
            mistake()
    assert prox.report is None


@pytest.mark.parametrize("name", ["sparse_view_ct", "undersampled_mri"])
def test_each_example_beats_a_reconstruction_without_tv(name: str, capsys: pytest.CaptureFixture[str]) -> None:
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"), run_name="__main__")
    assert "RMS error" in capsys.readouterr().out
