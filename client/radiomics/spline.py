"""Cubic B-spline resampling that gives SimpleITK's voxels in a fraction of its time.

The spline is separable, so it is fitted and sampled one axis at a time, near the region only.
That agrees with SimpleITK to about 1e-10. It is not enough where a sample falls on a whole
number, since integer scans are truncated, or in a flat patch, whose wavelet detail lies on a bin
edge. Those samples are computed again, in SimpleITK's order of operations.
"""

import math
from collections.abc import Callable

import numpy as np

from .compiling import kernel, unsigned
from .grid import Samples
from .volume import dilated
from .workers import Workers

POLE = math.sqrt(3.0) - 2.0
GAIN = (1.0 - POLE) * (1.0 - 1.0 / POLE)
HORIZON = 18  # samples behind the first coefficient, as in ITK: POLE**18 < 1e-10
MARGIN = 24  # voxels beyond which the scan has no say: POLE**24 < 2e-14
DOUBT = 1e-12  # fraction of the largest value; several times the error of the quick way
EDGE_DOUBT = 1e-9  # voxels
EXACT_BATCH = 2**16  # samples


def resample(
    scan: np.ndarray,
    samples: Samples,
    mask: Callable[[], np.ndarray],
    reach: int | None,
    workers: Workers,
) -> np.ndarray:
    """The scan at `samples`, in its own type; exact within `reach` of `mask`, or everywhere."""
    resampled, doubtful = _axis_by_axis(scan, samples, workers)
    if doubtful.any():
        near = np.ones_like(doubtful) if reach is None else dilated(mask(), reach, (0, 1, 2))
        doubtful &= near
        if doubtful.any():
            # Double precision keeps every last bit, so the patch's surroundings count as well.
            again = near if scan.dtype == np.float64 else doubtful
            _sample_by_sample(scan, samples, np.flatnonzero(again), resampled, workers)
    return resampled


def support(positions: np.ndarray, size: int, margin: int = MARGIN) -> slice:
    """The voxels along one axis that have a say in the samples at `positions`."""
    first, last = math.floor(positions.min()) - 1, math.floor(positions.max()) + 3
    return slice(max(min(first, size - 3) - margin, 0), min(last + margin + 1, size))


def _axis_by_axis(
    scan: np.ndarray, samples: Samples, workers: Workers
) -> tuple[np.ndarray, np.ndarray]:
    """The resampled scan, and which of its voxels rounding may have changed."""
    positions = samples.along_axes()
    resampled = np.zeros([axis.size for axis in positions], scan.dtype)
    doubtful = np.zeros(resampled.shape, bool)
    if any(
        along[0] >= size - 0.5 + EDGE_DOUBT
        for along, size in zip(positions, scan.shape, strict=True)
    ):
        return resampled, doubtful  # the new voxels are larger than the whole scan
    box, stencils = [], []
    for along, size in zip(positions, scan.shape, strict=True):
        along = along[along < size - 0.5 + EDGE_DOUBT]  # beyond the scan, samples are 0
        box.append(support(along, size))
        index, weights = _stencil(along, size)
        weights[along > size - 0.5 - EDGE_DOUBT] = 0  # a whole number, so it is done again
        stencils.append((index - box[-1].start, weights))
    scan = scan[tuple(box)]
    depth, height, width = (len(index) for index, _ in stencils)
    stack = np.empty((height, len(scan), width))

    def filtered(axis: int, lines: np.ndarray) -> np.ndarray:
        index, weights = stencils[axis]
        sampled = np.empty((len(index), lines.shape[1]))
        _fit(lines)
        _sample(lines, index, weights, sampled)
        return sampled

    def in_plane(z: int) -> float:
        columns = filtered(1, scan[z].astype(float, order="C"))
        stack[:, z] = filtered(2, columns.T.copy()).T
        return max(float(scan[z].max()), -float(scan[z].min()))

    def across_planes(y: int) -> None:
        values = filtered(0, stack[y])
        resampled[:depth, y, :width] = _within_type(values, scan.dtype)
        doubt = np.empty(values.shape, bool)
        _doubt(values, tolerance, scan.dtype == np.float64, doubt)
        doubtful[:depth, y, :width] = doubt

    tolerance = DOUBT * max(workers.in_batches(in_plane, len(scan)))
    workers.in_batches(across_planes, height)
    return resampled, doubtful


