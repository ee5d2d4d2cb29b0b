"""HDF5 files as old libraries and instruments' programs write them."""

import json
import struct
from pathlib import Path

import h5py
import nibabel
import nrrd
import numpy as np
import pytest
import zarr
from command import copy, info, noise, read, run
from numpy.testing import assert_allclose, assert_array_equal


def geometry(path, *options):
    said = info(path, *options)
    return said["axes"], said["spacing"], said["unit"]


def placement(path, *options):
    """The origin, and the step along each spatial axis, fastest first."""
    copy(path, "placed.nrrd", *options)
    header = nrrd.read_header("placed.nrrd")
    return header["space origin"], header["space directions"][:3]


def give_old_layout(path, name, version):
    """Gives a dataset a new object header, whose layout is as HDF5 wrote it before 1.6.3."""
    with h5py.File(path) as file:
        address, sides = h5py.h5o.get_info(file[name].id).addr, [*file[name].shape, file[name].dtype.itemsize]
    data = bytearray(Path(path).read_bytes())
    at, end, messages = address + 16, address + 16 + struct.unpack_from("<I", data, address + 8)[0], []
    while at < end:
        kind, size, flags = struct.unpack_from("<HHB", data, at)
        body, at = bytes(data[at + 8 : at + 8 + size]), at + 8 + size
        if kind == 8:
            dims = struct.pack(f"<{len(sides)}I", *sides)
            compact = dims + struct.pack("<I", struct.unpack_from("<H", body, 2)[0]) + body[4:]
            rest = [compact, body[2:10] + dims, body[3:]][body[1]]
            body = bytes([version, len(sides), body[1], 0, 0, 0, 0, 0]) + rest
            body += bytes(-len(body) % 8)
        if kind != 0:
            messages.append(struct.pack("<HHB3x", kind, len(body), flags) + body)
    data += bytes(-len(data) % 8)
    entry = data.index(struct.pack("<Q", address), data.index(b"SNOD"))
    struct.pack_into("<Q", data, entry, len(data))
    data += struct.pack("<BxHII4x", 1, len(messages), 1, sum(map(len, messages))) + b"".join(messages)
    struct.pack_into("<Q", data, 40, len(data))
    Path(path).write_bytes(data)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("layout", ["contiguous", "chunked", "gzip", "compact", "named type"])
def test_old_layouts(layout, version):
    data, compact = noise(5, 12, 16, dtype=">u2"), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    compact.set_layout(h5py.h5d.COMPACT)
    with h5py.File("in.h5", "w", libver="earliest") as file:
        file["type"] = data.dtype
        options = {
            "chunked": {"chunks": (2, 5, 7)},
            "gzip": {"chunks": (2, 5, 7), "compression": "gzip", "shuffle": True},
            "compact": {"dcpl": compact},
            "named type": {"dtype": file["type"]},
        }
        file.create_dataset("data", data=data, **options.get(layout, {}))
    give_old_layout("in.h5", "data", version)
    with h5py.File("in.h5") as file:
        assert_array_equal(file["data"], data)
    assert_array_equal(read("in.h5"), data)


@pytest.mark.parametrize("dtype", ["i2", ">i4", "u1", "i8", "f4", ">f8"])
def test_the_scale_offset_filter(dtype):
    data = (noise(5, 12, 16, top=200) * 1.0 - (0 if dtype == "u1" else 90.25)).astype(dtype)
    data[:2] = 7
    with h5py.File("in.h5", "w") as file:
        digits = 2 if data.dtype.kind == "f" else 0
        expected = file.create_dataset("data", data=data, chunks=(2, 5, 7), scaleoffset=digits, fillvalue=9)[...]
    assert_allclose(read("in.h5"), expected, atol=1e-4)


@pytest.mark.parametrize("is_filtered", [False, True])
@pytest.mark.parametrize(("name", "offset"), [("I16LE", 0), ("I32BE", 5), ("U16BE", 3), ("U16LE", 0)])
def test_integers_of_twelve_bits(name, offset, is_filtered):
    data = noise(5, 12, 16, dtype="int32") - (2000 if name[0] == "I" else 0)
    kind, options = getattr(h5py.h5t, f"STD_{name}").copy(), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    kind.set_precision(12)
    kind.set_offset(offset)
    if is_filtered:
        options.set_chunk((2, 5, 7))
        options.set_filter(h5py.h5z.FILTER_NBIT)
    with h5py.File("in.h5", "w") as file:
        if is_filtered:
            kind.commit(file.id, b"type")
        dataset = h5py.h5d.create(file.id, b"data", kind, h5py.h5s.create_simple(data.shape), options)
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, data)
    assert_array_equal(read("in.h5"), data)


