"""Which files of a folder are its slices, bitmaps, VGStudio's pairs, and the formats that are refused by name."""

import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from command import copy, info, noise, read
from numpy.testing import assert_array_equal
from PIL import Image
from test_dicom import SERIES, save_series

STACK = noise(8, 5, 7, dtype="uint8")
LOGO = noise(3, 3, dtype="uint8")


def save_slices(pattern, stack=STACK):
    Path(pattern).parent.mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(stack):
        Image.fromarray(picture).save(pattern.format(number))


def bitmap(height, width, bits, coding, table, pixels):
    header = struct.pack("<IiiHHI20x", 40, width, height, 1, bits, coding)
    return b"BM" + struct.pack("<I4xI", 0, 54 + len(table)) + header + table + pixels


@pytest.mark.parametrize(("mode", "shown"), [("1", "L"), ("L", "L"), ("P", "RGB"), ("RGB", "RGB"), ("RGBA", "RGB")])
@pytest.mark.parametrize("width", [7, 8, 33])
def test_a_bitmap_is_what_pillow_shows(mode, shown, width):
    Image.fromarray(noise(5, width, 3, dtype="uint8") * 2).convert(mode).save("in.bmp")
    assert_array_equal(read("in.bmp"), Image.open("in.bmp").convert(shown))


GREYS = b"".join(bytes([255 - 9 * index] * 3 + [0]) for index in range(16))
BY_HAND = {
    "top down": bitmap(-2, 3, 8, 0, GREYS, bytes([1, 2, 3, 0, 4, 5, 6, 0])),
    "four bits": bitmap(2, 3, 4, 0, GREYS, bytes([0x12, 0x30, 0, 0, 0x45, 0xF0, 0, 0])),
    "runs": bitmap(2, 5, 8, 1, GREYS, bytes([2, 7, 0, 3, 1, 2, 3, 0, 0, 0, 5, 9, 0, 1])),
    "runs of four bits": bitmap(2, 7, 4, 2, GREYS, bytes([3, 0x78, 0, 4, 0x12, 0x34, 0, 0, 7, 0x9A, 0, 1])),
    "masks": bitmap(1, 2, 16, 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F), bytes([0x34, 0x92, 0xFF, 0x07])),
    "core": b"BM" + struct.pack("<I4xIIHHHH", 0, 26, 12, 1, 2, 1, 24) + bytes([1, 2, 3, 0, 4, 5, 6, 0]),
}


@pytest.mark.parametrize("kind", BY_HAND)
def test_rarer_bitmaps(kind):
    Path("in.bmp").write_bytes(BY_HAND[kind])
    assert_array_equal(read("in.bmp"), Image.open("in.bmp").convert("RGB" if kind in ["masks", "core"] else "L"))
    Path("in.bmp").write_bytes(BY_HAND[kind][:-3])
    assert "truncated" in copy("in.bmp", "out.npy", code=1)


@pytest.mark.parametrize("suffix", ["tif", "png", "BMP"])
@pytest.mark.parametrize("stray", ["bone_rec_spr.tif", "bone_rec_spr.bmp", "preview1.png", "photo.jpg"])
def test_a_preview_is_passed_over_and_named(suffix, stray):
    save_slices("in/bone_rec{:04}." + suffix)
    Image.fromarray(LOGO).save(f"in/{stray}")
    assert f"warning: passing over {stray}" in copy("in", "out.npy")
    assert_array_equal(np.load("out.npy"), STACK)


@pytest.mark.parametrize("pictures", [["logo.bmp"], ["logo.png", "cover.tif"], ["icon1.png", "icon2.png", "a.png"]])
def test_logos_do_not_hide_a_study(pictures):
    save_series(SERIES[:1], lambda t, z: {})
    for name in pictures:
        Image.fromarray(LOGO).save(name)
    Path("out").mkdir()
    assert "passing over" in copy(".", "out/out.npy")
    assert_array_equal(np.load("out/out.npy"), SERIES[0])


def test_a_stack_comes_before_a_study_in_its_subfolder():
    save_series(SERIES, lambda t, z: {}, list)
    save_slices("z{}.png")
    assert "passing over 12 DICOM files" in copy(".", "out.npy")
    assert_array_equal(np.load("out.npy"), STACK)
    assert_array_equal(read(".", "--dataset", "*.dcm"), SERIES)


@pytest.mark.parametrize(("projections", "code"), [(6, 1), (20, 0)])
def test_slices_beside_projections_can_be_chosen(projections, code):
    views = noise(projections, 4, 4)
    save_slices("in/bone{:04}.tif", views)
    save_slices("in/bone_rec{:04}.bmp")
    messages = copy("in", "out.npy", code=code)
    assert "8 .bmp files" in messages and "*.bmp" in messages
    for dataset, expected in [("*.bmp", STACK), ("bone_rec#", STACK), ("bone#.tif", views)]:
        assert_array_equal(read("in", "--dataset", dataset), expected)


@pytest.mark.parametrize("shape", [(2, 3), (40, 35)])
def test_names_with_two_counters_offer_both(shape):
    array = noise(*shape, 2, 2)
    Path("in").mkdir()
    for t, z in np.ndindex(shape):
        tifffile.imwrite(f"in/img_t{t:03}_z{z:03}.tif", array[t, z])
    messages = copy("in", "out.npy", code=1)
    assert "'img_t0_z#'" in messages and "'img_t#_z0'" in messages
    assert_array_equal(read("in", "--dataset", "img_t1_z#"), array[1])
    assert "count time points" in copy("in", "out.npy", "--dataset", "img_t#_z2")
    assert_array_equal(np.load("out.npy"), array[:, 2])


