"""Two exact runs that differ by one patient reveal that patient, so a site remembers its runs."""

import hmac
from collections import defaultdict
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from ...common.batches import RunHeader
from ...common.errors import FedlungError, Refusal, listed
from ...common.inclusion import SET_ASIDE
from ...common.labels import label_key
from ...common.study import Study
from ..caselist.reading import Cohort
from .records import Records

Marks = dict[str, list[str]]  # by patient: a hash of their labels, and one of their features too


def marks_of(cohort: Cohort) -> Marks:
    cohort = cohort.in_order(sorted(cohort.features))
    scans = defaultdict(list)
    for case, row in zip(cohort.cases, cohort.x, strict=True):
        if not case.excluded:
            scans[case.patient].append((label_key(case.label), sha256(row.tobytes()).hexdigest()))
    return {
        _hash(patient): [_hash(sorted(label for label, _ in own)), _hash(sorted(own))]
        for patient, own in scans.items()
    }


class History:
    def __init__(self, folder: Path, study: Study) -> None:
        self._records, self._study = Records(folder / "served.jsonl"), study
        self._least = study.smallest_cell

    def safe(self, cohort: Cohort, secret: bytes, may_set_aside: bool) -> Cohort:
        """The cohort, less any patients that it takes to differ enough from every earlier one."""
        served, marks = [entry["patients"] for entry in self._records.read()], marks_of(cohort)
        # In an order that the server cannot know, and that stays the same after a restart.
        spare = sorted(marks, key=lambda patient: hmac.digest(secret, patient.encode(), "sha256"))
        while close := [
            changed
            for old in served
            for kind in (1, 0)
            if 0 < len(changed := _differing(old, marks, kind)) < self._least
        ]:
            differing = len(close[0])
            same = (each for each in spare if each in marks and each not in close[0])
            if not may_set_aside or (patient := next(same, None)) is None:
                way_out = (
                    "This site is too small for that, so it can only serve the same list or leave."
                    if may_set_aside or len(marks) < self._least
                    else f"To leave out {self._least - differing} or so more, chosen at random, "
                    "write set_aside = true in site.toml."
                )
                raise FedlungError(
                    f"{cohort.path}: it differs in {differing} of its patients from a list that an "
                    "earlier run used. The difference between the two runs would reveal them, "
                    f"so at least {self._least} must differ. {way_out}"
                )
            del marks[patient]
        cases = [
            case
            if case.excluded or _hash(case.patient) in marks
            else replace(case, excluded=SET_ASIDE)
            for case in cohort.cases
        ]
        return replace(cohort, cases=cases)

    def require_safe_roster(self, run: RunHeader) -> None:
        now = self._trainers(run)
        for entry in self._records.read():
            changed = now.keys() ^ entry["sites"].keys()
            if 0 < len(changed) < self._least and all((entry["sites"] | now)[s] for s in changed):
                raise Refusal(
                    f"The study differs from an earlier one only by {listed(sorted(changed))}, "
                    "whose few patients the difference would reveal. A small site joins or leaves "
                    "together with a larger one."
                )

    def record(self, run: RunHeader, marks: Marks) -> None:
        entry = {"sites": self._trainers(run), "patients": marks}
        if not any(entry.items() <= old.items() for old in self._records.read()):
            self._records.add(**entry)

    def _trainers(self, run: RunHeader) -> dict[str, bool]:
        return {
            name: name in run.small for name in run.keys if self._study.role_of(name) == "trains"
        }


def _differing(old: Marks, new: Marks, kind: int) -> set[str]:
    both = old.keys() & new.keys()
    return (old.keys() ^ new.keys()) | {each for each in both if old[each][kind] != new[each][kind]}


def _hash(value: object) -> str:
    return sha256(repr(value).encode()).hexdigest()[:16]
