"""Features of the grey level co-occurrence matrix (GLCM)."""

import numpy as np

from .compiling import kernel
from .first_order import EPSILON, information
from .spectrum import second_eigenvalue

# Bits of mutual information, below which the epsilon in the logarithms and rounding have a say.
NEARLY_INDEPENDENT = 1e-3


def cooccurrence_features(counts: np.ndarray) -> dict[str, np.ndarray]:
    """The features of each matrix in `counts`, made symmetric. Row 0 is grey level 1."""
    matrices, highest, _ = counts.shape
    # The distributions of the level i, the difference k and the sum s.
    i, p_level = np.arange(1.0, highest + 1), np.zeros((matrices, highest))
    k, p_difference = np.arange(float(highest)), np.zeros((matrices, highest))
    s, p_sum = np.arange(2.0, 2 * highest + 1), np.zeros((matrices, 2 * highest - 1))
    rows, column, p, independent = _distributions(
        counts, counts.sum(axis=(1, 2), dtype=float), p_level, p_difference, p_sum
    )
    starts = rows[:-1:highest]

    joint_average = (p_level * i).sum(1)
    joint_variance = (p_level * (i - joint_average[:, None]) ** 2).sum(1)
    difference_average = (p_difference * k).sum(1)
    contrast = (p_difference * k**2).sum(1)
    covariance = joint_variance - contrast / 2
    cluster = s - 2 * joint_average[:, None]

    hx = information(p_level).sum(1)
    hxy = np.add.reduceat(information(p), starts)
    hxy1 = -np.add.reduceat(p * np.log2(independent + EPSILON), starts)
    hxy2 = 2 * hx
    for m in np.flatnonzero(hxy2 - hxy < NEARLY_INDEPENDENT):
        # Term by term in pyradiomics' order. If hxy2 comes out lower, Imc2 drops the direction.
        joint, px = p[starts[m] : rows[(m + 1) * highest]], p_level[m][p_level[m] > 0]
        hxy[m], hxy2[m] = (information(terms).cumsum()[-1] for terms in (joint, np.outer(px, px)))
    with np.errstate(invalid="ignore"):
        information_correlation_2 = np.sqrt(1 - np.e ** (-2 * (hxy2 - hxy)))

    return {
        "MaximumProbability": np.maximum.reduceat(p, starts),
        "JointAverage": joint_average,
        "SumSquares": joint_variance,
        "JointEntropy": hxy,
        "DifferenceAverage": difference_average,
        "DifferenceVariance": (p_difference * (k - difference_average[:, None]) ** 2).sum(1),
        "DifferenceEntropy": information(p_difference).sum(1),
        "SumAverage": (p_sum * s).sum(1),
        "SumEntropy": information(p_sum).sum(1),
        "JointEnergy": np.add.reduceat(p**2, starts),  # angular second moment
        "Contrast": contrast,
        "Id": (p_difference / (1 + k)).sum(1),  # inverse difference
        "Idn": (p_difference / (1 + k / highest)).sum(1),  # normalised
        "Idm": (p_difference / (1 + k**2)).sum(1),  # inverse difference moment
        "Idmn": (p_difference / (1 + (k / highest) ** 2)).sum(1),  # normalised
        "InverseVariance": (p_difference[:, 1:] / k[1:] ** 2).sum(1),
        "Correlation": np.where(
            np.count_nonzero(p_level, axis=1) > 1, covariance / (joint_variance + EPSILON), 1
        ),
        "Autocorrelation": covariance + joint_average**2,
        "ClusterTendency": (p_sum * cluster**2).sum(1),
        "ClusterShade": (p_sum * cluster**2 * cluster).sum(1),
        "ClusterProminence": (p_sum * (cluster**2) ** 2).sum(1),
        "Imc1": (hxy - hxy1) / np.where(hx != 0, hx, np.inf),  # information correlation 1
        "Imc2": information_correlation_2,
        "MCC": np.sqrt(second_eigenvalue(rows, column, p, p_level)),  # maximal correlation
    }


@kernel
def _distributions(
    counts: np.ndarray,
    totals: np.ndarray,
    p_level: np.ndarray,
    p_difference: np.ndarray,
    p_sum: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Fill the three marginals, and return the joint distributions as compressed sparse rows.

    The last array is the product of the two levels' marginals, for the same cells.
    """
    matrices, highest, _ = counts.shape
    held = 1
    for count in counts.reshape(counts.size):
        held += 2 * (count != 0)
    rows = np.empty(matrices * highest + 1, np.intp)
    column, p = np.empty(held, np.uint16), np.empty(held)
    rows[0] = n = 0
    for m in range(matrices):
        for i in range(highest):
            first = n
            for j in range(highest):
                column[n], p[n] = j, counts[m, i, j] + counts[m, j, i]
                n += (counts[m, i, j] != 0) | (counts[m, j, i] != 0)
            for cell in range(first, n):
                j = np.intp(column[cell])
                p[cell] /= 2 * totals[m]
                p_level[m, i] += p[cell]
                p_difference[m, abs(i - j)] += p[cell]
                p_sum[m, i + j] += p[cell]
            rows[m * highest + i + 1] = n
    independent = np.empty(n)
    for m in range(matrices):
        for i in range(highest):
            for cell in range(rows[m * highest + i], rows[m * highest + i + 1]):
                independent[cell] = p_level[m, i] * p_level[m, column[cell]]
    return rows, column[:n], p[:n], independent
