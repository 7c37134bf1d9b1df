"""Choosing among the structures of a mask, which are given as names by number."""

import re
from pathlib import Path

from ...common.errors import FedlungError
from .failures import listing

LUNG_WORDS = {"l", "r", "lt", "rt", "left", "right", "upper", "middle", "lower", "lobe", "of"}


def needs_choice(names: dict[int, str]) -> bool:
    """One structure needs no choosing, and neither do the sides or lobes of the lungs."""
    words = [set(re.findall("[a-z]+|[0-9]+", name.lower())) - LUNG_WORDS for name in names.values()]
    return len(names) > 1 and not all(rest in ({"lung"}, {"lungs"}) for rest in words)


def choose(path: Path, names: dict[int, str], structure: str) -> list[int]:
    """The numbers of the structures that `structure` names; `+` joins several."""

    def named(wanted: str) -> list[int]:
        wanted = wanted.strip()
        return (
            [number for number, name in names.items() if name == wanted]
            or [number for number, name in names.items() if name.casefold() == wanted.casefold()]
            or [number for number in names if str(number) == wanted]
        )

    parts = [structure] if named(structure) else structure.split("+")
    for part in parts:
        if (count := len(named(part))) != 1:
            problem = f"{count} structures called" if count else "no structure"
            raise FedlungError(
                f"{path}: has {problem} '{part.strip()}'. Give the name or number of one of "
                f"these:{listed(names)}"
            )
    return list(dict.fromkeys(named(part)[0] for part in parts))


def listed(names: dict[int, str]) -> str:
    return listing([f"{number}: {name}" for number, name in names.items()])
