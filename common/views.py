"""A view is a family of features, such as those of one wavelet sub-band."""

from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from .errors import FedlungError
from .feature_catalogue import FEATURES


def view_of(feature: str) -> str:
    """What precedes a radiomics class (`wavelet-LLH_glcm_Contrast`), or else the last `_`."""
    *front, _ = feature.split("_")
    return "_".join(front[:-1] if front and front[-1] in FEATURES else front) or "other"


def views_of(features: Sequence[str], stated: Mapping[str, Sequence[str]]) -> list[str]:
    """Each feature's view: the first stated one that has its name or a pattern, else by name."""
    found: dict[str, str] = {}
    for view, patterns in stated.items():
        for pattern in patterns:
            glob = pattern.casefold().replace("[", "[[]")
            own = [name for name in features if fnmatchcase(name.casefold(), glob)]
            if not own:
                raise FedlungError(f"views.{view}: no feature is called '{pattern}'.")
            found = dict.fromkeys(own, view) | found
    return [found.get(name) or view_of(name) for name in features]


def view_sizes(features: Sequence[str], stated: Mapping[str, Sequence[str]]) -> dict[str, int]:
    return dict(Counter(views_of(features, stated)))
