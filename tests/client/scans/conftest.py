"""Synthetic DICOM, written tag by tag."""

from types import SimpleNamespace

import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

AXIAL = [1, 0, 0, 0, 1, 0]


def item(**tags):
    dataset = Dataset()
    dataset.update({keyword: value for keyword, value in tags.items() if value is not None})
    return dataset


def instance(pixels=None, **tags):
    usual = {
        "SOPClassUID": uid.CTImageStorage,
        "SOPInstanceUID": uid.generate_uid(),
        "Modality": "CT",
        "PatientID": "007",
        "PatientName": "Lovelace^Ada",
        "PatientBirthDate": "18151210",
        "StudyInstanceUID": "1.1",
        "SeriesInstanceUID": "1.1.1",
        "FrameOfReferenceUID": "1.1.0",
    }
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if pixels is not None:
        dataset.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize)
    dataset.update(item(**usual | tags))
    return dataset


def save(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def series(folder, hounsfield, positions=None, name="ct", **tags):
    """A file for each slice, by default 2 mm apart from (10, 20, 30), with 0.5 x 0.8 mm pixels."""
    if positions is None:
        positions = [(10, 20, 30 + 2 * z) for z in range(len(hounsfield))]
    usual = {
        "ImageOrientationPatient": AXIAL,
        "PixelSpacing": [0.8, 0.5],
        "SliceThickness": 2,
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
        "SeriesNumber": 1,
    }
    return [
        save(
            instance(
                (plane + 1024).astype(np.uint16),
                ImagePositionPatient=[round(float(mm), 6) for mm in position],
                **usual | tags,
            ),
            folder / f"{name}{z:03}.dcm",
        )
        for z, (plane, position) in enumerate(zip(hounsfield, positions, strict=True))
    ]


def rtstruct(path, structures, drawn_on="1.1.1", frame="1.1.0", **tags):
    """`structures` gives each name's closed contours, as points in mm."""
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=drawn_on)])
    contours = [
        [
            item(
                ContourGeometricType="CLOSED_PLANAR",
                ContourData=np.round(points, 5).ravel().tolist(),
            )
            for points in outlines
        ]
        for outlines in structures.values()
    ]
    dataset = instance(
        SOPClassUID=uid.RTStructureSetStorage,
        Modality="RTSTRUCT",
        SeriesInstanceUID=uid.generate_uid(),
        ReferencedFrameOfReferenceSequence=[item(RTReferencedStudySequence=[study])],
        StructureSetROISequence=[
            item(ROINumber=n, ROIName=name, ReferencedFrameOfReferenceUID=frame)
            for n, name in enumerate(structures, 11)
        ],
        ROIContourSequence=[
            item(ReferencedROINumber=n, ContourSequence=own) for n, own in enumerate(contours, 11)
        ],
        **tags,
    )
    return save(dataset, path)


def functional_groups(positions, orientation=AXIAL, spacing=(0.8, 0.5), **measures):
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=orientation)],
        PixelMeasuresSequence=[item(PixelSpacing=list(spacing), **measures)],
    )
    return {
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": [
            item(PlanePositionSequence=[item(ImagePositionPatient=list(position))])
            for position in positions
        ],
    }


@pytest.fixture(scope="session")
def dicom():
    builders = (item, instance, save, series, rtstruct, functional_groups)
    return SimpleNamespace(**{builder.__name__: builder for builder in builders})


@pytest.fixture
def hounsfield():
    """8 slices of 11 rows and 13 columns."""
    return np.random.default_rng(0).integers(-1024, 400, (8, 11, 13)).astype(np.int16)


@pytest.fixture(autouse=True)
def _silent_libraries(capfd):
    yield
    noise = [line for line in capfd.readouterr().err.splitlines() if "DICOM headers" not in line]
    assert not noise
