"""Test that CSV output preserves keys and escapes spreadsheet formulas."""

import csv

import pyarrow as pa
import pytest

from foldloom.inference.output import write_table

IDENTIFIERS = [
    *("-a9Qx", "+a9Qx", "@alice", "-a-b_c.9", "--x", "-", "-5", "-1.5e-3", "+1e+5", "-5%"),
    *("+1 (555) 010-0100", "+Qx/9a+bC0dEf2==", "-žluť", "a=b", "1+1", "'quoted"),
]
FORMULAS = [
    *("=1+1", "=A1", " =A1", "\t=A1", "\n=A1", "\uff1dA1", "-2+3", "+A1*2", "@SUM(A1:A2)"),
    *("-cmd|' /C calc'!A0", '+HYPERLINK("x")', "-a\n+SUM(1)", "+Sheet1!A1", "-a;=1"),
]


@pytest.mark.parametrize(
    "text_type",
    [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())],
    ids=str,
)
def test_only_formulas_are_escaped_in_values_and_in_the_header(tmp_path, text_type):
    values = pa.array([*IDENTIFIERS, *FORMULAS, None], text_type)
    write_table(pa.table({"-id": values, "=A1": [-1] * len(values)}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["-id", "'=A1"]
    assert [row[0] for row in rows] == [*IDENTIFIERS, *(f"'{text}" for text in FORMULAS), ""]
    assert {row[1] for row in rows} == {"-1"}
