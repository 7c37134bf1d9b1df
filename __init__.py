"""Train one lung-disease classifier across hospitals while every scan stays where it is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .common import offline  # noqa: F401
from .common.errors import FedlungError

if TYPE_CHECKING:
    from .client.commands.extract import extract
    from .client.commands.predict import predict
    from .client.commands.segment import segment
    from .common.model import Model
    from .common.study import Study
    from .simulations.demo import demo
    from .simulations.simulate import simulate
    from .simulations.starter import init

__version__ = "0.1.0"
__all__ = [
    "FedlungError",
    "Model",
    "Study",
    "demo",
    "extract",
    "init",
    "predict",
    "segment",
    "simulate",
]

# Imported on first use, so that no command waits for libraries that it does not need.
_HOMES = {
    "Model": ".common.model",
    "Study": ".common.study",
    "demo": ".simulations.demo",
    "extract": ".client.commands.extract",
    "init": ".simulations.starter",
    "predict": ".client.commands.predict",
    "segment": ".client.commands.segment",
    "simulate": ".simulations.simulate",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedlung' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
