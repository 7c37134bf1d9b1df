"""Every party's cases, loaded on one machine."""

from dataclasses import dataclass

from flwr.app import Context

from ..client.cohort import Enlisted, measure_all
from ..client.site import Site, by_site
from ..common.errors import FedlungError
from ..common.labels import label_key
from ..common.settings import unknown_name
from ..common.study import Study
from ..server.held_out import HeldOut
from .partition import assign_sites

ONE_SITE = "all cases"


@dataclass(frozen=True, eq=False)
class Consortium:
    sites: dict[str, Site]
    held_out: HeldOut | None

    def hosted_by(self, context: Context) -> dict[str, Site]:
        """A node's share of the sites, so that a study runs on any number of nodes."""
        node, nodes = (int(context.node_config[key]) for key in ("partition-id", "num-partitions"))
        return {name: self.sites[name] for name in sorted(self.sites)[node::nodes]}


def load(study: Study) -> Consortium:
    """Check every list before any scan is opened, and every scan before training."""
    training = [Enlisted(own.cases, study, name) for name, own in study.site.items() if own.cases]
    if study.cases:
        training.append(shared := Enlisted(study.cases, study))
        names = list(by_site(shared.cohort, ONE_SITE))
        for name, own in study.site.items():
            if not own.cases and label_key(name) not in map(label_key, names):
                raise FedlungError(f"{study.name}: {unknown_name('site', name, names)}")
        shared.cohort = assign_sites(shared.cohort, study)
    if not training:
        raise FedlungError(f'{study.name}: name a case list, as in cases = "cases.csv".')
    if study.calibration and not study.validation:
        raise FedlungError(f"{study.name}: calibration cases need a validation list.")
    apart = [Enlisted(p, study, trains=False) for p in (study.validation, study.calibration) if p]

    cohorts = measure_all(training + apart)
    sites: dict[str, Site] = {}
    for cohort in cohorts[: len(training)]:
        for name, cases in by_site(cohort, ONE_SITE).items():
            if name in sites:
                raise FedlungError(f"{cohort.path}: the site {name} also has a list of its own.")
            sites[name] = Site(name, cases, study)
    validation, calibration, *_ = [*cohorts[len(training) :], None, None]
    return Consortium(sites, HeldOut(study, validation, calibration) if validation else None)
