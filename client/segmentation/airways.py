"""The trachea and the main bronchi."""

import math

import numpy as np

from .chest import Chest
from .morphology import Mask, axial_components, components, connected, dilated, sizes

LUMEN = -800  # HU; a slice of trachea has a voxel below this, even at half its width
WIDEST_TRACHEA = 700  # mm², in an adult
FARTHEST_FROM_MIDLINE = 45  # mm, in an adult
SHORTEST_TRACHEA = 15  # mm, in an adult
THRESHOLDS = (-600, -700, -800, -850, -900, -950)  # HU
LARGEST_GROWTH = 2.5  # times the trachea's volume; more than that has leaked into a lung


def central_airways(chest: Chest, cores: Mask) -> Mask:
    """Grow from the trachea, at the most generous threshold that does not leak into a lung."""
    trachea = _trachea(chest, cores)
    if not trachea.any():
        return trachea
    free = chest.air & ~cores
    for threshold in THRESHOLDS:
        tree = connected(free & (chest.values < threshold), trachea)
        if tree.sum() < LARGEST_GROWTH * trachea.sum():
            return (dilated(tree) & free) | trachea
    return trachea


def _trachea(chest: Chest, cores: Mask) -> Mask:
    """The tallest stack of small, dark islands near the midline, in the lungs' upper half."""
    islands = axial_components(chest.air & (chest.values < THRESHOLDS[0]))
    small = sizes(islands) * math.prod(chest.spacing[1:]) < WIDEST_TRACHEA * chest.scale**2
    offsets = abs(np.arange(islands.shape[2]) - chest.midline) * chest.spacing[2]
    lateral = offsets > FARTHEST_FROM_MIDLINE * chest.scale
    dark = np.zeros_like(small)
    dark[islands[chest.values < LUMEN]] = True
    small[islands[cores | lateral]] = small[0] = False
    candidates = (small & dark)[islands]
    levels = cores.sum((1, 2))
    candidates[: int(np.average(np.arange(len(levels)), weights=levels))] = False
    stacks = components(candidates)
    heights = np.bincount(np.concatenate([np.unique(level) for level in stacks]))
    heights[0] = 0
    if heights.max() * chest.spacing[0] < SHORTEST_TRACHEA * chest.scale:
        return np.zeros_like(candidates)
    return stacks == heights.argmax()
