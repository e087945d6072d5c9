"""Test that the hash index finds what a join finds, and keeps the keys that the checks need."""

import datetime

import pyarrow as pa
import pytest

from foldloom.errors import DataError
from foldloom.spec.dialect import DEFAULT_DIALECT
from foldloom.tables.entity_lookup import EntityLookup
from foldloom.tables.join_key_checks import JoinSide, validate_join_keys
from foldloom.tables.related_table import RelatedTable, TableLayout


def build_lookup(*columns):
    links = {f"key {index}": values for index, values in enumerate(columns)}
    layout = TableLayout(
        {name: name for name in links}, [], [], [], None, False, DEFAULT_DIALECT, []
    )
    data = pa.table({**links, "position": range(len(columns[0]))})
    return EntityLookup(RelatedTable.from_arrow("events", layout, data))


@pytest.mark.parametrize(
    ("stored", "keys", "positions"),
    [
        ([[5, 3, None, 5, 8]], [[8, 5, 4, None]], [0, 3, 4]),
        ([["b", "a", "b", "é"]], [["é", "b", "b"]], [0, 2, 3]),
        ([["007", "7", "8", "x"]], [[7]], [0, 1]),
        ([[7, 8]], [["007"]], [0]),
        ([[7, 8]], [[8.0, 7.5]], [1]),
        ([[1, 1, 2], ["a", "b", "a"]], [[1, 2], ["b", "b"]], [1]),
        ([[datetime.date(2024, 1, d) for d in (1, 2)]], [[datetime.datetime(2024, 1, 2)]], [1]),
        ([[1]], [pa.array([], pa.int64())], []),
        ([pa.array([], pa.string())], [["a"]], []),
    ],
)
def test_selected_rows_are_those_of_the_matching_entities(stored, keys, positions):
    lookup = build_lookup(*stored)
    selected = lookup.select_entities(lookup.find_entities([pa.chunked_array([k]) for k in keys]))
    assert sorted(selected.read(["position"])["position"].to_pylist()) == positions
    assert selected.index.offsets[-1] == selected.row_count == len(positions)


@pytest.mark.parametrize(
    ("stored", "key", "message"),
    [
        (["007", "7", "8"], 7, "matches both"),
        ([1234567890123456789, 2234567890123456789], 1234567890123450000, "rounded"),
        ([1234567890123450000, 2234567890123450000], 1234567890123456789, "rounded"),
    ],
)
def test_conflicting_keys_are_validated(stored, key, message):
    lookup = build_lookup(stored)
    keys = [pa.chunked_array([[key]])]
    candidates = lookup.get_keys_to_validate(keys, lookup.find_entities(keys))
    with pytest.raises(DataError, match=message):
        validate_join_keys(
            JoinSide("events", ["id"], candidates.columns),
            JoinSide("rows", ["id"], keys),
            has_all_targets=False,
        )
