"""A study from start to finish: enrol, fit, pick, and only then look at the held-out cohort."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .. import __version__
from ..common.cases import Array
from ..common.extraction import Extraction
from ..common.federation import Federation, Scope, drive, together
from ..common.methods.catalogue import Fitted, method_named
from ..common.model import Card, Model
from ..common.progress import progress
from ..common.standardisation import Scaler, fit_scaler
from ..common.study import Candidate, Study
from .dispatch import Dispatcher
from .enrolment import Enrolled, agreed_classes, agreed_features, enrol, training_folds
from .evaluation import Evaluation, evaluate, site_only_auc
from .exchange import GridExchange
from .findings import findings
from .held_out import HeldOut
from .results import Census, Estimate, MethodResults, Results, Traffic, Trial
from .selection import Contest


@dataclass(frozen=True, eq=False)
class Outcome:
    study: Study  # with its classes and extraction filled in
    results: Results
    model: Model
    histograms: dict[str, Array]  # the model's scores in each cohort, for its ROC curves


@dataclass(frozen=True, eq=False)
class Trained:
    federation: Federation  # standardised
    scaler: Scaler
    models: list[Fitted]  # by candidate


async def train(federation: Federation, study: Study, candidates: list[Candidate]) -> Trained:
    scaler = await fit_scaler(federation, study.standardisation)
    federation = federation.narrowed(scaler=scaler)
    weights = await together(
        method_named(each.method).fit(federation, each.settings) for each in candidates
    )
    models = [Fitted(each.method, found) for each, found in zip(candidates, weights, strict=True)]
    return Trained(federation, scaler, models)


def conduct(
    study: Study, dispatcher: Dispatcher, held_out: HeldOut | None, journal: Path | None = None
) -> Outcome:
    sites = GridExchange(dispatcher)
    candidates = study.candidates()
    features, classes = agreed_features(sites.sites), agreed_classes(study, sites.sites)
    scope = Scope(tuple(classes))
    enrolled = drive(enrol(study, sites.sites, scope, len(features)), sites)
    if held_out:
        held_out.match(features)
        drive(held_out.refuse_overlap(enrolled.federation, sites.sites), sites)
    parts = [*drive(training_folds(study, enrolled), sites), enrolled.federation]

    with progress("Training, rounds") as sites.on_round:
        *folds, final = drive(together(train(part, study, candidates) for part in parts), sites)
        trials = [(fold.federation.narrowed(tested=True), fold.models) for fold in folds]
        validated = drive(evaluate(trials, study.smallest_cell), sites)

    contest = Contest([each.method for each in candidates], validated.within_covariance)
    within = [scores.within_hospital_auc for scores in validated.scores]
    scores = np.array([estimate.value if estimate else np.nan for estimate in within])
    finalists, winner = contest.finalists(scores), contest.winner(scores)
    if corrected := within[winner]:
        optimism = contest.optimism(scores, study.seed)
        corrected = Estimate(**{key: max(0.0, value - optimism) for key, value in corrected})

    histograms = {"cross_validation": validated.histogram[winner]}
    tested = held_census = None
    if held_out:
        tested, held_census = _test(study, held_out, final, [final.models[at] for at in finalists])
        histograms["held_out"] = tested.histogram[finalists.index(winner)]

    results = Results(
        fedlung=__version__,
        name=study.name,
        synthetic=study.synthetic,
        selected=candidates[winner].method,
        within_hospital_auc=corrected,
        classes=classes,
        features=len(features),
        training=_census(study, enrolled),
        held_out=held_census,
        methods={
            candidates[at].method: MethodResults(
                settings=candidates[at].settings.model_dump(),
                cross_validation=validated.scores[at],
                held_out=tested.scores[rank] if tested else None,
                tried=[
                    Trial(
                        settings=each.varied, within_hospital_auc=s.within_hospital_auc, auc=s.auc
                    )
                    for each, s in zip(candidates, validated.scores, strict=True)
                    if each.method == candidates[at].method
                ],
            )
            for rank, at in enumerate(finalists)
        },
        traffic=Traffic(
            rounds=sites.rounds, bytes_sent=sites.bytes_sent, bytes_received=sites.bytes_received
        ),
    )
    of_scans = any(site.of_scans for site in sites.sites)
    extraction = study.extraction or (Extraction() if of_scans else None)
    card = Card(
        method=results.selected,
        settings=results.winner.settings,
        classes=classes,
        features=features,
        extraction=extraction,
        standardisation=study.standardisation,
        site_variance=final.scaler.site_variance,
        columns=study.columns,
        ids_are_per_site=study.ids_are_per_site,
        synthetic=study.synthetic,
    )
    return Outcome(
        study.changed(classes=classes, extraction=extraction),
        results.model_copy(update={"findings": findings(results)}),
        Model(card, final.scaler, final.models[winner]),
        histograms,
    )


def _test(
    study: Study, held_out: HeldOut, final: Trained, models: list[Fitted]
) -> tuple[Evaluation, Census]:
    scope = replace(final.federation.scope, tested=True)
    descriptions = [site.description for site in held_out.sites]
    enrolled = drive(enrol(study, descriptions, scope, final.federation.width), held_out)
    trials, edges = [(enrolled.federation, models)], held_out.exact_edges(scope, models)
    return drive(evaluate(trials, study.smallest_cell, edges), held_out), _census(study, enrolled)


def _census(study: Study, enrolled: Enrolled) -> Census:
    several = len(enrolled.groups) > 1
    guess = site_only_auc(enrolled.patients, study.folds, study.seed) if several else None
    return enrolled.census.model_copy(update={"site_only_auc": guess})
