"""A DICOM X-ray, as a viewer shows it."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut, apply_voi

from ...common.errors import FedlungError
from .dicom_headers import numbers, read_dataset, text
from .dicom_pixels import stored_frames
from .dicom_series import SECTIONAL_MODALITIES, Series
from .failures import reading_as
from .pictures import eight_bit, require_picture_size

LUMA = np.array([0.299, 0.587, 0.114])


def read_radiograph(path: Path, series: Series, labels: bool = False) -> sitk.Image:
    header, frame = series.slices[0].header, series.slices[0].frame
    layout = header.layout
    if len(series.slices) > 1 or (
        header.labels.modality in SECTIONAL_MODALITIES and not header.auxiliary
    ):
        raise FedlungError(
            f"{path}: the slices lack their position, orientation or pixel spacing, so they "
            "make no volume. Export the original series, with those tags kept."
        )
    require_picture_size(path, layout.columns, layout.rows)
    (pixels,) = stored_frames(header, [0])
    if not labels:
        with reading_as("DICOM", header.path):
            pixels = _shown(header.path, pixels, layout.bits_stored)
        if layout.photometric_interpretation == "MONOCHROME1":
            pixels = 255 - pixels
    image = sitk.GetImageFromArray(pixels.max(axis=-1) if pixels.ndim == 3 else pixels)
    if len(frame.spacing) == 2 and min(frame.spacing) > 0:
        image.SetSpacing(frame.spacing)
    return image


def _shown(path: Path, stored: np.ndarray, bits: int) -> np.ndarray:
    """Eight bits, through the file's own window or look-up table where it has one."""
    dataset = read_dataset(path)
    if text(dataset, "PhotometricInterpretation") == "PALETTE COLOR":
        stored, bits = apply_color_lut(stored, dataset), 16
    if stored.ndim == 3:
        return eight_bit(path, np.rint(stored[..., :3] @ LUMA).astype(stored.dtype), bits)
    values = apply_modality_lut(stored, dataset)
    centre, width = numbers(dataset, "WindowCenter"), numbers(dataset, "WindowWidth")
    if centre and width and width[0] > 1:
        if text(dataset, "VOILUTFunction") == "SIGMOID":
            level = 0.5 + 0.5 * np.tanh(2 * (values - centre[0]) / width[0])
        else:
            level = np.clip((values - (centre[0] - 0.5)) / (width[0] - 1) + 0.5, 0, 1)
        return np.rint(255 * level).astype(np.uint8)
    if tables := dataset.get("VOILUTSequence"):
        shown = apply_voi(np.rint(values).astype(np.int32), dataset)
        return eight_bit(path, shown, tables[0].LUTDescriptor[2])
    return (
        eight_bit(path, stored, bits) if np.array_equal(values, stored) else eight_bit(path, values)
    )
