"""A healthy chest drawn from ellipsoids and tubes, in an adult's millimetres."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Volume = NDArray[np.floating]

FIELD = (280.0, 260.0, 340.0)  # mm along z, y and x
AIR, FAT, SOFT_TISSUE, BONE = -1000, -100, 40, 500  # HU
GENERATIONS = 8  # of vessels
HILUM = (25.0, 0.0, 42.0)  # mm, of the left lung


@dataclass(frozen=True)
class Space:
    """Voxel centres about the middle of the chest; z runs to the head, y back and x left."""

    shape: tuple[int, ...]

    @property
    def steps(self) -> NDArray[np.float64]:
        return np.divide(FIELD, self.shape)

    @property
    def axes(self) -> tuple[Volume, ...]:
        centres = np.indices(self.shape, np.float32, sparse=True)
        return tuple(
            (index - (count - 1) / 2) * float(step)
            for index, count, step in zip(centres, self.shape, self.steps, strict=True)
        )

    def depth(self, centre: ArrayLike, radii: ArrayLike) -> Volume:
        """About how far each voxel lies inside an ellipsoid; negative outside it."""
        centre, radii = np.asarray(centre, np.float32), np.asarray(radii, np.float32)
        z, y, x = (((self.axes[axis] - centre[axis]) / radii[axis]) ** 2 for axis in range(3))
        return (1 - np.sqrt(z + (y + x))) * radii.min()

    def cover(self, depth: Volume) -> Volume:
        """The share of each voxel that lies inside a surface."""
        return np.clip(depth / float(self.steps[1:].mean()) + 0.5, 0, 1)


def paint(values: Volume, cover: Volume, density: float | Volume) -> None:
    values += cover * (density - values)


def draw_chest(space: Space, rng: np.random.Generator) -> tuple[Volume, Volume]:
    """Everything but the inside of the lungs, and each voxel's depth in them."""
    z, y, x = space.axes
    height, deep, wide = rng.uniform(0.92, 1.0, 3).tolist()
    section = np.sqrt((y / (112 * deep)) ** 2 + (x / (164 * wide)) ** 2)
    body = (1 - section**1.5) * 90
    flat = np.full(body.shape, AIR, np.float32)
    paint(flat, space.cover(body), FAT)
    paint(flat, space.cover(body - rng.uniform(5, 10)), SOFT_TISSUE)
    paint(flat, space.cover(np.minimum(1.5 - abs(y - 124 + x**2 / 3000), 130 - abs(x))), 200)
    spine = 19 - np.hypot(x, y - 58 * deep)
    paint(flat, space.cover(spine), BONE * 0.6)
    values = np.repeat(flat, len(z), axis=0)

    radii = (190 * height, 86 * deep, 92 * wide)
    cavity = np.maximum(*(space.depth((-65, 0, side * 44 * wide), radii) for side in (-1, 1)))
    ribs = np.minimum(3.5 - abs(cavity + 7), 6 - abs((z + 0.3 * y) % 26 - 13))
    paint(values, space.cover(ribs), BONE)
    paint(values, space.cover(space.depth((-108, -20, 62), (14, 24, 28))), AIR)  # the stomach

    domes = rng.uniform(-75, -60) - 0.06 * x - ((abs(x) - 60) ** 2 + (y + 15) ** 2) / 160
    heart = space.depth((-40, -32, 16), np.multiply((60, 48, 54), rng.uniform(0.9, 1.1)))
    lungs = np.minimum(cavity, np.minimum(abs(x) - 19, -spine - 6))
    lungs = np.minimum(lungs, np.minimum(z - np.maximum(domes, -130), -heart))
    return values, lungs


def airway_depth(space: Space) -> Volume:
    """The trachea, which forks into a bronchus for each hilum."""
    z, y, x = space.axes
    below_fork = np.maximum(55 - z, 0)
    tube = 9 - 0.08 * below_fork - np.hypot(y, abs(x) - 1.1 * below_fork)
    return np.minimum(tube, z - HILUM[0])


def vessel_cover(space: Space, rng: np.random.Generator) -> Volume:
    """The share of each voxel that a branching tree of vessels fills."""
    starts = np.repeat([np.multiply(HILUM, (1, 1, side)) for side in (-1, 1)], 8, axis=0)
    directions = rng.normal(size=starts.shape) * (1.3, 1, 0.5) + (-0.4, 0.1, 0)
    directions[:, 2] = abs(directions[:, 2]) * np.sign(starts[:, 2])
    length, radius = 32.0, rng.uniform(2.6, 3.2)
    cover = np.zeros(space.shape, np.float32)
    for _ in range(GENERATIONS):
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        # Drops of blood scattered through each tube, several to a voxel.
        share = np.pi * radius**2 * length / space.steps.prod()
        drops = max(8, int(6 * share))
        points = starts[:, None] + directions[:, None] * np.linspace(0, length, drops)[:, None]
        points = points + rng.normal(0, radius / 2, points.shape)
        voxels = ((points + np.divide(FIELD, 2)) // space.steps).astype(int).reshape(-1, 3)
        voxels = voxels[((voxels >= 0) & (voxels < space.shape)).all(1)]
        np.add.at(cover, tuple(voxels.T), share / drops)
        starts = np.repeat(starts + directions * length, 2, axis=0)
        directions = np.repeat(directions, 2, axis=0) + rng.normal(0, 0.5, starts.shape)
        length, radius = length * 0.8, radius * 0.76
    return np.minimum(cover, 1)
