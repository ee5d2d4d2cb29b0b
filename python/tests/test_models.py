"""TGV, shot noise and channels, against their definitions in NumPy."""

import runpy
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import stillvox
import zarr
from conftest import noisy
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture
def models(golden: Path) -> dict[str, Any]:
    return runpy.run_path(str(golden.parent / "reference" / "models.py"))


@pytest.mark.parametrize(("shape", "spacing"), [((9, 12, 21), (2, 1, 1.2)), ((30, 35), None), ((1, 7, 2), None)])
def test_tgv_has_the_result_and_the_bound_of_its_definition(
    models: dict[str, Any], shape: tuple[int, ...], spacing: Any
) -> None:
    denoiser = stillvox.Denoiser(0.1, model="tgv", spacing=spacing)
    expected, bound = models["tgv"](noisy(*shape), 0.1, spacing=spacing)
    assert_allclose(denoiser.run(noisy(*shape)), expected, rtol=0, atol=2e-5)
    assert bound <= denoiser.report.rms_error_bound <= 1.05 * bound + 1e-3


def test_coupled_channels_have_the_result_of_their_definition(models: dict[str, Any]) -> None:
    expected, _ = models["tv"](noisy(3, 20, 30), 0.2, coupled=True)
    result = stillvox.denoise(np.moveaxis(noisy(3, 20, 30), 0, -1), 0.2, channel_axis=-1, couple_channels=True)
    assert_allclose(np.moveaxis(result, -1, 0), expected, rtol=0, atol=2e-5)


def test_shot_noise_has_the_result_of_its_definition(models: dict[str, Any]) -> None:
    rng, camera = np.random.default_rng(1), (2.0, 100.0, 1.5)
    scan = 2.0 * rng.poisson(np.linspace(0, 20, 40), (30, 40)) + rng.normal(100, 1.5, (30, 40))
    expected = models["anscombe_inverse"](models["tv"](models["anscombe"](scan, *camera), 0.8)[0], *camera)
    assert_allclose(stillvox.denoise(scan, 0.8, noise="poisson", camera=camera), expected, rtol=0, atol=2e-5 * 40)


@pytest.mark.parametrize("options", [{}, {"model": "auto"}, {"noise": "poisson"}])
def test_the_report_repeats_the_run_and_chunks_change_nothing(options: dict[str, Any]) -> None:
    stack = (noisy(2, 40, 50) + 1) * np.array([10, 300], "f4")[:, None, None]
    denoiser = stillvox.Denoiser(channel_axis=0, **options)
    result, report = denoiser.run(stack), denoiser.report
    assert denoiser.choose_weights(stack) == report.weights and denoiser.choose_weight(stack) == report.weight
    chosen = {name: getattr(report, name) or None for name in ("model", "tgv_ratio", "noise", "camera", "method")}
    again = stillvox.denoise(stack, np.array(report.weights), channel_axis=0, iterations=report.iterations, **chosen)
    assert_array_equal(again, result)
    assert_array_equal(denoiser.run(zarr.array(stack, chunks=(1, 16, 16))), result)
