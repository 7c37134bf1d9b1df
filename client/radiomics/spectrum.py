"""The eigenvalue behind the maximal correlation coefficient, without a full decomposition.

It is the second largest of Q(i, j) = sum over k of p(i, k) p(j, k) / (px(i) px(k) + epsilon).
The largest is 1, with a known eigenvector, and Arnoldi's method finds the next in a few dozen
products with the sparse p. The epsilon shifts the result when rare levels touch, and it keeps Q
from being similar to a symmetric matrix.
"""

import numpy as np

from .compiling import kernel, summing_kernel, unsigned
from .first_order import EPSILON

FIRST_STEPS = 16
MAX_STEPS = 512  # only a smooth ramp over more levels than this needs more
RESIDUAL = 1e-7  # of the eigenvalue, whose own error is about the square of that
EXHAUSTED = 1e-14  # a new vector this short is rounding error


def second_eigenvalue(
    starts: np.ndarray, column: np.ndarray, p: np.ndarray, p_level: np.ndarray
) -> np.ndarray:
    """For each matrix, given as compressed sparse rows and its marginal in `p_level`."""
    matrices, size = p_level.shape
    eigenvalues = np.zeros(matrices)
    open_, steps, most = np.arange(matrices), FIRST_STEPS, min(size, MAX_STEPS)
    while open_.size:
        steps = min(steps, most)
        hessenberg = np.zeros((open_.size, steps + 1, steps))
        _arnoldi(open_, starts, column, p, p_level, hessenberg)
        values, vectors = np.linalg.eig(hessenberg[:, :-1])
        each, largest = np.arange(open_.size), np.real(values).argmax(axis=1)
        eigenvalues[open_] = np.real(values)[each, largest].clip(min=0)
        residual = abs(hessenberg[:, -1, -1] * vectors[each, -1, largest])
        open_ = open_[(residual > RESIDUAL * eigenvalues[open_]) & (steps < most)]
        steps *= 2
    return eigenvalues


@summing_kernel
def _arnoldi(
    matrices: np.ndarray,
    starts: np.ndarray,
    column: np.ndarray,
    p: np.ndarray,
    p_level: np.ndarray,
    hessenberg: np.ndarray,
) -> None:
    """Q, scaled by the square root of px, in a basis orthogonal to its first eigenvector."""
    size, steps = p_level.shape[1], hessenberg.shape[2]
    basis = np.empty((steps + 2, size))
    plain, damped, halfway = np.empty(p.size), np.empty(p.size), np.empty(size)
    for n in range(matrices.size):
        px, rows = p_level[matrices[n]], starts[matrices[n] * size :]
        for i in range(size):
            basis[0, i] = np.sqrt(px[i])
            basis[1, i] = np.sin(1.0 + i * i) if px[i] else 0.0  # any irregular start will do
            for cell in range(rows[i], rows[i + 1]):
                both = px[i] * px[column[cell]]
                plain[cell] = p[cell] / np.sqrt(both)
                damped[cell] = plain[cell] * both / (both + EPSILON)
        for step in range(steps + 1):
            vector = basis[step + 1]
            if step:
                _multiply(rows, column, plain, basis[step], halfway)
                _multiply(rows, column, damped, halfway, vector)
            for _ in range(2):  # once leaves too much rounding error
                for earlier in range(step + 1):
                    overlap = _dot(vector, basis[earlier])
                    for i in range(size):
                        vector[i] -= overlap * basis[earlier, i]
                    if earlier:
                        hessenberg[n, earlier - 1, step - 1] += overlap
            length = np.sqrt(_dot(vector, vector))
            if length < EXHAUSTED:
                break
            for i in range(size):
                vector[i] /= length
            if step:
                hessenberg[n, step, step - 1] = length


@kernel
def _multiply(
    rows: np.ndarray, column: np.ndarray, cells: np.ndarray, vector: np.ndarray, out: np.ndarray
) -> None:
    for i in range(out.size):
        total = 0.0
        for cell in range(rows[i], rows[i + 1]):
            total += cells[unsigned(cell)] * vector[unsigned(column[unsigned(cell)])]
        out[i] = total


@summing_kernel
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total
