"""What a user does on the page, and what they see there."""

import os
import subprocess

import numpy as np
import tifffile


def steps(shape):
    """A noisy step edge along the last axis."""
    return (np.random.default_rng(1).normal(1000, 60, shape) + 900 * (np.arange(shape[-1]) > 9)).astype(np.uint16)


def save(path, array, **tiff_options):
    if path.suffix == ".npy":
        np.save(path, array)
    else:
        tifffile.imwrite(path, array, **tiff_options)
    return path


def settled(page):
    return page.wait_for_selector("#status[data-state]:not([data-state=busy])").inner_text()


def enter(page, name, value):
    page.fill(f"#{name}", str(value))
    page.press(f"#{name}", "Tab")


def drop(page, *paths):
    """Drops the files on the page together, and returns the status once the page has dealt with them."""
    script = """files => {
        const dataTransfer = new DataTransfer();
        for (const [name, hex] of files) dataTransfer.items.add(new File([Uint8Array.fromHex(hex)], name));
        document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }"""
    page.evaluate(script, [[path.name, path.read_bytes().hex()] for path in paths])
    return settled(page)


def complaint_about(page, *paths):
    drop(page, *paths)
    return page.inner_text("#complaint")


def download_file(page, folder):
    assert "exact solution" in settled(page)
    with page.expect_download() as pending:
        page.click("#download")
    path = folder / pending.value.suggested_filename
    pending.value.save_as(path)
    return path


def download(page, folder):
    path = download_file(page, folder)
    return np.load(path) if path.suffix == ".npy" else tifffile.imread(path)


def pixels(page, canvas):
    """What a canvas shows, as rows, columns and RGB."""
    script = """canvas => {
        const { height, width, data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return [height, width, new Uint8Array(data).toHex()];
    }"""
    rows, columns, data = page.eval_on_selector(f"#{canvas}", script)
    return np.frombuffer(bytes.fromhex(data), np.uint8).reshape(rows, columns, 4)[..., :3].astype(float)


def command_line(*arguments, folder):
    command = [os.environ["STILLVOX_BIN"], *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def assert_matches_native(result, noisy, page, folder, *flags):
    np.save(folder / "in.npy", noisy)
    flags += tuple(f"--{name}={page.input_value(f'#{name}')}" for name in ("weight", "iterations"))
    command_line("denoise", "in.npy", "out.npy", "--device=cpu", "--dtype=f32", "--force", *flags, folder=folder)
    native, peak = np.load(folder / "out.npy"), np.abs(noisy).max()
    assert result.shape == native.shape and np.abs(native - noisy).max() > 0.01 * peak
    assert np.abs(result - native).max() <= 1e-5 * peak
