"""Logistic regression with an L2 penalty and balanced classes: scikit-learn's objective."""

import numpy as np
from pydantic import Field

from ..cases import Array, Cases
from ..federation import Federation
from ..steps import step
from .averaging import average
from .bfgs import minimise
from .descent import Gradient, Training


class Logistic(Training):
    c: float = Field(default=0.01, gt=0)  # the inverse of the penalty
    rounds: int = Field(default=300, ge=1, le=100_000)  # summed gradients stop once they converge


SETTINGS = Logistic
GRID = {"c": [0.01, 0.001, 0.003, 0.03, 0.1, 0.3, 1.0]}


async def fit(federation: Federation, settings: Logistic) -> dict[str, Array]:
    classes = len(federation.counts)
    shape = (federation.width + 1, 1 if classes == 2 else classes)  # the last row is the intercept
    penalty = np.full(shape, 1 / settings.c)
    penalty[-1] = 0
    penalty, start = penalty.ravel(), np.zeros(penalty.size)
    class_weights = federation.class_weights

    async def objective(weights: Array) -> tuple[float, Array]:
        total = await federation.sum(gradient, weights, [], class_weights)
        return total.loss + penalty * weights @ weights / 2, total.gradient + penalty * weights

    if settings.training == "gradients":
        weights = await minimise(objective, start, settings.rounds)
    else:
        fixed, decay = {"class_weights": class_weights}, penalty / federation.counts.sum()
        weights = await average(federation, gradient, start, settings, fixed, decay)
    return {"weights": weights.reshape(shape)}


@step
def gradient(cases: Cases, weights: Array, seed: list[int], class_weights: Array) -> Gradient:
    matrix = weights.reshape(cases.x.shape[1] + 1, -1)
    scores = logits({"weights": matrix}, cases.x)
    log_p = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
    say = class_weights[cases.y, None]
    error = (say * (np.exp(log_p) - cases.members))[:, -matrix.shape[1] :]
    slope = np.concatenate([(error.T @ cases.x).T.ravel(), error.sum(0)])
    return Gradient(-(say * cases.members * log_p).sum(), slope)


def logits(weights: dict[str, Array], x: Array) -> Array:
    matrix = weights["weights"]
    scores = x @ matrix[:-1] + matrix[-1]
    return scores if matrix.shape[1] > 1 else scores * (0, 1)  # of two classes, the first is 0
