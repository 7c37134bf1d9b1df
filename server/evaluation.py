"""Scoring models on cases that they did not train on, in two rounds of sums."""

from dataclasses import dataclass

import numpy as np

from ..common.cases import Array
from ..common.federation import Federation, together
from ..common.methods.fitted import Fitted
from ..common.tallies import SCORE_BINS, Slopes, Tally, scatter, tally
from . import metrics
from .results import ClassScores, Estimate, Scores

# Log-odds: steps of 0.001 near zero, and of 1.6% out to 75.
EDGES = 0.05 * np.sinh(np.linspace(-8, 8, SCORE_BINS - 1))
SITE_GUESS_REPEATS = 20


@dataclass(frozen=True, eq=False)
class Evaluation:
    scores: list[Scores]  # by model
    within_covariance: Array  # (models, models), of the within-hospital AUC
    histogram: Array  # (models, classes, 2, bins)


async def evaluate(
    trials: list[tuple[Federation, list[Fitted]]], smallest_cell: int, edges: Array = EDGES
) -> Evaluation:
    """Each trial is a fold's cases, with every model as it was trained without them.

    Within a hospital, only cases of one fold are compared: their scores come from one model.
    """
    tallies = await together(cases.sum(tally, models, edges) for cases, models in trials)
    total = Tally(*(np.sum(arrays, axis=0) for arrays in zip(*tallies, strict=True)))
    pairs = total.pairs * (total.paired.min(1) >= smallest_cell)
    within, aucs = metrics.ratio(total.concordant, pairs), metrics.auc(total.histogram)
    slopes = Slopes(
        metrics.confusion_slopes(total.confusion),
        metrics.auc_slopes(total.histogram),
        np.nan_to_num(metrics.ratio(np.ones(len(pairs)), pairs * np.count_nonzero(pairs))),
        np.nan_to_num(within),
    )
    parts = await together(cases.sum(scatter, models, edges, slopes) for cases, models in trials)
    covariance = np.sum([part.covariance for part in parts], axis=0)

    values = np.column_stack(
        [
            metrics.macro(within),
            metrics.macro(aucs),
            aucs,
            metrics.confusion_metrics(total.confusion),
        ]
    )
    sizes = _smaller_sides(total.confusion[0].sum(1), total.paired[pairs > 0])
    classes = trials[0][0].scope.classes
    scores = [
        _scores(
            list(map(_estimate, row, covariance[:, at, at], sizes)), classes, within[at], counts
        )
        for at, (row, counts) in enumerate(zip(values, total.confusion, strict=True))
    ]
    return Evaluation(scores, covariance[0], total.histogram)


def site_only_auc(patients: Array, folds: int, seed: int) -> float | None:
    """The cross-validated AUC of guessing from the hospital alone, from (sites, classes) counts."""
    if len(patients) < 2:
        return None
    random = np.random.default_rng(seed)
    counts = patients.round().astype(int)
    shares = np.full(folds, 1 / folds)
    tested = np.concatenate(
        [np.moveaxis(random.multinomial(counts, shares), -1, 0) for _ in range(SITE_GUESS_REPEATS)]
    )
    aucs = []
    for held in tested:
        known = counts - held
        guess = (known + counts.sum(0) / counts.sum()) / (known.sum(1, keepdims=True) + 1)
        order = np.argsort(guess, axis=0)
        sides = [held.sum(1, keepdims=True) - held, held]
        histogram = np.stack([np.take_along_axis(side, order, 0).T for side in sides], 1)
        aucs.append(metrics.macro(metrics.auc(histogram)))
    value = float(metrics.macro(np.array(aucs)))
    return value if np.isfinite(value) else None


def _smaller_sides(cases: Array, paired: Array) -> list[float]:
    """For each metric, in order, the cases that a perfect score would rest on."""
    rest, rarest = cases.sum() - cases, cases[cases > 0].min()
    within = paired.min() if paired.size else 0
    return [within, rarest, *np.minimum(cases, rest), cases.sum(), rarest, rarest, *cases, *rest]


def _estimate(value: float, variance: float, patients: float) -> Estimate | None:
    if not np.isfinite(value):
        return None
    low, high = metrics.interval(value, variance, patients)
    return Estimate(value=value, low=low, high=high)


def _scores(
    estimates: list[Estimate | None], classes: tuple[str, ...], within: Array, confusion: Array
) -> Scores:
    each = iter(estimates)
    within_auc, auc = next(each), next(each)
    aucs = [next(each) for _ in classes]
    accuracy, balanced_accuracy, f1 = next(each), next(each), next(each)
    sensitivities, specificities = ([next(each) for _ in classes] for _ in range(2))
    return Scores(
        within_hospital_auc=within_auc,
        auc=auc,
        accuracy=accuracy,
        balanced_accuracy=balanced_accuracy,
        f1=f1,
        classes={
            name: ClassScores(
                compared_within_hospitals=bool(np.isfinite(within[at])),
                auc=aucs[at],
                sensitivity=sensitivities[at],
                specificity=specificities[at],
            )
            for at, name in enumerate(classes)
        },
        confusion=confusion.round().astype(int).tolist(),
    )
