import numpy as np
import pytest
import SimpleITK as sitk
from fedlung.client.scans.masks import read_mask
from fedlung.client.scans.reading import Scan, read_scan
from fedlung.common.errors import FedlungError
from numpy.testing import assert_array_equal
from pydicom import uid
from pydicom.pixels import pack_bits


@pytest.fixture
def scan(tmp_path, dicom, hounsfield):
    dicom.series(tmp_path / "ct", hounsfield)
    return read_scan(tmp_path / "ct")


def labels(*arguments):
    return sitk.GetArrayFromImage(read_mask(*arguments))


def box(slices, rows, columns):
    """The outlines of these voxels of `scan`, given as Python slices would give them."""
    (top, bottom), (left, right) = (
        20 + 0.8 * (np.array(rows) - 0.5),
        10 + 0.5 * (np.array(columns) - 0.5),
    )
    square = [(left, top), (right, top), (right, bottom), (left, bottom)]
    return [[(x, y, 30 + 2 * z) for x, y in square] for z in slices]


def test_the_real_rtstruct_gives_the_tumour_mask_beside_it(data):
    rtstruct = data / "chest-ct/dicom/4dlung-113_rtstruct.dcm"
    beside = sitk.ReadImage(data / "chest-ct/masks/4dlung-113_tumour.nii.gz")
    expected = sitk.GetArrayFromImage(beside)
    drawn = labels(rtstruct, read_scan(data / "chest-ct/images/4dlung-113.nii.gz"), "Tumor_c40")
    assert 2 * (drawn & expected).sum() / (drawn.sum() + expected.sum()) > 0.99

    coarse = read_mask(rtstruct, read_scan(data / "chest-ct/dicom/4dlung-113"), "tumor_c40")
    ours, theirs = sitk.LabelShapeStatisticsImageFilter(), sitk.LabelShapeStatisticsImageFilter()
    ours.Execute(coarse)
    theirs.Execute(beside)
    assert ours.GetPhysicalSize(1) == pytest.approx(theirs.GetPhysicalSize(1), rel=0.02)
    assert ours.GetCentroid(1) == pytest.approx(theirs.GetCentroid(1), abs=0.5)


def test_holes_stay_open_and_skipped_slices_stay_blank(tmp_path, dicom, scan):
    outlines = box([1, 3, 5], (0, 9), (2, 13)) + box([3], (3, 5), (4, 6))
    expected = np.zeros((8, 11, 13))
    expected[1:6:2, 0:9, 2:13] = 1
    expected[3, 3:5, 4:6] = 0
    dicom.rtstruct(tmp_path / "rt" / "1-1.dcm", {"GTV": outlines})
    assert_array_equal(labels(tmp_path / "rt", scan), expected)


@pytest.mark.parametrize("orientation", ["LPS", "RAI", "PIR"])
@pytest.mark.parametrize("finer", [1, 3])
def test_contours_fit_a_converted_scan(tmp_path, dicom, scan, orientation, finer):
    def converted(image):
        return sitk.DICOMOrient(
            sitk.Expand(image, [finer] * 3, sitk.sitkNearestNeighbor), orientation
        )

    path = dicom.rtstruct(tmp_path / "rt", {"GTV": box([1, 2, 3, 6], (2, 9), (1, 5))})
    expected = np.zeros((8, 11, 13), np.uint8)
    expected[[1, 2, 3, 6], 2:9, 1:5] = 1
    on_grid = converted(sitk.GetImageFromArray(expected))
    assert_array_equal(
        labels(path, Scan(converted(scan.image), {})), sitk.GetArrayFromImage(on_grid)
    )


def test_contours_on_uneven_slices_leave_no_stripes(tmp_path, dicom, hounsfield):
    slices = [0, 1, 2, 3, 4, 7, 10, 13]
    dicom.series(tmp_path / "ct", hounsfield, [(10, 20, 30 + 2 * z) for z in slices])
    path = dicom.rtstruct(tmp_path / "rt", {"GTV": box(slices[1:-1], (2, 9), (1, 5))})
    assert labels(path, read_scan(tmp_path / "ct"))[:, 4, 3].tolist() == [0] + [1] * 11 + [0] * 2


