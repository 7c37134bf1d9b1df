import numpy as np
import pytest
import SimpleITK as sitk
from fedlung.client.scans.reading import read_scan
from fedlung.client.segmentation import LEFT, RIGHT, segment_lungs
from fedlung.client.segmentation.morphology import closed
from fedlung.common.errors import FedlungError
from fedlung.simulations.phantoms import CLASSES, Scanner, chest_phantom
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import ndimage

voxels = sitk.GetArrayFromImage


def like(image, values):
    changed = sitk.GetImageFromArray(values)
    changed.CopyInformation(image)
    return changed


def dice(found, truth):
    """Voxels agree only if they are of the same lung."""
    return 2 * ((found == truth) & (truth > 0)).sum() / ((found > 0).sum() + (truth > 0).sum())


def ball(image, centre, radius):
    grids = np.indices(image.GetSize()[::-1], sparse=True)
    steps = image.GetSpacing()[::-1]
    squares = (((g - c) * s) ** 2 for g, c, s in zip(grids, centre, steps, strict=True))
    return sum(squares) < radius**2


@pytest.fixture(scope="module")
def phantom():
    """Fine enough to be averaged in blocks, and of sizes that leave part of a block over."""
    return chest_phantom(size=(241, 181, 57), seed=1)


@pytest.fixture(scope="module")
def found(phantom):
    return segment_lungs(phantom.image)


@pytest.mark.parametrize("name", ["uiip-001", "uiip-002", "uiip-003", "uiip-004"])
def test_real_lungs_match_their_reference_masks(data, name):
    image = sitk.ReadImage(data / f"chest-ct/images/{name}.nii.gz")
    reference = voxels(sitk.ReadImage(data / f"chest-ct/masks/{name}_lung.nii.gz"))
    assert dice(voxels(segment_lungs(image)) > 0, reference > 0) > 0.97


def test_real_lungs_that_touch_are_parted_without_the_trachea(data):
    image = sitk.ReadImage(data / "chest-ct/images/radiogenomics-r01-001.nii.gz")
    lungs = voxels(segment_lungs(image))
    air, _ = ndimage.label(voxels(image) < -400)
    assert np.bincount(air[lungs == RIGHT])[1:].argmax() == (
        np.bincount(air[lungs == LEFT])[1:].argmax()
    )
    assert 0.5 < (lungs == RIGHT).sum() / (lungs > 0).sum() < 0.6
    assert ndimage.label(lungs[66] > 0)[1] == 2  # the apices, which the trachea lies between


def test_a_real_head_has_no_lungs(data):
    with pytest.raises(FedlungError, match="no lungs were found"):
        segment_lungs(read_scan(data / "dicom-cases/ge-tilt-uneven").image)


def test_the_mask_is_on_the_scans_grid_and_the_right_lung_on_the_patients_right(phantom, found):
    assert found.GetPixelID() == sitk.sitkUInt8
    assert found.IsSameImageGeometryAs(phantom.image)
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.Execute(found)
    assert shapes.GetLabels() == (1, 2)
    assert shapes.GetCentroid(1)[0] < shapes.GetCentroid(2)[0]  # x runs to the left


def test_the_edge_is_drawn_at_the_scans_own_resolution(phantom, found):
    assert dice(voxels(found), voxels(phantom.lungs)) > 0.99


def test_trachea_stomach_and_table_are_left_out(phantom, found):
    far = ~ndimage.binary_dilation(voxels(phantom.lungs) > 0, iterations=3)
    values = voxels(phantom.image)
    assert not voxels(found)[far & ((values < -900) | (values > 100))].any()


@pytest.mark.parametrize("orientation", ["RAS", "LAS", "LPI", "RAI", "PIL", "SRA", "ASR"])
def test_the_stored_orientation_changes_no_voxel(phantom, found, orientation):
    stored = sitk.DICOMOrient(phantom.image, orientation)
    mask = segment_lungs(stored)
    assert mask.IsSameImageGeometryAs(stored)
    assert_array_equal(voxels(sitk.DICOMOrient(mask, "LPS")), voxels(found))


