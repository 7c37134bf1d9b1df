"""The two apps as `flwr run` finds them, with the study named in the run config."""

from functools import lru_cache
from pathlib import Path

from flwr.app import Context

from ..client.app import client_app
from ..common.errors import FedlungError
from ..common.study import Study
from ..server.app import Job, server_app
from ..server.run_folder import refuse_taken
from .consortium import Consortium, load
from .simulate import study_at


@lru_cache(maxsize=1)
def simulated(study: str) -> Consortium:
    """Loaded once in each worker process, from the study as JSON."""
    return load(Study.model_validate_json(study))


@lru_cache(maxsize=1)
def _study(run_id: int, path: Path) -> str:
    return study_at(path).model_dump_json()


def _path(context: Context, key: str) -> Path:
    # Flower runs the apps in a background service, whose working folder is not the user's.
    if not (path := Path(str(context.run_config.get(key, "")))).is_absolute():
        raise FedlungError(f"Give a full path: flwr run . --run-config \"{key}='/full/path'\"")
    return path


def _consortium(context: Context) -> Consortium:
    return simulated(_study(context.run_id, _path(context, "study")))


def _job(context: Context) -> Job:
    out, overwrite = _path(context, "out"), bool(context.run_config.get("overwrite"))
    refuse_taken(out, overwrite)
    study = Study.model_validate_json(_study(context.run_id, _path(context, "study")))
    return Job(study, _consortium(context).held_out, out, overwrite, nodes=1)


server = server_app(_job)
client = client_app(lambda context: _consortium(context).hosted_by(context))
