"""Filling outlines on a pixel grid."""

import numpy as np


def filled(polygons: list[np.ndarray], width: int, height: int) -> np.ndarray:
    """Which pixel centres lie inside an odd number of the polygons, so that inner ones are holes.

    A polygon is an (n, 2) array of continuous (x, y) indices; the result is (height, width).
    """
    # Rounded, so that the noise in a point that lies on a pixel centre does not pick its side.
    start = np.concatenate(polygons).round(4)
    end = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons]).round(4)
    first, last = np.sort(np.clip(np.ceil([start[:, 1], end[:, 1]]), 0, height), axis=0).astype(int)
    counts = last - first  # the rows that each edge crosses
    edge = np.repeat(np.arange(len(start)), counts)
    row = first[edge] + np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
    (x0, y0), (x1, y1) = start[edge].T, end[edge].T
    column = np.clip(np.ceil(x0 + (row - y0) * (x1 - x0) / (y1 - y0)), 0, width).astype(int)
    crossed = np.zeros((height, width + 1), bool)
    np.logical_xor.at(crossed, (row, column), True)
    return np.logical_xor.accumulate(crossed, axis=1)[:, :width]
