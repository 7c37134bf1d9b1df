"""What a DICOM file says of itself. No name or birth date is ever taken from it."""

import math
import sys
import warnings
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.tag import Tag
from pydicom.uid import (
    UID,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)

from .failures import reading_as

# Real files bend the standard all the time, and pydicom's warnings quote their values.
warnings.filterwarnings("ignore", module=r"pydicom\.")

STRUCTURE_MODALITIES = ("RTSTRUCT", "SEG")
NO_AGENT = {"", "0", "-", "n", "na", "n/a", "no", "none", "nil", "native", "no contrast"}
REMEMBERED_FILES = 2**15
REMEMBERED_VALUES = 256


class Labels(NamedTuple):
    """What the files of one series have in common."""

    uid: str
    number: str
    description: str
    patient: str
    study: str
    frame_of_reference: str
    modality: str
    scanner: str
    kernel: str
    contrast: bool
    view: str


class Layout(NamedTuple):
    """How pixels are stored, under the names of pydicom's decoding options."""

    rows: int
    columns: int
    number_of_frames: int
    samples_per_pixel: int
    planar_configuration: int
    bits_allocated: int
    bits_stored: int
    pixel_representation: int
    photometric_interpretation: str


class Frame(NamedTuple):
    """One slice. Whatever the file does not state is empty, or 0."""

    position: tuple[float, ...]  # of the first pixel's centre, mm
    orientation: tuple[float, ...]  # the directions of x, then of y
    spacing: tuple[float, ...]  # along x, then y, mm
    thickness: float
    slope: float
    intercept: float
    phase: str  # tells repeated passes over the same positions apart

    @property
    def placed(self) -> bool:
        stated = (len(self.position), len(self.orientation), len(self.spacing)) == (3, 6, 2)
        total = sum((*self.position, *self.orientation, *self.spacing))
        return stated and math.isfinite(total) and min(self.spacing) > 0 and any(self.orientation)

    @property
    def steps(self) -> np.ndarray:
        """Columns: a pixel along x, a pixel along y, and 1 mm along the slice's normal."""
        x, y = (axis / np.linalg.norm(axis) for axis in np.reshape(self.orientation, (2, 3)))
        return np.column_stack([x * self.spacing[0], y * self.spacing[1], np.cross(x, y)])


@dataclass(frozen=True, slots=True)
class Header:
    path: Path
    instance: str
    labels: Labels
    auxiliary: bool  # a scout, a dose screen, a dose grid or the like
    frames: tuple[Frame, ...]  # none in a report, a plan or a set of structures
    layout: Layout
    syntax: UID
    pixels_at: int  # the offset of the pixel data element


def read_header(path: Path) -> Header:
    with reading_as("DICOM", path):
        status = path.stat()
        return _header(
            path, (status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns)
        )


