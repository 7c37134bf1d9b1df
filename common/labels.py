"""Class names as people type them."""

import re
import unicodedata
from collections.abc import Iterable

MOST_CLASSES = 20


def label_key(label: str) -> str:
    """The same for `COVID`, `covid` and `Covid `, and for `1` and a spreadsheet's `1.0`."""
    words = unicodedata.normalize("NFKC", label).split()
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(words)).casefold()


def classes_among(labels: Iterable[str]) -> list[str]:
    """One spelling of each label, in an order that does not depend on how they were listed."""
    spelling = {label_key(label): label for label in sorted(set(labels), reverse=True)}
    numbers = sorted((key for key in spelling if re.fullmatch(r"-?\d+", key)), key=int)
    return numbers + [spelling[key] for key in sorted(spelling.keys() - numbers)]
