"""The price of Gaussian noise.

Every patient is in every sum, so there is no sampling to account for, and composition is exact
(Dong, Roth and Su): a sum noised at `z` times its bound costs 1 / z², costs add up, and their
total is the mu² of one Gaussian mechanism.
"""

import math
from collections.abc import Callable

ROUNDING = 1e-9  # relative; a budget cut into many parts may add up to this much more


def epsilon_of(cost: float, delta: float) -> float:
    if not 0 < cost < math.inf:
        return cost
    return _root(lambda epsilon: delta - _delta(epsilon, cost), 0.0, cost + 20 * cost**0.5)


def cost_of(epsilon: float, delta: float) -> float:
    """The most that can be spent within (epsilon, delta)."""
    return _root(lambda cost: _delta(epsilon, cost) - delta, 1e-12, 4 * epsilon + 4)


def _delta(epsilon: float, cost: float) -> float:
    from scipy.special import log_ndtr  # slow to load, and most commands have no use for it

    mu = cost**0.5
    return math.exp(log_ndtr(mu / 2 - epsilon / mu)) - math.exp(
        epsilon + log_ndtr(-mu / 2 - epsilon / mu)
    )


def _root(rising: Callable[[float], float], low: float, high: float) -> float:
    from scipy.optimize import brentq

    return low if rising(low) >= 0 else float(brentq(rising, low, high, xtol=1e-15))  # pyright: ignore[reportArgumentType]
