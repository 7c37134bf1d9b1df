"""A scan and its mask become radiomic features."""

import SimpleITK as sitk

from ...common.errors import FedlungError
from ...common.extraction import Extraction
from ...common.parameter_files import as_parameters
from .columns import feature_names

__all__ = ["VERSION", "extract_features", "feature_names", "peak_bytes"]

VERSION = 0


def extract_features(
    image: sitk.Image, mask: sitk.Image, settings: Extraction, threads: int | None = None
) -> dict[str, float]:
    """The features of the region, under pyradiomics' column names and in its order."""
    from radiomics.featureextractor import RadiomicsFeatureExtractor

    mask = mask == settings.label if settings.label else mask != 0
    if settings.reorient:
        image, mask = sitk.DICOMOrient(image, "LPS"), sitk.DICOMOrient(mask, "LPS")
    try:
        found = RadiomicsFeatureExtractor(as_parameters(dict(settings))).execute(image, mask)
    except ValueError as error:
        raise FedlungError(str(error)) from None
    return {name: float(value) for name, value in found.items()}


def peak_bytes(image: sitk.Image, mask: sitk.Image, settings: Extraction) -> int:
    """An upper estimate of the memory that `extract_features` adds to its arguments."""
    return 30 * image.GetNumberOfPixels()
