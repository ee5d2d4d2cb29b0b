"""h5py and zarr read what stillvox writes, and stillvox reads what they write.

STILLVOX_BIN names the binary.
"""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numcodecs
import numpy as np
import pytest
import zarr
from zarr import codecs

BINARY = Path(os.environ["STILLVOX_BIN"]).resolve()
TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
SHAPE = (9, 37, 45)
CHUNKS = (4, 16, 19)


def run(line: str) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "STILLVOX_DEVICE": "cpu"}
    return subprocess.run([BINARY, *line.split()], capture_output=True, text=True, env=environment, timeout=60)


def report(line: str) -> dict[str, Any]:
    ran = run(f"{line} --json")
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


def refusal(line: str) -> str:
    ran = run(line)
    assert ran.returncode in (1, 2), ran.stderr
    return ran.stderr


def copy(source: str, target: str, flags: str = "") -> None:
    report(f"denoise {source} {target} --weight 0 --force {flags}")


def assert_reads(source: str, expected: np.ndarray, flags: str = "") -> None:
    copy(source, "copy.npy", flags)
    np.testing.assert_array_equal(np.load("copy.npy"), expected.astype(expected.dtype.newbyteorder("=")), strict=True)


def geometry(source: str) -> tuple[str, list[float | None] | None, str | None]:
    info = report(f"info {source}")
    return info["axes"], info["spacing"], info["unit"]


