"""The TIFF dialects of Zeiss, MetaMorph and ScanImage, made by hand and checked with tifffile where it reads them."""

import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from command import copy, info, noise, read, run
from numpy.testing import assert_array_equal

BYTE, SHORT, LONG, RATIONAL = 1, 3, 4, 5


class Builder:
    """A little-endian TIFF, whose tags are each a type, a count, and a value or the place of one."""

    def __init__(self):
        self.bytes, self.link = bytearray(b"II*\0\0\0\0\0"), 4

    def add(self, data):
        at = len(self.bytes)
        self.bytes += data + b"\0" * (len(data) % 2)
        return at

    def longs(self, *numbers):
        return self.add(struct.pack(f"<{len(numbers)}I", *numbers))

    def page(self, height, width, offsets, more):
        count, length = len(offsets), 2 * height * width
        several = count > 1
        tags = {
            256: (LONG, 1, width),
            257: (LONG, 1, height),
            # LSM points to these even where two would fit in the entry.
            258: (SHORT, count, self.add(b"\x10\0" * count) if several else 16),
            262: (SHORT, 1, 1),
            273: (LONG, count, self.longs(*offsets) if several else offsets[0]),
            277: (SHORT, 1, count),
            279: (LONG, count, self.longs(*[length] * count) if several else length),
            284: (SHORT, 1, 2 if several else 1),
            **more,
        }
        table = b"".join(struct.pack("<HHII", tag, *tags[tag]) for tag in sorted(tags))
        at = self.add(struct.pack("<H", len(tags)) + table + bytes(4))
        struct.pack_into("<I", self.bytes, self.link, at)
        self.link = len(self.bytes) - 4


def lsm(array, scan_type=6, lzw=False, slices=None, stride=None):
    """The axes are positions and then TZCYX. With a `stride`, the pages lie that far apart in a sparse file."""
    positions, frames, depth, channels, height, width = array.shape
    file = Builder()
    names = b"".join(struct.pack("<I", 4) + b"Ch%d\0" % channel for channel in range(channels))
    colours = bytes([255, 0, 0, 0, 0, 255, 0, 0, 0, 0, 255, 0])[: 4 * channels]
    sizes = struct.pack("<6I", 40 + len(colours + names), channels, channels, 40, 40 + len(colours), 0)
    header = bytearray(512)
    struct.pack_into("<7I", header, 0, 0x0400494C, 512, width, height, slices or depth, channels, frames)
    struct.pack_into("<3d", header, 40, 2e-7, 3e-7, 1.5e-6)
    struct.pack_into("<H", header, 88, scan_type)
    struct.pack_into("<Id", header, 108, file.add(sizes + bytes(16) + colours + names), 2.5)
    struct.pack_into("<I", header, 264, positions if positions > 1 else 0)
    first, far = {34412: (BYTE, 512, file.add(header))}, {}
    for p, t, z in np.ndindex(array.shape[:3]):
        strips = [imagecodecs.lzw_encode(one.tobytes()) if lzw else one.tobytes() for one in array[p, t, z]]
        if stride:
            start = (1 + (t * positions + p) * depth + z) * stride
            far[start] = b"".join(strips)
            offsets = [(start + index * len(strips[0])) % 2**32 for index in range(channels)]
        else:
            offsets = [file.add(strip) for strip in strips]
        file.page(height, width, offsets, {254: (LONG, 1, 0), 259: (SHORT, 1, 5 if lzw else 1), **first})
        file.page(2, 2, [file.add(bytes(8))], {254: (LONG, 1, 1)})
        first = {}
    with Path("in.lsm").open("wb") as out:
        for at, data in {0: file.bytes, **far}.items():
            out.seek(at)
            out.write(data)


@pytest.mark.parametrize("lzw", [False, True])
@pytest.mark.parametrize("channels", [2, 3])
def test_lsm_with_channels(channels, lzw):
    array = noise(1, 2, 5, channels, 6, 7)
    lsm(array, lzw=lzw)
    assert_array_equal(tifffile.imread("in.lsm"), array[0])
    assert_array_equal(read("in.lsm"), array[0])
    assert (info("in.lsm")["axes"], info("in.lsm")["spacing"]) == ("TZCYX", [None, 1.5, None, 0.3, 0.2])
    copy("in.lsm", "out.tif")
    with tifffile.TiffFile("out.tif") as file:
        found = file.imagej_metadata
    assert (found["Labels"][:2], found["finterval"]) == (["Ch0", "Ch1"], 2.5)
    assert found["LUTs"][1][:, -1].tolist() == [0, 255, 0]


@pytest.mark.parametrize("stride", [None, 2**30 - 40], ids=["small", "over 4 GB"])
def test_lsm_with_positions(stride):
    array = noise(2, 2, 2, 2, 6, 7)
    lsm(array, stride=stride)
    assert "position 2" in run("info", "in.lsm", code=1).stderr
    assert_array_equal(read("in.lsm", "--dataset", "1"), array[1])
    Path("in.lsm").unlink()


def test_lsm_through_a_vertical_plane():
    lsm(noise(1, 3, 1, 1, 6, 7), scan_type=4, slices=6)
    assert (info("in.lsm")["axes"], info("in.lsm")["spacing"]) == ("TZX", [None, 1.5, 0.2])