def _sample_by_sample(
    scan: np.ndarray, samples: Samples, chosen: np.ndarray, resampled: np.ndarray, workers: Workers
) -> None:
    """Overwrite the `chosen` flat indices of `resampled` with SimpleITK's exact values."""
    _, rows, columns = map(support, samples.along_axes(), scan.shape, (0, 1, 1))
    coefficients = np.empty((rows.stop - rows.start, len(scan), columns.stop - columns.start))

    def in_plane(z: int) -> None:
        lines = scan[z].T.astype(float, order="C")
        _fit(lines)
        lines = lines[columns].T.copy()
        _fit(lines)
        coefficients[:, z] = lines[rows]

    def evaluate(batch: int) -> None:
        flat = chosen[batch * EXACT_BATCH : (batch + 1) * EXACT_BATCH]
        positions = samples.at(*np.unravel_index(flat, resampled.shape))
        (z, wz), (y, wy), (x, wx) = map(_stencil, positions.T, scan.shape)
        values = np.empty(flat.size)
        _evaluate(coefficients, z, y - rows.start, x - columns.start, wz, wy, wx, values)
        values[(positions >= np.array(scan.shape) - 0.5).any(axis=1)] = 0
        resampled.ravel()[flat] = _within_type(values, scan.dtype)

    workers.in_batches(in_plane, len(scan))
    workers.in_batches(lambda y: _fit(coefficients[y]), len(coefficients))
    workers.in_batches(evaluate, math.ceil(chosen.size / EXACT_BATCH))


def _within_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return values.clip(float(limits.min), float(limits.max))


def _stencil(positions: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The four coefficients around each position, mirrored at the ends, and their weights."""
    floor = np.floor(positions.astype(np.float32)).astype(np.intp)  # single precision, as in ITK
    w = positions - floor
    w3 = (1.0 / 6.0) * w * w * w
    w0 = (1.0 / 6.0) + 0.5 * w * (w - 1.0) - w3
    w2 = w + w0 - 2.0 * w3
    w1 = 1.0 - w0 - w2 - w3
    index = abs(floor[:, None] + np.arange(-1, 3))
    index = np.where(index < size, index, abs(2 * (size - 1) - index)).clip(max=size - 1)
    return index, np.stack([w0, w1, w2, w3], axis=1)


@kernel
def _fit(c: np.ndarray) -> None:
    """Turn each column into its spline's coefficients: Unser's recursive filter, mirrored."""
    n, m = c.shape
    if n == 1:
        return
    z = zn = POLE
    if n > HORIZON:
        for x in range(m):
            c[0, x] *= GAIN
        for k in range(1, HORIZON):
            for x in range(m):
                c[0, x] += zn * (c[k, x] * GAIN)
            zn *= z
    else:
        z2n = math.pow(z, n - 1.0)
        for x in range(m):
            c[0, x] = c[0, x] * GAIN + z2n * (c[n - 1, x] * GAIN)
        z2n *= z2n * (1.0 / z)
        for k in range(1, n - 1):
            for x in range(m):
                c[0, x] += (zn + z2n) * (c[k, x] * GAIN)
            zn *= z
            z2n *= 1.0 / z
        for x in range(m):
            c[0, x] /= 1.0 - zn * zn
    for k in range(1, n):
        row, before = c[k], c[k - 1]
        for x in range(m):
            row[x] = row[x] * GAIN + z * before[x]
    for x in range(m):
        c[n - 1, x] = (z / (z * z - 1.0)) * (z * c[n - 2, x] + c[n - 1, x])
    for k in range(n - 2, -1, -1):
        row, after = c[k], c[k + 1]
        for x in range(m):
            row[x] = z * (after[x] - row[x])


@kernel
def _sample(lines: np.ndarray, index: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(out)):
        a, b, c, d = lines[index[k, 0]], lines[index[k, 1]], lines[index[k, 2]], lines[index[k, 3]]
        wa, wb, wc, wd = weights[k, 0], weights[k, 1], weights[k, 2], weights[k, 3]
        row = out[k]
        for x in range(row.size):
            row[x] = wa * a[x] + wb * b[x] + wc * c[x] + wd * d[x]


@kernel
def _doubt(values: np.ndarray, tolerance: float, flat_too: bool, doubt: np.ndarray) -> None:
    for k in range(values.shape[0]):
        for x in range(values.shape[1]):
            doubt[k, x] = abs(values[k, x] - np.rint(values[k, x])) <= tolerance
        if flat_too:
            for x in range(1, values.shape[1]):
                doubt[k, x] |= abs(values[k, x] - values[k, x - 1]) <= tolerance
                doubt[k, x] |= k > 0 and abs(values[k, x] - values[k - 1, x]) <= tolerance


@kernel
def _evaluate(
    coefficients: np.ndarray,
    z: np.ndarray,
    y: np.ndarray,
    x: np.ndarray,
    wz: np.ndarray,
    wy: np.ndarray,
    wx: np.ndarray,
    values: np.ndarray,
) -> None:
    for n in range(values.size):
        total = 0.0
        for k in range(4):
            for j in range(4):
                for i in range(4):
                    at = unsigned(y[n, j]), unsigned(z[n, k]), unsigned(x[n, i])
                    total += wx[n, i] * wy[n, j] * wz[n, k] * coefficients[at]
        values[n] = total
