"""Steps that count patients."""

from typing import NamedTuple

import numpy as np

from .cases import Array, Cases, keys_of
from .folds import LOTS_A_FOLD, Deal, lots_of
from .privacy.clipping import Contributions
from .steps import step

# Two patients can share a row of a few coarse features, but not one this varied.
FINGERPRINT_VALUES = 20  # distinct numbers


class Headcount(NamedTuple):
    patients: Array  # (groups, classes)
    cases: Array  # (classes,)
    excluded: Array  # (reasons,)


@step
def headcount(cases: Cases, groups: dict[str, int]) -> Headcount:
    patients = np.zeros((max(groups.values()) + 1, cases.classes), int)
    patients[groups[cases.site]] = cases.patients_by_class()
    return Headcount(patients, cases.members.sum(0), cases.excluded)


@step
def class_counts(cases: Cases) -> Contributions:
    """Patients by class, for a private study. A patient's scans add up to one."""
    return Contributions([(cases.members, np.ones((len(cases), 1)))])


class Lots(NamedTuple):
    patients: Array  # (classes, lots)


@step
def lots(cases: Cases, folds: int, seed: int) -> Lots:
    _, first = np.unique(cases.patient, return_index=True)
    patients = np.zeros((cases.classes, LOTS_A_FOLD * folds), int)
    np.add.at(patients, tuple(each[first] for each in lots_of(cases, folds, seed)), 1)
    return Lots(patients)


class FoldSizes(NamedTuple):
    patients: Array  # (folds, classes)
    cases: Array  # (folds, classes)


@step
def fold_sizes(cases: Cases, deal: Deal) -> FoldSizes:
    deal = Deal(*deal)
    fold = deal.fold_of(cases)
    hands = [cases[fold == each] for each in range(deal.folds)]
    return FoldSizes(
        np.array([hand.patients_by_class() for hand in hands]),
        np.array([hand.members.sum(0) for hand in hands]),
    )


class Overlap(NamedTuple):
    same_patient: Array
    same_features: Array


@step
def overlap(
    cases: Cases, ids: Array, patients: Array, prints: Array, comparable: dict[str, Array]
) -> Overlap:
    """For each held-out case, whether this site has its patient, and whether its features.

    `comparable` says, by site, which cases' ids mean the same there.
    """
    named = np.isin(ids, cases.case) | np.isin(patients, cases.patient)
    alike = np.isin(prints, fingerprints(cases.x)) & (prints > 0)
    return Overlap((named & comparable[cases.site]).astype(int), alike.astype(int))


def fingerprints(x: Array) -> Array:
    """A key for each row of features, or 0 for a row too plain to tell patients apart."""
    varied = (np.diff(np.sort(x), axis=1) > 0).sum(1) >= FINGERPRINT_VALUES
    return keys_of(row.tobytes() for row in np.nan_to_num(x) + 0.0) * varied
