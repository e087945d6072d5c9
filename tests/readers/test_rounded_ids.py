"""Test that rounded ids are rejected and exact ones are accepted."""

import pandas as pd
import pytest

from foldloom.errors import DataError
from foldloom.readers.read import read_training_table
from foldloom.spec.read_options import ReadOptions

EXACT_IDS = [4000123456789017 + 7919 * step for step in range(8)]
ZEROED_IDS = [number // 10 * 10 for number in EXACT_IDS]
ROUND_IDS = [4 * 10**15 + 10**9 * step for step in range(20)]


@pytest.mark.parametrize(
    "values",
    [
        ["4.00000E+15", "4.00090E+15"],
        ["A1", "1,23457E+11"],
        ["4.000003e+16"],
        ZEROED_IDS,
        pd.Series(ZEROED_IDS),
        pd.Series([2.0**53 + 2]),
        pd.Series([2.0**53 + 2, "A"]),
        pd.Series([2**24 + 1], dtype="float32"),
    ],
)
def test_rounded_ids_are_rejected(read_ids, values):
    with pytest.raises(DataError, match=r'column "x" has .*round'):
        read_ids(values)


def test_long_ids_of_a_workbook_are_rejected(tmp_path):
    pd.DataFrame({"n": [1], "x": [1.23456789012345e18]}).to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(DataError, match=r'column "x" has .*rounded'):
        read_training_table([tmp_path / "t.xlsx"], ReadOptions(), "t", ["x"])


@pytest.mark.parametrize("values", [EXACT_IDS, ROUND_IDS])
def test_exact_long_ids_are_accepted(read_ids, values):
    assert read_ids(values) == values


def test_declared_type_disables_the_trailing_zero_check(read_ids):
    assert read_ids(ZEROED_IDS, types={"x": "integer"}) == ZEROED_IDS


def test_exponent_notation_is_accepted_outside_id_columns(read_ids):
    assert read_ids(["4.00000E+15"], id_columns=()) == [4e15]
