"""Commands that set up and simulate a study."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, echo

if TYPE_CHECKING:
    from ..server.run_folder import Run

Out = Annotated[Path, Option(metavar="DIR", help="The folder for the report and the model.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier run in that folder.")]


def demo(
    out: Out = Path("fedlung-demo"),
    seed: Annotated[int, Option(min=0, help="Seeds the phantoms and the study.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Run a study on synthetic scans at nine hospitals."""
    from .. import demo

    summarise(demo(out, seed=seed, overwrite=overwrite))


def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    scans: Annotated[
        Path | None,
        Option("--from", metavar="FOLDER", help="Draft the case list from these DICOM exports."),
    ] = None,
) -> None:
    """Write a commented study.toml and a cases.csv."""
    from .. import init

    study = init(folder, scans=scans)
    echo(f"Fill in {study.with_name('cases.csv')}, then: fedlung simulate {study} --out run")


def simulate(
    study: Annotated[Path, Argument(metavar="STUDY.toml|CASES.csv")],
    out: Out,
    id: Annotated[str | None, Option(metavar="COLUMN", help="The column of case ids.")] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The column of labels.")] = None,
    sites: Annotated[
        str | None,
        Option(
            metavar="N|COLUMN|paper",
            help="N even sites, the column that names them, or nine like the DSAE paper's.",
        ),
    ] = None,
    validation: Annotated[
        Path | None, Option(metavar="CASES.csv", help="The held-out cohort.")
    ] = None,
    method: Annotated[
        list[str] | None, Option(metavar="NAME", help="logistic or dsae; repeat for several.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Not a feature; repeat for several.")
    ] = None,
    epsilon: Annotated[
        str | None, Option(metavar="E|none", help="Make the whole run differentially private.")
    ] = None,
    secure_aggregation: Annotated[
        bool, Option("--secure-aggregation", help="Mask the sums, as a deployment does.")
    ] = False,
    folds: Annotated[int | None, Option(help="Of cross-validation.  [default: 5]")] = None,
    seed: Annotated[int | None, Option(help="Reproduces a run.  [default: 0]")] = None,
    engine: Annotated[
        str, Option(metavar="local|ray|deployment", help="One process, Flower's simulation engine, or a real deployment on loopback.")
    ] = "local",
    overwrite: Overwrite = False,
) -> None:
    """Run a study across simulated hospitals."""
    from .. import simulate

    run = simulate(
        study,
        out,
        id=id,
        label=label,
        sites=sites,
        validation=validation,
        method=method or (),
        ignore=ignore or (),
        epsilon=epsilon,
        secure_aggregation=secure_aggregation or None,
        folds=folds,
        seed=seed,
        engine=engine,
        overwrite=overwrite,
    )
    summarise(run)


def summarise(run: Run) -> None:
    results, held_out = run.results, run.results.winner.held_out
    cases = sum(results.training.cases.values())
    echo(f"Sites: {results.training.sites}. Cases: {cases}. Features: {results.features}.")
    echo(f"Picked: {results.selected}")
    if privacy := results.privacy:
        echo(f"Private at epsilon {privacy.epsilon:g}, delta {privacy.delta:g}; counts are noised.")
    if held_out and held_out.auc:
        echo(f"Held-out AUC: {held_out.auc}")
    if results.within_hospital_auc:
        echo(f"Within-hospital AUC: {results.within_hospital_auc}")
    for finding in results.findings:
        echo(f"- {finding.text}")
    echo(f"Report: {run.report}")