def volume(dtype: str = "u2", shape: tuple[int, ...] = SHAPE) -> np.ndarray:
    """Noise, runs and repeats, so that a compressor uses each of its kinds of token."""
    values = np.random.default_rng(5).integers(0, 120, np.prod(shape))
    values[len(values) // 4 : len(values) // 2] = 7
    values[len(values) // 2 :] = np.resize(values[: len(values) // 5], len(values) - len(values) // 2)
    scale = {"u": 1 if np.dtype(dtype).itemsize == 1 else 259, "i": -1, "f": 0.37}[np.dtype(dtype).kind]
    return (values * scale).astype(dtype).reshape(shape)


@pytest.mark.parametrize("dtype", TYPES)
def test_peers_read_every_type(dtype: str) -> None:
    data = volume(dtype)
    np.save("in.npy", data)
    for name in ["out.h5", "out.zarr"]:
        copy("in.npy", name)
        assert_reads(name, data)
    with h5py.File("out.h5") as file:
        np.testing.assert_array_equal(file["data"][...], data, strict=True)
    np.testing.assert_array_equal(zarr.open_array("out.zarr")[...], data, strict=True)


def test_peers_read_geometry_and_it_comes_back() -> None:
    data = volume("f4", (2, 40, 70, 130))
    placement = {"origin": [5.0, -6.0, 7.5], "directions": [[0.0, 0.0, -1.0], [0.6, 0.8, 0.0], [0.8, -0.6, 0.0]]}
    attributes = {"spacing": [2.0, 0.5, 0.25], "spacing_unit": "mm", **placement}
    zarr.create_array("in.zarr", data=data, dimension_names=list("czyx"), attributes=attributes)
    for name in ["out.h5", "out.nxs", "out.zarr", "out.ome.zarr"]:
        copy("in.zarr", name)
        copy(name, "back.zarr")
        back = zarr.open_array("back.zarr")
        np.testing.assert_array_equal(back[...], data)
        assert back.metadata.dimension_names == tuple("czyx")
        found = dict(back.attrs)
        assert found.pop("stillvox_provenance")["input"] == name
        assert found == {**attributes, "spacing_unit": "millimeter" if "ome" in name else "mm"}

    # Opened for change, so that HDF5 has to extend our structures too.
    with h5py.File("out.h5", "r+") as file:
        found = file["data"]
        np.testing.assert_array_equal(found[...], data)
        assert [axis.label for axis in found.dims] == list("czyx")
        np.testing.assert_allclose(found.attrs["element_size_um"], [2000, 500, 250])
        assert {key: np.asarray(found.attrs[key]).tolist() for key in attributes} == attributes
        found.attrs["note"] = "seen"
        file["more"] = [1, 2]
    assert_reads("out.h5", data)

    with h5py.File("out.nxs") as file:
        entry = file[file.attrs["default"]]
        plot = entry[entry.attrs["default"]]
        assert (entry.attrs["NX_class"], plot.attrs["NX_class"]) == ("NXentry", "NXdata")
        np.testing.assert_array_equal(plot[plot.attrs["signal"]][...], data)
        assert list(plot.attrs["axes"]) == [".", "z", "y", "x"]
        np.testing.assert_array_equal(plot["x"][...], 5 + 0.25 * np.arange(130))
        assert (plot["x"].attrs["units"], plot.attrs["x_indices"]) == ("millimeter", 3)

    group = zarr.open_group("out.ome.zarr")
    (pyramid,) = group.attrs["ome"]["multiscales"]
    space = [{"name": name, "type": "space", "unit": "millimeter"} for name in "zyx"]
    assert pyramid["axes"] == [{"name": "c", "type": "channel"}, *space]
    (level,) = pyramid["datasets"]
    assert level["coordinateTransformations"] == [
        {"type": "scale", "scale": [1, 2, 0.5, 0.25]},
        {"type": "translation", "translation": [0, 7.5, -6, 5]},
    ]
    np.testing.assert_array_equal(group[level["path"]][...], data)


def test_the_time_step_comes_back() -> None:
    zarr.create_array("in.zarr", data=volume(), dimension_names=list("tyx"), attributes={"frame_seconds": 1.5})
    copy("in.zarr", "out.h5")
    copy("out.h5", "out.ome.zarr")
    (pyramid,) = zarr.open_group("out.ome.zarr").attrs["ome"]["multiscales"]
    assert pyramid["axes"][0] == {"name": "t", "type": "time", "unit": "second"}
    assert pyramid["datasets"][0]["coordinateTransformations"][0]["scale"] == [1.5, 1, 1]
    zarr.open_array("out.ome.zarr/0").attrs.clear()
    copy("out.ome.zarr", "back.zarr")
    assert zarr.open_array("back.zarr").attrs["frame_seconds"] == 1.5


HDF5_FILTERS = {
    "gzip": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "lzf": {"compression": "lzf"},
    "szip": {"compression": "szip"},
    "scaleoffset": {"scaleoffset": 0},
    "lz4": hdf5plugin.LZ4(nbytes=1000),
    "bzip2": hdf5plugin.BZip2(),
    "zstd": hdf5plugin.Zstd(),
    "blosc": hdf5plugin.Blosc(cname="blosclz"),
    **{f"bitshuffle-{name}": hdf5plugin.Bitshuffle(cname=name) for name in ["none", "lz4", "zstd"]},
    "bitshuffle-small": hdf5plugin.Bitshuffle(nelems=64),
}


@pytest.mark.parametrize("name", HDF5_FILTERS)
def test_hdf5_filters(name: str) -> None:
    # Where noise does not shrink, HDF5 skips an optional filter for that chunk.
    data = volume()
    data[:5, :, :23] = np.random.default_rng(1).integers(0, 60000, (5, 37, 23))
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", data=data, chunks=(5, 37, 23), **HDF5_FILTERS[name])
    assert_reads("in.h5", data)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize(
    ("chunks", "maxshape"),
    [
        (SHAPE, None),
        (CHUNKS, None),
        (CHUNKS, (20, 80, 99)),
        ((1, 3, 3), None),
        ((1, 3, 3), (None, 37, 45)),
        (CHUNKS, (12, None, 99)),
        ((1, 3, 3), (None, None, 45)),
    ],
)
def test_hdf5_chunk_indexes_with_holes(
    libver: str, compression: str | None, chunks: tuple[int, ...], maxshape: tuple[int | None, ...] | None
) -> None:
    with h5py.File("in.h5", "w", libver=libver, userblock_size=1024) as file:
        options = {"chunks": chunks, "maxshape": maxshape, "compression": compression, "fillvalue": 515 + 256}
        data = file.create_dataset("data", SHAPE, ">u2", **options)
        data[:3], data[8:, 20:] = volume()[:3], volume()[8:, 20:]
        expected = data[...]
    assert_reads("in.h5", expected)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_hdf5_layouts_and_links(libver: str) -> None:
    data = volume(">f4", (5, 8, 9))
    with h5py.File("other.h5", "w", libver=libver) as file:
        file.create_dataset("deep/data", data=data, chunks=(2, 4, 4), compression="gzip")
    with h5py.File("in.h5", "w", libver=libver, userblock_size=512) as file:
        file["contiguous"] = data
        compact, early = (h5py.h5p.create(h5py.h5p.DATASET_CREATE) for _ in range(2))
        compact.set_layout(h5py.h5d.COMPACT)
        early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        file.create_dataset("compact", data=data, dcpl=compact)
        file.create_dataset("implicit", data=data, chunks=(2, 4, 4), maxshape=(7, 20, 20), dcpl=early)
        file.create_dataset("unwritten", data.shape, data.dtype, fillvalue=2.5)
        file["soft"] = h5py.SoftLink("/contiguous")
        file["external"] = h5py.ExternalLink("other.h5", "/deep/data")
        file["moved"] = h5py.ExternalLink("/no/longer/here/other.h5", "/deep")
        file["lost"] = h5py.ExternalLink("lost.h5", "/data")
        file["loop"] = h5py.ExternalLink("in.h5", "/loop")
        file["dangling"] = h5py.SoftLink("/nowhere")
        file["up"] = file["/"]
        file["complex"] = data.astype("c8")
    for name in ["contiguous", "compact", "implicit", "soft", "external", "moved/data", "/moved", "up/up/soft"]:
        assert_reads("in.h5", data, f"--dataset {name}")
    assert_reads("in.h5", np.full_like(data, 2.5), "--dataset unwritten")
    assert "links to lost.h5" in refusal("info in.h5 --dataset lost")
    assert "not supported" in refusal("info in.h5 --dataset complex")
    for line in ["info in.h5", "info in.h5 --dataset typo"]:
        assert all(choice in refusal(line) for choice in ["--dataset", "'compact'  5×8×9", "'lost'  cannot be read"])


@pytest.mark.parametrize("libver", ["earliest", "v112", "latest"])
def test_hdf5_virtual_datasets(libver: str) -> None:
    with h5py.File("other.h5", "w") as file:
        file.create_dataset("frames", data=volume(), chunks=CHUNKS, compression="gzip")
    frames = h5py.VirtualSource("other.h5", "frames", SHAPE)
    with h5py.File("in.h5", "w", libver=libver) as file:
        file["image"] = volume("f4")[0] + 0.5
        layouts = {name: h5py.VirtualLayout((14, 37, 45), "u2") for name in ["stack", "nested", "strided", "circle"]}
        layouts["stack"][:9] = frames
        layouts["stack"][10] = h5py.VirtualSource(".", "image", SHAPE[1:])
        layouts["stack"][11:13, 5:25, :30] = frames[7:9, 10:30, 15:]
        layouts["nested"][1:] = h5py.VirtualSource(".", "stack", (14, 37, 45))[:13]
        layouts["strided"][::2] = frames[:7]
        layouts["circle"][...] = h5py.VirtualSource(".", "circle", (14, 37, 45))
        for name, layout in layouts.items():
            file.create_virtual_dataset(name, layout, fillvalue=3).attrs["element_size_um"] = [3, 2, 1]
        file["stack"].attrs.update({f"note{index}": "x" * 40 for index in range(5)})
    with h5py.File("in.h5") as file:
        expected = {name: file[name][...] for name in ["stack", "nested"]}
    for name, values in expected.items():
        assert_reads("in.h5", values, f"--dataset {name} --host-memory 1MiB")
    assert geometry("in.h5 --dataset stack") == ("ZYX", [3, 2, 1], "µm")
    assert "strided" in refusal("info in.h5 --dataset strided")
    assert "in a circle" in refusal("denoise in.h5 out.npy --weight 0 --dataset circle")
    os.remove("other.h5")
    assert "other.h5, which is missing" in refusal("info in.h5 --dataset stack")


@pytest.mark.parametrize("style", ["default", "signal", "old"])
def test_nexus_names_its_signal_and_axes(style: str) -> None:
    data = volume()
    with h5py.File("in.nxs", "w") as file:
        file["entry/instrument/dark"] = data // 2
        file["entry/instrument/frames"] = data
        plot = file.create_group("entry/plot")
        plot["counts"] = h5py.SoftLink("/entry/instrument/frames")
        for name, values, unit in [
            ("height", 3 - 0.002 * np.arange(9), "mm"),
            ("row", 0.5 * np.arange(38), "um"),
            ("column", 10 + 0.25 * np.arange(45, dtype="f4"), "um"),
        ]:
            plot.create_dataset(name, data=values).attrs["units"] = np.bytes_(unit)
        plot.attrs["NX_class"] = np.bytes_("NXdata")
        if style == "old":
            plot["counts"].attrs.update(signal=1, axes="height:row:column")
        else:
            plot.attrs.update(signal="counts", axes=["height", "row", "column"])
        if style == "default":
            file.attrs["default"], file["entry"].attrs["default"] = "entry", "plot"
            file["entry/instrument"].attrs["signal"] = "dark"
    assert_reads("in.nxs", data)
    assert geometry("in.nxs") == ("ZYX", pytest.approx([2, 0.5, 0.25]), "um")
    copy("in.nxs", "out.zarr")
    attributes = zarr.open_array("out.zarr").attrs
    assert attributes["origin"] == pytest.approx([10, 0.25, 3000])
    assert attributes["directions"] == [[0, 0, -1], [0, 1, 0], [1, 0, 0]]


TAGS = [{"key": "y", "resolution": 2}, {"key": "x", "resolution": 3}, {"key": "c", "resolution": 0}]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"element_size_um": np.float32([2, 0.5, 0.5])}, ("ZYX", [2, 0.5, 0.5], "µm")),
        ({"element_size_um": [0, 0.5, 0.5]}, ("ZYX", None, None)),
        ({"DIMENSION_LABELS": ["t", "y", "x"], "element_size_um": [1, 3, 4]}, ("TYX", [None, 3, 4], "µm")),
        ({"axistags": json.dumps({"axes": TAGS})}, ("YXC", [2, 3, None], None)),
        ({"axes": "cyx"}, ("CYX", None, None)),
        ({"resolution": [40, 4, 4], "units": "counts"}, ("ZYX", [40, 4, 4], None)),
    ],
)
def test_hdf5_conventions(attributes: dict[str, Any], expected: tuple[Any, ...]) -> None:
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("a/image", data=volume()).attrs.update(attributes)
        file["a/matrix"], file["a/times"], file["title"] = np.eye(4), np.arange(9000), "a scan"
    assert geometry("in.h5") == expected


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_hdf5_groups_of_many_members(libver: str) -> None:
    with h5py.File("in.h5", "w", libver=libver) as file:
        for index in range(200):
            file[f"motor{index}"] = [index, 1]
        file.create_dataset("image", data=volume()).attrs.update({f"note{index}": "x" for index in range(20)})
        file["image"].attrs["element_size_um"] = [3, 2, 1]
    assert geometry("in.h5") == ("ZYX", [3, 2, 1], "µm")


