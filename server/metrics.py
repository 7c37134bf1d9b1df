"""Metrics from counts, and their intervals. An undefined value is NaN."""

import numpy as np

from ..common.cases import Array

Z_95 = 1.959963984540054


def ratio(above: Array, below: Array) -> Array:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(below > 0, above / below, np.nan)


def macro(by_class: Array) -> Array:
    """The mean over the classes that have a value."""
    return ratio(np.nansum(by_class, -1), np.isfinite(by_class).sum(-1))


def confusion_metrics(confusion: Array) -> Array:
    """Accuracy, balanced accuracy, macro F1, then each class's sensitivity, then specificity."""
    right = np.diagonal(confusion, axis1=-2, axis2=-1)
    true, predicted = confusion.sum(-1), confusion.sum(-2)
    total = true.sum(-1, keepdims=True)
    sensitivity = ratio(right, true)
    specificity = 1 - ratio(predicted - right, total - true)
    overall = [
        (right / total).sum(-1),
        macro(sensitivity),
        macro(ratio(2 * right, true + predicted)),
    ]
    return np.concatenate([np.stack(overall, -1), sensitivity, specificity], -1)


def confusion_slopes(confusion: Array) -> Array:
    """(models, true, predicted, metrics): the derivative of each metric by each count."""
    classes, nudge = confusion.shape[-1], 1e-5
    cells = np.eye(classes**2).reshape((classes,) * 4)
    nudged = confusion_metrics(confusion[:, None, None] + nudge * cells)
    return np.nan_to_num((nudged - confusion_metrics(confusion)[:, None, None]) / nudge)


def placements(histogram: Array) -> Array:
    """(..., 2, bins): the share of its pairs that a case in each bin ranks right."""
    shares = ratio(histogram, histogram.sum(-1, keepdims=True))
    below = shares.cumsum(-1) - shares / 2
    return np.stack([1 - below[..., 1, :], below[..., 0, :]], -2)


def auc(histogram: Array) -> Array:
    """From (..., 2, bins) counts of negatives and positives. A shared bin is a tie."""
    positives = histogram[..., 1, :]
    return ratio((placements(histogram)[..., 1, :] * positives).sum(-1), positives.sum(-1))


def auc_slopes(histogram: Array) -> Array:
    surplus = placements(histogram) - auc(histogram)[..., None, None]
    return np.nan_to_num(ratio(surplus, histogram.sum(-1, keepdims=True)))


def roc_curve(histogram: Array) -> Array:
    """(2, points): false and true positive rates, from (2, bins) counts."""
    filled = histogram[:, histogram.any(0)][:, ::-1]
    return np.pad(ratio(filled.cumsum(1), filled.sum(1, keepdims=True)), ((0, 0), (1, 0)))


def interval(value: float, variance: float, patients: float) -> tuple[float, float]:
    """Wilson's 95% interval, at the sample size that would give this variance.

    A score of 0 or 1 shows no variance, and then the size is that of the smaller side.
    """
    value = min(1.0, max(0.0, value))
    spread = value * (1 - value)
    size = spread / variance if variance > 1e-12 and spread > 1e-12 else max(1.0, patients)
    pull = Z_95**2 / size
    centre, reach = value + pull / 2, (pull * spread + pull**2 / 4) ** 0.5
    return max(0.0, (centre - reach) / (1 + pull)), min(1.0, (centre + reach) / (1 + pull))
