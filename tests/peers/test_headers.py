"""What the header of an output keeps of its input's and records of its run, and MRC's kinds of samples."""

import struct
import sys
from pathlib import Path

import h5py
import mrcfile
import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from command import copy, info, noise, read, write
from numpy.testing import assert_allclose, assert_array_equal

IMOD_STAMP = 1146047817


def itk(name):
    return sitk.GetArrayFromImage(sitk.ReadImage(name))


def save_mrc(data, imod_flags=None, **fields):
    with mrcfile.new("in.mrc", data, overwrite=True) as file:
        file.voxel_size = 10
        for key, value in fields.items():
            file.header[key] = value
    if imod_flags is not None:
        with open("in.mrc", "r+b") as file:
            file.seek(152)
            file.write(struct.pack("<ii", IMOD_STAMP, imod_flags))


@pytest.mark.parametrize(
    ("dtype", "middle", "fields", "is_open"),
    [
        ("u1", 128, {"nversion": 0, "dmin": 118, "dmax": 137}, False),
        ("i1", 0, {"nversion": 0}, False),
        ("u1", 128, {"imod_flags": 0}, False),
        ("i1", 0, {"imod_flags": 1, "dmin": 0, "dmax": 255}, False),
        ("i1", 0, {"dmin": 0, "dmax": -1}, False),
        ("u1", 128, {"nversion": 0, "dmin": 0, "dmax": 0}, True),
        ("i1", 0, {"nversion": 0, "dmin": 0, "dmax": 0}, True),
        ("u1", 128, {"dmin": 118, "dmax": 137}, True),
        ("i1", 0, {"dmin": 0, "dmax": 255}, True),
        ("u2", 32768, {"nversion": 0, "dmin": 32758, "dmax": 32777}, True),
    ],
)
def test_the_sign_of_mrc_samples(dtype, middle, fields, is_open):
    data = (noise(4, 5, 6, dtype="int32", top=20) + middle - 10).astype(dtype)
    save_mrc(data.view(f"i{data.itemsize}"), **fields)
    messages = copy("in.mrc", "out.npy")
    assert_array_equal(np.load("out.npy"), data, strict=True)
    assert ("signed or unsigned" in messages) == is_open
    if is_open:
        other = read("in.mrc", "--raw", messages.split("--raw ")[1].split(")")[0].strip("'"))
        assert other.dtype != data.dtype
        assert other.tobytes() == data.tobytes()


@pytest.mark.parametrize(
    ("columns", "fields"),
    [
        (7, {"mode": 101, "nx": 7, "mx": 7, "cella": (70, 50, 40)}),
        (8, {"imod_flags": 16}),
        (8, {"label": [b"SerialEMCCD: Dose frac. image, scaled by 1.00  r/f 0  4 bits packed", *[b""] * 9]}),
    ],
)
def test_mrc_of_four_bits(columns, fields):
    data = noise(4, 5, 8, dtype="uint8", top=16)
    save_mrc((data[..., ::2] | data[..., 1::2] << 4).view("i1"), **fields)
    assert_array_equal(read("in.mrc"), data[..., :columns], strict=True)
    assert info("in.mrc")["spacing"] == [10, 10, 10]
    for start, end in [(1, 2), (1, 3), (3, 7), (2, 5)]:
        assert_array_equal(read("in.mrc", "--region", f"1:3,2:5,{start}:{end}"), data[1:3, 2:, start:end])
    copy("in.mrc", "out.mrc")
    assert_array_equal(read("out.mrc"), data[..., :columns])