def test_what_hdf5_cannot_give_is_named() -> None:
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("zfp", data=volume("f4"), **hdf5plugin.Zfp(reversible=True))
        file.create_dataset("big", data=volume(shape=(40, 200, 200)), chunks=(40, 200, 200), compression="lzf")
        checked = file.create_dataset("checked", data=volume(), chunks=CHUNKS, fletcher32=True)
        offset = checked.id.get_chunk_info(3).byte_offset
    assert "filter 32013" in refusal("info in.h5 --dataset zfp")
    assert "--host-memory" in refusal("denoise in.h5 out.npy --weight 0 --dataset big --host-memory 4MiB")
    with open("in.h5", "r+b") as file:
        file.seek(offset)
        file.write(b"scratch")
    assert "checksum" in refusal("denoise in.h5 out.npy --weight 0 --dataset checked")
    os.truncate("in.h5", os.path.getsize("in.h5") - 1)
    assert "truncated" in refusal("info in.h5 --dataset big")


@pytest.mark.parametrize("shuffle", [0, 1, 2])
@pytest.mark.parametrize("name", ["blosclz", "lz4", "lz4hc", "zlib", "zstd"])
def test_blosc(name: str, shuffle: int) -> None:
    for dtype, chunks, level in [("f4", (23, 101, 67), 1), ("u1", (24, 100, 64), 9)]:
        data, compressor = volume(dtype, (24, 100, 64)), numcodecs.Blosc(name, level, shuffle)
        zarr.create_array("in.zarr", data=data, chunks=chunks, compressors=compressor, zarr_format=2, overwrite=True)
        assert_reads("in.zarr", data)


