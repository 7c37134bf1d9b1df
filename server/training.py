"""Fitting every candidate on every fold, and picking one."""

from dataclasses import dataclass

import numpy as np

from ..common.cases import Array
from ..common.federation import Federation, drive, together
from ..common.methods.catalogue import Fitted, method_named
from ..common.standardisation import Scaler, fit_scaler
from ..common.study import Candidate, Study
from .evaluation import evaluate
from .exchange import Rounds
from .results import Estimate, MethodResults, Trial
from .selection import Contest


@dataclass(frozen=True, eq=False)
class Trained:
    federation: Federation  # standardised
    scaler: Scaler
    models: list[Fitted]  # by candidate


@dataclass(frozen=True, eq=False)
class Finalists:
    """Each method at its best settings, trained on all the cases."""

    scaler: Scaler
    models: dict[str, Fitted]
    results: dict[str, MethodResults]  # as yet without held-out scores
    selected: str
    within_hospital_auc: Estimate | None = None  # corrected for the pick
    histogram: Array | None = None  # of the selected model's cross-validated scores


async def train(federation: Federation, scaler: Scaler, candidates: list[Candidate]) -> Trained:
    federation = federation.narrowed(scaler=scaler)
    weights = await together(
        method_named(each.method).fit(federation, each.settings) for each in candidates
    )
    models = [Fitted(each.method, found) for each, found in zip(candidates, weights, strict=True)]
    return Trained(federation, scaler, models)


def cross_validate(
    study: Study, everyone: Federation, folds: list[Federation], rounds: Rounds
) -> Finalists:
    candidates = study.candidates()

    async def fit(part: Federation) -> Trained:
        return await train(part, await fit_scaler(part, study.standardisation), candidates)

    final, *trained = drive(together(map(fit, [everyone, *folds])), rounds)
    trials = [(fold.federation.narrowed(tested=True), fold.models) for fold in trained]
    validated = drive(evaluate(trials, study.smallest_cell), rounds)

    contest = Contest([each.method for each in candidates], validated.within_covariance)
    within = [scores.within_hospital_auc for scores in validated.scores]
    scores = np.array([estimate.value if estimate else np.nan for estimate in within])
    finalists = {candidates[at].method: at for at in contest.finalists(scores)}
    winner = contest.winner(scores)
    if corrected := within[winner]:
        optimism = contest.optimism(scores, study.seed)
        corrected = Estimate(**{key: max(0.0, value - optimism) for key, value in corrected})
    results = {
        method: MethodResults(
            settings=candidates[at].settings.model_dump(),
            cross_validation=validated.scores[at],
            tried=[
                Trial(settings=each.varied, within_hospital_auc=s.within_hospital_auc, auc=s.auc)
                for each, s in zip(candidates, validated.scores, strict=True)
                if each.method == method
            ],
        )
        for method, at in finalists.items()
    }
    models = {method: final.models[at] for method, at in finalists.items()}
    selected = candidates[winner].method
    return Finalists(
        final.scaler, models, results, selected, corrected, validated.histogram[winner]
    )
