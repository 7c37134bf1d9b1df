"""A hospital: it holds cases, and answers with sums."""

from collections import Counter, OrderedDict
from dataclasses import replace
from typing import Any

import numpy as np

from .. import __version__
from ..common.cases import Array, Cases, keys_of
from ..common.description import Description
from ..common.errors import FedlungError
from ..common.folds import Deal
from ..common.inclusion import all_reasons
from ..common.labels import classes_among, label_key
from ..common.packing import pack, unpack
from ..common.standardisation import Scaler
from ..common.steps import step_named
from ..common.study import Study
from .caselist.labelling import require_classes
from .caselist.reading import Cohort


class Site:
    """A site that does not train is scored whole, with any offset from its calibration cases."""

    def __init__(
        self, name: str, cohort: Cohort, study: Study, calibration: Cohort | None = None
    ) -> None:
        self.name = name
        # Sorted, so that sites agree on the order whatever their columns' order.
        features = sorted(cohort.features, key=lambda name: (name.casefold(), name))
        self.cohort = cohort.included().in_order(features)
        self._calibration = calibration.included().in_order(features) if calibration else None
        self._study = study
        reasons = Counter(case.excluded for case in cohort.cases)
        self._excluded = np.array([reasons[each] for each in all_reasons(study.include)], float)
        self._scopes: OrderedDict[str, Cases] = OrderedDict()

    @property
    def description(self) -> Description:
        cases = self.cohort.cases
        return Description(
            name=self.name,
            version=__version__,
            features=self.cohort.features,
            labels=[] if self._study.classes else classes_among(case.label for case in cases),
            small=len({case.patient for case in cases}) < self._study.smallest_cell,
            of_scans=self.cohort.of_scans,
            anonymous=self.cohort.anonymous,
        )

    def reply(self, request: bytes) -> bytes:
        return pack(self.answer(unpack(request)))

    def answer(self, batch: dict[str, Any]) -> list[list[Array]]:
        """This site's share of each sum in a round."""
        shares = []
        for name, scope, arguments, keywords in batch["requests"]:
            cases = self._cases(scope, batch["scopes"][scope])
            shares.append(list(step_named(name).function(cases, *arguments, **keywords)))
        return shares

    def _cases(self, key: str, scope: Array) -> Cases:
        if key not in self._scopes:
            self._scopes[key] = self.cases_in(*unpack(scope))
            if len(self._scopes) > self._study.folds + 2:  # all that one round can use
                self._scopes.popitem(last=False)
        self._scopes.move_to_end(key)
        return self._scopes[key]

    def cases_in(
        self,
        classes: list[str],
        deal: Any = None,
        fold: int | None = None,
        tested: bool = False,
        scaler: Any = None,
    ) -> Cases:
        """The cases in a scope, whose fields these are."""
        everyone = as_cases(self.cohort, classes, self.name, self._excluded)
        if fold is not None:
            left_out = Deal(*deal).fold_of(everyone) == fold
            known, unseen = everyone[~left_out], everyone[left_out]
        elif tested:
            known = as_cases(self._calibration, classes) if self._calibration else None
            unseen = everyone
        else:
            known, unseen = everyone, None
        cases = unseen if tested else known
        if cases is None:
            raise FedlungError("The server asked for cases that no fold holds.")
        if scaler is None:
            return cases
        fitted = Scaler(*scaler)
        z = fitted.for_scoring(cases.x, known) if tested else fitted.for_training(cases)
        return replace(cases, x=z)


def as_cases(
    cohort: Cohort, classes: list[str], site: str = "", excluded: Array | None = None
) -> Cases:
    require_classes(cohort, classes)
    position = {label_key(name): at for at, name in enumerate(classes)}
    return Cases(
        site=site,
        classes=len(classes),
        x=np.ascontiguousarray(cohort.x),
        y=np.array([position[label_key(case.label)] for case in cohort.cases], int),
        case=keys_of(case.id.encode() for case in cohort.cases),
        patient=keys_of(case.patient.encode() for case in cohort.cases),
        excluded=np.zeros(0) if excluded is None else excluded,
    )


def by_site(cohort: Cohort, unnamed: str) -> dict[str, Cohort]:
    """A list cut up by its `site` column, in which letter case does not count."""
    names = {label_key(name): name for name in classes_among(case.site for case in cohort.cases)}
    rows: dict[str, list[int]] = {}
    for row, case in enumerate(cohort.cases):
        rows.setdefault(names[label_key(case.site)] or unnamed, []).append(row)
    return {name: cohort[members] for name, members in rows.items()}
