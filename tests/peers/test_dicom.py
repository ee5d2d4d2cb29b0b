"""DICOM's ways to order frames, to place them and to give their values, in files that pydicom writes."""

import gzip
import itertools
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from command import copy, info, noise, read
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid
from pydicom.pixels import apply_modality_lut

AXIAL = [1, 0, 0, 0, 1, 0]
SERIES = noise(3, 4, 6, 8)
SYNTAXES = [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian]


def item(**tags):
    one = pydicom.Dataset()
    one.update(tags)
    return one


def save(path, array, syntax=uid.ExplicitVRLittleEndian, **tags):
    file = item(SOPClassUID=uid.MRImageStorage, SeriesInstanceUID="1.2.3", SeriesNumber=3, PixelSpacing=[0.5, 0.25])
    file.set_pixel_data(array, "MONOCHROME2", 16)
    file.update(tags)
    file.file_meta.TransferSyntaxUID = syntax
    Path(path).parent.mkdir(exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return file


def shuffled(items):
    items = list(items)
    return [items[index] for index in np.random.default_rng(2).permutation(len(items))]


def save_series(array, tags, arrange=shuffled):
    """`tags` gives those of a volume's slice, and `arrange` the order in which the images are numbered."""
    for number, (volume, z) in enumerate(arrange(np.ndindex(array.shape[:2]))):
        own = {"ImagePositionPatient": [0, 0, 2 * z], "ImageOrientationPatient": AXIAL, **tags(volume, z)}
        save(f"in/{number}.dcm", array[volume, z], InstanceNumber=number + 1, **own)


def nifti_seconds(source):
    copy(source, "out.nii")
    header = nibabel.load("out.nii").header
    return header["pixdim"][4] if header.get_xyzt_units()[1] == "sec" else None


ORDERS = {
    "TemporalPositionIdentifier": lambda t, z: t + 9,
    "AcquisitionNumber": lambda t, z: t + 9,
    "TriggerTime": lambda t, z: 45.5 * t + z,
    "AcquisitionTime": lambda t, z: ["235957", "235959.5", "000002"][t],
    "AcquisitionDateTime": lambda t, z: ["20240229235959", "20240301000001", "20240301000003"][t],
    "ContentTime": lambda t, z: f"10{t:02}{z:02}",
    "FrameReferenceTime": lambda t, z: 6e4 * t,
    "ImageIndex": lambda t, z: 4 * t + z + 1,
    "EchoNumbers": lambda t, z: t + 1,
    "EchoTime": lambda t, z: 4.5 * (t + 1),
    "NominalPercentageOfCardiacPhase": lambda t, z: 30.0 * t,
}


@pytest.mark.parametrize("keyword", ORDERS)
def test_a_tag_orders_volumes_whatever_the_instance_numbers(keyword):
    save_series(SERIES, lambda t, z: {keyword: ORDERS[keyword](t, z)})
    assert_array_equal(read("in"), SERIES)


@pytest.mark.parametrize("keyword", ["InversionTime", "FlipAngle", "DiffusionBValue"])
def test_no_volume_mixes_contrasts(keyword):
    save_series(SERIES, lambda t, z: {keyword: 10.0 * t})
    assert sorted(volume.tobytes() for volume in read("in")) == sorted(volume.tobytes() for volume in SERIES)


def test_echoes_within_time_points_stay_together_and_can_be_chosen():
    array = noise(6, 4, 6, 8)
    save_series(array, lambda t, z: {"TemporalPositionIdentifier": t // 2 + 1, "EchoNumbers": t % 2 + 1})
    assert_array_equal(read("in"), array)
    assert_array_equal(read("in", "--dataset", "3:echo2"), array[1::2])


@pytest.mark.parametrize(
    ("keyword", "values"), [("EchoNumbers", [1, 2]), ("AcquisitionNumber", [1, 2]), ("ImageType", ["M", "P"])]
)
def test_numbers_that_go_through_time_twice_keep_their_order(keyword, values):
    array = noise(6, 4, 6, 8)
    save_series(array, lambda t, z: {"TemporalPositionIdentifier": t % 3 + 1, keyword: values[t // 3]}, list)
    assert_array_equal(read("in"), array)


def test_positions_with_different_time_points_get_a_warning():
    save_series(SERIES, lambda t, z: {"TemporalPositionIdentifier": t + (z == 2)})
    assert "a volume may mix several" in copy("in", "out.npy")


FRAME_ORDERS = {
    "index": lambda t, z: {"FrameContentSequence": [item(TemporalPositionIndex=t + 1)]},
    "dimensions": lambda t, z: {"FrameContentSequence": [item(DimensionIndexValues=[1, z + 1, t + 1])]},
    "clock": lambda t, z: {"FrameContentSequence": [item(FrameAcquisitionDateTime=f"202401011200{t}{z}.5+0100")]},
    "echo": lambda t, z: {"MREchoSequence": [item(EffectiveEchoTime=5.0 * t)]},
    "heart": lambda t, z: {"CardiacSynchronizationSequence": [item(NominalCardiacTriggerDelayTime=40.0 * t)]},
    "breath": lambda t, z: {"RespiratorySynchronizationSequence": [item(NominalPercentageOfRespiratoryPhase=t * 9.0)]},
    "offset": lambda t, z: {"TemporalPositionSequence": [item(TemporalPositionTimeOffset=0.5 * t)]},
}


@pytest.mark.parametrize("syntax", SYNTAXES[:2])
@pytest.mark.parametrize("order", FRAME_ORDERS)
def test_enhanced_frames_are_ordered_by_their_own_groups(order, syntax):
    places = shuffled(np.ndindex(3, 4))
    timing = [item(RepetitionTime=1500)]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=AXIAL)], MRTimingAndRelatedParametersSequence=timing
    )
    frames = [
        item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 2 * z])], **FRAME_ORDERS[order](t, z))
        for t, z in places
    ]
    array = np.array([SERIES[place] for place in places])
    save("in.dcm", array, syntax, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=frames)
    assert_array_equal(read("in.dcm"), SERIES)
    seconds = {"clock": 10, "echo": None, "heart": pytest.approx(0.04), "offset": 0.5}.get(order, 1.5)
    assert nifti_seconds("in.dcm") == seconds


