"""Steps that score models: counts from which the server works out every metric and its error."""

from typing import Any, NamedTuple

import numpy as np

from .cases import Array, Cases
from .methods.fitted import Fitted, log_odds
from .steps import step

SCORE_BINS = 1024


class Tally(NamedTuple):
    """Each class is scored against the rest, by its log-odds."""

    confusion: Array  # (models, true class, predicted class)
    histogram: Array  # (models, classes, 2, bins): cases outside the class, then those in it
    concordant: Array  # (models, classes): pairs at one site that are ranked right; a tie is half
    pairs: Array  # (classes,): a case in the class and a case outside it, at one site
    paired: Array  # (classes, 2): patients outside and in the class who are in any such pair


@step
def tally(cases: Cases, models: list[Fitted], edges: Array) -> Tally:
    count, classes = len(models), cases.classes
    confusion = np.zeros((count, classes, classes), int)
    histogram = np.zeros((count, classes, 2, len(edges) + 1), int)
    concordant = np.zeros((count, classes))
    inside = cases.members.astype(int)
    for position, model in enumerate(models):
        odds = log_odds(Fitted.of(model).logits(cases.x))
        np.add.at(confusion[position], (cases.y, odds.argmax(1)), 1)
        cells: Any = np.arange(classes), inside, _bins(odds, edges)
        np.add.at(histogram[position], cells, 1)
        concordant[position] = (_concordant(odds, inside) * inside).sum(0)
    pairs = inside.sum(0) * (1 - inside).sum(0)
    sides = [(cases.by_patient(side) > 0).sum(0) for side in (1 - inside, inside)]
    return Tally(confusion, histogram, concordant, pairs, np.transpose(sides * (pairs > 0)))


class Slopes(NamedTuple):
    """How much one more case moves each metric, by where in the tally it falls."""

    confusion: Array  # (models, true class, predicted class, metrics)
    histogram: Array  # (models, classes, 2, bins): on that class's AUC
    per_pair: Array  # (classes,): one concordant pair, on the within-hospital AUC
    within: Array  # (models, classes): each class's within-hospital AUC


class Scatter(NamedTuple):
    """The covariance between models of each metric: within-hospital AUC, AUC, each class's AUC,
    then those of the confusion matrix."""

    covariance: Array  # (metrics, models, models)


@step
def scatter(cases: Cases, models: list[Fitted], edges: Array, slopes: Slopes) -> Scatter:
    """The infinitesimal jackknife by patient, which for an AUC is DeLong's variance."""
    slopes = Slopes(*slopes)
    inside = cases.members.astype(int)
    partners = np.where(inside, (1 - inside).sum(0), inside.sum(0))
    scored = max(1, slopes.histogram.any((0, 2, 3)).sum())
    influence = []
    for position, model in enumerate(models):
        odds = log_odds(Fitted.of(model).logits(cases.x))
        surplus = _concordant(odds, inside) - slopes.within[position] * partners
        aucs = slopes.histogram[position][range(cases.classes), inside, _bins(odds, edges)]
        counted = slopes.confusion[position][cases.y, odds.argmax(1)]
        columns = [surplus @ slopes.per_pair, aucs.sum(1) / scored, aucs, counted]
        influence.append(cases.by_patient(np.column_stack(columns)))
    stacked = np.transpose(influence, (2, 0, 1))
    return Scatter(stacked @ stacked.transpose(0, 2, 1))


def _bins(odds: Array, edges: Array) -> Array:
    return np.searchsorted(edges, odds)


def _concordant(odds: Array, inside: Array) -> Array:
    """(cases, classes): how many of each case's pairs at this site are ranked right."""
    right, odds = np.zeros(odds.shape), odds.round(9)  # or rounding would break ties
    for each, (score, members) in enumerate(zip(odds.T, inside.T.astype(bool), strict=True)):
        for side, sign in ((members, 1), (~members, -1)):
            rivals, own = np.sort(sign * score[~side]), sign * score[side]
            right[side, each] = (rivals.searchsorted(own) + rivals.searchsorted(own, "right")) / 2
    return right
