"""A table's columns as numbers, however they were typed."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from .cases import Array
from .errors import FedlungError
from .tables import Table

MISSING = {"", "-", ".", "?", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"}
LARGEST = 1e30  # secure aggregation must carry the square
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
DECIMAL_COMMA = re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][+-]?\d+)?")
SPACED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([ '’]\d{3})+([.,]\d*)?")
WITH_UNIT = re.compile(r"([$€£¥<>≤≥~]?) ?[+-]?[\d.,]*\d ?([%°$€£¥]?(?:[^\W\d][\w/]{0,7})?)")


def read_numbers(table: Table, columns: Sequence[int], *, strict: bool = False) -> dict[int, Array]:
    """Each column that holds numbers, with NaN for a missing one.

    A column that is mostly text is left out, unless `strict`; any other stray text is an error.
    """
    numbers: dict[int, Array] = {}
    awkward: dict[int, list[str]] = {}
    cells_by_column = list(zip(*table.rows, strict=False))
    for column in columns:
        try:
            numbers[column] = np.array(cells_by_column[column], float)
        except ValueError:
            cells = list(map(_tidy, cells_by_column[column]))
            awkward[column] = ["nan" if cell.casefold() in MISSING else cell for cell in cells]
    comma = _comma_is_decimal(
        table, awkward, any((np.floor(x) < x).any() for x in numbers.values())
    )
    for column, cells in awkward.items():
        parsed = [_number(cell, comma) for cell in cells]
        words = [row for row, value in enumerate(parsed) if value is None]
        if not words:
            numbers[column] = np.array(parsed)
        elif strict or 2 * len(words) <= len(cells) - cells.count("nan"):
            raise _at(table, words[0], column, "is not a number. Correct it or leave it empty")
        elif _share_a_unit([cells[row] for row in words]):
            remedy = "Move that to the header, or leave the column out with --ignore"
            raise _at(table, words[0], column, f"is a number with a sign or a unit. {remedy}")
    for column, values in numbers.items():
        for row in np.flatnonzero(np.abs(values) > LARGEST).tolist():
            raise _at(table, row, column, f"is beyond ±{LARGEST:g}. Correct it or leave it empty")
    return dict(sorted(numbers.items()))


def _tidy(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell).strip().replace("−", "-")
    return re.sub("[ '’]", "", cell) if SPACED_THOUSANDS.fullmatch(cell) else cell


def _share_a_unit(cells: list[str]) -> bool:
    """As `12%` and `7.5%` do. Codes such as `1a` and `2b` do not, nor does a date."""
    found = {match.groups() if (match := WITH_UNIT.fullmatch(cell)) else None for cell in cells}
    return len(found) == 1 and any(found.pop() or ())


def _comma_is_decimal(table: Table, awkward: dict[int, list[str]], points_seen: bool) -> bool:
    """`1,234` is read by what the rest of the table does."""
    doubtful = None
    for column, cells in awkward.items():
        for row, cell in enumerate(cells):
            if "," not in cell:
                points_seen |= "." in cell and _number(cell, False) is not None
            elif DECIMAL_COMMA.fullmatch(cell):
                if not THOUSANDS.fullmatch(cell):
                    return True
                doubtful = row, column
    if doubtful and not points_seen:
        problem = "could have a decimal comma or a thousands one. Save it with decimal points"
        raise _at(table, *doubtful, problem)
    return False


def _number(cell: str, comma_is_decimal: bool) -> float | None:
    if comma_is_decimal and DECIMAL_COMMA.fullmatch(cell):
        cell = cell.replace(".", "").replace(",", ".")
    elif THOUSANDS.fullmatch(cell):
        cell = cell.replace(",", "")
    with suppress(ValueError):
        return float(cell)
    return None


def _at(table: Table, row: int, column: int, problem: str) -> FedlungError:
    return FedlungError(
        f"{table.path}: row {table.lines[row]}, column '{table.header[column]}': "
        f"'{table.rows[row][column].strip()}' {problem}."
    )
