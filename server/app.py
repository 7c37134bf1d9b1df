"""The Flower ServerApp."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from ..common.study import Study
from .conduct import conduct
from .dispatch import Dispatcher
from .held_out import HeldOut
from .run_folder import Run, save


@dataclass(eq=False)
class Job:
    study: Study
    held_out: HeldOut | None
    out: Path
    overwrite: bool
    nodes: int  # how many to wait for
    run: Run | None = None  # once it is done


def server_app(job_of: Callable[[Context], Job]) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        job = job_of(context)
        outcome = conduct(job.study, Dispatcher(grid, job.nodes), job.held_out)
        job.run = save(outcome, job.out, job.overwrite)

    return app