def test_a_logo_beside_a_volume_is_not_read_in_silence():
    save_slices("in/slices/z{}.tif")
    Image.fromarray(LOGO).save("in/logo.png")
    assert "only logo.png is read" in copy("in", "out.npy")


def test_a_folder_without_slices_says_what_it_has():
    save_slices("in/z{}.jpg")
    assert "z0.jpg: it is a JPEG picture" in copy("in", "out.npy", code=1)


VGI = """{{volume1}}
[representation]
size = 7 5 8
mirror = 0 0 0 0
datatype = {datatype}
bitsperelement = {bits}
[file1]
RegionOfInterestStart = 0 0 0
RegionOfInterestEnd = 6 4 7
SkipHeader = 12
FileFormat = raw
Size = 7 5 8
Name = D:\\scans\\part.vol
Datatype = {datatype}
BitsPerElement = {bits}
{{camera1}}
[geometry]
resolution = 1 1 1
{{volumeprimitive12}}
[geometry]
resolution = 0.25 0,5 2
scale = 1 1 1
unit = mm
[volume]
volume = volume1
"""


@pytest.mark.parametrize(
    ("datatype", "dtype"), [("unsigned integer", "<u2"), ("signed integer", "<i2"), ("float", "<f4")]
)
@pytest.mark.parametrize("stem", ["part", "renamed"])
def test_either_half_of_a_vgstudio_pair_opens_it(datatype, dtype, stem):
    array = STACK.astype(dtype)
    Path(f"{stem}.vgi").write_text(VGI.format(datatype=datatype, bits=8 * array.itemsize), newline="\r\n")
    # The voxels start as a gzip file would.
    Path(f"{stem}.vol").write_bytes(b"\x1f\x8b\x08".ljust(12) + array.tobytes())
    for name in [f"{stem}.vgi", f"{stem}.vol"]:
        assert "warning" not in copy(name, "out.nrrd")
        assert (info(name)["spacing"], info(name)["unit"], read(name).dtype) == ([2, 0.5, 0.25], "mm", array.dtype)
        assert_array_equal(read(name), array)


@pytest.mark.parametrize(
    ("old", "new", "word", "code"),
    [
        ("mirror = 0 0 0", "mirror = 0 0 1", "Mirror", 0),
        ("End = 6 4 7", "End = 6 4 3", "region of interest", 0),
        ("Size = 7 5 8", "Size = 7 5 4", "describes only", 0),
        ("= raw", "= tiff", "tiff files", 1),
        ("Datatype = unsigned integer", "Datatype = rgba", "rgba", 1),
    ],
)
def test_what_a_vgi_says_and_is_not_applied_is_named(old, new, word, code):
    Path("part.vgi").write_text(VGI.format(datatype="unsigned integer", bits=8).replace(old, new))
    Path("part.vol").write_bytes(bytes(12) + STACK.tobytes())
    assert word in copy("part.vol", "out.npy", code=code)


COMPOUND = bytes.fromhex("d0cf11e0a1b11ae1")


@pytest.mark.parametrize(
    ("name", "start", "words"),
    [
        ("a", b"ZISRAWFILE", ["CZI", "OME-TIFF"]),
        ("a.lif", b"\x70\0\0\0\x10\0\0\0\x2a", ["LIF", "OME-TIFF"]),
        ("a.dat", bytes.fromhex("dacebe0a"), ["ND2", "OME-TIFF"]),
        ("a.nd2", b"\0\0\0\x0cjP  ", ["ND2", "OME-TIFF"]),
        ("a.TXRM", COMPOUND, ["TXRM", "TIFF"]),
        ("a.oib", COMPOUND, ["OIB", "OME-TIFF"]),
        ("a.mat", b"MATLAB 5.0 MAT-file", ["MATLAB", "-v7.3"]),
        ("a.dm4", b"\0\0\0\4", ["DM4"]),
        ("a.PAR", b"# === DATA DESCRIPTION FILE", ["PAR/REC", "dcm2niix"]),
        ("a.rec", bytes(range(256)), ["PAR/REC", "dcm2niix"]),
        ("a.raw", b"\x70\0\0\0", ["--raw"]),
    ],
)
def test_a_format_that_is_not_read_is_named(name, start, words):
    Path(name).write_bytes(start.ljust(2000, b"\1"))
    messages = copy(name, "out.npy", code=1).replace(f" {name}:", "")
    assert all(word in messages for word in words), messages


def test_stores_that_are_not_read_are_named():
    with zipfile.ZipFile("a.zip", "w") as file:
        file.writestr("zarr.json", "{}")
    assert "zipped Zarr" in copy("a.zip", "out.npy", code=1)
    Path("store/s0").mkdir(parents=True)
    Path("store/attributes.json").write_text('{"n5": "2.0.0"}')
    Path("store/s0/attributes.json").write_text('{"blockSize": [4, 4]}')
    for name in ["store", "store/s0", "store/attributes.json"]:
        assert "N5" in copy(name, "out.npy", code=1)


def test_an_animated_png_says_that_it_is():
    first, *rest = map(Image.fromarray, STACK)
    first.save("in.png", save_all=True, append_images=rest)
    assert "animated PNG of 8 frames" in copy("in.png", "out.npy")
