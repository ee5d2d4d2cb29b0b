"""What the page shows, and where."""

import numpy as np
import pytest
from user import complaint_about, drop, enter, pixels, save, settled, steps

PHONE = {"width": 390, "height": 700}


def is_in_view(page, selector):
    box, window = page.locator(selector).bounding_box(), page.viewport_size
    return 0 <= box["y"] and box["y"] + box["height"] <= window["height"]


def test_the_first_view_is_the_phantom_denoised(backend, visit):
    page = visit(backend, iterations=4)
    assert settled(page).startswith("phantom")
    before, after = (np.abs(np.diff(pixels(page, canvas), axis=0)).mean() for canvas in ("before", "after"))
    assert 0 < after < 0.7 * before


def test_the_bound_is_said_to_be_the_solvers_error_and_not_the_images_quality(page, tmp_path):
    drop(page, save(tmp_path / "scan.npy", steps((3, 24, 24))))
    assert "solver's error" in settled(page) and "not the image's quality" in settled(page)


@pytest.mark.parametrize("window", [(1280, 800), (1024, 500), (390, 700)], ids=["laptop", "low", "phone"])
def test_the_status_the_bar_and_errors_are_in_view(page, window, tmp_path):
    page.set_viewport_size({"width": window[0], "height": window[1]})
    drop(page, save(tmp_path / "scan.npy", steps((3, 24, 24))))
    page.evaluate("scrollTo(0, 0)")
    assert is_in_view(page, "#status") and is_in_view(page, "#progress")
    (tmp_path / "notes.txt").write_text("no volume")
    drop(page, tmp_path / "notes.txt")
    enter(page, "iterations", 0)
    settled(page)
    for scroll in (0, 10_000):
        page.evaluate("y => scrollTo(0, y)", scroll)
        assert is_in_view(page, "#status") and is_in_view(page, "#complaint")


def test_the_whole_page_fits_a_laptops_window(page):
    page.click("#phantom")
    settled(page)
    assert page.evaluate("document.documentElement.scrollHeight") <= 800


def test_the_bar_starts_again_with_each_run(page, tmp_path):
    drop(page, save(tmp_path / "scan.npy", steps((3, 24, 24))))
    # The CPU holds the page until it is done, so the bar must be empty before the run begins.
    change = """value => {
        iterations.value = value;
        iterations.dispatchEvent(new Event("change", { bubbles: true }));
        return progress.value;
    }"""
    assert page.evaluate("progress.value") == 1 and page.evaluate(change, 5) == 0
    assert "exact solution" in settled(page) and page.evaluate("progress.value") == 1
    page.evaluate(change, 0)
    assert "exact solution" not in settled(page) and page.evaluate("progress.value") == 0


@pytest.mark.parametrize(
    ("slices", "blank", "fill"),
    [(5, 2, 0), (5, 2, np.nan), (5, 2, 1e6), (400, slice(1, None), 0)],
    ids=["zero", "nan", "bright", "all-but-one"],
)
def test_blank_slices_do_not_set_the_contrast(page, slices, blank, fill, tmp_path):
    volume = steps((slices, 32, 32)).astype(np.float32)
    volume[blank] = fill
    drop(page, save(tmp_path / "scan.npy", volume))
    page.press("#slice", "Home")
    shown = pixels(page, "before")[..., 0]
    assert np.corrcoef(shown.ravel(), volume[0].ravel())[0, 1] > 0.99
    assert np.isin(shown, [0, 255]).mean() < 0.05 and np.ptp(shown) > 200


def test_a_dim_middle_slice_does_not_set_the_contrast(page, tmp_path):
    volume = steps((5, 32, 32))
    volume[2] //= 100
    drop(page, save(tmp_path / "scan.npy", volume))
    page.press("#slice", "Home")
    assert (pixels(page, "after") == 255).mean() < 0.05


def test_a_volume_with_nothing_to_see_is_explained(page, tmp_path):
    drop(page, save(tmp_path / "flat.npy", np.full((4, 20, 24), 7)))
    assert "Every voxel is 7" in page.inner_text("body")
    drop(page, save(tmp_path / "offset.npy", 1e9 + steps((4, 20, 24)) / 100))
    assert "Subtract the data's offset" in page.inner_text("body")
    assert "only NaN" in complaint_about(page, save(tmp_path / "void.npy", np.full((4, 20, 24), np.nan)))


def wheel_is_left_to_the_page(page, **event):
    script = (
        "(view, event) => view.dispatchEvent(new WheelEvent('wheel', { ...event, bubbles: true, cancelable: true }))"
    )
    return page.eval_on_selector("#after", script, event)


def test_the_wheel_over_a_single_image_scrolls_the_page(page, tmp_path):
    page.set_viewport_size({"width": 1000, "height": 450})
    drop(page, save(tmp_path / "image.npy", steps((24, 24))))
    assert wheel_is_left_to_the_page(page, deltaY=100)
    box = page.locator("#after").bounding_box()
    page.mouse.move(box["x"] + 10, box["y"] + 10)
    page.mouse.wheel(0, 100)
    page.wait_for_function("scrollY > 0")


def test_the_wheel_is_taken_only_where_it_changes_the_slice(page, tmp_path):
    drop(page, save(tmp_path / "scan.npy", steps((3, 20, 24))))
    assert wheel_is_left_to_the_page(page, deltaX=100) and wheel_is_left_to_the_page(page, deltaY=100, ctrlKey=True)
    assert not wheel_is_left_to_the_page(page, deltaY=100) and page.inner_text("#slice-label") == "3 of 3"
    assert wheel_is_left_to_the_page(page, deltaY=100)


def test_a_long_name_wraps_on_a_phone_and_stays_text(page, tmp_path):
    page.set_viewport_size(PHONE)
    good, bad = tmp_path / f"<b>{'W' * 73}.npy", tmp_path / f"<i>{'W' * 73}.txt"
    bad.write_text("no volume")
    assert good.name in drop(page, save(good, steps((20, 24)))) and bad.name in complaint_about(page, bad)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert all(page.eval_on_selector_all("p", "all => all.map(p => p.scrollWidth <= p.clientWidth)"))
