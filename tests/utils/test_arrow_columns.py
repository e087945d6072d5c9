"""Test the helpers for Arrow columns."""

import pyarrow as pa
import pytest

from foldloom.utils.arrow_columns import factorize_column


@pytest.mark.parametrize("column_type", [pa.timestamp("us", "UTC"), pa.date32(), pa.string()])
def test_empty_column_is_factorized(column_type):
    codes, unique_values = factorize_column(pa.chunked_array([], column_type))
    assert (len(codes), len(unique_values), unique_values.type) == (0, 0, column_type)