TRANSPOSE = codecs.TransposeCodec(order=(2, 0, 1))
INNER = codecs.ShardingCodec(chunk_shape=(2, 8, 19), codecs=[codecs.BytesCodec(), codecs.GzipCodec()])
ZARR_VARIANTS: dict[str, dict[str, Any]] = {
    "v2-plain": {"zarr_format": 2, "compressors": None, "dtype": ">u2", "order": "F"},
    "v2-zlib": {"zarr_format": 2, "compressors": numcodecs.Zlib(), "filters": numcodecs.Shuffle(2)},
    "v2-lz4": {"zarr_format": 2, "compressors": numcodecs.LZ4(), "filters": numcodecs.Delta("<u2")},
    "v2-gzip": {"zarr_format": 2, "compressors": numcodecs.GZip(), "dtype": "f2", "fill_value": -2.5},
    "v2-bz2": {"zarr_format": 2, "compressors": numcodecs.BZ2()},
    "v2-nested": {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    "v3-dotted": {
        "chunk_key_encoding": {"name": "default", "separator": "."},
        "dtype": "i8",
        "fill_value": -(2**62) - 1,
    },
    "v3-checked": {"compressors": [codecs.BloscCodec(), codecs.Crc32cCodec()], "filters": TRANSPOSE},
    "v3-big": {"serializer": codecs.BytesCodec(endian="big"), "compressors": codecs.GzipCodec()},
    "v3-shards": {"shards": (8, 32, 38), "filters": TRANSPOSE},
    "v3-index-first": {"shards": {"shape": (8, 16, 38), "index_location": "start"}},
    "v3-nested-shards": {
        "chunks": (8, 32, 38),
        "serializer": codecs.ShardingCodec(chunk_shape=CHUNKS, codecs=[INNER]),
        "compressors": None,
    },
}


@pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed` codec")
@pytest.mark.parametrize("name", ZARR_VARIANTS)
def test_zarr_variants_with_holes(name: str) -> None:
    options = {"chunks": CHUNKS, "dtype": "u2", "fill_value": 258, **ZARR_VARIANTS[name]}
    array = zarr.create_array("in.zarr", shape=SHAPE, **options)
    array[:3], array[8:, 20:] = volume()[:3], volume()[8:, 20:]
    assert_reads("in.zarr", np.asarray(array[...]))


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_groups_and_pyramids(version: int) -> None:
    data, root = volume(), zarr.create_group("in.zarr", zarr_format=version, attributes={"limit": float("nan")})
    pyramid = {
        "axes": [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"],
        "datasets": [
            {
                "path": f"s{level}",
                "coordinateTransformations": [
                    {"type": "scale", "scale": [3 << level, 1 << level, 1 << level]},
                    {"type": "translation", "translation": [1, 2, 3]},
                ],
            }
            for level in range(2)
        ],
        "coordinateTransformations": [{"type": "scale", "scale": [10, 10, 10]}],
    }
    multiscales = {"multiscales": [pyramid]}
    image = root.create_group("a/image", attributes=multiscales if version == 2 else {"ome": multiscales})
    image.create_array("s0", data=data)
    image.create_array("s1", data=data[::2, ::2, ::2])
    assert_reads("in.zarr", data)
    assert geometry("in.zarr") == ("ZYX", [30, 10, 10], "nanometer")
    copy("in.zarr", "out.zarr")
    assert zarr.open_array("out.zarr").attrs["origin"] == [30, 20, 10]
    for source in ["in.zarr/a/image/s1", "in.zarr --dataset a/image/s1"]:
        assert geometry(source) == ("ZYX", [60, 20, 20], "nanometer")

    root.create_array("mask", data=data > 900)
    assert all(choice in refusal("info in.zarr") for choice in ["'a/image/s0'  9×37×45", "'mask'  9×37×45"])
    assert_reads("in.zarr", data, "--dataset a/image")
    assert_reads("in.zarr/mask", (data > 900).astype("u1"))
    assert "never replaced" in refusal("denoise copy.npy in.zarr --weight 0 --force")


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize(("libver", "leaf"), [("earliest", b"TREE\x01\x00"), ("latest", b"BTLF")])
def test_a_deep_tree_of_chunks_is_searched_and_not_walked(libver: str, leaf: bytes, compression: str | None) -> None:
    volume = np.random.default_rng(1).integers(1, 255, (24, 40, 40), dtype="u1")
    volume[5:7] = 0
    with h5py.File("in.h5", "w", libver=libver) as file:
        layout = {"chunks": (1, 2, 2), "maxshape": (None, None, 40), "compression": compression}
        dataset = file.create_dataset("data", volume.shape, "u1", **layout)
        dataset[:5] = volume[:5]
        dataset[7:] = volume[7:]
    copy("in.h5", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), volume)

    # A walk through the whole tree for each chunk, which takes quadratic time, would meet this damage.
    before, _, after = Path("in.h5").read_bytes().rpartition(leaf)
    Path("in.h5").write_bytes(before + b"?" * len(leaf) + after)
    copy("in.h5", "out.npy", "--region 0:2,:,:")
    np.testing.assert_array_equal(np.load("out.npy"), volume[:2])
    assert "in.h5" in refusal("denoise in.h5 out.npy --weight 0 --force")
