"""The page's runs on WebGPU, with its kernels and its failures, and on the CPU."""

import os
import re

import numpy as np
import pytest
import tifffile
from user import assert_matches_native, download, drop, enter, pixels, save, settled, steps


def test_the_phantom_in_several_chunks_on_webgpu_matches_the_native_result(visit, tmp_path):
    page = visit(iterations=12, memory=1)
    software = page.evaluate("navigator.gpu.requestAdapter().then(adapter => adapter.info.isFallbackAdapter)")
    warning = " The browser offers only a software adapter, which is slow." if software else ""
    assert page.inner_text("#device") == "Running on WebGPU." + warning
    result = download(page, tmp_path)
    assert int(re.search(r"(\d+) tiles", settled(page))[1]) > 1
    page.screenshot(path=os.environ.get("STILLVOX_TEST_SCREENSHOT", tmp_path / "page.png"))
    weight, shown = page.input_value("#weight"), [pixels(page, "before").tobytes(), pixels(page, "after").tobytes()]

    page.hover("#after")
    page.mouse.wheel(0, 100)
    page.wait_for_selector("#slice-label:text('18 of 32')")
    assert len({*shown, pixels(page, "before").tobytes(), pixels(page, "after").tobytes()}) == 4

    # The second move overtakes the first, and a weight of zero gives back the input.
    page.press("#weight-slider", "End")
    page.press("#weight-slider", "Home")
    noisy = download(page, tmp_path)
    page.eval_on_selector("#weight", "(box, weight) => box.value = weight", weight)
    assert_matches_native(result, noisy, page, tmp_path)
    assert np.abs(result - np.load(tmp_path / "out.npy")).max() <= 1e-5


def test_tgv_matches_the_native_result_and_brings_its_own_fields(page, tmp_path):
    noisy = steps((5, 14, 20))
    drop(page, save(tmp_path / "steps.npy", noisy))
    assert not page.is_visible("#ratio")
    page.select_option("#model", "tgv")
    try:
        enter(page, "ratio", 0)
        assert "The ratio must be" in settled(page)
        enter(page, "ratio", 0.5)
        assert_matches_native(download(page, tmp_path), noisy, page, tmp_path, "--model=tgv", "--tgv-ratio=0.5")
    finally:
        page.select_option("#model", "tv")
        settled(page)


def large_phantom(visit, script=""):
    """A page that has just denoised the smallest job for which `auto` tries a blocked kernel."""
    return visit(script, iterations=32)


COUNT_BLOCKED_LAUNCHES = """{
    const setPipeline = GPUComputePassEncoder.prototype.setPipeline;
    window.blockedLaunches = 0;
    GPUComputePassEncoder.prototype.setPipeline = function (pipeline) {
        window.blockedLaunches += pipeline.label === "blocked";
        return setPipeline.call(this, pipeline);
    };
}"""


def test_auto_gives_a_large_job_the_blocked_kernel_and_the_plain_kernels_bits(visit, tmp_path):
    page = large_phantom(visit, COUNT_BLOCKED_LAUNCHES)
    blocked = download(page, tmp_path)
    assert page.input_value("#kernel") == "auto" and "with the blocked kernel" in settled(page)
    # The comparison makes four launches, and 32 iterations at least eleven more.
    assert page.evaluate("blockedLaunches") >= 15
    page.select_option("#kernel", "plain")
    assert download(page, tmp_path).tobytes() == blocked.tobytes() and "with the plain kernel" in settled(page)


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param("if (!constants.OPENING) constants.ANISOTROPIC = 1", id="disagrees"),
        pytest.param("if (constants.OPENING) constants.LANES = 1 << 20", id="does-not-compile"),
    ],
)
def test_auto_keeps_to_the_plain_kernel_where_one_blocked_pipeline_is_faulty(visit, fault):
    spoil = """{
        const create = GPUDevice.prototype.createComputePipeline;
        GPUDevice.prototype.createComputePipeline = function (descriptor) {
            const { constants, entryPoint } = descriptor.compute;
            if (entryPoint === "blocked") { FAULT }
            return create.call(this, descriptor);
        };
    }"""
    page = large_phantom(visit, COUNT_BLOCKED_LAUNCHES + spoil.replace("FAULT", fault))
    assert "with the plain kernel" in settled(page) and page.evaluate("blockedLaunches") == 4
    if "LANES" in fault:
        page.select_option("#kernel", "blocked")
        assert "cannot compile the blocked shader" in settled(page)


