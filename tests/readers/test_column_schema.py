"""Test that inference parses values with the formats that training inferred."""

import json
from datetime import date

import pandas as pd
import pytest

from foldloom.errors import DataError
from foldloom.readers.column_schema import dump_schema, parse_schema
from foldloom.readers.read import read_inference_table, read_training_table
from foldloom.spec.read_options import ReadOptions

DECIMAL_COMMA_VALUES = ["8.654,50", "12,25"]
DAY_FIRST = ["13/02/2024"]
MONTH_FIRST = ["02/13/2024"]
ZIP_CODES = ["01234", "90210"]


@pytest.fixture
def read_with_schema(make_source, make_column_source):
    """Return a function that reads column x of `new_values` with the schema of `training_values`.

    Each is a list or Series of values, the text of a CSV file, or a path.
    """

    def to_source(values):
        if isinstance(values, list | pd.Series):
            return make_column_source(values)
        return make_source(values) if isinstance(values, str) else [values]

    def read_with_schema(training_values, new_values, id_columns=(), key_columns=()):
        options = ReadOptions()
        schema = read_training_table(to_source(training_values), options, "t", id_columns).schema
        schema = parse_schema(json.loads(json.dumps(dump_schema(schema), allow_nan=False)))
        typed_table = read_inference_table(to_source(new_values), options, "t", schema, key_columns)
        if typed_table.column_errors:
            raise typed_table.column_errors["x"]
        return typed_table.table["x"].to_pylist()

    return read_with_schema


@pytest.mark.parametrize(
    ("training_values", "new_values", "expected"),
    [
        (DECIMAL_COMMA_VALUES, ["8.500"], [8500]),
        (DECIMAL_COMMA_VALUES, ["8,500"], [8.5]),
        (DECIMAL_COMMA_VALUES, pd.Series(["8.500"]), [8500]),
        (DECIMAL_COMMA_VALUES, pd.Series([8.125]), [8.125]),
        (DECIMAL_COMMA_VALUES, ["8654.5", "0.125"], [8654.5, 0.125]),
        (["1,234.5"], ["8,500"], [8500]),
        (["1.5"], ["1,252", "0,562"], [1.252, 0.562]),
        (["1.234.567"], ["8.500"], [8500]),
        ("n;x\n1,5;2,5\n", "n;x\n1;8.500\n", [8500]),
        ("n;x\n1,5;2\n", "n;x\n1;8,500\n", [8.5]),
        ("n;x\n1;2.5\n", "n;x\n1;8.500\n", [8.5]),
        ("n,x\n1.5,2.5\n", "n;x\n1,5;8,500\n", [8.5]),
        (["inf", "1.5"], ["2"], [2]),
        (["50%", "1.5%"], ["7%", "0.25"], [0.07, 0.25]),
        (["50%"], pd.Series([0.25]), [0.25]),
        (["0.5", "0.75"], ["25%"], [0.25]),
        (["$1.50"], ["USD 2", "3"], [2, 3]),
        (["(1.50)", "2"], ["-"], [0]),
        (DAY_FIRST, ["03/04/2024"], [date(2024, 4, 3)]),
        (MONTH_FIRST, ["03/04/2024"], [date(2024, 3, 4)]),
        (DAY_FIRST, ["02/13/2024", "2024-03-04"], [date(2024, 2, 13), date(2024, 3, 4)]),
        ([""], ["1.5"], [1.5]),
        ([""], ["1,234"], ["1,234"]),
        (["0", "1"], ["True", "false"], [1, 0]),
    ],
)
def test_new_values_are_parsed_with_the_training_format(
    read_with_schema, training_values, new_values, expected
):
    assert read_with_schema(training_values, new_values) == expected


@pytest.mark.parametrize(
    ("training_values", "new_values", "message"),
    [
        (DECIMAL_COMMA_VALUES, ["8.500", "12.5"], '"8.500", which is ambiguous'),
        (["1.5"], ["8.500", "12,5"], '"8.500", which is ambiguous'),
        (["1.5"], "n;x\n1;8.500\n", "either 8500 or"),
        (["1,5"], ["8.500"], "either 8500 or"),
        ('n,x\n"1,5","8.654,5"\n', "n,x\n1.5,8.500\n", "ambiguous"),
        (["50%"], ["63.7"], "percentages of at most 50%"),
        (["50%"], pd.Series([30, 0]), "percentages of at most 50%"),
        (["63.7"], ["50%"], "no percentages"),
        (["$1.50"], ["€2"], "unit was USD"),
        (["1.5"], ["-"], '"-"'),
        (DAY_FIRST, ["02/13/2024", "03/04/2024"], '"03/04/2024", but the day came first'),
        (["2024-02-13"], ["03/04/2024"], "do not determine"),
        (["007", "07", "A"], ["7"], 'matches both "007" and "07"'),
        (["007", "7"], pd.Series([7]), 'matches both "007" and "7"'),
        (["1.1", "1.10", "A", "B"], pd.Series([1.1]), "matches both"),
        (["A", "0123456789012"], ["1.23457E+11"], "rounded"),
    ],
)
def test_ambiguous_values_are_rejected_by_column(
    read_with_schema, training_values, new_values, message
):
    with pytest.raises(DataError, match=f'column "x" has.*{message}'):
        read_with_schema(training_values, new_values)


