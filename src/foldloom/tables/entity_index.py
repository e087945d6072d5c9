"""Sorts a related table by entity and time, and locates each entity's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.store.state import read_parquet
from foldloom.tables.join_keys import factorize_rows
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import decode_dictionary
from foldloom.utils.sorting import argsort_codes, is_sorted, rank_values

_STOP_COLUMN = "foldloom:stop"


@dataclass(frozen=True)
class EntityIndex:
    """Locates the rows of each entity, a distinct value of the link, in a sorted table.

    Attributes:
        keys: The link columns, with one row for each entity.
        offsets: Entity `i` has the rows from `offsets[i]` up to `offsets[i + 1]`. Rows with a null
            in the link follow the last offset.
    """

    keys: pa.Table
    offsets: Array

    @classmethod
    def open(cls, path: Path) -> "EntityIndex":
        """Read the index that `save` wrote to `path`."""
        stored = read_parquet(path)
        return cls(stored.drop_columns([_STOP_COLUMN]), np.append(0, stored[_STOP_COLUMN]))

    def save(self, path: Path) -> None:
        """Write the index to the Parquet file `path`."""
        stored = self.keys.append_column(_STOP_COLUMN, [self.offsets[1:]])
        pq.write_table(stored, path, use_dictionary=False, write_statistics=False)

    def __len__(self) -> int:
        return len(self.offsets) - 1


def index_entities(
    data: pa.Table, link_columns: Sequence[str], times: Sequence[Array]
) -> tuple[Array | None, EntityIndex]:
    """Return the row order that groups `data` by `link_columns`, or None if it is, and the index.

    An entity's rows are ordered by each of `times` in turn, with NaN first, and then as in `data`.
    """
    entities = factorize_rows(data.select(link_columns).columns)
    entity_count = int(entities.max(initial=-1)) + 1
    if entities.min(initial=0) < 0:
        entities = np.where(entities < 0, entity_count, entities)
    order = order_events(entities, times)
    row_counts = np.zeros(entity_count + 2, np.int64)
    np.add.at(row_counts[1:], entities, 1)  # unlike `bincount`, it does not copy `entities`
    offsets = row_counts[:-1].cumsum()
    keys = data.select(link_columns).take(offsets[:-1] if order is None else order[offsets[:-1]])
    return order, EntityIndex(
        pa.table([decode_dictionary(column) for column in keys.columns], link_columns), offsets
    )


def order_events(entities: Array, times: Sequence[Array]) -> Array | None:
    """Return the indices that stably sort by `entities` and `times`, or None if already sorted."""
    times = [
        np.where(np.isnan(values), -np.inf, values) if np.isnan(values).any() else values
        for values in times
    ]
    if is_sorted([entities, *times]):
        return None
    if not times or is_sorted(times):  # a log in the order of time
        return argsort_codes([entities])
    return argsort_codes([entities, *(rank_values(values)[0] for values in times)])
