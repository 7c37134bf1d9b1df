import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from fedlung.client.scans.reading import read_scan, source_files
from fedlung.common.errors import FedlungError
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture
def volume(hounsfield):
    image = sitk.GetImageFromArray(hounsfield)
    image.SetSpacing((0.7, 0.8, 2.5))
    image.SetOrigin((-10, 20, 300))
    image.SetDirection(sitk.VersorTransform((1, 2, 3), 0.3).GetMatrix())
    return image


def assert_as_simpleitk_reads(path):
    image, expected = read_scan(path).image, sitk.ReadImage(path)
    assert_array_equal(sitk.GetArrayFromImage(image), sitk.GetArrayFromImage(expected), strict=True)
    assert image.GetSpacing() == expected.GetSpacing()
    assert_allclose(image.GetOrigin(), expected.GetOrigin(), atol=1e-6)
    assert_allclose(image.GetDirection(), expected.GetDirection(), atol=1e-6)


@pytest.mark.parametrize("suffix", ["nii", "nii.gz", "nrrd", "nhdr", "mha", "mhd"])
@pytest.mark.parametrize("pixel", [sitk.sitkInt16, sitk.sitkFloat32])
def test_volumes_read_as_in_simpleitk(tmp_path, volume, suffix, pixel):
    sitk.WriteImage(sitk.Cast(volume, pixel), path := tmp_path / f"scan.{suffix}")
    assert_as_simpleitk_reads(path)
    assert sorted(source_files(path)) == sorted(tmp_path.iterdir())


def test_real_volumes_read_as_in_simpleitk(data):
    for name in ("chest-ct/images/uiip-001.nii.gz", "ibsi/pyradiomics/breast1_image.nrrd"):
        assert_as_simpleitk_reads(data / name)


@pytest.mark.parametrize(("qform", "sform"), [(0, 0), (1, 0), (0, 2), (1, 1), (1, 2)])
def test_the_two_nifti_matrices_and_scaling_count_as_in_simpleitk(
    tmp_path, hounsfield, qform, sform
):
    stored = nibabel.Nifti1Image(hounsfield, None, nibabel.Nifti1Header(endianness=">"), dtype="i2")
    stored.set_qform(nibabel.affines.from_matvec(np.diag([-1, 2, 3]), [4, 5, 6]), qform)
    stored.set_sform(nibabel.affines.from_matvec(np.diag([1, 2, 3]), [7, 8, 9]), sform)
    stored.header.set_slope_inter(2, -1024)
    stored.to_filename(path := tmp_path / "scan.nii")
    assert_as_simpleitk_reads(path)


def skewed(path, voxels, shear):
    affine = np.diag([-1.0, -1, 2, 1])
    affine[1, 2] = -shear
    nibabel.Nifti1Image(voxels.T, affine).to_filename(path)
    return path


def test_a_matrix_slightly_off_orthonormal_is_read(tmp_path, hounsfield):
    image = read_scan(skewed(tmp_path / "scan.nii", hounsfield, 0.01)).image
    assert_array_equal(sitk.GetArrayFromImage(image), hounsfield)
    assert_allclose(image.GetDirection(), np.eye(3).ravel(), atol=1e-9)


def test_a_tilted_gantrys_matrix_is_resampled(tmp_path, hounsfield):
    image = read_scan(skewed(tmp_path / "scan.nii", hounsfield, 1)).image
    assert_allclose(image.GetSpacing(), (1, 1, 2))
    for z, plane in enumerate(sitk.GetArrayFromImage(image)):
        assert_array_equal(plane[z : z + 11], hounsfield[z])


def test_slice_thickness_does_not_depend_on_the_stored_orientation(tmp_path, volume):
    sitk.WriteImage(sitk.DICOMOrient(volume, "SAL"), path := tmp_path / "scan.nrrd")
    assert read_scan(path).acquisition == {"slice_thickness": 2.5}


@pytest.mark.parametrize(
    "name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "packed.nrrd", "packed.mha"]
)
@pytest.mark.parametrize("kept", [0, 0.02, 0.7])
def test_a_truncated_file_is_refused(tmp_path, volume, name, kept):
    sitk.WriteImage(volume, path := tmp_path / name, useCompression="packed" in name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(FedlungError, match=f"{name}: cannot be read"):
        read_scan(path)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mha"])
def test_a_flipped_bit_in_a_compressed_file_is_noticed(tmp_path, volume, name):
    sitk.WriteImage(volume, path := tmp_path / name, useCompression=True)
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)
    with pytest.raises(FedlungError, match="cannot be read"):
        read_scan(path)


@pytest.mark.parametrize("names", ["LIST\ns1.raw\ns2.raw", "s%d.raw 1 2 1"])
def test_data_in_a_file_for_each_slice(tmp_path, names):
    path = tmp_path / "scan.mhd"
    path.write_text(
        f"NDims = 3\nDimSize = 2 2 2\nElementType = MET_UCHAR\nElementDataFile = {names}\n"
    )
    files = [tmp_path / "s1.raw", tmp_path / "s2.raw"]
    with pytest.raises(FedlungError, match=r"s1\.raw: cannot be read: No such file"):
        read_scan(path)
    for n, file in enumerate(files):
        file.write_bytes(bytes([n] * 4))
    assert source_files(path) == [path, *files]
    assert sitk.GetArrayFromImage(read_scan(path).image).ravel().tolist() == [0] * 4 + [1] * 4


def test_nan_and_time_series_are_refused_but_one_time_point_is_read(tmp_path, hounsfield):
    def saved(voxels):
        nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(tmp_path / "scan.nii")
        return tmp_path / "scan.nii"

    assert read_scan(saved(hounsfield[..., None])).image.GetSize() == (8, 11, 13)
    with pytest.raises(FedlungError, match="of 2 values each"):
        read_scan(saved(np.stack([hounsfield] * 2, axis=-1)))
    with pytest.raises(FedlungError, match="1 voxels are NaN"):
        read_scan(saved(np.array([[[1, np.nan]]])))


def test_a_huge_volume_is_refused_from_its_header(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4)))
    (tmp_path / "a.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\n"
        "sizes: 2000 2000 2000\nendian: little\nencoding: raw\n\n"
    )
    for name in ("a.nii.gz", "a.nrrd"):
        with pytest.raises(FedlungError, match=r"2000 x 2000 x 2000 .* limit is 2 GiB"):
            read_scan(tmp_path / name)
