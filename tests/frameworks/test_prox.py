"""`Prox` with the real PyTorch and JAX on the CPU, and the adapters with the real pyproximal and deepinv."""

import deepinv
import deepinv_tv
import jax
import numpy as np
import pylops
import pyproximal
import pyproximal_tv
import pytest
import stillvox
import torch

NOISY = (np.arange(30) // 8 % 2 + np.random.default_rng(1).normal(0, 0.1, (24, 30))).astype("f4")


@pytest.mark.parametrize("dtype", ["f2", "f4", "c8"])
@pytest.mark.parametrize(("convert", "kind"), [(torch.tensor, torch.Tensor), (jax.numpy.asarray, jax.Array)])
def test_the_result_is_of_the_inputs_kind(convert, kind, dtype):
    values, prox = NOISY.astype(dtype), stillvox.Prox()
    result = prox(convert(values).T, convert(0.125))
    assert isinstance(result, kind) and np.array_equal(np.from_dlpack(result), stillvox.Prox()(values.T, 0.125))
    assert prox.value(result) == prox.value(np.from_dlpack(result))


def test_denoise_still_returns_numpy_for_arrays_on_the_host():
    for array in [torch.tensor(NOISY), jax.numpy.asarray(NOISY)]:
        assert type(stillvox.denoise(array, 0.1)) is np.ndarray


def test_a_conjugated_view_is_read_as_its_values():
    values = torch.tensor(NOISY * (1 + 1j))
    assert torch.equal(stillvox.Prox()(values.conj(), 0.1), stillvox.Prox()(values.conj_physical(), 0.1))


def test_autograd_notices_a_tensor_that_was_denoised_in_place():
    x, factor = torch.tensor(NOISY), torch.ones((), requires_grad=True)
    loss = (factor * x).sum()
    assert stillvox.Prox()(x, 0.1, out=x) is x and np.array_equal(x, stillvox.Prox()(NOISY, 0.1))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        x = torch.tensor(NOISY)
        assert stillvox.Prox()(x, 0.1, out=x) is x


def test_mistakes_are_named_with_the_way_out():
    x, prox = torch.tensor(NOISY), stillvox.Prox()
    for error, message, mistake in [
        (ValueError, r"pass tensor.detach\(\)", lambda: prox(x.clone().requires_grad_(), 1)),
        (ValueError, r"pass tensor.detach\(\)", lambda: prox(x, 1, out=x.clone().requires_grad_())),
        (ValueError, r"pass weight.detach\(\)", lambda: prox(x, torch.ones((), requires_grad=True))),
        (TypeError, r"bfloat16 is not supported; convert the tensor with .float\(\)", lambda: prox(x.bfloat16(), 1)),
        (TypeError, "not bfloat16; convert", lambda: prox(jax.numpy.ones(4, "bfloat16"), 1)),
        (TypeError, "to_dense", lambda: prox(x.to_sparse(), 1)),
        (ValueError, "share memory", lambda: prox(x, 1, out=x[0].clone().expand(24, 30))),
        (ValueError, "share memory", lambda: prox(x, 1, out=torch.zeros(53).unfold(0, 30, 1))),
        (ValueError, "conjugated", lambda: prox(x + 1j, 1, out=(x + 1j).conj())),
        (TypeError, "cannot be changed", lambda: prox(NOISY, 1, out=jax.numpy.asarray(NOISY))),
    ]:
        with pytest.raises(error, match=message):
            mistake()


def test_pyproximals_solver_finds_the_same_image_with_either_tv():
    blur = pylops.Smoothing2D((3, 3), NOISY.shape, dtype="float32")
    fit = pyproximal.L2(Op=blur, b=NOISY.ravel())
    ours, theirs = pyproximal_tv.TV(NOISY.shape, 0.05, iterations=10), pyproximal.TV(NOISY.shape, 0.05, 200, rtol=0)
    solve = pyproximal.optimization.primal.ProximalGradient
    found, expected = (solve(fit, tv, NOISY.ravel(), tau=1.0, niter=60, acceleration="fista") for tv in (ours, theirs))
    assert ours(found) == pytest.approx(theirs(found), rel=1e-5)
    assert fit(found) + theirs(found) <= 1.001 * (fit(expected) + theirs(expected))
    assert np.std(found - expected) < 0.01


def test_deepinvs_solver_finds_the_same_images_with_either_prior():
    images = torch.tensor(np.stack([NOISY, 2 * NOISY[::-1]]))[:, None].repeat(1, 2, 1, 1)
    physics = deepinv.physics.Blur(torch.ones(1, 1, 3, 3) / 9, padding="circular")
    ours, theirs = deepinv_tv.TVPrior(iterations=10), deepinv.optim.TVPrior(n_it_max=100)
    options = {"data_fidelity": deepinv.optim.L2(), "lambda_reg": 0.05, "stepsize": 1.0, "max_iter": 60}
    found, expected = (deepinv.optim.FISTA(prior=prior, **options)(images, physics) for prior in (ours, theirs))
    assert torch.allclose(ours.fn(found), theirs.fn(found), rtol=1e-5)
    objectives = [deepinv.optim.L2()(x, images, physics) + 0.05 * theirs.fn(x) for x in (found, expected)]
    assert (objectives[0] <= 1.001 * objectives[1]).all() and (found - expected).std() < 0.02
