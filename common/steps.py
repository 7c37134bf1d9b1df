"""Steps: the only computations that a site runs for the server."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, get_type_hints

from .cases import Array, Cases
from .errors import FedlungError
from .methods.catalogue import METHODS

P = ParamSpec("P")
Sums = TypeVar("Sums", bound=tuple)

# Where steps live, by the first half of their name. Imported on demand, as some need torch.
MODULES = {
    "averaging": ".methods.averaging",
    "census": ".census",
    "standardisation": ".standardisation",
    "tallies": ".tallies",
    **{name: f".methods.{module}" for name, module in METHODS.items()},
}


class Step(Generic[P, Sums]):
    """A function of a site's cases that returns a named tuple of arrays, to be summed over sites.

    Its other arguments are arrays, numbers, text, or lists and dicts of those. The shapes that
    it returns must not depend on the cases, and it must work on no cases at all.
    """

    def __init__(self, function: Callable[Concatenate[Cases, P], Sums]) -> None:
        self.function = function
        self.name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self.__doc__ = function.__doc__
        self._sums = get_type_hints(function)["return"]

    def sums(self, arrays: list[Array]) -> Sums:
        return self._sums(*arrays)


step = Step


def step_named(name: str) -> Step[..., Any]:
    module, _, function = name.partition(".")
    if module in MODULES:
        found = getattr(import_module(MODULES[module], __package__), function, None)
        if isinstance(found, Step) and found.name == name:
            return found
    raise FedlungError(f"This installation of fedlung has no step called '{name}'.")
