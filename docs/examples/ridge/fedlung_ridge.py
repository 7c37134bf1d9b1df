"""Ridge regression on the class, as a fedlung method."""

from typing import NamedTuple

import numpy as np
from fedlung import Cases, Federation, Settings, step
from numpy.typing import NDArray


class Ridge(Settings):
    penalty: float = 100


SETTINGS = Ridge
GRID = {"penalty": [100, 10, 1000]}
PRIVATE = "its sums are not clipped."


class Products(NamedTuple):
    xx: NDArray
    xy: NDArray


@step
def products(cases: Cases, class_weights: NDArray) -> Products:
    """Runs at each site."""
    x = np.column_stack([cases.x, np.ones(len(cases))])
    weighted = x.T * class_weights[cases.y]
    return Products(weighted @ x, weighted @ cases.members)


async def fit(federation: Federation, settings: Ridge) -> dict[str, NDArray]:
    """Runs at the server."""
    total = await federation.sum(products, federation.class_weights)
    penalty = np.diag([*[settings.penalty] * federation.width, 0])
    return {"weights": np.linalg.solve(total.xx + penalty, total.xy)}


def logits(weights: dict[str, NDArray], x: NDArray) -> NDArray:
    return x @ weights["weights"][:-1] + weights["weights"][-1]


def numbers_sent(settings: Ridge, features: int, classes: int) -> int:
    return 6 * (features + 1) * (features + 1 + classes)  # a long number is as big as six short