@settings(max_examples=12)
@given(
    label=st.sampled_from(CLASSES),
    size=st.tuples(st.integers(90, 130), st.integers(70, 100), st.integers(35, 70)),
    stature=st.floats(0.35, 1.1),
    noise=st.floats(5, 60),
    seed=st.integers(0, 2**32),
)
def test_children_and_adults_on_any_scanner(label, size, stature, noise, seed):
    phantom = chest_phantom(label, size=size, stature=stature, scanner=Scanner(noise), seed=seed)
    assert dice(voxels(segment_lungs(phantom.image)), voxels(phantom.lungs)) > 0.96


@pytest.mark.parametrize("side", [RIGHT, LEFT])
@pytest.mark.parametrize("backward", [0, 1, 3])
def test_consolidation_against_the_ribs_is_kept(phantom, side, backward):
    truth = voxels(phantom.lungs)
    rows, columns = np.nonzero(truth[30] == side)
    edge = (backward * rows + (columns if side == LEFT else -columns)).argmax()
    lesion = ball(phantom.image, (30, rows[edge], columns[edge]), 30) & (truth > 0)
    values = voxels(phantom.image)
    values[lesion] = 40
    found = voxels(segment_lungs(like(phantom.image, values)))
    assert (found[lesion] == side).mean() > 0.8
    assert dice(found, truth) > 0.99


def test_a_stomach_bubble_that_touches_the_lung_is_left_out(phantom):
    truth = voxels(phantom.lungs)
    base = np.flatnonzero(truth[:, 80, 160])[0]
    bubble = ball(phantom.image, (base - 6, 80, 160), 29) & (truth == 0)
    values = voxels(phantom.image)
    values[bubble] = -1000
    values[bubble & ndimage.binary_dilation(truth > 0)] = -500  # all that shows of the diaphragm
    assert voxels(segment_lungs(like(phantom.image, values)))[bubble].astype(bool).mean() < 0.1


def test_a_lone_lung_keeps_its_side(phantom):
    truth, values = voxels(phantom.lungs), voxels(phantom.image)
    values[ndimage.binary_dilation(truth == RIGHT)] = 20
    found = voxels(segment_lungs(like(phantom.image, values)))
    assert dice(found, truth * (truth == LEFT)) > 0.98


def test_lungs_cut_by_the_edge_of_the_picture_are_found(phantom):
    image, truth = phantom.image[40:-40], phantom.lungs[40:-40]
    assert voxels(truth)[..., 0].any()
    assert dice(voxels(segment_lungs(image)), voxels(truth)) > 0.98


@pytest.mark.parametrize("padding", [-3024, np.nan])
def test_padding_outside_the_field_of_view_changes_nothing(phantom, found, padding):
    values = voxels(phantom.image).astype(np.float32)
    values[:, :20, :20] = values[:, :20, -20:] = padding
    assert_array_equal(voxels(segment_lungs(like(phantom.image, values))), voxels(found))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda image: image * 0, "no body with air"),
        (lambda image: image * 0 - 1000, "no body with air"),
        (lambda image: sitk.Cast(sitk.RescaleIntensity(image), sitk.sitkUInt8), "no body"),
        (lambda image: image[:, :, :6], "size and density|cross-section"),  # the abdomen
        (lambda image: image[:, :, 30:32], "too thin, at 241 x 181 x 2"),
        (lambda image: image[:, :, 30], "not a volume"),
    ],
)
def test_a_scan_without_lungs_is_refused(phantom, make, reason):
    with pytest.raises(FedlungError, match=f"no lungs were found: .*({reason}).*give it a mask"):
        segment_lungs(make(phantom.image))


@settings(max_examples=10)
@given(seed=st.integers(0, 2**32))
def test_closing_agrees_with_scipy(seed):
    mask = np.random.default_rng(seed).random((9, 12, 14)) < 0.05
    spacing, radius = (2.0, 1.0, 1.5), 3.1
    reach = ndimage.distance_transform_edt(~np.pad(mask, 8), spacing) <= radius
    expected = ndimage.distance_transform_edt(reach, spacing) > radius
    assert_array_equal(closed(mask, radius, spacing), expected[8:-8, 8:-8, 8:-8])
