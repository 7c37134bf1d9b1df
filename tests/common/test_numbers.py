from pathlib import Path

import pytest
from fedlung import FedlungError
from fedlung.common.labels import classes_among
from fedlung.common.numbers import read_numbers
from fedlung.common.tables import Table


def column(*cells):
    table = Table(Path("t.csv"), ["f"], [[cell] for cell in cells], [2, 3, 4][: len(cells)])
    return [values.tolist() for values in read_numbers(table, [0]).values()]


@pytest.mark.parametrize(
    "cell", ["1 234,5", "1\u00a0234,5", "1\u202f234.5", "1'234.5", "1.234,5", "１２３４．５"]
)
def test_a_number_as_it_is_typed_abroad(cell):
    assert column(cell, cell, "7") == [[1234.5, 1234.5, 7]]


@pytest.mark.parametrize("cells", [("12%", "7.5%"), ("3 mm3", "40 mm3"), ("<5", "<10")])
def test_numbers_with_a_unit_are_not_taken_for_text(cells):
    with pytest.raises(FedlungError, match=r"row 2, column 'f': .* a sign or a unit"):
        column(*cells)


@pytest.mark.parametrize("cells", [("1a", "2b"), ("01.02.2020", "03.04.2021"), ("T1", "T2")])
def test_codes_and_dates_are_text(cells):
    assert column(*cells) == []


def test_accents_typed_either_way_are_one_class():
    assert len(classes_among(["sévère", "se\u0301ve\u0300re"])) == 1
