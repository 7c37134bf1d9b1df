"""Time a three-site deployment on loopback: real processes, TLS, masks, audit log and journal."""

import json
import subprocess
import time
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import typer

from ...common.federation import Scope, drive
from ...common.standardisation import fit_scaler
from ...common.study import Study
from ...server.deployment.folder import ServerFolder
from ...server.deployment.grid import ServerGrid
from ...server.deployment.provision import Provisioned
from ...server.deployment.run import run
from ...server.dispatch import Dispatcher
from ...server.enrolment import enrol
from ...server.exchange import Rounds
from ...server.training import train
from ..parties import Parties, free_address
from ..rehearsal import stage, start_all
from ..relay import Relay
from ..synthetic_tables import CLASSES, write_synthetic_tables
from .deployment_flower import stock_rounds

SITES = {"a": (60, 60, 60), "b": (70, 50, 60), "c": (60, 70, 50)}
CASES = 180  # at each site
TWO_MEGABYTES = 840  # features that give the DSAE that many bytes of weights
ROUND_TRIP_SECONDS, BITS_PER_SECOND = 0.05, 100e6

app = typer.Typer(help=__doc__)


@app.command("round")
def one_round(stock: int = 3, flare_python: Path | None = None, rounds: int = 50) -> None:
    """A round with 2 MB of weights, beside STOCK rounds of stock Flower and beside NVIDIA FLARE."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        study = _study(folder, TWO_MEGABYTES).changed(methods={"dsae": {"rounds": rounds}})
        study, made = stage(study, folder, free_address())
        with Parties(folder, len(SITES)) as parties:
            start_all(parties, made)
            timings = {"fedlung": _our_rounds(study, made, parties)}
        if stock:
            sizes = {"width": TWO_MEGABYTES, "classes": len(CLASSES), "cases": CASES}
            timings["stock Flower"] = stock_rounds(made, folder, rounds=stock, **sizes)
        if flare_python:
            script, out = Path(__file__).with_name("deployment_flare.py"), folder / "flare.json"
            subprocess.run([flare_python.absolute(), "-P", script, out], cwd=folder, check=True)
            timings["NVIDIA FLARE"] = json.loads(out.read_text())
    for name, seconds in timings.items():
        print(
            f"{name:14} {median(seconds):7.3f} s a round ({min(seconds):.3f} to "
            f"{max(seconds):.3f}, n = {len(seconds)}), "
            f"{median(seconds) / median(timings['fedlung']):.1f}x fedlung's"
        )


@app.command("study")
def whole_study(wide_area: bool = False, method: str | None = None) -> None:
    """A default study of 744 features. A wide-area link has 50 ms and 100 Mbit/s for each site."""
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        folder, address = Path(scratch), free_address()
        relay = stack.enter_context(Relay(address, ROUND_TRIP_SECONDS, BITS_PER_SECOND))
        study = _study(folder, 744).changed(methods=method or {})
        _, made = stage(study, folder, relay.address if wide_area else address)
        start = time.perf_counter()
        start_all(stack.enter_context(Parties(folder, len(SITES))), made, listen=address)
        traffic = run(made.folder, folder / "run", deadline=120).results.traffic
        down, up = (n / len(SITES) / 1e6 for n in (traffic.bytes_sent, traffic.bytes_received))
        print(
            f"{traffic.rounds} rounds; each site gets {down:.0f} MB and sends {up:.0f} MB; "
            f"{time.perf_counter() - start:.1f} s from starting the processes to the report"
        )


def _study(folder: Path, features: int) -> Study:
    write_synthetic_tables({folder / "cases.csv": SITES}, features)
    return Study(name="Benchmark", synthetic=True, cases=folder / "cases.csv")


def _our_rounds(study: Study, made: Provisioned, parties: Parties) -> list[float]:
    """One DSAE fit, timed from the end of each round to the end of the next."""
    home, ends = ServerFolder(made.folder), []
    with closing(ServerGrid(home.socket, study.site, parties.require_running)) as grid:
        sites = Rounds(study, Dispatcher(grid, len(SITES), names=grid.names), home.journals)
        everyone = drive(enrol(study, sites.sites(), Scope(CLASSES), TWO_MEGABYTES), sites)
        sites.keep()
        scaler = drive(fit_scaler(everyone.federation, "pooled"), sites)
        sites.on_round = lambda: ends.append(time.perf_counter())
        drive(train(everyone.federation, scaler, study.candidates()), sites)
    return [later - earlier for earlier, later in pairwise(ends)]


if __name__ == "__main__":
    app()
