"""Marching cubes: the triangles in a cube of eight voxels, and the segments in a square of four.

Vertices lie midway between a voxel inside and one outside. Bit 4z + 2y + x of a cube's pattern
is its corner (z, y, x).
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product

import numpy as np

Edge = tuple[int, int]
Triangle = tuple[Edge, Edge, Edge]

CORNERS = np.array(list(product((0, 1), repeat=3)))
# Each runs the same way round as seen from outside the cube. The first is the square z = 0.
FACES = ((0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3))
# pyradiomics meshes the side of the surface that this corner is not on.
PIVOT = 6
# A bent polygon can be cut into triangles in several ways, which differ in area. For each
# pattern without the pivot, in rising order, this is the one of `_cuts` that gives pyradiomics'.
CUTS = (
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0,
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 3,
    0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 2,
    0, 0, 1, 0, 0, 2, 1, 2, 0, 0, 0, 3, 0, 41, 41, 0,
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 2, 3, 2, 0, 0,
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 23, 3, 20, 0, 7,
    0, 0, 3, 0, 0, 0, 3, 20, 1, 1, 0, 1, 2, 0, 3, 0,
    2, 2, 0, 0, 2, 23, 0, 7, 2, 13, 2, 0, 18, 0, 7, 0,
)  # fmt: skip


def segments(face: Sequence[int], pattern: int) -> Iterator[tuple[Edge, Edge]]:
    """Around each group of the face's corners that are inside; diagonal corners stay apart."""
    inside = [pattern >> corner & 1 for corner in face] * 2
    for first in range(4):
        if inside[first] and not inside[first - 1]:
            after = inside.index(0, first) % 4
            yield (face[first], face[first - 1]), (face[after - 1], face[after])


def midpoints(edges: Sequence[Sequence[Edge]], corners: int) -> np.ndarray:
    """The (z, y, x) vertices of segments or triangles, which have 2 or 3 `corners`."""
    return CORNERS[np.array(edges, int).reshape(-1, corners, 2)].mean(axis=2)


@cache
def triangles(pattern: int) -> np.ndarray:
    """Indexed by triangle, vertex and axis, and all wound the same way round the region."""
    if pattern >> PIVOT & 1:
        return triangles(pattern ^ 255)[:, ::-1]
    rank = pattern - (pattern >> 7 << PIVOT)
    return midpoints(_cuts(pattern)[CUTS[rank]], 3)


def _cuts(pattern: int) -> list[list[Triangle]]:
    """Every way to fill the pattern's polygons with triangles."""
    following = dict(segment for face in FACES for segment in segments(face, pattern))
    polygons = []
    while following:
        polygon = [min(following)]
        while (edge := following.pop(polygon[-1])) != polygon[0]:
            polygon.append(edge)
        polygons.append(_triangulations(polygon))
    return [[triangle for cut in cuts for triangle in cut] for cuts in product(*polygons)]


def _triangulations(polygon: list[Edge]) -> list[list[Triangle]]:
    if len(polygon) < 3:
        return [[]]
    return [
        [*before, (polygon[0], polygon[apex], polygon[-1]), *after]
        for apex in range(1, len(polygon) - 1)
        for before in _triangulations(polygon[: apex + 1])
        for after in _triangulations(polygon[apex:])
    ]
