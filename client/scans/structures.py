"""Masks stored as RTSTRUCT or DICOM SEG: named structures, drawn plane by plane."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset

from ...common.errors import FedlungError
from .choosing import choose, listed, needs_choice
from .dicom_headers import (
    STRUCTURE_MODALITIES,
    Header,
    frames_of,
    functional_group,
    read_dataset,
    text,
)
from .dicom_pixels import stored_frames
from .dicom_series import headers_at
from .failures import listing, reading_as
from .grids import image_on, indices_in, require_inside, row_ends, steps_of
from .polygons import filled
from .reading import Scan

SAME_PLANE = 0.25  # voxels
MAX_PLANE_STEP = 10.5  # mm; planes further apart belong to separate parts, not to thick slices


class Contents(NamedTuple):
    names: dict[int, str]  # by ROI or segment number
    series: set[str]  # on which they were drawn
    frames_of_reference: set[str]


class Plane(NamedTuple):
    """A structure's cut through one plane of the scan's grid."""

    structure: int
    axis: int  # the scan's axis (x, y, z) that is normal to it
    level: float  # the continuous index along that axis
    inside: np.ndarray  # over the other two axes, in array order


def contents_of(dataset: Dataset) -> Contents:
    if "StructureSetROISequence" not in dataset:
        return Contents(
            {
                int(s.SegmentNumber): text(s, "SegmentLabel")
                for s in dataset.SegmentSequence
                if s.SegmentNumber
            },
            {text(s, "SeriesInstanceUID") for s in dataset.get("ReferencedSeriesSequence", [])}
            - {""},
            {text(dataset, "FrameOfReferenceUID")} - {""},
        )
    regions = dataset.StructureSetROISequence
    return Contents(
        {int(region.ROINumber): text(region, "ROIName") for region in regions},
        {
            text(series, "SeriesInstanceUID")
            for frame in dataset.get("ReferencedFrameOfReferenceSequence", [])
            for study in frame.get("RTReferencedStudySequence", [])
            for series in study.get("RTReferencedSeriesSequence", [])
        }
        - {""},
        {text(region, "ReferencedFrameOfReferenceUID") for region in regions} - {""},
    )


def find_structures(path: Path) -> Header | None:
    """The RTSTRUCT or SEG that `path` is, or that the folder holds."""
    found = [one for one in headers_at(path) if one.labels.modality in STRUCTURE_MODALITIES]
    if len(found) > 1:
        names = listing([str(header.path) for header in found])
        raise FedlungError(f"{path}: holds {len(found)} masks. Give the path of one:{names}")
    return found[0] if found else None


def read_structures(header: Header, scan: Scan, structure: str | None) -> np.ndarray:
    """Labels on the scan's grid."""
    path, image = header.path, scan.image
    if image.GetDimension() != 3:
        raise FedlungError(
            f"{path}: an RTSTRUCT or SEG needs a scan with positions, not a picture."
        )
    with reading_as(header.labels.modality, path):
        dataset = read_dataset(path)
        contents = contents_of(dataset)
        acquired = _acquired_positions(path, contents, scan)
        if structure:
            chosen = choose(path, contents.names, structure)
        elif needs_choice(contents.names):
            raise FedlungError(
                f"{path}: holds {len(contents.names)} structures. Name one in the case list's "
                f"`structure` column, or join several with +:{listed(contents.names)}"
            )
        else:
            chosen = list(contents.names)
        if header.labels.modality == "SEG":
            planes = list(_segment_planes(header, dataset, image, chosen))
            measures = functional_group(dataset, None, "PixelMeasuresSequence")
            step = abs(float(measures.get("SpacingBetweenSlices") or 0))
        else:
            planes, step = list(_contour_planes(path, dataset, image, chosen)), 0.0

    keeps_numbers = header.labels.modality == "SEG" and not structure
    labels = {number: number if keeps_numbers else n for n, number in enumerate(chosen, 1)}
    voxels = np.zeros(image.GetSize()[::-1], np.min_scalar_type(max(labels.values(), default=1)))
    for number, label in labels.items():
        own = [plane for plane in planes if plane.structure == number]
        if not own and structure:
            raise FedlungError(f"{path}: nothing is drawn for '{contents.names[number]}'.")
        for axis in {plane.axis for plane in own}:
            drawn = np.array([plane.level for plane in planes if plane.axis == axis])
            levels = indices_in(image, acquired)[:, axis]
            if np.abs(drawn[:, None] - levels).min(axis=1, initial=np.inf).max() > SAME_PLANE:
                levels = _likely_levels(drawn, step, image.GetSpacing()[axis])
            _paint(
                np.moveaxis(voxels, 2 - axis, 0), [p for p in own if p.axis == axis], levels, label
            )
    return voxels


def _acquired_positions(path: Path, contents: Contents, scan: Scan) -> np.ndarray:
    """Where the scan's slices were, if the structures were drawn on this very series; else none."""
    if scan.origin is None:
        return np.empty((0, 3))
    if scan.origin.series in contents.series:
        return scan.origin.positions
    frame = scan.origin.frame_of_reference
    if frame and contents.frames_of_reference and frame not in contents.frames_of_reference:
        raise FedlungError(
            f"{path}: was drawn on another scan: its frame of reference is "
            f"{min(contents.frames_of_reference)} and the scan's is {frame}. "
            "Pair it with the series on which it was drawn."
        )
    return np.empty((0, 3))