@pytest.mark.parametrize(("distance", "axes", "spacing"), [(3, "ZYX", [1.5, 0.5, 0.25]), (0, "TYX", [None, 0.5, 0.25])])
def test_stk(distance, axes, spacing):
    array, file = noise(5, 6, 7), Builder()
    start = file.add(array.tobytes())
    unit = file.add(struct.pack("<I", 3) + b"um\0")
    settings = file.longs(3, 1, 4, file.longs(1, 4), 5, file.longs(1, 2), 6, unit)
    planes = file.longs(*[number for z in range(5) for number in [distance, 2, 2451545, 500 * z, 2451545, 0]])
    file.page(6, 7, [start], {33628: (LONG, 4, settings), 33629: (RATIONAL, 5, planes)})
    Path("in.stk").write_bytes(file.bytes)
    with tifffile.TiffFile("in.stk") as theirs:
        assert (theirs.series[0].axes, theirs.stk_metadata["XCalibration"]) == (axes, 0.25)
    assert_array_equal(read("in.stk"), array)
    assert (info("in.stk")["axes"], info("in.stk")["spacing"]) == (axes, spacing)


@pytest.mark.parametrize(
    ("shape", "axes", "spacing"),
    [
        ((1, 5, 1), "ZYX", [2, 0.5, 0.25]),
        ((5, 1, 1), "TYX", [None, 0.5, 0.25]),
        ((2, 3, 2), "TZCYX", [None, 2, None, 0.5, 0.25]),
    ],
)
def test_metaseries(shape, axes, spacing):
    array = noise(*shape, 6, 7)
    with tifffile.TiffWriter("in.tif") as file:
        for t, c, z in np.ndindex(shape[0], shape[2], shape[1]):
            properties = {
                "spatial-calibration-state": "on",
                "spatial-calibration-x": 0.25,
                "spatial-calibration-y": 0.5,
                "spatial-calibration-units": "um",
                "z-position": 100 - 2 * z,
                "acquisition-time-local": f"20200102 03:0{t}:{c}{z}.000",
                "_IllumSetting_": f"light {c}",
            }
            lines = "".join(f'<prop id="{key}" type="string" value="{value}"/>' for key, value in properties.items())
            description = f"<MetaData><PlaneInfo>{lines}</PlaneInfo></MetaData>"
            file.write(array[t, z, c], description=description, software="MetaSeries", metadata=None)
    assert_array_equal(read("in.tif"), array.squeeze())
    assert (info("in.tif")["axes"], info("in.tif")["spacing"]) == (axes, spacing)


def scanimage(pages, settings, first_frame=1):
    common = {"hChannels.channelSave": "[1;3]", "hRoiManager.imagingFovUm": "[-7 -3;7 -3;7 3;-7 3]"}
    software = "".join(f"SI.{key} = {value}\n" for key, value in {**common, **settings}.items())
    description = f"frameNumbers = {first_frame}\nframeNumberAcquisition = {first_frame}\n"
    tifffile.imwrite("in.tif", pages.reshape(-1, 6, 7), software=software, description=description, metadata=None)


def stack_settings(**settings):
    common = {"enable": "true", "actualNumSlices": 3, "actualStackZStepSize": 5}
    return {f"hStackManager.{key}": value for key, value in {**common, **settings}.items()}


def test_scanimage_time_series():
    array = noise(9, 2, 6, 7, dtype="int16")
    scanimage(array, stack_settings(enable="false", framesPerSlice="Inf"))
    assert_array_equal(read("in.tif"), array)
    assert (info("in.tif")["axes"], info("in.tif")["spacing"]) == ("TCYX", [None, None, 1, 2])


def test_scanimage_slow_stack():
    array = noise(3, 4, 2, 6, 7, dtype="int16")
    scanimage(array, {**stack_settings(stackMode="'slow'", framesPerSlice=8), "hScan2D.logAverageFactor": 2})
    assert_array_equal(read("in.tif"), array)
    assert (info("in.tif")["axes"], info("in.tif")["spacing"]) == ("ZTCYX", [5, None, None, 1, 2])
    twice = noise(2, 3, 4, 2, 6, 7, dtype="int16")
    scanimage(twice, stack_settings(stackMode="'slow'", framesPerSlice=4))
    assert_array_equal(read("in.tif"), twice.swapaxes(1, 2).reshape(8, 3, 2, 6, 7))


def test_scanimage_fast_volumes_lose_their_flyback():
    array = noise(5, 4, 2, 6, 7, dtype="int16")
    fast = stack_settings(stackMode="'fast'", framesPerSlice=1, numFramesPerVolume=3, numFramesPerVolumeWithFlyback=4)
    scanimage(array, fast)
    assert_array_equal(read("in.tif"), array[:, :3])
    assert info("in.tif")["axes"] == "TZCYX"
    # A later file of a recording starts and ends within a volume.
    scanimage(array.reshape(20, 2, 6, 7)[2:18], fast, first_frame=3)
    assert "left out" in copy("in.tif", "out.npy")
    assert_array_equal(np.load("out.npy"), array[1:4, :3])


def test_scanimage_3():
    array = noise(5, 2, 6, 7)
    settings = {"numberOfChannelsSave": 2, "numberOfZSlices": 5, "numberOfFrames": 1}
    description = "".join(f"state.acq.{key}={value}\r" for key, value in settings.items())
    tifffile.imwrite("in.tif", array, description=description, metadata=None)
    assert info("in.tif")["axes"] == "ZCYX"
    assert_array_equal(read("in.tif"), array)
