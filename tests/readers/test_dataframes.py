"""Test reading pandas DataFrames."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

from foldloom.errors import DataError
from foldloom.readers.dataframes import convert_dataframe_to_arrow
from foldloom.readers.read import read_table
from foldloom.spec.read_options import ReadOptions

DAY = date(2024, 2, 13)
MORNING = datetime(2024, 2, 13, 9, 30)
NESTED_COLUMNS = [[[1], [2]], [[1], "a"], [{"a": 1}, None], [b"a", b"b"]]


@pytest.mark.parametrize(
    ("values", "dtype", "expected_type", "expected"),
    [
        (["1", "2"], None, "text", ["1", "2"]),
        (["5%", None], None, "number", [0.05, None]),
        (["2024-02-13", None], None, "date", [DAY, None]),
        (["b", None, "a"], "category", "text", ["b", None, "a"]),
        ([2**53 + 1, None], "Int64", "integer", [2**53 + 1, None]),
        ([2**63], "uint64", "text", [str(2**63)]),
        ([1, "a", 2.0, None], object, "text", ["1", "a", "2", None]),
        ([1, 2.5, pd.NA], object, "number", [1, 2.5, None]),
        ([DAY, MORNING], object, "timestamp", [datetime(2024, 2, 13), MORNING]),
        ([Decimal("0.10")], object, "number", [0.1]),
        ([pd.Timedelta("90s")], None, "number", [90.0]),
        (
            ["2024-02-13 10:30"],
            "datetime64[ns, Europe/Rome]",
            "zoned timestamp",
            [MORNING.replace(tzinfo=UTC)],
        ),
    ],
)
def test_series_are_converted_to_column_types(read_column, values, dtype, expected_type, expected):
    assert read_column(pd.Series(values, dtype=dtype)) == (expected_type, expected)


def test_only_a_named_index_becomes_a_column():
    frame = pd.DataFrame({"id": [5, 6], 0: pd.Categorical(["a", "b"])}, index=[9, 9])
    expected = pa.table({"id": [5, 6], "0": ["a", "b"]})
    for variant in (frame, frame.set_index("id"), frame.set_index("id", drop=False)):
        assert convert_dataframe_to_arrow(variant, "t").equals(expected, check_metadata=True)


@pytest.mark.parametrize("cells", NESTED_COLUMNS)
def test_nested_column_is_rejected(make_source, cells):
    source = make_source(pd.DataFrame({"id": [1, 2], "tags": cells}))
    with pytest.raises(DataError, match=r'column "tags".*`columns`'):
        read_table(source, ReadOptions(), "t")


@pytest.mark.parametrize("cells", NESTED_COLUMNS)
def test_nested_column_can_be_excluded(make_source, cells):
    source = make_source(pd.DataFrame({"id": [1, 2], "tags": cells}))
    assert read_table(source, ReadOptions(columns=("id",)), "t").to_pydict() == {"id": [1, 2]}
