"""Checks main rows at a cutoff that replaces the spec's."""

from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from foldloom.spec.schema import RowSettings
from foldloom.tables.cutoff_override import prepare_at_cutoff


def prepare_rows(columns, cutoff, **settings):
    settings = RowSettings(key=("id", "as_of"), target="y", cutoff="as_of", **settings)
    return prepare_at_cutoff(pa.table(columns), "rows", settings, cutoff)


def test_override_replaces_the_key_and_derived_columns():
    columns = {"id": [1, 1], "as_of": [date(2024, 1, 1), date(2024, 2, 1)]}
    main = prepare_rows(columns, "2024-06-01", derive={"month": "month(as_of)"})
    assert main.keys["as_of"].to_pylist() == [date(2024, 6, 1)] * 2
    assert main.table["month"].to_pylist() == [6, 6]


@pytest.mark.parametrize(
    ("original_cutoff", "cutoff", "expected"),
    [
        (date(2024, 1, 1), "2024-05-31T22:00:00+00:00", date(2024, 6, 1)),
        (date(2024, 1, 1), "2024-06-01T03:00:00+02:00", datetime(2024, 6, 1, 3)),
        (datetime(2024, 1, 1, tzinfo=UTC), "2024-06-01", datetime(2024, 5, 31, 22, tzinfo=UTC)),
        (3, "7", 7),
    ],
)
def test_override_is_converted_to_the_column_type(original_cutoff, cutoff, expected):
    main = prepare_rows({"id": [1], "as_of": [original_cutoff]}, cutoff, timezone="Europe/Berlin")
    assert main.keys["as_of"].to_pylist() == [expected]


def test_cutoff_column_is_optional_with_an_override():
    assert prepare_rows({"id": [1]}, "2024-06-01").keys["as_of"].to_pylist() == [date(2024, 6, 1)]
