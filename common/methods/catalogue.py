"""The methods that a study can name, and what each must provide."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from ..errors import FedlungError
from ..settings import Settings, unknown_name

if TYPE_CHECKING:
    from ..cases import Array
    from ..federation import Federation

# By name, the module. Imported on demand, as some need torch.
METHODS = {"logistic": "logistic", "dsae": "dsae"}


class Method(Protocol):
    """A module that can be fitted over a federation."""

    SETTINGS: type[Settings]
    GRID: dict[str, list[Any]]  # values tried by default; the first is kept unless beaten
    PRIVATE: type[Settings] | str  # its settings in a private study, or why it cannot be in one

    async def fit(self, federation: Federation, settings: Any) -> dict[str, Array]: ...

    def size(self, settings: Any, features: int, classes: int) -> int:
        """About how many numbers a site sends in a round."""
        ...

    def logits(self, weights: dict[str, Array], x: Array) -> Array:
        """(cases, classes), from standardised features."""
        ...


class Fitted(NamedTuple):
    method: str
    weights: dict[str, Array]

    def logits(self, x: Array) -> Array:
        return method_named(self.method).logits(self.weights, x)


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise FedlungError(unknown_name("method", name, list(METHODS)))
    return cast(Method, import_module(f".{METHODS[name]}", __package__))
