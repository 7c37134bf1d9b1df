"""Picking a method and its settings by the within-hospital AUC, which is noisy."""

import numpy as np

from ..common.cases import Array

# How far ahead of the fallback a rival must be, in standard errors of the paired difference.
SETTINGS_MARGIN = 1.0
METHOD_MARGIN = 2.0
REPLAYS = 2000


class Contest:
    """The first method listed is the fallback, and so are each method's first settings."""

    def __init__(self, methods: list[str], covariance: Array) -> None:
        self._entries = [
            [at for at, method in enumerate(methods) if method == name]
            for name in dict.fromkeys(methods)
        ]
        self._covariance = covariance
        variance = covariance.diagonal()
        self._error = np.sqrt(np.maximum(0, variance[:, None] + variance - 2 * covariance))

    def finalists(self, scores: Array) -> list[int]:
        """Each method's candidate. With NaN for scores, nothing beats a fallback."""
        return [self._best(entries, scores, SETTINGS_MARGIN) for entries in self._entries]

    def winner(self, scores: Array) -> int:
        return self._best(self.finalists(scores), scores, METHOD_MARGIN)

    def optimism(self, scores: Array, seed: int) -> float:
        """How much of the winner's score is owed to its having been picked.

        Scores plus a draw of their own noise are independent of scores minus that draw, so the
        pick is replayed on the first and judged on the second: bootstrap bias correction
        (Tsamardinos et al.), from sums alone.
        """
        spread, axes = np.linalg.eigh(self._covariance)
        root = axes * np.sqrt(np.maximum(0, spread)) @ axes.T
        half = np.random.default_rng(seed).standard_normal((REPLAYS // 2, len(scores))) @ root
        judged = [(scores - noise)[self.winner(scores + noise)] for noise in (*half, *-half)]
        return max(0.0, float(scores[self.winner(scores)] - np.mean(judged)))

    def _best(self, entries: list[int], scores: Array, margin: float) -> int:
        fallback = entries[0]
        lead = scores[entries] - scores[fallback]
        clear = lead > margin * self._error[fallback, entries] + 1e-9
        return entries[int(np.where(clear, lead, 0).argmax())]
