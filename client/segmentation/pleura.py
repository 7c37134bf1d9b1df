"""Dense lung that a threshold gives to the chest wall."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .morphology import Mask, components, dilated, eroded, sizes

HULL_SIDES = 48
AXIAL = (1, 2)
# The mouth of a dent faces somewhere; these bound the components of that unit vector.
MOST_MEDIAL = 0.35
MOST_DOWNWARD = 0.5
ENCLOSED = 0.15  # a dent with less of its surface open than this is a hole
BONE = 200  # HU
MOST_BONE = 0.1  # of a dent


def costal_opacities(
    lung: Mask, values: NDArray[np.int16], spacing: Sequence[float], left: bool
) -> Mask:
    """The holes in one lung, and the dents in its side that faces the ribs.

    A healthy lung is convex there. Its own hollows face the mediastinum and the diaphragm.
    """
    hull = _axial_hull(lung)
    # The opening parts neighbouring dents, which a film along the pleura would join.
    dents = components(dilated(eroded(hull & ~lung, AXIAL), AXIAL))
    counts = sizes(dents)
    facing = np.zeros((3, len(counts)))
    mouth, wall = np.zeros((2, len(counts)))
    inside = np.nonzero(dents)
    numbers = dents[inside]
    near_lung = np.pad(dilated(lung, AXIAL), 1)
    outside = np.pad(dents == 0, 1, constant_values=True)
    for axis in range(3):
        face = np.prod(spacing) / spacing[axis]
        for step in (-1, 1):
            beside = tuple(index + 1 + step * (axis == at) for at, index in enumerate(inside))
            covered, open_ = (
                face * np.bincount(numbers, outside[beside] & kind, len(counts))
                for kind in (near_lung[beside], ~near_lung[beside])
            )
            facing[axis] -= step * covered
            wall += covered
            mouth += open_
    upward, _, leftward = facing / np.maximum(np.linalg.norm(facing, axis=0), 1e-9)
    costal = ((-leftward if left else leftward) < MOST_MEDIAL) & (-upward < MOST_DOWNWARD)
    bone = np.bincount(numbers, values[inside] > BONE, len(counts)) > MOST_BONE * counts
    kept = (mouth < ENCLOSED * (mouth + wall)) | (costal & ~bone)
    kept[0] = False
    return dilated(kept[dents], AXIAL) & hull


def _axial_hull(mask: Mask) -> Mask:
    """Each axial slice's convex hull, as an intersection of half-planes."""
    filled = mask.any(2)
    width = mask.shape[2]
    first = np.where(filled, mask.argmax(2), np.inf)
    last = np.where(filled, width - 1 - mask[..., ::-1].argmax(2), -np.inf)
    slopes = np.tan((np.arange(HULL_SIDES // 2) + 0.5) * 2 * np.pi / HULL_SIDES - np.pi / 2)
    shear = slopes[:, None, None] * np.arange(mask.shape[1])
    start = ((first + shear).min(2, keepdims=True) - shear).max(0)
    stop = ((last + shear).max(2, keepdims=True) - shear).min(0)
    columns = np.arange(width)
    return (columns > start[..., None] - 0.01) & (columns < stop[..., None] + 0.01)
