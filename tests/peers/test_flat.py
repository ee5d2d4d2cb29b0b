"""Each format's usual library reads what stillvox writes, and the reverse. STILLVOX_BIN names the binary."""

from pathlib import Path

import imagecodecs
import mrcfile
import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from command import copy, noise, read, write
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

SPACING, ORIGIN = (0.25, 0.5, 2.0), (10.5, -20.0, 3.0)
# Oblique and left-handed, with a column for each of x, y and z.
DIRECTION = np.array([[2, -1, -2], [2, 2, 1], [-1, 2, -2]]) / 3
LPS_AFFINE = np.block([[DIRECTION * SPACING, np.array(ORIGIN)[:, None]], [np.eye(4)[3]]])
RAS_AFFINE = np.diag([-1, -1, 1, 1]) @ LPS_AFFINE
ITK_NAMES = ["a.nrrd", "a.nhdr", "a.mha", "a.mhd", "a.nii", "a.nii.gz", "a.hdr"]
TYPES = "uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64".split()


def placed(array: np.ndarray) -> sitk.Image:
    image = sitk.GetImageFromArray(array)
    image.SetSpacing(SPACING)
    image.SetOrigin(ORIGIN)
    image.SetDirection(DIRECTION.ravel())
    return image


def assert_same(name: str, expected: sitk.Image) -> None:
    image = sitk.ReadImage(name)
    assert_array_equal(sitk.GetArrayFromImage(image), sitk.GetArrayFromImage(expected))
    for get in (sitk.Image.GetSpacing, sitk.Image.GetOrigin, sitk.Image.GetDirection):
        assert_allclose(get(image), get(expected), atol=1e-5)


@pytest.mark.parametrize("name", ITK_NAMES)
@pytest.mark.parametrize("kind", ["grey", "colour", "vector", "flat"])
def test_itk_geometry_survives_in_both_directions(name: str, kind: str) -> None:
    arrays = {"colour": noise(4, 5, 6, 3, dtype="uint8"), "vector": noise(4, 5, 6, 2, dtype="float32")}
    image = placed(arrays.get(kind, noise(4, 5, 6)))
    if kind == "flat":
        image = sitk.GetImageFromArray(noise(5, 6))
        image.SetSpacing(SPACING[:2])
        image.SetOrigin(ORIGIN[:2])
        image.SetDirection([0.6, -0.8, 0.8, 0.6])
    sitk.WriteImage(image, "in.mha")
    copy("in.mha", f"é {name}")
    assert_same(f"é {name}", image)
    sitk.WriteImage(image, name, useCompression=True)
    copy(name, "out.mha")
    assert_same("out.mha", image)


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_keeps_its_values(dtype: str) -> None:
    array = noise(3, 4, 5, dtype=dtype, top=2000)
    readers = {
        "a.nrrd": lambda name: nrrd.read(name, index_order="C")[0],
        "a.mha": lambda name: sitk.GetArrayFromImage(sitk.ReadImage(name)),
        "a.nii.gz": lambda name: np.asarray(nibabel.load(name).dataobj).T,
        "a.tif": tifffile.imread,
    }
    if array.itemsize <= 2 or dtype == "float32":
        readers["a.mrc"] = readers["a.map.gz"] = mrcfile.read
    for name, reader in readers.items():
        write(array, name)
        assert_array_equal(reader(name), array)
        assert reader(name).dtype == dtype or dtype in ("float16", "uint8")


@pytest.mark.parametrize("encoding", ["raw", "ascii", "gzip", "bzip2"])
def test_pynrrd(encoding: str) -> None:
    array = noise(2, 4, 5, 6, dtype=">i2" if encoding != "ascii" else "int16")
    directions = np.vstack([RAS_AFFINE[:3, :3].T, [np.nan] * 3])
    header = {"space": "RAS", "space directions": directions, "space origin": RAS_AFFINE[:3, 3]}
    nrrd.write("in.nrrd", array, {**header, "encoding": encoding, "space units": ["nm"] * 3}, index_order="C")
    copy("in.nrrd", "out.nhdr")
    values, header = nrrd.read("out.nhdr", index_order="C")
    assert_array_equal(values, array)
    assert (header["space"], header["space units"]) == ("left-posterior-superior", ["nm"] * 3)
    assert_allclose(header["space directions"][:3], LPS_AFFINE[:3, :3].T)
    assert_allclose(header["space origin"], ORIGIN)

    copy("in.nrrd", "out.nii")
    image = nibabel.load("out.nii")
    assert image.header.get_xyzt_units()[0] == "micron"
    assert_allclose(image.affine[:3], RAS_AFFINE[:3] / 1000, rtol=1e-6)


