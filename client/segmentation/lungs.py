"""From a chest CT to its right and left lung."""

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from ...common.errors import FedlungError
from .airways import central_airways
from .chest import AERATED, Chest, find_chest
from .grid import CoarseGrid
from .morphology import Mask, bounding_box, closed, components, flooded, local_share, sizes
from .pleura import costal_opacities

VERSION = 1  # raise it whenever a mask can change: cached features depend on it
RIGHT, LEFT, NEITHER = 1, 2, 3

FEWEST_VOXELS = 4  # along each axis; smoothing needs them
# Lengths are an adult's, and shrink with the body.
CORE_SIGMA = 6.0  # mm; wide enough that the trachea and thin bridges have no core
CORE_SHARE = 0.75  # of a core voxel's neighbourhood is aerated
VESSEL_RADIUS = 6.0  # mm; closes over vessels, but not over the hilum
SMALLEST_CORE = 0.02  # of the largest
GAS = -950  # HU; three quarters of a bubble's inside lie below this, and of no lung's
SMALLEST_LUNGS = 0.05  # of the body's cross-section, where they are widest


def segment_lungs(image: sitk.Image) -> sitk.Image:
    """The lungs of a CT in Hounsfield units, on its own grid: 1 is right and 2 is left."""
    if image.GetDimension() != 3 or image.GetNumberOfComponentsPerPixel() != 1:
        raise _no_lungs("it is not a volume of grey values")
    grid = CoarseGrid(image)
    if min(grid.values.shape) < FEWEST_VOXELS:
        raise _no_lungs(f"it is too thin, at {' x '.join(map(str, image.GetSize()))} voxels")
    chest = find_chest(grid.values, grid.spacing)
    if chest is None:
        raise _no_lungs("it shows no body with air inside")
    aerated = _aerated_lungs(chest)
    widest = ((aerated == RIGHT) | (aerated == LEFT)).sum((1, 2)).max() / chest.section
    if widest < SMALLEST_LUNGS:
        raise _no_lungs(f"aerated lung fills at most {widest:.0%} of the body's cross-section")

    labels = np.zeros(grid.values.shape, np.uint8)
    for side in (RIGHT, LEFT):
        if (aerated == side).any():
            box = bounding_box(aerated == side, margin=2)
            lung = closed(aerated[box] == side, VESSEL_RADIUS * chest.scale, chest.spacing)
            lung |= costal_opacities(lung, chest.values[box], chest.spacing, side == LEFT)
            taken = np.isin(aerated[box], (RIGHT + LEFT - side, NEITHER))
            labels[chest.box][box][lung & ~taken] = side
    return grid.refined(labels, (labels > 0) & (grid.values >= AERATED), AERATED)


def _aerated_lungs(chest: Chest) -> NDArray[np.uint8]:
    """Share the air out between the two lungs and what is neither: airways and bowel gas."""
    cores = local_share(chest.air, CORE_SIGMA * chest.scale, chest.spacing) > CORE_SHARE
    pieces = components(cores)
    counts = sizes(pieces)
    markers = np.zeros(cores.shape, np.uint8)
    for number in np.flatnonzero(counts > SMALLEST_CORE * counts.max()):
        core = (pieces == number) & chest.air
        if np.percentile(chest.values[core], 75) < GAS:
            markers[core] = NEITHER
        else:
            _mark_sides(markers, core, chest)
    lungs = (markers == RIGHT) | (markers == LEFT)
    if not lungs.any():
        raise _no_lungs("none of the air inside the body has the size and density of lung")
    markers[central_airways(chest, lungs)] = NEITHER
    # Tissue floods last, and so takes only the pockets that no lung is connected to.
    markers[~chest.air] = NEITHER
    relief = np.where(chest.air, chest.values // 16, 0).astype(np.int16)
    return flooded(relief, markers) * chest.air


def _mark_sides(markers: NDArray[np.uint8], core: Mask, chest: Chest) -> None:
    """Give a core to its side, or to both where the lungs touch in front of the heart."""
    profile = core.sum((0, 1))
    columns = np.arange(len(profile))
    on_left = profile[columns > chest.midline].sum() / profile.sum()
    if not 0.15 < on_left < 0.85:
        markers[core] = LEFT if on_left > 0.5 else RIGHT
        return
    central = np.flatnonzero(abs(columns - chest.midline) < 0.15 * len(profile) + 1)
    neck, gap = central[profile[central].argmin()], 0.08 * len(profile)
    markers[core & (columns < neck - gap)] = RIGHT
    markers[core & (columns > neck + gap)] = LEFT


def _no_lungs(reason: str) -> FedlungError:
    return FedlungError(
        f"no lungs were found: {reason}. Check that it is a chest CT, or give it a mask."
    )