@pytest.mark.parametrize(
    ("tags", "seconds"),
    [
        (lambda t, z: {"RepetitionTime": 800}, 0.8),
        (lambda t, z: {"RepetitionTime": 2500, "AcquisitionTime": f"1200{int(2.5 * t):02}"}, 2.5),
        (lambda t, z: {"RepetitionTime": 4, "AcquisitionTime": f"1200{7.25 * t:05.2f}"}, 7.25),
        (lambda t, z: {"RepetitionTime": 4, "TriggerTime": 30 * t}, 0.03),
        (lambda t, z: {"RepetitionTime": 4}, None),
        (lambda t, z: {"RepetitionTime": 2000, "EchoTime": 10 + t}, None),
        (lambda t, z: {"FrameReferenceTime": [0, 1e4, 6e4][t]}, None),
    ],
)
def test_the_time_step_is_that_between_volumes(tags, seconds):
    save_series(SERIES, tags, list)
    assert nifti_seconds("in") == (seconds and pytest.approx(seconds))


@pytest.mark.parametrize("error", [2e-4, 1e-3, 0.01, 0.05])
def test_positions_that_differ_by_rounding_are_the_same(error):
    save_series(SERIES, lambda t, z: {"ImagePositionPatient": [0, 0, round(2 * z + error * ((t + z) % 3), 5)]}, list)
    assert "warning" not in copy("in", "out.nrrd")
    assert_array_equal(read("in"), SERIES)
    assert info("in")["spacing"] == [None, pytest.approx(2, abs=error), 0.5, 0.25]


def test_thin_slices_are_not_taken_for_rounding():
    tags = {"PixelSpacing": [0.002, 0.002]}
    save_series(SERIES[:1], lambda t, z: {"ImagePositionPatient": [0, 0, z / 500], **tags})
    assert (info("in")["axes"], info("in")["spacing"]) == ("ZYX", pytest.approx([0.002] * 3))


@pytest.mark.parametrize("start", [4, 4.5])
@pytest.mark.parametrize("keyword", ["AcquisitionNumber", "AcquisitionTime"])
def test_acquisitions_that_overlap_must_be_chosen(start, keyword):
    values, name = ([1, 2], "3:acquisition2") if keyword == "AcquisitionNumber" else (["1200", "1205"], "3:time2")
    save_series(SERIES[:2], lambda t, z: {keyword: values[t], "ImagePositionPatient": [0, 0, 2 * z + start * t]})
    assert f"--dataset '{name}'  4×6×8, from {start:.2f} to" in copy("in", "out.npy", code=1)
    assert_array_equal(read("in", "--dataset", name), SERIES[1])


def test_acquisitions_that_follow_each_other_are_one_volume():
    save_series(SERIES, lambda t, z: {"AcquisitionNumber": t + 1, "ImagePositionPatient": [0, 0, 2 * z + 8 * t]})
    assert_array_equal(read("in"), SERIES.reshape(12, 6, 8))


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize(("dtype", "first"), [("uint16", 100), ("int16", -300)])
def test_a_modality_table_is_applied_as_pydicom_does(syntax, dtype, first):
    array, table = (noise(3, 6, 8, top=900) + np.array(first - 100)).astype(dtype), pydicom.Dataset()
    table.add_new("LUTDescriptor", "SS" if first < 0 else "US", [600, first, 16])
    table.add_new("LUTData", "OW", noise(600, top=65536).astype("<u2").tobytes())
    expected = apply_modality_lut(array, save("in.dcm", array, syntax, ModalityLUTSequence=[table]))
    assert read("in.dcm").dtype == expected.dtype
    assert_array_equal(read("in.dcm"), expected)
    table.LUTData = table.LUTData[:100]
    save("in.dcm", array, syntax, ModalityLUTSequence=[table])
    assert "ModalityLUTSequence" in copy("in.dcm", "out.npy", code=1)