@pytest.mark.parametrize("form", ["qform", "sform"])
@pytest.mark.parametrize(
    ("kind", "name"),
    [(nibabel.Nifti1Image, "in.NII.GZ"), (nibabel.Nifti2Image, "in.nii.bz2"), (nibabel.Nifti1Pair, "in.img")],
)
def test_nibabel(kind: type, name: str, form: str) -> None:
    image = kind(noise(6, 5, 4, 3, 2, dtype="int16"), None, kind.header_class(endianness=">"), dtype="int16")
    getattr(image, f"set_{form}")(RAS_AFFINE, "mni")
    image.header.set_zooms((*SPACING, 1500, 1))
    image.header.set_xyzt_units("mm", "msec")
    image.header.set_slope_inter(12.5, -30000)
    image.to_filename(name)
    for output in ["out.nii.gz", "out.hdr"]:
        copy(name, output)
        ours = nibabel.load(output)
        assert_array_equal(ours.get_fdata(), nibabel.load(name).get_fdata())
        assert_allclose(ours.header.get_zooms()[:4], (*SPACING, 1.5), rtol=1e-6)
        assert ours.header.get_xyzt_units() == ("mm", "sec")
        for affine, code in (ours.get_qform(coded=True), ours.get_sform(coded=True)):
            assert_allclose(affine, RAS_AFFINE, atol=1e-5)
            assert code == 4


def test_nifti_has_time_and_channels_in_their_places_and_long_axes() -> None:
    array = noise(2, 4, 3, 5, 6)
    write(array, "a.nii.gz", "--axes", "TZCYX")
    assert_array_equal(nibabel.load("a.nii.gz").dataobj, array.transpose(4, 3, 1, 0, 2))
    write(noise(2, 40000), "long.nii")
    assert isinstance(nibabel.load("long.nii"), nibabel.Nifti2Image)
    assert_array_equal(nibabel.load("long.nii").dataobj, noise(2, 40000).T)


@pytest.mark.parametrize("shape", [(5, 6), (4, 5, 6), (2, 4, 5, 6)])
@pytest.mark.parametrize("dtype", ["int8", ">i2", "float16", ">f4"])
def test_mrcfile(shape: tuple[int, ...], dtype: str) -> None:
    array = noise(*shape, dtype=dtype)
    with mrcfile.new("in.mrc", array) as file:
        file.voxel_size = SPACING
        file.header.origin = ORIGIN
        file.set_extended_header(np.zeros(24, "V1"))
    copy("in.mrc", "out.mrc")
    assert mrcfile.validate("out.mrc")
    with mrcfile.open("out.mrc") as file:
        assert_array_equal(file.data, array)
        assert_allclose(file.voxel_size.item()[: len(shape)], SPACING[: len(shape)])
        assert file.header.origin.item() == ORIGIN


def test_a_crystallographic_map_keeps_its_axes_angles_and_start() -> None:
    words = {"mapc": 3, "mapr": 1, "maps": 2, "nxstart": -3, "nystart": 7, "nzstart": 1, "cellb": (80, 95, 110)}
    with mrcfile.new("in.map", noise(4, 5, 6, dtype="float32")) as file:
        file.voxel_size = SPACING
        for key, value in words.items():
            file.header[key] = value
    copy("in.map", "out.map")
    with mrcfile.open("out.map") as file:
        assert_array_equal(file.data, noise(4, 5, 6))
        assert_allclose(file.voxel_size.item(), SPACING)
        for key, value in words.items():
            assert_allclose(file.header[key].item(), value)


