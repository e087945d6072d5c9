"""Numbers the entities of a table that is read in batches."""

import numpy as np
import pyarrow as pa

from foldloom.readers.memory_limits import require_memory
from foldloom.tables.entity_index import EntityIndex
from foldloom.tables.join_keys import factorize_join_keys, factorize_rows
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import decode_dictionary

_INDEX_WORKING_FACTOR = 4  # matching an index takes this multiple of its size


class EntityEncoder:
    """Numbers the distinct links of the table `table_name` in order of first appearance."""

    def __init__(self, table_name: str) -> None:
        self._table_name = table_name
        self._keys: pa.Table | None = None
        self._row_counts: Array = np.zeros(0, np.int64)

    def encode_rows(self, links: pa.Table) -> Array:
        """Count the next rows, whose link columns are `links`, and return each one's entity.

        A row with a null gets -1.
        """
        codes = factorize_rows(links.columns)
        first_rows = np.empty(codes.max(initial=-1) + 2, np.int64)
        first_rows[codes[::-1]] = np.arange(len(codes))[::-1]
        columns = [decode_dictionary(values) for values in links.take(first_rows[:-1]).columns]
        keys = pa.table(columns, links.column_names)
        known_keys = keys[:0] if self._keys is None else self._keys
        # The hash table is built on the batch, whose size is bounded.
        known_codes, key_codes = factorize_join_keys(known_keys.columns, keys.columns)
        entities_by_code = np.full(len(keys), -1, np.int32)
        recurring = np.flatnonzero(known_codes >= 0)
        entities_by_code[known_codes[recurring]] = recurring
        entities = entities_by_code[key_codes]
        is_new = entities < 0
        new_count = int(is_new.sum())
        entities[is_new] = len(known_keys) + np.arange(new_count)
        self._keys = pa.concat_tables([known_keys, keys.filter(is_new)])
        self._row_counts = np.append(self._row_counts, np.zeros(new_count, np.int64))
        self._row_counts[entities] += np.bincount(codes + 1, minlength=1)[1:]
        require_memory(
            _INDEX_WORKING_FACTOR * (self._keys.nbytes + self._row_counts.nbytes),
            f'table "{self._table_name}" has at least {len(self._keys):,} distinct values of its '
            "link. Their index",
            "Remove the entities that are not needed with `where`",
        )
        return np.asarray(np.append(entities, np.int32(-1))[codes])

    def build_index(self) -> EntityIndex:
        """Return the index that the rows so far have once they are sorted by entity."""
        assert self._keys is not None
        return EntityIndex(self._keys.combine_chunks(), np.append(0, self._row_counts.cumsum()))