def read_dataset(source: Path | BinaryIO, pixels: bool = False) -> Dataset:
    dataset = pydicom.dcmread(source, stop_before_pixels=not pixels, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little = dataset.original_encoding
        explicit = ExplicitVRLittleEndian if little else ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else explicit
    return dataset


def frames_of(dataset: Dataset) -> tuple[Frame, ...]:
    count = _whole(dataset, "NumberOfFrames") or 1
    groups = dataset.get("PerFrameFunctionalGroupsSequence")
    if not groups:
        return (_frame(dataset, None),) if count == 1 else _unplaced_frames(dataset, count)
    if len(groups) != count:
        raise ValueError(f"it has {count} frames but describes {len(groups)}")
    return tuple(_frame(dataset, group) for group in groups)


def functional_group(dataset: Dataset, own: Dataset | None, sequence: str) -> Dataset:
    """Where a frame's tags are: in its own group, in the shared one, or at the top level."""
    for group in (own, *(dataset.get("SharedFunctionalGroupsSequence") or [])):
        if group is not None and (items := group.get(sequence)):
            return items[0]
    return dataset


def layout_of(dataset: Dataset) -> Layout:
    allocated = _whole(dataset, "BitsAllocated")
    return Layout(
        _whole(dataset, "Rows"),
        _whole(dataset, "Columns"),
        _whole(dataset, "NumberOfFrames") or 1,
        _whole(dataset, "SamplesPerPixel") or 1,
        _whole(dataset, "PlanarConfiguration"),
        allocated,
        _whole(dataset, "BitsStored") or allocated,
        _whole(dataset, "PixelRepresentation"),
        text(dataset, "PhotometricInterpretation") or "MONOCHROME2",
    )


def text(dataset: Dataset, keyword: str) -> str:
    # Interned, because a tree of exports repeats the same few values in a million files.
    return sys.intern(" ".join(str(value).strip() for value in _values(dataset, keyword)).strip())


def numbers(dataset: Dataset, keyword: str) -> tuple[float, ...]:
    return tuple(map(float, _values(dataset, keyword)))


def _whole(dataset: Dataset, keyword: str) -> int:
    return int(sum(_values(dataset, keyword)[:1]))


def _values(dataset: Dataset, keyword: str) -> tuple[Any, ...]:
    element = cast(Any, dataset.get_item(_tag(keyword)))
    if isinstance(element, RawDataElement):
        known = dataset.original_character_set
        encodings = (known,) if isinstance(known, str) else tuple(known)
        return _decoded(element._replace(value_tell=0), encodings)
    return () if element is None else _each(element.value)


_tag = cache(Tag)


# Decoding takes longer than parsing, and the files of a series repeat nearly every value.
@lru_cache(maxsize=REMEMBERED_VALUES)
def _decoded(element: RawDataElement, encodings: tuple[str, ...]) -> tuple[Any, ...]:
    return _each(convert_raw_data_element(element, encoding=list(encodings)).value)


def _each(value: Any) -> tuple[Any, ...]:
    if value is None or value == "":
        return ()
    return tuple(value) if isinstance(value, MultiValue | list) else (value,)


# The cases that share a folder would otherwise each parse all of it.
@lru_cache(maxsize=REMEMBERED_FILES)
def _header(path: Path, _version: tuple[int, ...]) -> Header:
    with path.open("rb") as file:
        dataset = read_dataset(file)
        pixels_at = file.tell()
    labels, layout = _labels(dataset), layout_of(dataset)
    image = layout.rows and layout.columns and labels.modality not in STRUCTURE_MODALITIES
    kind = text(dataset, "ImageType").upper()
    auxiliary = labels.modality == "RTDOSE" or "LOCALIZER" in kind or "SCREEN SAVE" in kind
    return Header(
        path,
        text(dataset, "SOPInstanceUID"),
        labels,
        auxiliary,
        frames_of(dataset) if image else (),
        layout,
        dataset.file_meta.TransferSyntaxUID,
        pixels_at,
    )


def _labels(dataset: Dataset) -> Labels:
    maker, model = text(dataset, "Manufacturer"), text(dataset, "ManufacturerModelName")
    first = (dataset.get("PerFrameFunctionalGroupsSequence") or [None])[0]
    return Labels(
        text(dataset, "SeriesInstanceUID"),
        text(dataset, "SeriesNumber"),
        text(dataset, "SeriesDescription"),
        text(dataset, "PatientID"),
        text(dataset, "StudyInstanceUID"),
        text(dataset, "FrameOfReferenceUID"),
        text(dataset, "Modality"),
        sys.intern(f"{maker} {model}".strip()),
        text(functional_group(dataset, first, "CTReconstructionSequence"), "ConvolutionKernel"),
        text(dataset, "ContrastBolusAgent").lower() not in NO_AGENT
        or any(numbers(dataset, "ContrastBolusVolume"))
        or bool(dataset.get("ContrastBolusAgentSequence")),
        text(dataset, "ViewPosition"),
    )


def _frame(dataset: Dataset, own: Dataset | None) -> Frame:
    def group(sequence: str) -> Dataset:
        return dataset if own is None else functional_group(dataset, own, sequence)

    measures, rescale = group("PixelMeasuresSequence"), group("PixelValueTransformationSequence")
    content = group("FrameContentSequence")
    spacing = numbers(measures, "PixelSpacing") or numbers(dataset, "ImagerPixelSpacing")
    phase = ("AcquisitionNumber", "TemporalPositionIdentifier")
    if own is not None:
        phase = ("FrameAcquisitionNumber", "TemporalPositionIndex")
    return Frame(
        numbers(group("PlanePositionSequence"), "ImagePositionPatient"),
        numbers(group("PlaneOrientationSequence"), "ImageOrientationPatient"),
        spacing[::-1],  # DICOM gives the distance between rows first
        sum(numbers(measures, "SliceThickness")[:1]),
        sum(numbers(rescale, "RescaleSlope")[:1]) or 1.0,
        sum(numbers(rescale, "RescaleIntercept")[:1]),
        ".".join(filter(None, (text(content, keyword) for keyword in phase))),
    )


def _unplaced_frames(dataset: Dataset, count: int) -> tuple[Frame, ...]:
    """An old multi-frame file places its first frame at most."""
    frame = _frame(dataset, None)
    if not 0 < count <= 2**16:
        raise ValueError(f"it claims {count} frames")
    step = sum(numbers(dataset, "SpacingBetweenSlices")[:1])
    if not (step and frame.placed):
        return (frame._replace(position=()),) * count
    move = step * frame.steps[:, 2]
    return tuple(frame._replace(position=tuple(frame.position + n * move)) for n in range(count))
