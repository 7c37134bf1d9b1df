"""The coarse grid on which lungs are found, and the way back to the scan's own."""

from itertools import permutations

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from .morphology import bounding_box, dilated, eroded

COARSE_STEP = 2.5  # mm; keeps the trachea apart from the lungs
FEWEST_ACROSS = 100  # voxels; a child's small field of view gets a finer step
# Padding (-3024) and metal would otherwise outweigh the rest of their block.
LOWEST, HIGHEST = -1024, 1000  # HU


class CoarseGrid:
    """A scan averaged in blocks, with axes that run to the head, the back and the left."""

    def __init__(self, image: sitk.Image) -> None:
        self._image = image
        # Rows are the patient's (z, y, x) and columns the array's axes.
        cosines = np.reshape(image.GetDirection(), (3, 3))[::-1, ::-1]
        self._axes = max(permutations(range(3)), key=lambda axes: abs(cosines[:, axes]).trace())
        self._flips = tuple(np.flatnonzero(cosines[:, self._axes].diagonal() < 0).tolist())
        self._scan = self._upright(sitk.GetArrayViewFromImage(image))
        steps = np.array(image.GetSpacing()[::-1])[list(self._axes)]
        step = min(COARSE_STEP, self._scan.shape[2] * steps[2] / FEWEST_ACROSS)
        # Headers round their spacing, which must not decide a tie between two block sizes.
        self._block = np.clip(np.floor(step / steps + 0.499), 1, self._scan.shape).astype(int)
        self.spacing: list[float] = np.round(steps * self._block, 3).tolist()
        self.values = self._averaged()

    def refined(self, labels: NDArray[np.uint8], threshold: float) -> sitk.Image:
        """`labels` on the scan's grid, with the edge redrawn where the scan crosses `threshold`."""
        split = np.flatnonzero(self._block > 1).tolist()
        dense = self.values >= threshold
        # Dense blocks within the labels, and air beside them, were decided on purpose.
        certain = eroded(labels > 0, split) | (dense & (labels > 0))
        near = labels.copy()
        for label in np.unique(labels[labels > 0]):
            near[dilated(labels == label, split) & dense & (labels == 0)] = label
        fine = np.zeros(self._image.GetSize()[::-1], np.uint8)
        upright = self._upright(fine)
        depth, rows, columns = (
            # Voxels past the last whole block belong to that block.
            np.minimum(np.arange(length) // block, blocks - 1)
            for length, block, blocks in zip(upright.shape, self._block, labels.shape, strict=True)
        )
        box = bounding_box(near > 0)
        z, y, x = (
            slice(*np.searchsorted(blocks, (part.start, part.stop)))
            for blocks, part in zip((depth, rows, columns), box, strict=True)
        )
        for level in np.unique(depth[z]):
            slab = slice(*np.searchsorted(depth, (level, level + 1)))
            side, sure = (part[level][:, columns[x]][rows[y]] for part in (near, certain))
            upright[slab, y, x] = side * (sure | (self._scan[slab, y, x] < threshold))
        mask = sitk.GetImageFromArray(fine)
        mask.CopyInformation(self._image)
        return mask

    def _upright(self, array: NDArray) -> NDArray:
        return np.flip(array.transpose(self._axes), self._flips)

    def _averaged(self) -> NDArray[np.int16]:
        deep, tall, wide = self._block
        levels, rows, columns = self._scan.shape // self._block
        values = np.empty((levels, rows, columns), np.int16)
        for level in range(levels):  # a slab at a time stays in the processor's cache
            slab = self._scan[level * deep : (level + 1) * deep, : rows * tall, : columns * wide]
            total = np.clip(slab.astype(np.float32), LOWEST, HIGHEST).sum(0)
            total = np.add.reduce([total[row::tall] for row in range(tall)])
            total = np.add.reduce([total[:, column::wide] for column in range(wide)])
            values[level] = np.nan_to_num(total / self._block.prod(), nan=LOWEST)
        return values
