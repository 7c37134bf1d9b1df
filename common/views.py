"""A view is a family of features, such as those of one wavelet sub-band."""

from collections import Counter
from collections.abc import Iterable

from .feature_catalogue import FEATURES


def view_of(feature: str) -> str:
    """What precedes a radiomics class (`wavelet-LLH_glcm_Contrast`), or else the last `_`."""
    *front, _ = feature.split("_")
    return "_".join(front[:-1] if front and front[-1] in FEATURES else front) or "other"


def views_of(features: Iterable[str]) -> dict[str, int]:
    return dict(Counter(map(view_of, features)))