def test_a_float_with_bits_of_its_own_is_named():
    kind = h5py.h5t.IEEE_F32LE.copy()
    kind.set_fields(26, 20, 6, 7, 13)
    with h5py.File("in.h5", "w") as file:
        h5py.h5d.create(file.id, b"data", kind, h5py.h5s.create_simple((4, 4)))
    assert "n-bit" in run("info", "in.h5", code=1).stderr


def test_packed_values_are_unpacked_once():
    data = noise(5, 12, 16, dtype="int16") - 2000
    data[0, 0, 0] = -32768
    attributes = {"scale_factor": [0.25], "add_offset": 100.5, "_FillValue": np.int16(-32768), "units": "K"}
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", data=data, chunks=(2, 5, 7)).attrs.update(attributes)
    expected = np.where(data == -32768, np.nan, data * 0.25 + 100.5).astype("f4")
    copy("in.h5", "out.h5", "--nan", "keep")
    with h5py.File("out.h5") as file:
        assert_array_equal(file["data"][...], expected, strict=True)
        assert set(attributes) & set(file["data"].attrs) == {"units"}
    assert_array_equal(read("in.h5", "--nan", "keep", "--region", "1:4,3:9,5:6"), expected[1:4, 3:9, 5:6])


def test_other_signs_of_packing():
    data = noise(5, 12, 16, top=65536)
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("unsigned", data=data.view("i2")).attrs["_Unsigned"] = "true"
        file.create_dataset("slope", data=data).attrs["RescaleSlope"] = 2.0
        file.create_dataset("several", data=data).attrs["scale_factor"] = [1.0, 2.0]
        plot = file.create_group("plot")
        plot.attrs.update(NX_class="NXdata", signal="counts")
        plot["counts"], plot["scaling_factor"], plot["offset"] = data, 0.5, 3.0
    assert_array_equal(read("in.h5", "--dataset", "unsigned"), data, strict=True)
    assert_array_equal(read("in.h5", "--dataset", "plot"), (data + 3.0) * 0.5)
    assert "`RescaleSlope` may mean" in copy("in.h5", "out.npy", "--dataset", "slope")
    assert "`scale_factor`" in copy("in.h5", "out.npy", "--dataset", "several", code=1)


def test_dimension_scales_give_axes_and_spacing():
    with h5py.File("in.h5", "w") as file:
        data = file.create_dataset("data", data=noise(3, 5, 12, 16))
        axes = [("time", 2, "s"), ("depth", 3, "mm"), ("row", 0.5, "mm"), ("column", 0.25, "mm")]
        for dimension, side, (name, step, unit) in zip(data.dims, data.shape, axes, strict=True):
            file.create_dataset(name, data=step * np.arange(side)).attrs["units"] = unit
            file[name].make_scale(name)
            dimension.attach_scale(file[name])
    assert geometry("in.h5") == ("TZYX", [None, 3, 0.5, 0.25], "mm")


def spell(node, **texts):
    """Imaris stores a text as a list of characters."""
    node.attrs.update({key: np.frombuffer(str(text).encode(), "S1") for key, text in texts.items()})


def test_imaris_has_times_channels_levels_and_padding():
    data = noise(2, 3, 6, 10, 14)
    with h5py.File("in.ims", "w") as file:
        for level, volume in enumerate([data, data[..., ::2, ::2]]):
            for time, channel in np.ndindex(2, 3):
                group = file.create_group(f"DataSet/ResolutionLevel {level}/TimePoint {time}/Channel {channel}")
                image = volume[time, channel]
                padded = np.pad(image, [(0, -side % 8) for side in image.shape])
                group.create_dataset("Data", data=padded, chunks=(4, 8, 8), compression="gzip")
                spell(group, **{f"ImageSize{axis}": side for axis, side in zip("ZYX", image.shape, strict=True)})
        extents = {"ExtMin0": 10, "ExtMax0": 17, "ExtMin1": -5, "ExtMax1": 0, "ExtMin2": 0, "ExtMax2": 12}
        spell(file.create_group("DataSetInfo/Image"), X=14, Y=10, Z=6, Unit="nm", **extents)
        spell(file.create_group("DataSetInfo/Channel 0"), Name="DAPI", Color="0 0 1", ColorRange="0 900")
        times = {"TimePoint1": "2020-02-29 23:59:58.500", "TimePoint2": "2020-03-01 00:00:01.000"}
        spell(file.create_group("DataSetInfo/TimeInfo"), **times)
    assert_array_equal(read("in.ims"), data)
    assert_array_equal(read("in.ims", "--region", "1:2,1:3,2:5,3:10,1:4"), data[1:, 1:, 2:5, 3:, 1:4])
    assert geometry("in.ims") == ("TCZYX", [None, None, 2, 0.5, 0.5], "nm")
    copy("in.ims", "out.h5")
    with h5py.File("out.h5") as file:
        assert_allclose(file["data"].attrs["origin"], [10.25, -4.75, 1])
        assert file["data"].attrs["frame_seconds"] == 2.5
    copy("in.ims", "out.ome.zarr")
    ome = zarr.open_group("out.ome.zarr").attrs["ome"]
    first = ome["omero"]["channels"][0]
    assert (first["label"], first["color"], first["window"]["end"]) == ("DAPI", "0000FF", 900)
    assert len(ome["multiscales"][0]["datasets"]) == 2
    one = ["--dataset", "DataSet/ResolutionLevel 1/TimePoint 1/Channel 2/Data"]
    assert_array_equal(read("in.ims", *one), data[1, 2, :, ::2, ::2])
    assert geometry("in.ims", *one) == ("ZYX", [2, 1, 1], "nm")


