"""Volumes stored as NIfTI, NRRD or MetaImage."""

import logging
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from isal import igzip

from ...common.errors import FedlungError
from .failures import reading_as
from .grids import (
    MAX_BYTES,
    blank_image,
    by,
    positioned,
    require_within_limit,
    right_angled,
    steps_of,
    straightened,
)

NIFTI = (".nii", ".nii.gz")
ITK_READERS = {
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
}
SUFFIXES = (*NIFTI, *ITK_READERS)

# Axes nearer than this to right angles (about 1 degree) are a rounding error, not a tilted gantry.
SKEW_TOLERANCE = 0.02  # cosine
HEADER_BYTES = 2**20
CHUNK_BYTES = 2**16
MILLIMETRES = {1: 1000.0, 3: 0.001}  # in NIfTI's units of metres and microns
RAS_TO_LPS = np.array([[-1.0], [-1.0], [1.0]])


def read_volume(path: Path, labels: bool = False) -> sitk.Image:
    """The volume with its stored orientation and pixel type; `labels` are never interpolated."""
    with reading_as("a volume", path):
        image = _read_nifti(path) if path.name.lower().endswith(NIFTI) else _read_with_itk(path)
    voxels = sitk.GetArrayViewFromImage(image)
    if voxels.dtype.kind == "f" and not np.isfinite([voxels.min(), voxels.max()]).all():
        raise FedlungError(
            f"{path}: {np.count_nonzero(~np.isfinite(voxels))} voxels are NaN or infinite. "
            "Give them the background's value."
        )
    direction = steps_of(image) / image.GetSpacing()
    skew = np.abs(direction.T @ direction - np.eye(len(direction))).max()
    if skew > SKEW_TOLERANCE:
        return straightened(path, image, labels)
    if skew > 1e-6:
        axes = right_angled(direction)
        image.SetDirection((axes / np.linalg.norm(axes, axis=0)).ravel().tolist())
    return image


def data_files(path: Path) -> list[Path]:
    """The files in which an NRRD or MetaImage header says that its voxels lie."""
    if path.suffix.lower() not in ITK_READERS:
        return []
    with reading_as("a volume", path):
        fields, length = _text_header(path)
        name = fields.get("elementdatafile") or fields.get("datafile", "LOCAL")
        pattern, *numbers = name.split()
        if name.upper() == "LOCAL":
            names = []
        elif pattern == "LIST":
            lines = path.read_bytes()[length:].decode().splitlines()
            names = [line.strip() for line in lines if line.strip()]
        elif "%" in pattern and len(numbers) >= 3:
            first, last, step = map(int, numbers[:3])
            names = [pattern % n for n in range(first, last + np.sign(step), step)[:HEADER_BYTES]]
        else:
            names = [name]
    return [path.parent / name for name in names]


def _text_header(path: Path) -> tuple[dict[str, str], int]:
    """The header's fields, by lower-case name without spaces, and its length in bytes."""
    separator = "=" if path.suffix.lower() in (".mha", ".mhd") else ":"
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        while file.tell() < HEADER_BYTES and (line := file.readline(HEADER_BYTES)):
            name, _, value = line.decode(errors="replace").partition(separator)
            name = "".join(name.lower().split())
            fields[name] = value.strip()
            # Either format's voxels, or its list of files, start after these lines.
            if name in ("elementdatafile", "datafile") or (not name and separator == ":"):
                break
        return fields, file.tell()