@pytest.mark.parametrize("name", ["out.mrc", "out.mrc.gz"])
@pytest.mark.parametrize(("dtype", "offset"), [("int8", -60), ("uint8", 100), ("float16", 0), ("float32", 1e6)])
def test_mrc_has_true_statistics(name, dtype, offset):
    data = (noise(9, 50, 60, top=120) * 1.0 + offset).astype(dtype)
    write(data, name)
    assert mrcfile.validate(name)
    with mrcfile.open(name) as file:
        found = [file.header[key] for key in ["dmin", "dmax", "dmean", "rms"]]
    exact = data.astype(float)
    # The validator cannot work out the deviation of this many half floats, so it is marked as not known.
    assert_allclose(found, [exact.min(), exact.max(), exact.mean(), -1 if dtype == "float16" else exact.std()], 1e-6)


def test_mrc_statistics_leave_out_nan():
    write(np.float32([[1, np.nan], [3, 8]]), "out.mrc", "--nan", "keep")
    with mrcfile.open("out.mrc") as file:
        assert [file.header[key] for key in ["dmin", "dmax", "dmean"]] == [1, 8, 4]


def test_mrc_keeps_its_labels_and_its_extended_header():
    angles = np.arange(4, dtype="<i2") * 300
    save_mrc(noise(4, 5, 6, dtype="int8"), imod_flags=1, nxstart=3, origin=(1, 2, 3), ispg=0)
    with mrcfile.open("in.mrc", "r+") as file:
        file.set_extended_header(angles.view("V1"))
        file.header.exttyp = b"SERI"
        for label in ["Tilt axis angle = 85.3", "Patient: Doe^Jane"]:
            file.add_label(label)
        before = file.header.copy()
    copy("in.mrc", "once.mrc")
    copy("once.mrc", "out.mrc")
    assert mrcfile.validate("out.mrc")
    assert b"Doe" not in Path("out.mrc").read_bytes()
    assert Path("out.mrc").read_bytes().count(b"stillvox_provenance") == 1
    with mrcfile.open("out.mrc") as file:
        assert file.get_labels()[1] == "Tilt axis angle = 85.3"
        assert file.extended_header.tobytes() == angles.tobytes()
        assert_array_equal(file.data, noise(4, 5, 6, dtype="int8"))
        assert all(file.header[key] == before[key] for key in ["exttyp", "extra2", "nxstart", "origin", "ispg"])
    assert "extended header" in copy("in.mrc", "out.mrc", "--region", "1:3,:,:")
    assert_array_equal(mrcfile.read("out.mrc"), noise(4, 5, 6, dtype="int8")[1:3])


def test_a_crop_of_a_crystals_map_keeps_its_cell_and_its_symmetry():
    cell = {"ispg": 4, "mx": 40, "my": 12, "mz": 72, "cella": (17.93, 4.71, 33.03), "nxstart": -2}
    save_mrc(noise(4, 5, 6, dtype="float32"), **cell)
    symmetry = b"X,  Y,  Z".ljust(80) + b"-X,  Y+1/2,  -Z".ljust(80)
    with mrcfile.open("in.mrc", "r+") as file:
        file.set_extended_header(np.frombuffer(symmetry, "V1"))
    copy("in.mrc", "out.map", "--region", "1:3,:,3:6")
    with mrcfile.open("out.map") as file:
        assert (file.header.exttyp, file.extended_header.tobytes()) == (b"CCP4", symmetry)
        for key, value in {**cell, "nxstart": 1, "nzstart": 1}.items():
            assert_allclose(file.header[key].item(), value, rtol=1e-6)


def test_full_mrc_labels_make_room_for_the_record():
    save_mrc(noise(4, 5, 6), nlabl=10, label=[f"step {number}".encode() for number in range(10)])
    assert "labels" in copy("in.mrc", "out.mrc")
    assert mrcfile.validate("out.mrc")
    assert info("out.mrc")["provenance"]["input"] == "in.mrc"


SCANNER = np.array([[0, -2, 0, 5], [2, 0, 0, -7], [0, 0, -3, 9], [0, 0, 0, 1.0]])
TEMPLATE = np.array([[2.2, 0.1, 0, -90], [0, 1.9, 0, -126], [0, 0.3, 3, -72], [0, 0, 0, 1]])


