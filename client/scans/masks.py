"""Reading a mask onto its scan's grid, and writing one."""

from pathlib import Path

import SimpleITK as sitk

from ...common.errors import FedlungError
from ...common.files import replacing
from .reading import Scan, read_scan


def read_mask(path: Path, scan: Scan, structure: str | None = None) -> sitk.Image:
    labels = sitk.Cast(read_scan(path).image, sitk.sitkUInt8)
    mask = sitk.Resample(labels, scan.image, sitk.Transform(), sitk.sitkNearestNeighbor)
    if not sitk.GetArrayViewFromImage(mask).any():
        raise FedlungError(f"{path}: the mask is empty.")
    return mask


def write_mask(mask: sitk.Image, path: Path) -> None:
    with replacing(path) as scratch:
        sitk.WriteImage(mask, scratch, useCompression=True)
