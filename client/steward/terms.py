"""Whether a request keeps to the study that a site approved."""

from typing import Any

from ...common.batches import RunHeader
from ...common.errors import Refusal, listed
from ...common.methods.catalogue import METHODS
from ...common.packing import unpack
from ...common.privacy.masking import fingerprint
from ...common.study import Study
from .records import Records

VALIDATING = {"census.headcount", "tallies.tally", "tallies.scatter"}


def require_same_roster(run: RunHeader, study: Study, own: dict[str, str], pins: Records) -> None:
    """The sites are the study's, and each has the key with which it was first seen."""
    if odd := run.keys.keys() ^ study.site.keys():
        raise Refusal(
            f"The roster has changed: the approved study differs in {listed(sorted(odd))}."
        )
    pinned = {entry["site"]: entry["key"] for entry in pins.read()} | own
    if swapped := [name for name, key in run.keys.items() if pinned.get(name, key) != key]:
        raise Refusal(f"The roster has changed: {listed(swapped)} has another key than before.")
    for name in sorted(run.keys.keys() - pinned):
        pins.add(site=name, key=run.keys[name], fingerprint=fingerprint(run.keys[name]))


def require_approved_steps(batch: dict[str, Any], study: Study, site: str) -> None:
    validates = study.role_of(site) == "validates"
    for name, _, arguments, _, release in batch["requests"]:
        for method in _methods_in(name, arguments) - study.chosen_methods.keys():
            raise Refusal(f"The method {method} is no part of the approved study.")
        if validates and name not in VALIDATING:
            raise Refusal("This site only validates, and was asked for more.")
        if release and not all(0 < term < float("inf") for term in release):
            raise Refusal("The request's bound and cost must be positive numbers.")
    for _, deal, _, tested, scaler in map(unpack, batch["scopes"].values()):
        if deal and deal[:2] != [study.folds, study.seed]:
            raise Refusal("The folds are not those of the approved study.")
        # Folds, offsets and a site's own scale all let one patient move other patients' values.
        if study.private and (deal or tested or (scaler and (scaler[0] != "pooled" or scaler[4]))):
            raise Refusal("A private study allows no folds, and no scaling fitted at a site.")


def _methods_in(step: str, arguments: list[Any]) -> set[str]:
    module = step.partition(".")[0]
    if module == "averaging":
        return _methods_in(arguments[0], [])
    if module == "tallies":
        return {method for method, _ in arguments[0]}
    return {name for name, home in METHODS.items() if home == module}