def _read_nifti(path: Path) -> sitk.Image:
    # ITK fills a truncated file with zeros, turns NaN into 0 and rejects a skewed matrix.
    from nibabel import arrayproxy, loadsave

    logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)
    stored: Any = loadsave.load(path)
    held, dtype = stored.dataobj, stored.get_data_dtype().newbyteorder("=")
    size = _spatial_size(path, stored.shape, 1 if dtype.kind in "iuf" else 3)
    if (held.slope, held.inter) != (1, 0) and dtype.kind != "f":
        dtype = np.dtype(np.float32)
    require_within_limit(path, size, dtype.itemsize)
    image, voxels = blank_image(size[::-1], dtype)
    with igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        # A slice at a time, or the whole volume would be copied twice.
        for z, plane in enumerate(voxels):
            offset = held.offset + z * plane.size * held.dtype.itemsize
            layout = (size[:-1], held.dtype, offset, held.slope, held.inter)
            plane[:] = np.asarray(arrayproxy.ArrayProxy(file, layout, mmap=False), dtype).T
        while file.read(CHUNK_BYTES):  # gzip verifies its checksum on reaching the end
            pass

    header, axes = stored.header, len(size)
    unit = MILLIMETRES.get(header["xyzt_units"] % 8, 1.0)
    affine = _nifti_affine(header) * unit
    if not (np.isfinite(affine).all() and np.linalg.det(affine[:axes, :axes])):
        raise FedlungError(f"{path}: the header gives no valid voxel size and orientation.")
    image = positioned(image, affine[:axes, 3], affine[:axes, :axes])
    # The matrix holds the spacing only to rounding, and other tools take the stated one.
    stated = header["pixdim"][1 : axes + 1].astype(float) * unit
    if np.allclose(stated, image.GetSpacing(), rtol=1e-3, atol=0):
        image.SetSpacing(stated.tolist())
    return image


def _nifti_affine(header: Any) -> np.ndarray:
    """Of the two matrices, the one that ITK takes, since most masks are drawn in ITK tools."""
    if not (header["sform_code"] or header["qform_code"]):
        return np.eye(3, 4) * header["pixdim"][1:5]
    affine = header.get_best_affine()
    aligned_elsewhere = header["sform_code"] > 1 and header["qform_code"]
    if aligned_elsewhere and not np.allclose(affine, header.get_qform(), atol=1e-4):
        affine = header.get_qform()
    return affine[:3] * RAS_TO_LPS + 0.0  # adding 0 turns -0 into 0


def _read_with_itk(path: Path) -> sitk.Image:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(ITK_READERS[path.suffix.lower()])
    reader.SetFileName(str(path))
    # The MetaImage library prints its complaints and may carry on, so it only gets whole files.
    meta = reader.GetImageIO() == "MetaImageIO"
    fields, length = _text_header(path)
    if meta and not {"ndims", "dimsize", "elementtype", "elementdatafile"} <= fields.keys():
        raise ValueError("the header is incomplete")
    parts = [(file, 0) for file in data_files(path)] or [(path, length)]
    reader.ReadImageInformation()
    voxel_bytes = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    size = _spatial_size(path, reader.GetSize(), reader.GetNumberOfComponents())
    require_within_limit(path, size, voxel_bytes)
    if meta:
        compressed = fields.get("compresseddata", "").lower() == "true"
        held = sum(_data_bytes(file, start, compressed) for file, start in parts)
        if held < (needed := math.prod(size) * voxel_bytes):
            raise ValueError(f"it holds {held} of {needed} bytes")
    image = reader.Execute()
    return image[:, :, :, 0] if image.GetDimension() == 4 else image


def _data_bytes(path: Path, start: int, compressed: bool) -> int:
    if not compressed:
        return path.stat().st_size - start
    inflater, total = zlib.decompressobj(zlib.MAX_WBITS | 32), 0  # as zlib or as gzip
    with path.open("rb") as file:
        file.seek(start)
        while total <= MAX_BYTES and (chunk := file.read(CHUNK_BYTES)):
            total += len(inflater.decompress(chunk))
    if not inflater.eof:
        raise ValueError("the compressed voxels do not end")
    return total


def _spatial_size(path: Path, size: tuple[int, ...], components: int) -> tuple[int, ...]:
    values = components * math.prod(size[3:])
    if values != 1 or len(size) < 2 or min(size) < 1:
        raise FedlungError(
            f"{path}: holds {by(size[:3])} voxels of {values} values each (time points, colours "
            "or layers). Save the one volume that you want as a file of its own."
        )
    return size[:3]