@pytest.mark.parametrize(
    ("training_values", "new_values", "expected"),
    [
        (ZIP_CODES, pd.Series([1234, 90210, 55]), ["01234", "90210", "00055"]),
        (ZIP_CODES, pd.Series([1234.0, None]), ["01234", None]),
        (ZIP_CODES, ["1234", "1234.0", "01234", "001234"], ["01234"] * 3 + ["001234"]),
        (["007", "0012", "5"], ["7", "12", "5", "8"], ["007", "0012", "5", "8"]),
        (["007", "7"], ["7", "007"], ["7", "007"]),
        (["1", "A", "B"], ["1.0"], ["1"]),
        (pd.Series(["1.0", "1.10", "+49", "12E3"]), ["1", "1.1", "49", "1.20E+04"], None),
        (pd.Series(["True", "False"]), pd.Series([True, False]), None),
        (pd.Series(["True", "False"]), pd.Series([1, 0]), None),
        (["true", "false", "unknown"], ["TRUE", "False"], ["true", "false"]),
        (["Y", "N"], pd.Series([False]), ["N"]),
        (["M", "F"], pd.Series([0]), ["0"]),
    ],
)
def test_codes_that_became_numbers_are_restored(
    read_with_schema, training_values, new_values, expected
):
    assert read_with_schema(training_values, new_values) == (expected or list(training_values))


@pytest.mark.parametrize(
    ("new_values", "expected"),
    [(["3", "A4"], ["3", "A4"]), (["007", "7"], ["007", "7"]), (["007"], [7])],
)
def test_integer_ids_become_text_only_if_necessary(read_with_schema, new_values, expected):
    assert read_with_schema(["1", "2"], new_values, id_columns=["x"]) == expected


def test_key_column_keeps_its_padding(read_with_schema):
    assert read_with_schema(["1", "2"], ["007"], id_columns=["x"], key_columns=["x"]) == ["007"]


@pytest.mark.parametrize(
    ("training_values", "new_values", "message"),
    [
        (["1", "2"], ["3", "4", "Total"], '"Total", but in training its type was integer'),
        (["007", "0012"], pd.Series([55]), "of several lengths"),
        (ZIP_CODES, ["1234", "01234"], '"1234", and also "01234"'),
    ],
)
def test_ambiguous_ids_are_rejected(read_with_schema, training_values, new_values, message):
    with pytest.raises(DataError, match=message):
        read_with_schema(training_values, new_values, id_columns=["x"])


@pytest.mark.parametrize(("cell", "expected"), [(8.125, 8.125), ("8.125", 8125)])
def test_training_format_applies_only_to_text_cells(read_with_schema, tmp_path, cell, expected):
    pd.DataFrame({"n": [1], "x": [cell]}).to_excel(tmp_path / "new.xlsx", index=False)
    assert read_with_schema(DECIMAL_COMMA_VALUES, tmp_path / "new.xlsx") == [expected]


def test_legacy_schema_infers_formats_again(make_source):
    source = make_source("amount,zip\n8.500,1234\n2,1\n10.5,Total\n")
    schema = parse_schema({"amount": "number", "zip": "text"})
    assert read_inference_table(source, ReadOptions(), "t", schema).table.to_pydict() == {
        "amount": [8.5, 2, 10.5],
        "zip": ["1234", "1", "Total"],
    }


def test_stored_keys_round_trip():
    stored_schema = {
        "x": {
            "type": "number",
            "is_frozen": False,
            "is_id": True,
            "is_empty": True,
            "has_total_labels": True,
            "numbers": {
                "decimal": ",",
                "is_grouped": True,
                "is_semicolon_separated": True,
                "unit": "%",
                "dash_is_zero": True,
                "max_magnitude": 0.5,
            },
            "codes": {"width": 3, "codes": ["1.10"], "is_incomplete": True, "has_long_codes": True},
            "day_first": True,
        }
    }
    assert dump_schema(parse_schema(stored_schema)) == stored_schema
