"""Tables as people save them: CSV with any usual separator, gzipped or not, and xlsx."""

import csv
import gzip
import io
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

from .errors import FedlungError
from .files import write_atomically

SEPARATORS = ",;\t|"
OPENING_ROWS = 30  # enough to get past any title and see the table's shape

# A spreadsheet runs a cell that starts like this. It shows one behind an apostrophe as text.
FORMULA = re.compile(r"'*[=+\-@\t\r]")
PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Table:
    """Cells as typed, under their header, without title or blank rows."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]  # each row's number in the file, as a spreadsheet shows it

    def text(self, column: int) -> list[str]:
        return [_unguarded(row[column].strip()) for row in self.rows]


def is_table(path: Path) -> bool:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return suffix in (".csv", ".tsv", ".txt", ".xlsx") and not path.is_dir()


def read_table(path: Path) -> Table:
    try:
        rows = _sheet_rows(path) if path.suffix.lower() == ".xlsx" else _csv_rows(path)
    except UnicodeDecodeError:
        raise FedlungError(f"{path}: not UTF-8 text. Save it as 'CSV UTF-8' or as xlsx.") from None
    except (OSError, EOFError, zlib.error, csv.Error, BadZipFile, KeyError, SyntaxError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FedlungError(f"{path}: cannot be read as a table: {cause}.") from None
    filled = [(line, row) for line, row in enumerate(rows, 1) if any(map(str.strip, row))]
    if not filled:
        raise FedlungError(f"{path}: the file is empty.")
    start = _header_position([row for _, row in filled[:OPENING_ROWS]])
    header = [_unguarded(name.strip()) for name in filled[start][1]]
    # Files pasted one under another repeat their header.
    body = [(line, row) for line, row in filled[start + 1 :] if row != filled[start][1]]
    if not body:
        raise FedlungError(f"{path}: there is a header but no rows.")
    named = max(position for position, name in enumerate(header) if name) + 1
    for line, row in body:
        if any(map(str.strip, row[named:])) or len(row) < named:
            raise FedlungError(
                f"{path}: row {line} has {len(row)} cells but the header names {named}. "
                "Give every row a cell for each column, and quote cells that hold the separator."
            )
    return Table(path, header[:named], [row for _, row in body], [line for line, _ in body])


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file in which text stays text in a spreadsheet, and numbers lose no digit."""
    require_csv_name(path)
    text = io.StringIO()
    csv.writer(text).writerows([_guarded(cell) for cell in row] for row in (header, *rows))
    content = text.getvalue().encode()
    write_atomically(path, gzip.compress(content) if path.suffix.lower() == ".gz" else content)


def require_csv_name(path: Path) -> None:
    if not path.name.lower().endswith((".csv", ".csv.gz")):
        raise FedlungError(f"{path}: tables are written as CSV. End the name in .csv or .csv.gz.")


def _guarded(cell: object) -> object:
    if isinstance(cell, str):
        return f"'{cell}" if FORMULA.match(cell) and not PLAIN_NUMBER.fullmatch(cell) else cell
    return "" if isinstance(cell, float) and math.isnan(cell) else cell


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _csv_rows(path: Path) -> list[list[str]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        lines = file.readlines()
    opening = list(islice(filter(str.strip, lines), OPENING_ROWS))
    separator = max(SEPARATORS, key=lambda candidate: _regularity(opening, candidate))
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _regularity(lines: list[str], separator: str) -> tuple[int, int]:
    """How many lines `separator` cuts into the same number of cells, and that number."""
    try:
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator))
    except csv.Error:  # the wrong separator makes a wide row one over-long cell
        return 0, 0
    return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))


def _sheet_rows(path: Path) -> list[list[str]]:
    from openpyxl import load_workbook

    with path.open("rb") as file:
        sheet = load_workbook(file, read_only=True, data_only=True).worksheets[0]
        rows = [["" if cell is None else str(cell) for cell in row] for row in sheet.values]
    width = max(map(len, rows), default=0)
    return [row + [""] * (width - len(row)) for row in rows]


def _header_position(rows: list[list[str]]) -> int:
    """The first row that is about as full as the fullest; anything above it is a title."""
    counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
    # One name may be blank: pandas and R write their row index under none.
    needed = min(max(counts), max(2, min(max(counts) - 1, math.ceil(0.75 * max(counts)))))
    return next(position for position, count in enumerate(counts) if count >= needed)