def _likely_levels(drawn: np.ndarray, step_mm: float, spacing: float) -> np.ndarray:
    """The levels of the slices on which someone drew, and of the blank ones next to them."""
    drawn = np.sort(drawn)
    drawn = drawn[np.diff(drawn, prepend=-np.inf) > 0.01]
    gaps = [gap for gap in np.diff(drawn) if gap * spacing <= MAX_PLANE_STEP]
    step = step_mm / spacing or (median_low(gaps) if gaps else 1.0)
    beside = np.concatenate([drawn - step, drawn + step])
    blank = np.abs(beside[:, None] - drawn).min(axis=1) > 0.9 * step
    return np.concatenate([drawn, beside[blank]])


def _paint(voxels: np.ndarray, planes: list[Plane], levels: np.ndarray, label: int) -> None:
    """Each slice of `voxels` shows what was drawn at the nearest of `levels`."""
    # A slice exactly between two levels goes to the same side everywhere.
    nearest = np.abs(np.arange(len(voxels))[:, None] + 1e-3 - levels).argmin(axis=1)
    for plane in planes:
        own = np.abs(levels - plane.level).argmin()
        for index in np.flatnonzero(nearest == own):
            voxels[index][plane.inside] = label


def _contour_planes(
    path: Path, dataset: Dataset, scan: sitk.Image, chosen: list[int]
) -> Iterator[Plane]:
    for region in dataset.ROIContourSequence:
        if (number := int(region.ReferencedROINumber)) not in chosen:
            continue
        outlines: dict[tuple[int, float], list[np.ndarray]] = {}
        for contour in region.get("ContourSequence", []):
            if not text(contour, "ContourGeometricType").startswith("CLOSED"):
                continue
            indices = indices_in(scan, _contour_points(contour))
            if len(indices) < 3:
                continue
            axis = _flat_axis(path, np.ptp(indices, axis=0))
            # An outline runs along the far edge of its outermost voxels, so it may overhang.
            centre = (np.array(scan.GetSize()) - 1) / 2
            slack = np.sign(centre - indices) * (np.arange(3) != axis)
            require_inside(path, scan, indices + slack)
            level = float(indices[:, axis].mean())
            known = (key for key in outlines if key[0] == axis and abs(key[1] - level) < 0.02)
            outlines.setdefault(next(known, (axis, level)), []).append(np.delete(indices, axis, 1))
        for (axis, level), polygons in outlines.items():
            width, height = np.delete(scan.GetSize(), axis)
            yield Plane(number, axis, level, filled(polygons, width, height))


def _contour_points(contour: Dataset) -> np.ndarray:
    # Still as text: pydicom would make an object of each of a million numbers.
    stored = contour.get_item("ContourData")
    points = np.array(bytes(stored.value or b"").strip(b" \0").split(b"\\"), float).reshape(-1, 3)
    if not np.isfinite(points).all():
        raise ValueError("a contour's point is not a number")
    return points


def _segment_planes(
    header: Header, dataset: Dataset, scan: sitk.Image, chosen: list[int]
) -> Iterator[Plane]:
    path, frames, kind = header.path, frames_of(dataset), text(dataset, "SegmentationType")
    if not all(frame.placed for frame in frames):
        raise FedlungError(f"{path}: its frames have no positions. Export the mask as NIfTI.")
    shown = [
        chosen
        if kind == "LABELMAP"
        else [
            functional_group(dataset, own, "SegmentIdentificationSequence").ReferencedSegmentNumber
        ]
        for own in dataset.PerFrameFunctionalGroupsSequence
    ]
    wanted = [n for n, segments in enumerate(shown) if set(segments) & set(chosen)]
    if not wanted:
        return
    least = (dataset.MaximumFractionalValue + 1) // 2 if kind == "FRACTIONAL" else 1
    for n, pixels in zip(wanted, stored_frames(header, wanted), strict=True):
        origin = indices_in(scan, np.array(frames[n].position))
        moves = np.linalg.inv(steps_of(scan)) @ frames[n].steps[:, :2]
        axis = _flat_axis(path, np.abs(moves) @ pixels.shape[::-1])
        level = float((origin + moves @ pixels.shape[::-1] / 2)[axis])
        for number in shown[n]:
            inside = pixels == number if kind == "LABELMAP" else pixels >= least
            if inside.any():
                require_inside(path, scan, origin + row_ends(inside) @ moves.T)
                flat = image_on(
                    inside.view(np.uint8), np.delete(origin, axis), np.delete(moves, axis, 0)
                )
                size = np.delete(scan.GetSize(), axis).tolist()
                placed = sitk.Resample(flat, size, sitk.Transform(), sitk.sitkNearestNeighbor)
                yield Plane(number, axis, level, sitk.GetArrayFromImage(placed).view(bool))


def _flat_axis(path: Path, extent: np.ndarray) -> int:
    """The scan's axis along which a plane with this extent in voxels is flat, z for choice."""
    flat = np.flatnonzero(extent <= SAME_PLANE)
    if not flat.size:
        raise FedlungError(
            f"{path}: was drawn on planes that are oblique to the scan's slices. Pair it with "
            "the series on which it was drawn, or export the mask as NIfTI."
        )
    return int(flat[-1])