@pytest.mark.parametrize("name", ["out.nii", "out.nii.gz", "out.hdr"])
@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_keeps_its_fields(kind, name):
    image = kind(noise(6, 5, 4, 3, dtype="int16"), None, kind.header_class(endianness=">"), dtype="int16")
    image.set_qform(SCANNER, "scanner")
    image.set_sform(TEMPLATE, "mni", update_affine=False)
    same = {"dim_info": 57, "slice_start": 1, "slice_end": 3, "slice_code": 3, "cal_min": -5, "cal_max": 900}
    same |= {"intent_code": 4, "intent_p1": 2, "intent_p2": 30, "intent_name": b"F", "descrip": b"TE=30;phase=1"}
    for key, value in {**same, "slice_duration": 500, "toffset": 250, "aux_file": b"Jane Doe"}.items():
        image.header[key] = value
    image.header.set_xyzt_units("mm", "msec")
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"Jane Doe"))
    kind(image.dataobj, None, image.header).to_filename("in.nii")
    for region, start in [([], [0, 0, 0]), (["--region", ":,:,1:4,2:6"], [2, 1, 0])]:
        copy("in.nii", name, *region)
        header, shift = nibabel.load(name).header, nibabel.affines.from_matvec(np.eye(3), start)
        assert {key: header[key] for key in same} == same
        assert (header["slice_duration"], header["toffset"], header.get_xyzt_units()[1]) == (0.5, 0.25, "sec")
        assert (header["qform_code"], header["sform_code"]) == (1, 4)
        assert_allclose(header.get_qform(), SCANNER @ shift, atol=1e-3)
        assert_allclose(header.get_sform(), TEMPLATE @ shift, atol=1e-4)
        assert b"Doe" not in header.binaryblock + b"".join(extension.content for extension in header.extensions)
    assert "slice timing" in copy("in.nii", name, "--region", ":,1:3,:,:")
    assert nibabel.load(name).header["slice_code"] == 0


def test_nifti_keeps_a_fourth_step_that_is_no_time_step():
    for shape, unit in [((6, 5, 4), "sec"), ((6, 5, 4, 3), "hz")]:
        image = nibabel.Nifti1Image(noise(*shape), np.eye(4))
        image.header["pixdim"][4] = 2.5
        image.header.set_xyzt_units("mm", unit)
        image.to_filename("in.nii")
        copy("in.nii", "out.nii")
        header = nibabel.load("out.nii").header
        assert (header["pixdim"][4], header.get_xyzt_units()) == (2.5, ("mm", unit))


@pytest.mark.parametrize("name", ["out.nrrd", "out.nhdr"])
@pytest.mark.parametrize("frame", [None, [[0, 1, 0], [1, 0, 0], [0, 0, 1]]])
def test_nrrd_keeps_a_diffusion_series(name, frame):
    same = {"modality": "DWMRI", "DWMRI_b-value": "1000", "DWMRI_gradient_0000": "0 0 0", "note": "a: b"}
    same |= {"DWMRI_gradient_0001": "1 0 0", "content": "dwi(3)", "kinds": ["space"] * 3 + ["list"]}
    same |= {"centerings": ["cell"] * 3 + ["???"], "labels": ["R", "A", "S", "gradient"], "sample units": "au"}
    header = {"space": "RAS", "space directions": [*np.eye(3), [np.nan] * 3], "thicknesses": [np.nan, np.nan, 3, 1]}
    header |= {"PatientName": "Doe", "0010|0030": "19700101"} | (
        {"measurement frame": np.array(frame)} if frame else {}
    )
    nrrd.write("in.nrrd", noise(6, 5, 4, 2), {**header, **same})
    copy("in.nrrd", name)
    values, found = nrrd.read(name)
    assert_array_equal(values, noise(6, 5, 4, 2))
    assert {key: found[key] for key in same} == same
    assert_array_equal(found["thicknesses"], header["thicknesses"])
    assert_array_equal(found["measurement frame"], np.array(frame or np.eye(3)) * [-1, -1, 1])
    assert not {"PatientName", "0010|0030"} & set(found)
    assert sitk.ReadImage(name).GetMetaData("DWMRI_b-value") == "1000"
    assert info(name)["axes"] == "TZYX"
    assert "cannot hold the fields" in copy("in.nrrd", name, "--region", "1:2,:,:,:")
    assert "DWMRI_gradient_0000" not in nrrd.read_header(name)


