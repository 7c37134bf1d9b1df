"""Dealing a site's patients into folds."""

from typing import NamedTuple

import numpy as np

from .cases import Array, Cases, draw


class Deal(NamedTuple):
    """Each site shuffles its patients of a class and deals them out like cards.

    A site starts where the one before it stopped, so that every fold holds its share of every
    class, both at each site and overall.
    """

    folds: int
    seed: int
    starts: dict[str, list[int]]  # by site: the fold that each class starts at

    def fold_of(self, cases: Cases) -> Array:
        """Each case's fold. A patient with scans of several classes is dealt with the first."""
        patients, position = np.unique(cases.patient, return_inverse=True)
        label = cases.by_patient(cases.members).astype(bool).argmax(1)
        order = np.argsort(draw(patients, self.seed))
        fold = np.zeros(len(patients), int)
        for each, start in enumerate(self.starts[cases.site]):
            hand = order[label[order] == each]
            fold[hand] = (start + np.arange(len(hand))) % self.folds
        return fold[position]