@pytest.mark.parametrize("stored", ["u1", "<u2"])
def test_a_table_of_eight_bits_may_be_packed_or_not(stored):
    array, entries, table = noise(6, 8, top=50), noise(50, top=256), pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [50, 0, 8])
    table.add_new("LUTData", "OW", entries.astype(stored).tobytes())
    save("in.dcm", array, ModalityLUTSequence=[table])
    assert_array_equal(read("in.dcm"), entries[array])


@pytest.mark.parametrize(
    ("tags", "word"),
    [
        ({"PhotometricInterpretation": "MONOCHROME1"}, "MONOCHROME1"),
        ({"PresentationLUTShape": "INVERSE"}, "INVERSE"),
        ({"RealWorldValueMappingSequence": [item(RealWorldValueSlope=2.0)]}, "RealWorldValueMappingSequence"),
        ({"ImageType": ["ORIGINAL", "MOSAIC"]}, "mosaic"),
    ],
)
def test_what_is_not_applied_is_named(tags, word):
    save("in.dcm", SERIES[0, 0], **tags)
    assert word in copy("in.dcm", "out.npy")
    assert_array_equal(np.load("out.npy"), SERIES[0, 0])


def save_spect(array, step, **tags):
    detector = item(ImagePositionPatient=[-30, 20, 100], ImageOrientationPatient=[0, 1, 0, 0, 0, -1])
    tags = {"SOPClassUID": uid.NuclearMedicineImageStorage, "Modality": "NM", **tags}
    save("in.dcm", array, SpacingBetweenSlices=step, DetectorInformationSequence=[detector], **tags)


@pytest.mark.parametrize("step", [3, -3])
def test_spect_lies_where_itk_puts_it(step):
    save_spect(SERIES[0], step, SliceVector=[1, 2, 3, 4])
    assert "warning" not in copy("in.dcm", "out.nrrd")
    ours, theirs = sitk.ReadImage("out.nrrd"), sitk.ReadImage("in.dcm")
    assert_array_equal(sitk.GetArrayFromImage(ours), sitk.GetArrayFromImage(theirs))
    for corner in [(0, 0, 0), (7, 5, 3)]:
        assert_allclose(ours.TransformIndexToPhysicalPoint(corner), theirs.TransformIndexToPhysicalPoint(corner))


def test_gated_spect_is_ordered_by_its_vectors():
    places = shuffled(np.ndindex(3, 4))
    slots, slices = (np.array(places).T + 1).tolist()
    save_spect(np.array([SERIES[place] for place in places]), -3, TimeSlotVector=slots, SliceVector=slices)
    assert_array_equal(read("in.dcm"), SERIES)
    assert info("in.dcm")["spacing"] == [None, 3, 0.5, 0.25]


@pytest.mark.filterwarnings("ignore:The DICOM readers are highly experimental")
def test_real_mosaics_are_what_nibabel_makes_of_them():
    from nibabel.nicom import dicomwrappers

    Path("in").mkdir()
    volumes = []
    for name in ["siemens_dwi_0.dcm", "siemens_dwi_1000.dcm"]:
        packed = Path(dicomwrappers.__file__).parent / "tests" / "data" / f"{name}.gz"
        file = pydicom.dcmread(gzip.open(packed))
        file.PixelData = noise(2, file.Rows, file.Columns)[len(volumes)].tobytes()
        file.save_as(f"in/{name}")
        volumes.append(dicomwrappers.wrapper_from_file(f"in/{name}"))
    assert_array_equal(read("in"), [volume.get_data().transpose(2, 0, 1) for volume in volumes])
    copy("in", "out.nii")
    expected = np.diag([-1, -1, 1, 1]) @ volumes[0].affine[:, [1, 0, 2, 3]]
    assert_allclose(nibabel.load("out.nii").affine, expected, atol=1e-3)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_a_mosaic_needs_only_its_count_of_slices(syntax):
    array = noise(2, 7, 6, 8)
    for time, volume in enumerate(array):
        picture = np.zeros((18, 24), "uint16")
        for (row, column), tile in zip(itertools.product(range(3), repeat=2), volume, strict=False):
            picture[6 * row : 6 * row + 6, 8 * column : 8 * column + 8] = tile
        tags = {"ImagePositionPatient": [0, 0, 5], "ImageOrientationPatient": AXIAL, "SpacingBetweenSlices": 3}
        file = save(f"in/{time}", picture, syntax, ImageType=["ORIGINAL", "MOSAIC"], InstanceNumber=time, **tags)
        file.private_block(0x19, "SIEMENS MR HEADER", create=True).add_new(0x0A, "US", 7)
        file.save_as(f"in/{time}")
    assert_array_equal(read("in"), array)
    copy("in/0", "out.nrrd")
    image = sitk.ReadImage("out.nrrd")
    assert (image.GetOrigin(), image.GetSpacing()) == ((2, 3, 5), (0.25, 0.5, 3))