def test_metaimage_keeps_its_fields():
    same = ["Modality = MET_MOD_CT", "AnatomicalOrientation = RAI", "CenterOfRotation = 1 2 3", "kVp = 120"]
    lines = ["ObjectType = Image", "NDims = 3", "DimSize = 6 5 4", "ElementMax = 9", "PatientID = 4711", *same]
    text = "\n".join([*lines, "ElementType = MET_USHORT", "ElementDataFile = LOCAL\n"])
    Path("in.mha").write_bytes(text.encode() + noise(4, 5, 6, dtype="<u2").tobytes())
    copy("in.mha", "out.mhd")
    found = Path("out.mhd").read_text().splitlines()
    assert set(lines) - set(found) == {"ElementMax = 9", "PatientID = 4711"}
    assert_array_equal(itk("out.mhd"), noise(4, 5, 6))


@pytest.mark.parametrize(("name", "path"), [("out.h5", "data"), ("out.nxs", "entry/data/data")])
def test_hdf5_keeps_its_attributes(name, path):
    same = {"units": "counts", "energy": 25.5, "count": 2**60 + 1, "matrix": [[1, 2], [3, 4]], "log": "é\n" * 9000}
    same |= {"filters": ["Al", "Cu"], **{f"motor{number}": number for number in range(40)}}
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("scan/volume", data=noise(4, 5, 6)).attrs.update(same, PatientName="Doe", max=3)
        file.attrs["beamline"] = "I13"
    copy("in.h5", name)
    assert b"Doe" not in Path(name).read_bytes()
    with h5py.File(name) as file:
        assert {key: np.asarray(file[path].attrs[key]).tolist() for key in same} == same
        assert "max" not in file[path].attrs
        assert file.attrs["beamline"] == "I13"
        assert_array_equal(file[path], noise(4, 5, 6))


READERS = {
    **dict.fromkeys(["a.nrrd", "a.nhdr", "a.mha", "a.mhd", "a.nii", "a.nii.gz", "a.hdr"], itk),
    **dict.fromkeys(["a.mrc", "a.map.gz"], mrcfile.read),
    "a.h5": lambda name: h5py.File(name)["data"][...],
    "a.nxs": lambda name: h5py.File(name)["entry/data/data"][...],
}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such names")
@pytest.mark.parametrize("name", READERS)
def test_any_name_stays_text_in_the_record(name):
    lines = 'a\n\nElementDataFile = x\nsizes: 1\\n\\ "<é>" := ' + " " * 90 + ".npy"
    for source in [lines, "é" * 120 + ".npy"]:
        np.save(source, noise(4, 5, 6))
        messages = copy(source, name)
        assert_array_equal(READERS[name](name), noise(4, 5, 6))
        assert_array_equal(read(name), noise(4, 5, 6))
        recorded = info(name)["provenance"]["input"]
        if READERS[name] is mrcfile.read and "end of the input's name" in messages:
            assert source.startswith(recorded)
            assert mrcfile.validate(name)
        else:
            assert recorded == source


def test_the_record_in_nrrd_survives_a_copy_by_itk():
    np.save("é.npy", noise(4, 5, 6))
    copy("é.npy", "a.nrrd")
    sitk.WriteImage(sitk.ReadImage("a.nrrd"), "b.nrrd")
    assert info("b.nrrd")["provenance"] == info("a.nrrd")["provenance"]
