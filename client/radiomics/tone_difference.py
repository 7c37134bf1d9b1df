"""Features of the neighbourhood grey tone difference matrix (NGTDM)."""

import numpy as np

FLAT_COARSENESS = 1e6  # IBSI's value where no voxel differs from its neighbours


def tone_difference_features(histogram: np.ndarray, differences: np.ndarray) -> dict[str, float]:
    """By grey level, from 1: the voxels, and their summed distances from their neighbours' mean."""
    present = np.flatnonzero(histogram)
    voxels, levels = histogram.sum(), present.size
    i, p, s = present + 1.0, histogram[present] / voxels, differences[present]
    weighted, total = (p * s).sum(), s.sum()

    gap, either = abs(i[:, None] - i), p[:, None] + p
    spread = abs((i * p)[:, None] - i * p).sum()
    contrast = (p[:, None] * p * gap**2).sum() * total / voxels
    return {
        "Coarseness": 1 / weighted if weighted else FLAT_COARSENESS,
        "Contrast": contrast / (levels * (levels - 1)) if levels > 1 else 0.0,
        "Busyness": weighted / spread if spread else 0.0,
        "Complexity": (gap * ((p * s)[:, None] + p * s) / either).sum() / voxels,
        "Strength": (either * gap**2).sum() / total if total else 0.0,
    }
