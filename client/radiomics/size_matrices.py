"""Features of the matrices that count things by grey level and size.

Runs (GLRLM), zones (GLSZM) and dependences (GLDM, IBSI's NGLDM) share their formulas.
"""

import numpy as np

from .first_order import information

# What pyradiomics calls a small one, a large one, the thing counted and its size.
WORDS = {
    "glrlm": ("ShortRun", "LongRun", "Run", "RunLength"),
    "glszm": ("SmallArea", "LargeArea", "Zone", "SizeZone"),
    "gldm": ("SmallDependence", "LargeDependence", "Dependence", "Dependence"),
}


def size_features(family: str, counts: np.ndarray, sizes: np.ndarray) -> dict[str, np.ndarray]:
    """The features of each matrix in `counts`, which has a row a level and a column a size."""
    small, large, thing, size = WORDS[family]
    of_thing = "" if family == "gldm" else thing
    number = counts.sum(axis=(1, 2), dtype=float)
    i, j = np.arange(1.0, counts.shape[1] + 1), sizes.astype(float)
    p_level = counts.sum(axis=2) / number[:, None]
    p_size = counts.sum(axis=1) / number[:, None]
    # Most cells are empty, so the joint sums run over the others.
    m, row, column = np.nonzero(counts)
    p, level_squared, size_squared = counts[m, row, column] / number[m], i[row] ** 2, j[column] ** 2

    def total(terms: np.ndarray) -> np.ndarray:
        return np.bincount(m, terms, len(counts))

    def mean(of: np.ndarray, distribution: np.ndarray) -> np.ndarray:
        return (distribution * of).sum(axis=1)

    def variance(of: np.ndarray, distribution: np.ndarray) -> np.ndarray:
        return mean((of - mean(of, distribution)[:, None]) ** 2, distribution)

    level_non_uniformity, size_non_uniformity = mean(p_level, p_level), mean(p_size, p_size)
    return {
        f"{small}Emphasis": mean(1 / j**2, p_size),
        f"{large}Emphasis": mean(j**2, p_size),
        f"LowGrayLevel{of_thing}Emphasis": mean(1 / i**2, p_level),
        f"HighGrayLevel{of_thing}Emphasis": mean(i**2, p_level),
        f"{small}LowGrayLevelEmphasis": total(p / size_squared / level_squared),
        f"{small}HighGrayLevelEmphasis": total(p / size_squared * level_squared),
        f"{large}LowGrayLevelEmphasis": total(p * size_squared / level_squared),
        f"{large}HighGrayLevelEmphasis": total(p * size_squared * level_squared),
        "GrayLevelNonUniformity": level_non_uniformity * number,
        "GrayLevelNonUniformityNormalized": level_non_uniformity,
        f"{size}NonUniformity": size_non_uniformity * number,
        f"{size}NonUniformityNormalized": size_non_uniformity,
        f"{thing}Percentage": 1 / mean(j, p_size),
        "GrayLevelVariance": variance(i, p_level),
        f"{thing}Variance": variance(j, p_size),
        f"{thing}Entropy": total(information(p)),
    }
