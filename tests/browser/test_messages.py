"""Bad files, bad settings and a module that does not load each get a message that a person can act on."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect
from user import complaint_about, drop, enter, save, settled, steps

VOLUME = steps((5, 20, 24))


def test_a_file_that_is_cut_short_anywhere_is_said_to_be(page, tmp_path):
    for name, options in [
        ("plain.tif", {}),
        ("deflate.tif", {"compression": "zlib"}),
        ("tiled.tif", {"tile": (16, 16), "bigtiff": True}),
        ("scan.npy", {}),
    ]:
        whole = save(tmp_path / name, VOLUME, **options).read_bytes()
        for length in (4, 7, 40, 100, 300, len(whole) // 2, len(whole) * 9 // 10):
            (tmp_path / name).write_bytes(whole[:length])
            assert re.match(f"Cannot read {name}: it is cut short.*again", complaint_about(page, tmp_path / name))


def test_other_damage_is_named_with_a_way_out(page, tmp_path):
    npy = save(tmp_path / "scan.npy", VOLUME).read_bytes()
    tiff = save(tmp_path / "scan.tif", VOLUME[0], compression="zlib").read_bytes()
    deflate, zstd = (b"\x03\x01\x03\x00\x01\x00\x00\x00" + code.to_bytes(2, "little") for code in (8, 50000))
    for name, content, cause in [
        ("data.tif", tiff[:-400] + bytes(400), "damaged.*again"),
        ("stream.tif", tiff[:-400] + b"\xff" * 400, "damaged.*again"),
        ("directory.tif", tiff[:10] + bytes(60) + tiff[70:], "damaged.*again"),
        ("zstd.tif", tiff.replace(deflate, zstd), "compression.*command line"),
        ("header.npy", npy[:10] + bytes(60) + npy[70:], "damaged.*again"),
        ("empty.tif", b"", "empty.*again"),
        ("letter.txt", b"MMXX was a year", "neither.*command line"),
    ]:
        (tmp_path / name).write_bytes(content)
        assert re.match(f"Cannot read {name}: .*{cause}", complaint_about(page, tmp_path / name))


def test_a_value_that_no_float_can_hold_is_refused_as_the_file_is_read(page, tmp_path):
    for value in (np.inf, -1e300):
        volume = VOLUME.astype(float)
        volume[1, 2, 3] = value
        assert re.search("infinite.*NaN", complaint_about(page, save(tmp_path / "scan.npy", volume)))


@pytest.mark.parametrize(
    ("field", "values", "message"),
    [
        ("iterations", ["-1", "0", "", "2.5", "1000001", "4294967297"], "whole number from 1 to 1,000,000"),
        ("weight", ["", "-1"], "0 or more"),
        ("memory", ["", "0", "-5", "1e30"], "from 1 to 65,536"),
    ],
    ids=["iterations", "weight", "memory"],
)
def test_a_bad_setting_is_named_with_what_it_may_be(page, field, values, message, tmp_path):
    drop(page, save(tmp_path / "scan.npy", VOLUME))
    good = page.input_value(f"#{field}")
    for value in values:
        enter(page, field, value)
        assert field in settled(page).lower() and message in settled(page) and page.is_disabled("#download")
        assert not re.search("NaN|4294967295", settled(page))
    enter(page, field, good)
    assert "exact solution" in settled(page) and page.is_enabled("#download")


def test_a_weight_that_is_out_of_all_proportion_names_the_voxel_as_the_page_counts(page, tmp_path):
    drop(page, save(tmp_path / "scan.npy", VOLUME))
    enter(page, "weight", "1e-300")
    assert re.fullmatch(r"The value .* at slice 1, row 1, column 1 .*use a larger weight.*\.", settled(page))


@pytest.mark.parametrize(
    ("file", "answer"),
    [
        ("stillvox_web_bg.wasm", {"status": 404}),
        ("stillvox_web_bg.wasm", {"body": "damaged", "content_type": "application/wasm"}),
        ("stillvox_web.js", {"status": 404}),
        ("main.js", {"status": 404}),
    ],
    ids=["no-module", "damaged-module", "no-bindings", "no-script"],
)
def test_a_page_that_does_not_load_says_so_and_keeps_saying_it(backend, tab, file, answer, tmp_path):
    tab.add_init_script(backend)
    tab.route(f"**/{file}", lambda route: route.fulfill(**answer))
    tab.goto("/", wait_until="networkidle")
    expect(tab.locator("#status")).to_contain_text("The page could not load", timeout=30_000)
    message = settled(tab)
    assert "Reload" in message and tab.is_disabled("#phantom")
    assert drop(tab, save(tmp_path / "scan.npy", VOLUME)) == message and not tab.inner_text("#complaint")
