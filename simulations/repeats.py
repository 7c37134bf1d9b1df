"""Running a study again and again on one cohort, each time with a part of it held out."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..client.caselist.reading import Cohort
from ..common.cases import draw, keys_of
from ..common.labels import label_key
from ..common.progress import silence
from ..common.study import Study
from ..server.conduct import Outcome, conduct
from ..server.dispatch import Dispatcher
from .consortium import Consortium
from .engines import local_grid


def outer_folds(cohort: Cohort, folds: int, seed: int) -> Iterator[tuple[Cohort, Cohort]]:
    """Training and test cases. Patients are dealt evenly by class and site."""
    cohort = cohort.included()
    owners = [(case.site, case.patient) for case in cohort.cases]
    labels = {owner: label_key(case.label) for owner, case in zip(owners, cohort.cases, strict=True)}
    luck = dict(zip(labels, draw(keys_of(repr(owner).encode() for owner in labels), seed, 3), strict=True))
    order = sorted(labels, key=lambda owner: (labels[owner], owner[0], luck[owner]))
    position = {owner: at for at, owner in enumerate(order)}
    fold = np.array([(position[owner] + seed) % folds for owner in owners])
    for each in range(folds):
        training, test = (cohort[np.flatnonzero(side).tolist()] for side in (fold != each, fold == each))
        # Whoever is in both lists was found when they were read; these are apart by construction.
        yield training, replace(test, anonymous=True)


def outcome_of(study: Study, consortium: Consortium) -> Outcome:
    """The study as `simulate` runs it, with no progress bar and no files."""
    with silence(), local_grid(study, consortium) as grid:
        return conduct(study, Dispatcher(grid, len(consortium.sites)), consortium.held_out)
