"""Running the two Flower apps on one machine."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from ..client.app import client_app
from ..server.app import Job, server_app
from .consortium import Consortium
from .grid import LocalGrid


def in_process(job: Job, consortium: Consortium) -> None:
    grid = LocalGrid(client_app(consortium.hosted_by), job.nodes)
    server_app(lambda _: job)(grid, grid.context())


def on_ray(job: Job, consortium: Consortium) -> None:
    from flwr.simulation import run_simulation

    from ..client.cache import FeatureCache
    from .flower_app import simulated

    # Ray copies the app with every message, so it carries the study and its workers load the cases.
    study = job.study.model_dump_json()
    client = client_app(lambda context: simulated(study).hosted_by(context))
    flower = logging.getLogger("flwr")
    level = flower.level
    flower.setLevel(logging.ERROR)  # it warns that `flwr run` is the way of the future
    try:
        with (
            patch.dict(os.environ, FEDLUNG_CACHE=str(FeatureCache().folder.parent)),
            offline_home(),
        ):
            run_simulation(server_app(lambda _: job), client, job.nodes)
    finally:
        flower.setLevel(level)


@contextmanager
def offline_home() -> Iterator[None]:
    """Ray probes cloud metadata addresses unless its home folder says that it is in no cloud."""
    with TemporaryDirectory() as home:
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        with patch.dict(os.environ, HOME=home, USERPROFILE=home, FLWR_HOME=home):
            yield
