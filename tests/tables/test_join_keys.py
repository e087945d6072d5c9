"""Test the matching of rows by their keys."""

import pyarrow as pa
import pytest

from foldloom.tables import join_keys
from foldloom.tables.join_keys import find_duplicate_row, match_row_indices


@pytest.mark.parametrize("data_type", [pa.int8(), pa.float64(), pa.date32(), pa.timestamp("ns")])
def test_find_duplicate_row_compares_whole_rows_and_skips_nulls(data_type):
    def find_duplicate(numbers, texts):
        return find_duplicate_row([pa.array(numbers, data_type), pa.array(list(texts))])

    assert find_duplicate([1, 2, 1, 2], "aabb") is None
    assert find_duplicate([1, 2, 1, 2], "abbb") == 1
    assert find_duplicate([None, None, 1], "aaa") is None


@pytest.mark.parametrize(
    ("right", "expected"), [([7, 5, 3], [1, -1, -1, 2]), ([None, 3, 3, 5], [3, -1, -1, 1])]
)
@pytest.mark.parametrize("data_type", [pa.int64(), pa.float64(), pa.string()])
@pytest.mark.parametrize("column_count", [1, 2])
def test_match_row_indices_gives_the_first_equal_row(
    right, expected, data_type, column_count, monkeypatch
):
    monkeypatch.setattr(join_keys, "_MIN_VALUES_PER_THREAD", 1)
    left = [pa.array([5, None, 4, 3] * 11).cast(data_type)] * column_count
    right = [pa.chunked_array([right[:2], right[2:]], pa.int64())] * column_count
    assert match_row_indices(left, right).tolist() == expected * 11


def test_column_of_nulls_matches_nothing():
    assert match_row_indices([pa.nulls(2)], [pa.nulls(1)]).tolist() == [-1, -1]
