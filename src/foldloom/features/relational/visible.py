"""Point-in-time joins for users' SQL: each main row paired with its visible child rows.

The cost is the number of pairs. `Events.aggregate` builds none.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa

from foldloom.dataset.matrix import Matrix
from foldloom.errors import SpecError
from foldloom.features.context import Rows
from foldloom.spec.durations import parse_row_window
from foldloom.tables.database import connect_duckdb
from foldloom.tables.join_keys import factorize_join_keys
from foldloom.tables.related_table import KNOWN_TIME_COLUMN, RelatedTable
from foldloom.tables.times import TimeArray, TimeKind, validate_same_time_kind
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import ArrowColumn, as_condition

MAX_JOINED_ROW_PAIRS = 20_000_000_000
_PAIRS_PER_PARTITION = 3_000_000  # bounds the memory of one query
_MAX_SINGLE_THREAD_PAIRS = 50_000
_WALL_CLOCK_COLUMN = "wall_clock"


@dataclass(frozen=True)
class EntityPartition:
    """Hold the main rows and child rows of a range of entities, for one thread to query."""

    events: pa.Table
    entities: Array
    cutoffs: TimeArray | None
    time_unit: float

    def __len__(self) -> int:
        return len(self.entities)

    def query(self, select: str, window: str = "all", **row_values: Array) -> dict[str, Array]:
        """Run `select` on `seen`: each main row paired with its visible child rows in `window`.

        The columns of `seen` are those passed to `Visible.map`, and: `i`, the main row's index in
        this partition; `moment`, the child row's time in days or plain units; `age`, the time from
        then to the cutoff; `turn`, its rank by time, `known_at` and file order; and each of
        `row_values`, which hold one value for each main row. Days are those of the local calendar.
        """
        main_rows = {
            "i": np.arange(len(self), dtype=np.int32),
            "entity": self.entities,
            **row_values,
        }
        is_local = _WALL_CLOCK_COLUMN in self.events.column_names
        moment = f"e.{_WALL_CLOCK_COLUMN if is_local else 't'} / {self.time_unit} AS moment"
        columns = [f"r.{name}" for name in ("i", *row_values)] + ["e.*", moment]
        condition = "e.entity = r.entity"
        qualify_clause = ""
        if self.cutoffs is not None:
            main_rows["cutoff"] = self.cutoffs.values
            age = "r.cutoff - e.t"
            if is_local:  # local times run backwards when daylight saving time ends
                main_rows[_WALL_CLOCK_COLUMN] = self.cutoffs.to_wall_clock()
                age = f"greatest(r.{_WALL_CLOCK_COLUMN} - e.{_WALL_CLOCK_COLUMN}, 0)"
            columns.append(f"({age}) / {self.time_unit} AS age")
            condition += " AND e.known < r.cutoff"
        if limit := parse_row_window(window):
            qualify_clause = (
                f"QUALIFY row_number() OVER (PARTITION BY i ORDER BY turn DESC) <= {limit}"
            )
        elif window != "all":
            if self.cutoffs is None:
                raise SpecError(
                    f'the window "{window}" needs a "cutoff" in the spec and a "time" in the table.'
                )
            main_rows["opens"] = self.cutoffs.shift_by(window, -1).values
            condition += " AND e.t >= r.opens"
        seen = (
            f"SELECT {', '.join(columns)} FROM events e JOIN main_rows r "
            f"ON {condition} {qualify_clause}"
        )
        with connect_duckdb(events=self.events, main_rows=pa.table(main_rows)) as connection:
            result = connection.sql(f"WITH seen AS ({seen}) {select}").to_arrow_table()
        return {name: result[name].to_numpy() for name in result.column_names}


class Visible:
    """Select the rows of `table` that are visible to at least one of the main `rows`.

    `where`, an SQL condition, restricts the selection further.
    """

    def __init__(self, rows: Rows, table: RelatedTable, where: str | None = None) -> None:
        self.table = table
        self._threads = rows.threads
        self.cutoffs = rows.cutoffs if table.has_time else None
        link = table.layout.link
        entities, self._row_entities = factorize_join_keys(
            table.read(link).columns, rows.evaluate(list(link.values()))
        )
        is_selected = entities >= 0
        if where:
            is_selected &= as_condition(table.evaluate([where])[0], where)
        self._known_times = None  # the time at which each selected row became known
        if self.cutoffs is not None:
            known_times = table.read_times(KNOWN_TIME_COLUMN)
            validate_same_time_kind(
                self.cutoffs, "the cutoff", known_times, f'the time of "{table.name}"'
            )
            latest_cutoffs = np.full(self._row_entities.max(initial=0) + 2, -np.inf)
            np.maximum.at(latest_cutoffs, self._row_entities, self.cutoffs.values)
            is_selected &= known_times.values < latest_cutoffs[entities]
            self._known_times = known_times.values[is_selected]
        self._is_selected = is_selected
        self.entities = entities[is_selected]

    @classmethod
    def of(cls, rows: Rows, table: str, where: str | None = None) -> "Visible":
        """Return the visible rows of the table named `table`, cached in `rows.cache`."""
        if (table, where) not in rows.cache:
            rows.cache[table, where] = cls(rows, rows.get_linked_table(table), where)
        visible: Visible = rows.cache[table, where]
        return visible

    def __len__(self) -> int:
        return len(self.entities)

    def values(self, expressions: Sequence[str]) -> list[ArrowColumn]:
        """Return the values of `expressions`, column names or SQL, for the selected rows."""
        return [values.filter(self._is_selected) for values in self.table.evaluate(expressions)]

    def map(
        self,
        columns: Mapping[str, ArrowColumn | Array],
        compute: Callable[[EntityPartition], Matrix],
        *,
        ordered: bool = False,
    ) -> Matrix:
        """Call `compute` on each partition of the entities, and return all main rows' features.

        `columns` hold one value for each selected row, as `values` returns them, and become columns
        of `seen`. The column `turn` exists only if `ordered` is true.
        """
        events = self._build_event_table(columns, ordered)
        unit = TimeArray(np.empty(0), self.table.layout.axis or TimeKind.NUMERIC).unit

        def compute_entity_range(bounds: tuple[int, int]) -> tuple[Array, Matrix]:
            low, high = bounds
            row_indices = np.flatnonzero((self._row_entities >= low) & (self._row_entities < high))
            partition_events = events.filter((self.entities >= low) & (self.entities < high))
            cutoffs = self.cutoffs.take(row_indices) if self.cutoffs else None
            return row_indices, compute(
                EntityPartition(partition_events, self._row_entities[row_indices], cutoffs, unit)
            )

        ranges = self._split_entity_ranges()
        if len(ranges) == 1:
            return compute(EntityPartition(events, self._row_entities, self.cutoffs, unit))
        with ThreadPoolExecutor(self._threads) as pool:
            parts = list(pool.map(compute_entity_range, ranges))
        return Matrix.scatter_rows(parts, len(self._row_entities))

    def _build_event_table(
        self, columns: Mapping[str, ArrowColumn | Array], ordered: bool
    ) -> pa.Table:
        times = self._times
        events = {"entity": self.entities, "t": times, **columns}
        if self._known_times is not None:
            events["known"] = self._known_times
        if ordered:
            events["turn"] = np.arange(len(self))  # the table is sorted
        if self._known_times is None:
            events["t"] = pa.array(times, mask=np.isnan(times))
        if self.table.has_time and self.table.dialect.zone not in (None, "UTC"):
            events[_WALL_CLOCK_COLUMN] = self._wall_clock
        return pa.table(events)

    @cached_property
    def _times(self) -> Array:
        if self._known_times is not None and KNOWN_TIME_COLUMN not in self.table.schema.names:
            return self._known_times
        if self.table.has_time:
            return np.asarray(self.table.read_times().values[self._is_selected])
        return np.zeros(len(self))

    @cached_property
    def _wall_clock(self) -> pa.Array:
        assert self.table.layout.axis is not None
        times = TimeArray(self._times, self.table.layout.axis, self.table.dialect.zone)
        return pa.array(times.to_wall_clock(), from_pandas=True)

    def _split_entity_ranges(self) -> list[tuple[int, int]]:
        """Return entity ranges with about equal numbers of row pairs, each to be one query."""
        main_row_counts = np.bincount(self._row_entities + 1)[1:]
        cumulative_pairs = (
            main_row_counts * np.bincount(self.entities, minlength=len(main_row_counts))
        ).cumsum()
        pair_count = int(cumulative_pairs.max(initial=0))
        if pair_count > MAX_JOINED_ROW_PAIRS:
            raise SpecError(
                f'the link to "{self.table.name}" pairs main rows with {pair_count:,} of its rows; '
                f"the limit is {MAX_JOINED_ROW_PAIRS:,}. Is part of the link missing?"
            )
        thread_count = self._threads if pair_count > _MAX_SINGLE_THREAD_PAIRS else 1
        partition_count = thread_count * math.ceil(
            pair_count / (thread_count * _PAIRS_PER_PARTITION)
        )
        boundaries = np.searchsorted(
            cumulative_pairs, np.arange(1, partition_count) * pair_count / partition_count
        ).tolist()
        return list(pairwise(sorted({-1, *filter(None, boundaries), len(main_row_counts)})))
