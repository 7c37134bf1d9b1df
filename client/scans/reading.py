"""Reading a scan, whatever it is stored as."""

from dataclasses import dataclass
from pathlib import Path

import SimpleITK as sitk

from ...common.errors import FedlungError


@dataclass(frozen=True)
class Scan:
    image: sitk.Image
    acquisition: dict[str, str | float]


def read_scan(path: Path, series: str | None = None) -> Scan:
    try:
        image = sitk.ReadImage(source_files(path, series) if path.is_dir() else path)
    except RuntimeError:
        raise FedlungError(f"{path}: cannot be read as a scan.") from None
    return Scan(image, {"slice_thickness": image.GetSpacing()[-1]})


def require_hounsfield(scan: Scan, path: Path) -> None:
    values = sitk.GetArrayViewFromImage(scan.image)
    if values.min() > -400:
        raise FedlungError(
            f"{path}: the values run from {values.min():g} to {values.max():g}, "
            "so they are not Hounsfield units."
        )


def source_files(path: Path, series: str | None = None) -> list[Path]:
    if path.is_dir():
        names = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path), series or "")
        return [Path(name) for name in names]
    return [path]