def test_files_come_back_in_their_own_format_and_bad_ones_are_named(visit, tmp_path):
    page, volume = visit(iterations=8), steps((6, 20, 24))
    tifffile.imwrite(tmp_path / "stack.tif", volume, compression="zlib")
    np.save(tmp_path / "columns.npy", np.asfortranarray(volume.astype(">f8")))
    np.save(tmp_path / "image.npy", volume[0])
    np.save(tmp_path / "line.npy", volume[0, 0])
    (tmp_path / "short.npy").write_bytes((tmp_path / "image.npy").read_bytes()[:-1])
    (tmp_path / "short.tif").write_bytes((tmp_path / "stack.tif").read_bytes()[:300])
    (tmp_path / "notes.txt").write_text("no volume")
    tifffile.imwrite(tmp_path / "white.tif", volume, photometric="miniswhite")
    tifffile.imwrite(tmp_path / "truncated.tif", volume, truncate=True)
    tifffile.imwrite(tmp_path / "truncated-imagej.tif", volume, imagej=True, truncate=True, metadata={"axes": "ZYX"})
    for name, options in [("hyper.tif", {}), ("hyper-imagej.tif", {"imagej": True}), ("hyper.ome.tif", {})]:
        hyperstack = volume.reshape(3, 2, 20, 24)
        tifffile.imwrite(tmp_path / name, hyperstack, photometric="minisblack", metadata={"axes": "ZCYX"}, **options)

    causes = {"line.npy": "shape", "short.npy": "cut short", "short.tif": "", "notes.txt": "neither"}
    causes |= {"white.tif": "white"} | dict.fromkeys(["truncated.tif", "truncated-imagej.tif"], "page of their own")
    causes |= dict.fromkeys(["hyper.tif", "hyper-imagej.tif", "hyper.ome.tif"], "channels")
    for name, cause in causes.items():
        page.set_input_files("#file", tmp_path / name)
        settled(page)
        assert re.match(f"Cannot read {name}: .*{cause}", page.inner_text("#complaint"))
    for name, noisy in [("stack.tif", volume), ("image.npy", volume[0]), ("columns.npy", volume)]:
        page.set_input_files("#file", tmp_path / name)
        assert_matches_native(download(page, tmp_path), noisy, page, tmp_path)
    page.select_option("#kernel", "blocked")
    assert_matches_native(download(page, tmp_path), volume, page, tmp_path)


def test_a_lost_device_is_opened_again_and_a_bad_file_leaves_the_last_volume(visit, tmp_path):
    keep_the_device = """{
        const request = GPUAdapter.prototype.requestDevice;
        GPUAdapter.prototype.requestDevice = async function (wish) {
            return (window.gpuDevice = await request.call(this, wish));
        };
    }"""
    page, volume = visit(keep_the_device, iterations=8), steps((6, 20, 24))
    np.save(tmp_path / "scan.npy", volume)
    (tmp_path / "notes.txt").write_text("no volume")
    page.set_input_files("#file", tmp_path / "scan.npy")
    settled(page)

    page.evaluate("gpuDevice.destroy()")
    enter(page, "iterations", 9)
    assert "The GPU was lost" in settled(page)
    page.set_input_files("#file", tmp_path / "notes.txt")
    enter(page, "iterations", 10)
    assert_matches_native(download(page, tmp_path), volume, page, tmp_path)
    assert settled(page).startswith("scan.npy") and "notes.txt" in page.inner_text("#complaint")
    # A finished result is not made again, which would take the device.
    page.evaluate("gpuDevice.queue.submit = () => { throw new Error('a second run') }; 0")
    page.set_input_files("#file", tmp_path / "notes.txt")
    assert_matches_native(download(page, tmp_path), volume, page, tmp_path)
    page.evaluate("delete gpuDevice.queue.submit")

    holed = volume.astype(np.float32)
    holed[2, 3, 4] = np.nan
    np.save(tmp_path / "holed.npy", holed)
    page.set_input_files("#file", tmp_path / "holed.npy")
    assert np.array_equal(np.isnan(download(page, tmp_path)), np.isnan(holed)) and not page.inner_text("#complaint")


def test_a_browser_without_webgpu_is_told_so_and_uses_the_cpu(visit, tmp_path):
    page, volume = visit("delete Navigator.prototype.gpu"), steps((6, 20, 24))
    assert "no WebGPU" in page.inner_text("#device")
    drop(page, save(tmp_path / "scan.npy", volume))
    assert_matches_native(download(page, tmp_path), volume, page, tmp_path)