@pytest.mark.parametrize("axes", ["ZYX", "TZCYX", "CZYX", "ZYXS"])
@pytest.mark.parametrize("compression", ["zlib", "lzw"])
def test_ome_tiff(axes: str, compression: str) -> None:
    array = noise(*({"T": 2, "Z": 5, "C": 2, "Y": 6, "X": 7, "S": 3}[letter] for letter in axes))
    sizes = {f"PhysicalSize{letter}": size for letter, size in zip("XYZ", SPACING, strict=True)}
    tifffile.imwrite("in.ome.tif", array, metadata={"axes": axes, **sizes}, compression=compression)
    copy("in.ome.tif", "out.OME.tiff")
    with tifffile.TiffFile("out.OME.tiff") as file:
        assert (file.series[0].kind, file.series[0].axes) == ("ome", axes)
        assert_array_equal(file.asarray(), array)
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
    assert {key: pixels[key] for key in sizes} == sizes
    assert pixels["PhysicalSizeZUnit"] == "µm"


@pytest.mark.parametrize(("name", "dtype"), [("a.tif", "uint16"), ("a.tif", "int16"), ("a.ome.tif", "int16")])
def test_spacing_and_origin_pass_through_tiff(name: str, dtype: str) -> None:
    image = placed(noise(4, 5, 6, dtype=dtype))
    image.SetDirection(np.eye(3).ravel())
    sitk.WriteImage(image, "in.nii")
    copy("in.nii", name)
    copy(name, "out.mha")
    assert_same("out.mha", image)
    if dtype == "uint16":
        with tifffile.TiffFile(name) as file:
            assert (file.imagej_metadata["spacing"], file.imagej_metadata["unit"]) == (2, "mm")
            assert_allclose(file.pages[0].resolution, (4, 2))
        copy(name, "out.mrc")
        with mrcfile.open("out.mrc") as file:
            assert_allclose(file.voxel_size.item(), np.array(SPACING) * 1e7)


def test_an_imagej_stack_with_one_directory() -> None:
    tifffile.imwrite("in.tif", noise(4, 5, 6), imagej=True, truncate=True, byteorder=">", metadata={"axes": "ZYX"})
    assert_array_equal(read("in.tif"), noise(4, 5, 6))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "I;16"])
def test_pillow(mode: str) -> None:
    colour = Image.fromarray(noise(9, 11, 3, dtype="uint8"))
    image = Image.fromarray(noise(9, 11)) if mode == "I;16" else colour.convert(mode)
    image = colour.quantize(13) if mode == "P" else image
    image.save("in.PNG")
    copy("in.PNG", "out.png")
    assert_array_equal(Image.open("out.png"), image.convert("RGB") if mode == "P" else image)


def test_png_folders_and_deep_colour() -> None:
    array = noise(3, 5, 6, 3, top=65536)
    write(array, "out.png/", "--axes", "ZYXC")
    assert_array_equal([imagecodecs.imread(path) for path in sorted(Path("out.png").iterdir())], array)
    assert_array_equal(read("out.png"), array)


def dicom(array: np.ndarray, syntax: str = uid.ExplicitVRLittleEndian, **tags: object) -> pydicom.Dataset:
    """`array` has a frame for each of its first axis."""
    file = pydicom.Dataset()
    file.SOPClassUID, file.SeriesInstanceUID, file.SeriesNumber, file.Modality = uid.CTImageStorage, "1.2.3", 3, "CT"
    colour = "RGB" if array.ndim == 4 else "MONOCHROME2"
    file.set_pixel_data(array[0] if len(array) == 1 else array, colour, 12 if array.itemsize == 2 else 8)
    file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if syntax == uid.RLELossless:
        file.compress(syntax, encoding_plugin="pydicom")
    elif syntax == uid.ExplicitVRBigEndian:
        file.PixelData = array.byteswap().tobytes()
    file.file_meta.TransferSyntaxUID = syntax
    file.update(tags)
    return file