def spim_data(sizes, tiles):
    setups = "".join(
        f"<ViewSetup><id>{number}</id><voxelSize><unit>micron</unit><size>{sizes}</size></voxelSize>"
        f"<attributes><channel>{number}</channel><tile>{tile}</tile></attributes></ViewSetup>"
        for number, tile in enumerate(tiles)
    )
    return (
        '<?xml version="1.0"?><SpimData version="0.2"><SequenceDescription><ImageLoader format="bdv.hdf5">'
        f'<hdf5 type="relative">in.h5</hdf5></ImageLoader><ViewSetups>{setups}</ViewSetups></SequenceDescription>'
        '<ViewRegistrations><ViewRegistration timepoint="0" setup="0">'
        "<ViewTransform><affine>1 0 0 10 0 1 0 0 0 0 1 0</affine></ViewTransform>"
        "<ViewTransform><affine>1 0 0 0 0 1 0 0 0 0 4 0</affine></ViewTransform>"
        "</ViewRegistration></ViewRegistrations></SpimData>"
    )


def test_bigdataviewer_has_unsigned_samples_and_its_geometry_in_xml():
    data = noise(3, 2, 6, 10, 14, top=65536)
    with h5py.File("in.h5", "w") as file:
        for time, setup in np.ndindex(3, 2):
            for level, image in enumerate([data[time, setup], data[time, setup, :, ::2, ::2]]):
                file.create_dataset(f"t{time:05}/s{setup:02}/{level}/cells", data=image.view("i2"), chunks=(4, 4, 4))
        file["s00/resolutions"] = file["s01/resolutions"] = [[1.0, 1, 1], [2, 2, 1]]
    assert "in.xml" in copy("in.h5", "out.npy")
    Path("in.xml").write_text(spim_data("0.5 0.5 2", [0, 0]))
    for name in ["in.h5", "in.xml"]:
        assert_array_equal(read(name), data, strict=True)
        assert geometry(name) == ("TCZYX", [None, None, 2, 0.5, 0.5], "µm")
    one = ["--dataset", "t00002/s00/1/cells"]
    assert_array_equal(read("in.h5", *one), data[2, 0, :, ::2, ::2])
    origin, steps = placement("in.h5", *one)
    assert_allclose(origin, [5.25, 0.25, 0])
    assert_allclose(steps, np.diag([1, 1, 2]))

    Path("tiles.xml").write_text(spim_data("1 1 4", [0, 1]))
    assert "--dataset 's01'" in run("info", "tiles.xml", code=1).stderr
    assert_array_equal(read("tiles.xml", "--dataset", "s01"), data[:, 1])
    assert geometry("tiles.xml", "--dataset", "s01") == ("TZYX", [None, 4, 1, 1], "µm")


def test_cil_has_its_own_axes_and_packing():
    data = noise(2, 16, 12, 6)
    labels = {f"dim{axis}": name for axis, name in enumerate(["channel", "horizontal_x", "horizontal_y", "vertical"])}
    sizes = {"voxel_size_x": 0.25, "voxel_size_y": 0.5, "voxel_size_z": 2.0}
    with h5py.File("in.nxs", "w") as file:
        dataset = file.create_dataset("entry1/tomo_entry/data/data", data=data)
        dataset.attrs.update(data_type="ImageData", scale=4.0, offset=100.0, **labels, **sizes)
    copy("in.nxs", "out.nxs")
    for name in ["in.nxs", "out.nxs"]:
        assert_array_equal(read(name), (data - 100.0) / 4)
        assert geometry(name) == ("CXYZ", [None, 0.25, 0.5, 2], None)


