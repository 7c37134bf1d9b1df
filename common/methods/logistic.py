"""Logistic regression with an L2 penalty and balanced classes: scikit-learn's objective."""

import numpy as np
from pydantic import Field

from ..cases import Array, Cases
from ..federation import Federation
from ..privacy.clipping import Contributions
from ..steps import step
from .averaging import average
from .bfgs import minimise
from .descent import Gradient, Training
from .private_descent import Pace, descend_privately


class Logistic(Training):
    c: float = Field(default=0.01, gt=0)  # the inverse of the penalty
    rounds: int = Field(default=300, ge=1, le=100_000)  # summed gradients stop once they converge


SETTINGS, PRIVATE = Logistic, Pace
GRID = {"c": [0.01, 0.001, 0.003, 0.03, 0.1, 0.3, 1.0]}


async def fit(federation: Federation, settings: Logistic | Pace) -> dict[str, Array]:
    classes = len(federation.counts)
    shape = (federation.width + 1, 1 if classes == 2 else classes)  # the last row is the intercept
    if isinstance(settings, Pace):
        return {"weights": await _fit_privately(federation, settings, shape)}
    penalty = np.full(shape, 1 / settings.c)
    penalty[-1] = 0
    penalty, start = penalty.ravel(), np.zeros(penalty.size)
    class_weights = federation.class_weights

    async def objective(weights: Array) -> tuple[float, Array]:
        total = await federation.sum(gradient, weights, [], class_weights)
        pull = penalty * weights
        return float(total.loss + pull @ weights / 2), total.gradient + pull

    if settings.training == "gradients":
        weights = await minimise(objective, start, settings.rounds)
    else:
        fixed, decay = {"class_weights": class_weights}, penalty / federation.counts.sum()
        weights = await average(federation, gradient, start, settings, fixed, decay)
    return {"weights": weights.reshape(shape)}


async def _fit_privately(federation: Federation, pace: Pace, shape: tuple[int, int]) -> Array:
    """Few, averaged steps stand in for the penalty."""
    reach = federation.width**0.5  # about the length of a case's features
    lever = max(1.0, 0.3 * reach)  # lets the intercept keep pace with the many other weights
    weights = await descend_privately(
        federation,
        case_gradients,
        np.zeros(shape).ravel(),
        pace,
        {"lever": lever},
        usual_clip=0.15 * reach,
        stable_rate=10 / reach**2,
        weight_noise=1.5 / reach,
    )
    return _levered(weights.reshape(shape), lever)


@step
def gradient(cases: Cases, weights: Array, seed: list[int], class_weights: Array) -> Gradient:
    losses, errors = _errors(cases, weights.reshape(cases.x.shape[1] + 1, -1))
    say = class_weights[cases.y]
    errors = errors * say[:, None]
    return Gradient(say @ losses, np.concatenate([(errors.T @ cases.x).T.ravel(), errors.sum(0)]))


@step
def case_gradients(
    cases: Cases, weights: Array, seed: list[int], say: Array, lever: float
) -> Contributions:
    _, errors = _errors(cases, _levered(weights.reshape(cases.x.shape[1] + 1, -1), lever))
    levers = np.full((len(cases), 1), lever)
    return Contributions([(cases.x, errors), (levers, errors)], say[cases.y])


def size(settings: Logistic | Pace, features: int, classes: int) -> int:
    return (features + 1) * (1 if classes == 2 else classes)


def logits(weights: dict[str, Array], x: Array) -> Array:
    matrix = weights["weights"]
    scores = x @ matrix[:-1] + matrix[-1]
    return scores if matrix.shape[1] > 1 else scores * (0, 1)  # of two classes, the first is 0


def _errors(cases: Cases, matrix: Array) -> tuple[Array, Array]:
    """Each case's cross-entropy, and its slope along each column's score."""
    scores = logits({"weights": matrix}, cases.x)
    log_p = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
    return -(cases.members * log_p).sum(1), (np.exp(log_p) - cases.members)[:, -matrix.shape[1] :]


def _levered(matrix: Array, lever: float) -> Array:
    return np.vstack([matrix[:-1], lever * matrix[-1]])