def save_slices(array: np.ndarray, steps: list[float], folder: str, **tags: object) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    for index, step in enumerate(steps):
        file = dicom(array[index : index + 1], PixelSpacing=[0.5, 0.25], InstanceNumber=index, **tags)
        file.ImagePositionPatient = [f"{part:.8f}" for part in ORIGIN - DIRECTION[:, 2] * 2 * step]
        file.ImageOrientationPatient = [f"{part:.8f}" for part in DIRECTION.T[:2].ravel()]
        file.save_as(f"{folder}/IM{index * 7 % 11}", enforce_file_format=True)


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
    ],
)
def test_a_dicom_series_is_what_itk_makes_of_it(syntax: str) -> None:
    array = noise(5, 6, 8, dtype="int16") - 2000
    # ITK gets a plain copy, because it cannot decode all of these.
    for folder, coding in [("study/series", syntax), ("plain", uid.ExplicitVRLittleEndian)]:
        save_slices(array, [3, 0, 4, 1, 2], folder, syntax=coding, RescaleSlope=20, RescaleIntercept=-1024)
    Path("study/series/notes.txt").write_text("notes")
    copy("study", "out.nii.gz")
    expected = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames("plain"))
    assert_array_equal(sitk.GetArrayFromImage(expected), array[[1, 3, 4, 0, 2]] * 20.0 - 1024)
    assert_same("out.nii.gz", expected)


def test_dicom_choices_gaps_and_time_points() -> None:
    array = noise(4, 6, 7)
    save_slices(array, [0, 1, 2, 4], "study/a", SeriesDescription="Head")
    save_slices(array, [0, 1, 0, 1], "study/b", SeriesInstanceUID="1.2.4", SeriesNumber=10)
    assert "--dataset '3'  4×6×7 Head" in copy("study", "out.npy", code=1)
    assert "uneven, from 2.000 to 4.000 mm (after slice 3)" in copy("study", "out.npy", "--dataset", "3")
    assert_array_equal(read("study", "--dataset", "10"), array.reshape(2, 2, 6, 7))
    Path("study/b/IM0").unlink()
    assert "some are missing" in copy("study/b", "out.npy", code=1)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.RLELossless])
def test_enhanced_dicom_has_a_position_and_a_slope_for_each_frame(syntax: str) -> None:
    def item(**tags: object) -> list[pydicom.Dataset]:
        one = pydicom.Dataset()
        one.update(tags)
        return [one]

    array = noise(3, 6, 7)
    file = dicom(array, syntax)
    file.SharedFunctionalGroupsSequence = item(
        PixelMeasuresSequence=item(PixelSpacing=[0.5, 0.25]),
        PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
    )
    file.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, 2 * z]),
            PixelValueTransformationSequence=item(RescaleSlope=z + 0.5, RescaleIntercept=0),
        )[0]
        for z in (2, 1, 0)
    ]
    file.save_as("in.dcm", enforce_file_format=True)
    copy("in.dcm", "out.mha")
    expected = sitk.GetImageFromArray(array[::-1] * np.array([0.5, 1.5, 2.5])[:, None, None])
    expected.SetSpacing(SPACING)
    assert_same("out.mha", expected)


@pytest.mark.parametrize("predictor", range(1, 8))
def test_lossless_jpeg(predictor: int) -> None:
    array = noise(2, 9, 11) if predictor % 2 else noise(2, 9, 11, 3, dtype="uint8")
    options = {"bitspersample": 12} if predictor % 2 else {"colorspace": "RGB", "outcolorspace": "RGB"}
    frames = [imagecodecs.jpeg8_encode(frame, lossless=True, predictor=predictor, **options) for frame in array]
    file = dicom(array, uid.JPEGLossless, PixelData=encapsulate(frames, fragments_per_frame=2, has_bot=False))
    file.save_as("in.dcm", enforce_file_format=True)
    assert_array_equal(read("in.dcm"), array)
    file.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    file.save_as("in.dcm", enforce_file_format=True)
    assert "lossy JPEG" in copy("in.dcm", "out.npy", code=1)


@pytest.mark.parametrize("syntax", [uid.JPEGLSLossless, uid.JPEG2000Lossless])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16"])
def test_jpeg_ls_and_jpeg_2000(syntax: str, dtype: str) -> None:
    array = noise(2, 40, 50, dtype=dtype) - (2000 if dtype == "int16" else 0)
    if syntax == uid.JPEGLSLossless:
        frames = [imagecodecs.jpegls_encode(frame.view(f"u{frame.itemsize}")) for frame in array]
    else:
        frames = [imagecodecs.jpeg2k_encode(frame, codecformat="j2k", reversible=True) for frame in array]
    file = dicom(array, syntax, PixelData=encapsulate(frames, fragments_per_frame=2))
    file.save_as("in.dcm", enforce_file_format=True)
    assert_array_equal(read("in.dcm"), array)
