import inspect
import sys
from pathlib import Path

import numpy as np
import pytest
import stillvox
from conftest import noisy
from numpy.testing import assert_allclose, assert_array_equal
from skimage.restoration import denoise_tv_chambolle as theirs
from stillvox.skimage import denoise_tv_chambolle as ours
from stillvox.tigre import im3ddenoise, tvdenoise


@pytest.mark.parametrize(("lamda", "maxiter"), [(15, 100), (15, 50), (50, 50)])
def test_tvdenoise_has_tigres_numbers(golden: Path, lamda: int, maxiter: int) -> None:
    volume, expected = np.load(golden / "noisy.npy"), np.load(golden / f"tigre_lambda{lamda}_iter{maxiter}.npy")
    assert_allclose(tvdenoise(volume, maxiter, lamda)[12:28], expected[12:28], atol=1e-5, rtol=0)
    # TIGRE pads like this, which darkens its last slices.
    padded = np.concatenate([volume[1:2], volume, 0 * volume[:1]])
    assert_allclose(tvdenoise(padded, maxiter, lamda)[1:-1], expected, atol=1e-5, rtol=0)


def test_im3ddenoise_works_on_the_range_0_to_1_and_leaves_a_constant_alone() -> None:
    unit = noisy(9, 10, 20)
    unit = (unit - unit.min()) / np.ptp(unit)
    assert_allclose(im3ddenoise(3000 * unit - 1000), 3000 * tvdenoise(unit, 50) - 1000, atol=0.01)
    for value in (0, -2.5, 1e6):
        constant = np.full((4, 5, 6), value, np.float32)
        assert_array_equal(im3ddenoise(constant), constant, strict=True)
    # fista's defaults
    assert_allclose(im3ddenoise(unit, 20, 1e9), unit, atol=1e-5)


def test_patch_reaches_each_module_that_imported_the_function(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    # The modules of TIGRE that matter, importing one another as they do there.
    user = "from tigre.utilities.im_3d_denoise import im3ddenoise\ndef {}(x): return im3ddenoise(x, 50, 50, None)\n"
    for name, text in {
        "_tv_proximal": "def tvdenoise(*_): raise SystemError",
        "tigre/__init__": "from . import algorithms",
        "tigre/utilities/im_3d_denoise": "from _tv_proximal import tvdenoise\ndef im3ddenoise(*_): raise SystemError",
        "tigre/algorithms/__init__": "from .art_family_algorithms import *\nfrom .ista_algorithms import fista",
        "tigre/algorithms/art_family_algorithms": user.format("sart_tv") + user.format("ossart_tv"),
        "tigre/algorithms/ista_algorithms": user.format("fista"),
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    from tigre.algorithms import fista, ossart_tv, sart_tv

    assert "tigre.utilities.im_3d_denoise.tvdenoise" in stillvox.tigre.patch()
    volume = noisy(5, 6, 20)
    for algorithm in (sart_tv, ossart_tv, fista):
        assert_array_equal(algorithm(volume), im3ddenoise(volume, 50, 50))
    assert sys.modules["_tv_proximal"].tvdenoise is not tvdenoise


def test_a_loop_of_calls_is_warned_once(caplog: pytest.LogCaptureFixture) -> None:
    for scale in range(1, 6):
        tvdenoise(scale * noisy(5, 6, 20), 20)
    assert sum("worse than no denoising" in message for message in caplog.messages) <= 1


def test_chambolle_has_scikit_images_signature_and_limit(golden: Path) -> None:
    def bare(function: object) -> list[object]:
        return [(part.name, part.default, part.kind) for part in inspect.signature(function).parameters.values()]

    assert bare(ours) == bare(theirs)
    result = ours(np.load(golden / "noisy.npy"), 0.05, eps=0, max_num_iter=1000)
    assert np.sqrt(np.mean((result - np.load(golden / "skimage_weight0.05_converged.npy")) ** 2)) < 1e-5


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2", "i4", "f2", "f4", "f8"])
def test_chambolle_scales_each_type_as_scikit_image_does_and_comes_closer(dtype: str) -> None:
    image = np.clip(noisy(3, 10, 16) * 0.8, 0, 1).transpose(1, 2, 0)
    if np.dtype(dtype).kind in "ui":
        image = np.iinfo(dtype).min + image.astype("f8") * (np.iinfo(dtype).max - np.iinfo(dtype).min)
    image = image.astype(dtype)
    limit = theirs(image, eps=0, max_num_iter=600, channel_axis=-1)
    assert_allclose(ours(image, eps=0, max_num_iter=2000, channel_axis=-1), limit, atol=5e-3, strict=True)
    errors = [np.linalg.norm(function(image, channel_axis=-1) - limit) for function in (ours, theirs)]
    assert errors[0] < errors[1]
