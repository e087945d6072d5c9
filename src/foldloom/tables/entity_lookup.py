"""Finds a few entities in a large related table, at a cost that does not grow with the table."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from foldloom.readers.parsing_utils import all_match
from foldloom.readers.rounded_ids import ROUNDED_ID_PATTERN, get_long_ids
from foldloom.tables.entity_index import EntityIndex
from foldloom.tables.join_keys import cast_to_common_type, match_row_indices
from foldloom.tables.related_table import RelatedTable
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import ArrowColumn, as_text, decode_dictionary
from foldloom.utils.sorting import concat_ranges

_MAX_COPIED_ROWS = 100_000
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class EntityLookup:
    """Keeps a hash index of the entities of `table`, which must have a link.

    `keys`, in the methods, are the main rows' values of the link.
    """

    def __init__(self, table: RelatedTable) -> None:
        self.table = table
        # The sorted hashes and their entities, by the types of `keys`, which decide what is equal.
        self._hash_indexes: dict[tuple[pa.DataType, ...], tuple[Array, Array]] = {}

    def find_entities(self, keys: Sequence[ArrowColumn]) -> Array:
        """Return the ascending entities that match a row of `keys`, and rarely a few others."""
        keys = [decode_dictionary(values) for values in keys]
        stored_keys = self.table.index.keys.columns
        types = tuple(values.type for values in keys)
        if types not in self._hash_indexes:
            hashes = _hash_rows(
                [cast_to_common_type(a, b[:0])[0] for a, b in zip(stored_keys, keys, strict=True)]
            )
            order = np.argsort(hashes)
            self._hash_indexes[types] = hashes[order], order
        sorted_hashes, entities = self._hash_indexes[types]
        hashes = _hash_rows(
            [cast_to_common_type(a[:0], b)[1] for a, b in zip(stored_keys, keys, strict=True)]
        )
        starts, stops = (np.searchsorted(sorted_hashes, hashes, side) for side in ("left", "right"))
        return np.unique(entities[concat_ranges(starts, stops - starts)])

    def select_entities(self, entities: Array) -> RelatedTable:
        """Return the rows of the ascending `entities`, or the whole table if those are many."""
        index = self.table.index
        starts = index.offsets[entities]
        lengths = index.offsets[entities + 1] - starts
        if lengths.sum() > _MAX_COPIED_ROWS:
            return self.table
        selected = self.table.take_ranges(starts, lengths)
        data = selected.read(selected.schema.names)
        return replace(
            selected,
            source=pa.table(list(map(_drop_unused_values, data.columns)), data.column_names),
            index_source=EntityIndex(index.keys.take(entities), np.append(0, lengths.cumsum())),
        )

    def get_keys_to_validate(self, keys: Sequence[ArrowColumn], entities: Array) -> pa.Table:
        """Return the table's keys that can conflict with `keys`, which `entities` match.

        Two spellings of a number both match it. Only an id that a spreadsheet rounded conflicts
        with a key that it does not match.
        """
        stored_keys = self.table.index.keys
        matched_keys = stored_keys.take(entities)
        if not (self._may_have_rounded_ids or any(map(_may_be_rounded, keys))):
            return matched_keys
        is_matched = match_row_indices(keys, matched_keys.columns) >= 0
        return matched_keys if is_matched.all() else stored_keys

    @cached_property
    def _may_have_rounded_ids(self) -> bool:
        return any(map(_may_be_rounded, self.table.index.keys.columns))


def _may_be_rounded(values: ArrowColumn) -> bool:
    long_ids = get_long_ids(decode_dictionary(values))
    return bool(len(long_ids)) and all_match(long_ids, ROUNDED_ID_PATTERN)


def _hash_rows(columns: Sequence[ArrowColumn]) -> Array:
    """Return a 64-bit hash of each row of `columns`."""
    from pandas.util import hash_array

    hashes = np.zeros(len(columns[0]), np.uint64)
    for values in columns:
        is_integer = pa.types.is_integer(values.type)
        filled = values.fill_null(0) if is_integer else as_text(values).fill_null("")
        hashes *= _HASH_MULTIPLIER
        hashes += hash_array(filled.to_numpy(zero_copy_only=False), categorize=False)
    return hashes


def _drop_unused_values(values: pa.ChunkedArray) -> ArrowColumn:
    """Shrink the dictionary of a text column, since many operations cost time for each entry."""
    if not pa.types.is_dictionary(values.type):
        return values
    return decode_dictionary(values).combine_chunks().dictionary_encode().cast(values.type)