@pytest.mark.parametrize("first", [0, 1])
def test_berkeley_emd(first):
    with h5py.File("in.emd", "w") as file:
        group = file.create_group("experiment/tomogram")
        group.attrs["emd_group_type"] = "array" if first == 0 else 1
        group["data"] = noise(5, 12, 16)
        axes = [("z", [0, 0.002], "[u_m]"), ("y", 0.5 * np.arange(12), "[n_m]"), ("x", [3, 3.25], "[n_m]")]
        for number, (name, values, unit) in enumerate(axes, first):
            group.create_dataset(f"dim{number}", data=values).attrs.update(name=np.bytes_(name), units=unit)
    assert_array_equal(read("in.emd"), noise(5, 12, 16))
    assert geometry("in.emd") == ("ZYX", pytest.approx([2, 0.5, 0.25]), "nm")


def test_velox_emd_has_its_frames_last():
    result = {"Detector": "HAADF", "PixelSize": {"width": "2e-10", "height": "4e-10"}}
    text = json.dumps({"BinaryResult": {**result, "PixelUnitX": "m", "PixelUnitY": "m"}}).encode().ljust(6000, b"\0")
    with h5py.File("in.emd", "w") as file:
        file["Data/Image/0a1b/Data"] = noise(12, 16, 5)
        file["Data/Image/0a1b/Metadata"] = np.tile(np.frombuffer(text, "u1"), (5, 1)).T
    assert_array_equal(read("in.emd"), noise(12, 16, 5))
    assert geometry("in.emd") == ("YXT", pytest.approx([0.4, 0.2, None]), "nm")


@pytest.mark.parametrize("place", ["data", "instrument/detector"])
def test_nxtomo_gives_only_its_projections(place):
    data, keys = noise(10, 12, 16), np.array([2, 1, 0, 0, 0, 1, 3, 0, 0, 2])
    with h5py.File("in.nxs", "w") as file:
        file.create_dataset("entry/instrument/detector/data", data=data, chunks=(3, 12, 16))
        file["entry/data/data"] = h5py.SoftLink("/entry/instrument/detector/data")
        file["entry/data"].attrs.update(NX_class="NXdata", signal="data")
        file[f"entry/{place}/image_key"] = keys
    assert "image_key lists 5 projections, 2 flat fields" in copy("in.nxs", "out.npy")
    assert_array_equal(read("in.nxs"), data[keys == 0])
    assert_array_equal(read("in.nxs", "--region", "2:4,:,3:5"), data[keys == 0][2:4, :, 3:5])
    assert "smoothed into each other" in copy("in.nxs", "out.npy", "--dataset", "entry/data/data")
    assert_array_equal(np.load("out.npy"), data)


@pytest.mark.parametrize("scaled_axes", [0, 1, 2])
def test_minc_is_what_nibabel_makes_of_it(scaled_axes):
    names, shape = ["time", "yspace", "zspace", "xspace"], (2, 5, 12, 16)
    cosines = {"xspace": [0.6, 0.8, 0], "yspace": [-0.8, 0.6, 0], "zspace": [0, 0, 1]}
    with h5py.File("in.mnc", "w") as file:
        for name, side, step in zip(names, shape, [3, 2, -0.5, 0.25], strict=True):
            dimension = file.create_dataset(f"minc-2.0/dimensions/{name}", data=0)
            dimension.attrs.update(length=side, step=step, start=side, spacing=np.bytes_("regular__"))
            dimension.attrs.update({"direction_cosines": cosines[name]} if name in cosines else {})
        group = file.create_group("minc-2.0/image/0")
        group["image"] = noise(*shape, dtype="int16")
        group["image"].attrs.update(dimorder=np.bytes_(",".join(names)), valid_range=[0.0, 4095])
        lows = np.arange(np.prod(shape[:scaled_axes])).reshape(shape[:scaled_axes]) - 50.0
        for name, values in [("image-min", lows), ("image-max", 500 + 7 * lows)]:
            group[name] = values
            group[name].attrs.update({"dimorder": np.bytes_(",".join(names[:scaled_axes]))} if scaled_axes else {})
    image = nibabel.load("in.mnc")
    assert_allclose(read("in.mnc"), image.get_fdata(), atol=1e-4)
    assert_allclose(read("in.mnc", "--region", "1:2,2:4,1:3,:"), image.get_fdata()[1:, 2:4, 1:3], atol=1e-4)
    assert geometry("in.mnc")[:2] == ("TYZX", [None, 2, 0.5, 0.25])
    origin, steps = placement("in.mnc")
    affine = np.diag([-1, -1, 1]) @ image.affine[:3]
    assert_allclose(origin, affine[:, 3])
    assert_allclose(steps, affine[:, 2::-1].T, atol=1e-9)


def test_a_voxel_size_that_is_not_understood_is_named():
    with h5py.File("in.h5", "w") as file:
        file["volume"], file["metadata/PixelSize"] = noise(5, 12, 16), 0.5
    assert "`metadata/PixelSize` may give the voxel size" in copy("in.h5", "out.npy")
