import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from fedlung.client.scans.reading import read_scan
from fedlung.common.errors import FedlungError
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation


def assert_as_simpleitk_reads(folder):
    image = read_scan(folder).image
    expected = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    ours, theirs = sitk.GetArrayFromImage(image), sitk.GetArrayFromImage(expected)
    assert_array_equal(ours, theirs)
    assert (ours.dtype.kind == "f") == (theirs.dtype.kind == "f")
    for part in ("GetOrigin", "GetSpacing", "GetDirection"):
        assert_allclose(getattr(image, part)(), getattr(expected, part)(), atol=1e-5)


def test_a_real_series_reads_as_in_simpleitk(data):
    assert_as_simpleitk_reads(data / "chest-ct/dicom/4dlung-113")


@settings(max_examples=20)
@given(
    seed=st.integers(0, 999),
    slope=st.sampled_from([1, 2, 0.5, 40]),
    intercept=st.sampled_from([0, -1024, -1000.25, 32000]),
)
def test_any_orientation_and_rescale_reads_as_in_simpleitk(
    tmp_path_factory, dicom, seed, slope, intercept
):
    folder, random = tmp_path_factory.mktemp("series"), np.random.default_rng(seed)
    axes = Rotation.from_rotvec(random.normal(size=3)).as_matrix()
    dicom.series(
        folder,
        random.integers(-1024, 3000, (4, 5, 6)),
        [axes[2] * 1.5 * z + 7 for z in random.permutation(4)],
        ImageOrientationPatient=axes[:2].ravel().round(8).tolist(),
        RescaleSlope=slope,
        RescaleIntercept=intercept,
    )
    assert_as_simpleitk_reads(folder)


@pytest.mark.parametrize(
    ("tilt", "levels"),
    [
        (0, [0, 2, 4, 8, 10, 12]),
        (0, [0, 2, 4, 4.5, 8, 11.5, 15]),
        (20, [0, 2, 4, 6, 8, 10]),
        (-15, [0, 1, 2, 3, 6, 9]),
    ],
)
def test_gaps_and_tilt_leave_each_value_at_its_place(tmp_path, dicom, tilt, levels):
    def ramp(points):
        return points @ [7.0, 11.0, 23.0]

    down = np.array([0, np.cos(np.radians(tilt)), np.sin(np.radians(tilt))])
    rows, columns = np.indices((30, 12))[..., None]
    planes = [ramp(columns * [0.5, 0, 0] + rows * 0.8 * down + [0, 0, z]).round() for z in levels]
    orientation = [1, 0, 0, *down.round(8)]
    dicom.series(tmp_path, planes, [(0, 0, z) for z in levels], ImageOrientationPatient=orientation)

    image = read_scan(tmp_path).image
    axes = np.reshape(image.GetDirection(), (3, 3))
    assert_allclose(axes.T @ axes, np.eye(3), atol=1e-9)
    assert image.GetPixelID() == sitk.sitkInt16
    assert image.GetSpacing()[2] * (image.GetDepth() - 1) == pytest.approx(levels[-1] * down[1])
    middle = image.GetHeight() // 2
    for index in [
        (x, middle + y, z) for x in (0, 11) for y in (-6, 6) for z in range(image.GetDepth())
    ]:
        assert image[index] == pytest.approx(
            ramp(np.array(image.TransformIndexToPhysicalPoint(index))), abs=1.5
        )


def test_the_real_tilted_uneven_series_has_its_true_geometry(data):
    folder = data / "dicom-cases/ge-tilt-uneven"
    image = read_scan(folder).image
    squashed = image[:, :, :]
    squashed.SetSpacing([*image.GetSpacing()[:2], image.GetSpacing()[2] * 0.9])
    likeness = {"true": [], "squashed": []}
    for file in folder.glob("*.dcm"):
        # GDCM places each single slice; the volume must show the same picture there.
        acquired = sitk.ReadImage(file)
        for name, volume in (("true", image), ("squashed", squashed)):
            cut = sitk.Resample(volume, acquired, sitk.Transform(), sitk.sitkLinear, -1500)
            pair = [sitk.GetArrayFromImage(one).clip(-1000).ravel() for one in (cut, acquired)]
            likeness[name].append(np.corrcoef(pair)[0, 1] if pair[0].std() else 0)
    assert min(likeness["true"]) > 0.96
    assert min(likeness["squashed"]) < 0.5


def test_rounded_positions_are_not_resampled(tmp_path, dicom, hounsfield):
    dicom.series(tmp_path, hounsfield, [(0, 0, round(0.625 * z, 1)) for z in range(8)])
    assert_array_equal(sitk.GetArrayFromImage(read_scan(tmp_path).image), hounsfield)


@pytest.mark.parametrize(
    ("positions", "evidence"),
    [
        (
            [(0, 0, z) for z in (0, 2, 4, 6, 20, 22, 24, 26)],
            r"gap of 14.0 mm after slice 4 .* 2.00 mm",
        ),
        ([(0, 0, z) for z in (0, 2, 4, 6, 0, 2, 4, 6)], "4 of the 8 slices repeat"),
        ([(3 * (z == 4), 0, z) for z in range(8)], "3.0 mm to the side"),
    ],
)
def test_what_makes_no_volume_is_refused_with_the_evidence(
    tmp_path, dicom, hounsfield, positions, evidence
):
    dicom.series(tmp_path, hounsfield, positions)
    with pytest.raises(FedlungError, match=evidence):
        read_scan(tmp_path)


def test_a_change_of_pixel_spacing_is_refused(tmp_path, dicom, hounsfield):
    file = dicom.series(tmp_path, hounsfield)[5]
    dataset = pydicom.dcmread(file)
    dataset.PixelSpacing = [1, 1]
    dicom.save(dataset, file)
    with pytest.raises(FedlungError, match=r"pixel spacing.*\(1.0, 1.0\) in ct005"):
        read_scan(tmp_path)


def test_slices_without_orientation_are_refused(tmp_path, dicom, hounsfield):
    dicom.series(tmp_path, hounsfield, ImageOrientationPatient=None)
    with pytest.raises(FedlungError, match="lack their position, orientation"):
        read_scan(tmp_path)


def test_a_multi_frame_file_with_a_rescale_for_each_frame(tmp_path, dicom, hounsfield):
    order = [3, 0, 7, 1, 2, 6, 5, 4]
    groups = dicom.functional_groups([(10, 20, 30 + 2 * z) for z in order], SliceThickness=2)
    for z, group in zip(order, groups["PerFrameFunctionalGroupsSequence"], strict=True):
        rescale = dicom.item(RescaleSlope=1, RescaleIntercept=-1024 - z)
        group.PixelValueTransformationSequence = [rescale]
    stored = np.array([hounsfield[z] + 1024 + z for z in order], np.uint16)
    image = read_scan(dicom.save(dicom.instance(stored, **groups), tmp_path / "enhanced")).image
    assert_array_equal(sitk.GetArrayFromImage(image), hounsfield)
    assert (image.GetOrigin(), image.GetSpacing()) == ((10, 20, 30), (0.5, 0.8, 2))


def test_a_huge_series_is_refused_from_its_headers(tmp_path, dicom, hounsfield):
    dicom.series(tmp_path, hounsfield, Rows=20000, Columns=20000)
    with pytest.raises(FedlungError, match=r"20000 x 20000 x 8 .* limit is 2 GiB"):
        read_scan(tmp_path)