def test_structures_are_listed_chosen_and_joined(tmp_path, dicom, scan):
    drawn = {
        "Heart": box([1], (0, 2), (0, 2)),
        "GTV+5": box([2], (0, 3), (0, 3)),
        "Cord": box([3], (0, 1), (0, 1)),
        "Plan": [],
    }
    path = dicom.rtstruct(tmp_path / "rt", drawn)
    with pytest.raises(FedlungError, match=r"(?s)`structure`.*11: Heart.*12: GTV\+5.*14: Plan"):
        read_mask(path, scan)
    with pytest.raises(FedlungError, match=r"(?s)no structure 'Liver'.*Heart"):
        read_mask(path, scan, "Liver")
    with pytest.raises(FedlungError, match="nothing is drawn for 'Plan'"):
        read_mask(path, scan, "Plan")
    for choice, counts in {"heart": [4], "12": [9], "GTV+5": [9], "Cord + Heart": [1, 4]}.items():
        assert np.bincount(labels(path, scan, choice).ravel())[1:].tolist() == counts


def test_the_two_lungs_need_no_choice(tmp_path, dicom, scan):
    drawn = {"Lung_L": box([1], (0, 2), (8, 10)), "Right lung": box([1], (0, 3), (0, 3))}
    assert np.bincount(labels(dicom.rtstruct(tmp_path / "rt", drawn), scan).ravel())[
        1:
    ].tolist() == [4, 9]


@pytest.mark.parametrize(
    ("outlines", "tags", "cause"),
    [
        (box([7, 8], (0, 2), (0, 2)), {}, "outside the scan"),
        (box([1], (0, 2), (10, 20)), {}, "outside the scan"),
        (box([1], (0, 2), (0, 2)), {"drawn_on": "2.1", "frame": "2.0"}, "drawn on another scan"),
        ([[(10, 20, 30), (14, 20, 34), (14, 25, 36)]], {}, "oblique"),
        (box([1], (0.6, 0.9), (0.6, 0.9)), {}, "covers no voxel"),
    ],
)
def test_contours_that_do_not_fit_are_refused(tmp_path, dicom, scan, outlines, tags, cause):
    with pytest.raises(FedlungError, match=cause):
        read_mask(dicom.rtstruct(tmp_path / "rt", {"GTV": outlines}, **tags), scan)


@pytest.fixture
def segments():
    labels = np.random.default_rng(1).choice(np.uint8([0, 3, 5]), (8, 11, 13))
    labels[[0, 4]] = 0
    return labels


def seg(dicom, path, segments, kind, names=("Tumour", "Node"), lift=0):
    """Stored from the other side and from the top down, without its blank frames."""
    planes = [
        (n, z) for n in ([0] if kind == "LABELMAP" else [3, 5]) for z in range(7, 0, -1) if z != 4
    ]
    frames = np.array(
        [segments[z, ::-1] == n if n else segments[z, ::-1] for n, z in planes], np.uint8
    )
    positions = [(10, 28, 30 + 2 * z + lift) for _, z in planes]
    groups = dicom.functional_groups(positions, [1, 0, 0, 0, -1, 0], SpacingBetweenSlices=2)
    for (n, _), group in zip(planes, groups["PerFrameFunctionalGroupsSequence"], strict=True):
        group.SegmentIdentificationSequence = [dicom.item(ReferencedSegmentNumber=n)] if n else []
    dataset = dicom.instance(
        frames * 20 + 40 if kind == "FRACTIONAL" else frames,
        SOPClassUID=uid.SegmentationStorage,
        Modality="SEG",
        SegmentationType=kind,
        MaximumFractionalValue=100,
        SegmentSequence=[
            dicom.item(SegmentNumber=n, SegmentLabel=name)
            for n, name in zip((3, 5), names, strict=True)
        ],
        **groups,
    )
    if kind == "BINARY":
        dataset.BitsAllocated = dataset.BitsStored = 1
        dataset.PixelData = pack_bits(frames)
    return dicom.save(dataset, path)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_seg_of_each_kind(tmp_path, dicom, scan, segments, kind):
    path = seg(dicom, tmp_path / "seg", segments, kind)
    assert_array_equal(labels(path, scan, "Node"), segments == 5)
    with pytest.raises(FedlungError, match=r"(?s)3: Tumour.*5: Node"):
        read_mask(path, scan)
    lungs = seg(dicom, tmp_path / "lungs", segments, kind, ("Left lung", "Right lung"))
    assert_array_equal(labels(lungs, scan), segments)


def test_a_seg_outside_the_scan_is_refused(tmp_path, dicom, scan, segments):
    with pytest.raises(FedlungError, match="outside the scan"):
        read_mask(seg(dicom, tmp_path / "seg", segments, "BINARY", lift=2), scan, "Node")
