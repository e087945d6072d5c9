"""Defines a related table after preprocessing, with its link and time columns resolved."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.readers.memory_limits import fits_in_memory, require_memory
from foldloom.spec.dialect import Dialect
from foldloom.tables.distinct_times import collect_distinct_times
from foldloom.tables.entity_index import EntityIndex, index_entities
from foldloom.tables.expressions import evaluate_expressions, get_referenced_columns
from foldloom.tables.join_keys import describe_row
from foldloom.tables.parquet_rows import ParquetRows
from foldloom.tables.table_writer import ROW_GROUP_SIZE, write_table_file
from foldloom.tables.times import TimeArray, TimeKind, validate_same_time_kind
from foldloom.utils.arrays import Array, sample_row_indices
from foldloom.utils.arrow_columns import as_numbers
from foldloom.utils.batches import prefetch_items
from foldloom.utils.progress import report_progress
from foldloom.utils.sorting import concat_ranges

INTERNAL_COLUMN_PREFIX = "foldloom:"  # distinguishes internal columns from the user's
EVENT_TIME_COLUMN = f"{INTERNAL_COLUMN_PREFIX}time"
KNOWN_TIME_COLUMN = f"{INTERNAL_COLUMN_PREFIX}known"
PARENT_ROW_COLUMN = f"{INTERNAL_COLUMN_PREFIX}parent row"
# Breaks ties between equal event times. Unlike KNOWN_TIME_COLUMN, it excludes the delay.
RAW_KNOWN_AT_COLUMN = f"{INTERNAL_COLUMN_PREFIX}known_at"
FILE_ROW_COLUMN = f"{INTERNAL_COLUMN_PREFIX}file row"  # only with `Dialect.sql_trends`
TABLE_FILE_NAME = "table.parquet"
INDEX_FILE_NAME = "table index.parquet"
_GATHERED_ROW_COUNT = 2 * ROW_GROUP_SIZE
_SCAN_ROW_COUNT = 16 * ROW_GROUP_SIZE
_WORKING_BYTES_PER_EVENT = 150  # of the features of one partition
_VALUE_BYTES = 8


@dataclass(frozen=True)
class TableLayout:
    """Describes a related table's join keys, id columns and time columns."""

    link: dict[str, str]  # this table's column -> column of the main table, through any parents
    parent_link: list[str]  # the foreign key to the parent
    ids: list[str]  # columns that identify rows here or elsewhere
    time_columns: list[str]
    axis: TimeKind | None
    one_per_link: bool
    dialect: Dialect
    delays: list[str]  # the `delay` of the table and of each of its ancestors

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "TableLayout":
        """Return the layout that `to_json` converted to `stored`."""
        return cls(
            link=stored["link"],
            parent_link=stored["parent_link"],
            ids=stored["ids"],
            time_columns=stored["time_columns"],
            axis=TimeKind(stored["axis"]) if stored["axis"] else None,
            one_per_link=stored["one_per_link"],
            dialect=Dialect.from_json(stored["dialect"]),
            delays=stored["delays"],
        )

    def list_sort_columns(self, columns: Sequence[str]) -> list[str]:
        """Return those of `columns` by which the rows of an entity are sorted, in that order."""
        names = [EVENT_TIME_COLUMN]
        if not self.dialect.ties_in_file_order:
            names += [RAW_KNOWN_AT_COLUMN, KNOWN_TIME_COLUMN]
        return [name for name in names if self.link and name in columns]

    def with_index(self, index: EntityIndex) -> "TableLayout":
        """Return the layout with the `one_per_link` that the table's `index` shows."""
        has_single_rows = bool(index.offsets[-1] == len(index))
        return replace(self, one_per_link=self.axis is None and has_single_rows)

    def to_json(self) -> dict[str, Any]:
        """Return the layout as a JSON object with the stored keys."""
        return {
            "link": self.link,
            "parent_link": self.parent_link,
            "ids": self.ids,
            "time_columns": self.time_columns,
            "axis": self.axis,
            "one_per_link": self.one_per_link,
            "dialect": self.dialect.to_json(),
            "delays": self.delays,
        }


@dataclass(frozen=True)
class RelatedTable:
    """Gives access to a preprocessed table, in memory or read lazily from a Parquet file.

    A table with a link is sorted by entity, then by time and by when each row became known.
    """

    name: str
    layout: TableLayout
    schema: pa.Schema
    row_count: int
    source: pa.Table | ParquetRows
    index_source: EntityIndex | Path | None = None  # None without a link, and for selected rows
    _distinct_times: dict[str, TimeArray] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @classmethod
    def from_arrow(cls, name: str, layout: TableLayout, data: pa.Table) -> "RelatedTable":
        """Return the in-memory table `name` with `layout` and the rows `data`, which it sorts."""
        data = append_file_rows(data, layout)
        layout, order, index = _index_rows(layout, data)
        if order is not None:
            data = pc.take(data, order, boundscheck=False)
        return cls(name, layout, data.schema, data.num_rows, data, index)

    @classmethod
    def open(cls, name: str, files: Mapping[str, Path]) -> "RelatedTable":
        """Open the table `name`, reading only its metadata. `files` has its files by name."""
        rows = ParquetRows.open(files[TABLE_FILE_NAME])
        schema = rows.metadata.schema.to_arrow_schema()
        layout = TableLayout.from_json(json.loads(rows.metadata.metadata[b"foldloom"]))
        return cls(name, layout, schema, len(rows.rows), rows, files.get(INDEX_FILE_NAME))

    @classmethod
    def open_directory(cls, name: str, directory: Path) -> "RelatedTable":
        """Open the table `name`, whose files are in `directory`."""
        return cls.open(name, {path.name: path for path in directory.iterdir()})

    @classmethod
    def write(
        cls, name: str, layout: TableLayout, data: pa.Table, directory: Path
    ) -> "RelatedTable":
        """Write the table that `from_arrow` returns to files in `directory`, and open it."""
        data = append_file_rows(data, layout)
        layout, order, index = _index_rows(layout, data)
        batches: Iterable[pa.Table] = [data]
        if order is not None:  # one thread gathers the rows while another writes them
            data = data.combine_chunks()
            batches = prefetch_items(
                pc.take(data, order[start : start + _GATHERED_ROW_COUNT], boundscheck=False)
                for start in range(0, len(order), _GATHERED_ROW_COUNT)
            )
        nullable = [column for column in data.column_names if data[column].null_count]
        path = directory / TABLE_FILE_NAME
        write_table_file(path, batches, data.schema, nullable, data.nbytes, layout.to_json())
        if index is not None:
            index.save(directory / INDEX_FILE_NAME)
        return cls.open_directory(name, directory)

    @cached_property
    def index(self) -> EntityIndex:
        """Return the location of each entity's rows."""
        assert self.index_source is not None
        if isinstance(self.index_source, Path):
            return EntityIndex.open(self.index_source)
        return self.index_source

    def take_ranges(self, starts: Array, lengths: Array) -> "RelatedTable":
        """Return the rows of the ascending ranges at `starts`, without reading them from a file."""
        starts, lengths = starts[lengths > 0], lengths[lengths > 0]
        row_count = int(lengths.sum())
        first = int(starts[0]) if row_count else 0
        rows: range | Array = range(first, first + row_count)
        if row_count and starts[-1] + lengths[-1] > first + row_count:
            rows = concat_ranges(starts, lengths)
        if isinstance(rows, range) and isinstance(self.source, pa.Table):
            source = self.source.slice(first, row_count)
        else:
            source = self.source.take(rows)
        return replace(self, row_count=row_count, source=source, index_source=None)

    def iterate_batches(self) -> Iterator["RelatedTable"]:
        """Yield consecutive selections of about a million rows, or one empty selection."""
        for start in range(0, max(self.row_count, 1), _SCAN_ROW_COUNT):
            if self.row_count > _SCAN_ROW_COUNT:
                report_progress("scanning", start, self.row_count)
            length = min(_SCAN_ROW_COUNT, self.row_count - start)
            yield self.take_ranges(np.array([start]), np.array([length]))

    def sample_rows(self, max_row_count: int) -> "RelatedTable":
        """Return a deterministic selection of at most `max_row_count` rows."""
        if self.row_count <= max_row_count:
            return self
        rows = sample_row_indices(self.row_count, max_row_count)
        return self.take_ranges(rows, np.ones(len(rows), np.int64))

    def require_entities_fit(self, event_counts: Array) -> None:
        """Raise a `DataError` if an entity with one of `event_counts` exceeds the memory budget."""
        event_count = int(event_counts.max(initial=0))
        byte_count = event_count * _WORKING_BYTES_PER_EVENT
        if fits_in_memory(byte_count):
            return
        entity = int((np.diff(self.index.offsets) == event_count).argmax())
        key = describe_row(list(self.layout.link.values()), self.index.keys.columns, entity)
        require_memory(
            byte_count,
            f'table "{self.name}" has {event_count:,} rows for {key}. Their partition',
            "Remove some of them with `where`",
        )

    def estimate_bytes(self, column_count: int | None = None) -> int:
        """Return the size in memory of the table, or of `column_count` of its columns."""
        if isinstance(self.source, pa.Table):
            table_bytes = self.source.nbytes
        else:
            row_bytes = max(self.source.estimate_row_bytes(), _VALUE_BYTES * len(self.schema))
            table_bytes = row_bytes * self.row_count
        return int(table_bytes * (column_count / len(self.schema) if column_count else 1))

    @property
    def columns(self) -> list[str]:
        """Return the user's column names, sorted so that the file's order has no effect."""
        return get_user_columns(self.schema.names)

    @property
    def dialect(self) -> Dialect:
        """Return the rules for the table's times and expressions."""
        return self.layout.dialect

    @property
    def has_time(self) -> bool:
        """Return whether the rows have an event time, which may be inherited from a parent."""
        return self.layout.axis is not None

    def read(self, columns: Iterable[str]) -> pa.Table:
        """Return the values of `columns`, each once."""
        names = list(dict.fromkeys(columns))
        if isinstance(self.source, ParquetRows):
            return self.source.read(names).replace_schema_metadata()
        return self.source.select(names)

    def evaluate(self, expressions: Sequence[str]) -> list[pa.ChunkedArray]:
        """Return the values of `expressions`, reading only the columns that they refer to."""
        referenced = [
            name
            for expression in expressions
            for name in get_referenced_columns(expression, self.columns, self.name)
        ]
        return evaluate_expressions(
            self.read(referenced or self.schema.names[:1]), expressions, self.name, self.dialect
        )

    def get_time_column(self, column: str = EVENT_TIME_COLUMN) -> str:
        """Return `column`, or the column of event times if the table does not store it."""
        return column if column in self.schema.names else EVENT_TIME_COLUMN

    def read_times(self, column: str = EVENT_TIME_COLUMN) -> TimeArray:
        """Return the times in `column`, or the event times if the table does not store it.

        `KNOWN_TIME_COLUMN` gives the last instant at which each row was not yet known.
        """
        assert self.layout.axis is not None
        column = self.get_time_column(column)
        return TimeArray(
            as_numbers(self.read([column]).column(0), column), self.layout.axis, self.dialect.zone
        )

    def read_distinct_times(self, column: str = EVENT_TIME_COLUMN) -> TimeArray:
        """Return the `collect_distinct_times` of `column`, which is as in `read_times`."""
        assert self.layout.axis is not None
        column = self.get_time_column(column)
        if column not in self._distinct_times:
            batches = (batch.read_times(column).values for batch in self.iterate_batches())
            self._distinct_times[column] = TimeArray(
                collect_distinct_times(batches), self.layout.axis, self.dialect.zone
            )
        return self._distinct_times[column]

    def read_time_range(self, column: str = EVENT_TIME_COLUMN) -> TimeArray:
        """Return the first and the last time in `column`, or two NaN if it has none."""
        times = self.read_distinct_times(column)
        return times.with_values(times.values[[0, -1]] if len(times.values) else np.full(2, np.nan))

    def validate_time_kind(self, times: TimeArray, description: str) -> None:
        """Raise a `DataError` unless `times`, named by `description`, are of the table's kind."""
        if times.kind != self.layout.axis:
            own_description = f'the time of "{self.name}"'
            validate_same_time_kind(times, description, self.read_time_range(), own_description)


def append_file_rows(data: pa.Table, layout: TableLayout, first_row: int = 0) -> pa.Table:
    """Number the rows `data` from `first_row` on, if the dialect of `layout` needs that."""
    if not layout.dialect.sql_trends or FILE_ROW_COLUMN in data.column_names:
        return data
    return data.append_column(FILE_ROW_COLUMN, [np.arange(first_row, first_row + data.num_rows)])


def _index_rows(
    layout: TableLayout, data: pa.Table
) -> tuple[TableLayout, Array | None, EntityIndex | None]:
    """Return the completed `layout`, and the `index_entities` of `data` if it has a link."""
    if not layout.link:
        return layout, None, None
    times = [data[name].to_numpy() for name in layout.list_sort_columns(data.column_names)]
    order, index = index_entities(data, list(layout.link), times)
    return layout.with_index(index), order, index


def get_user_columns(names: Iterable[str]) -> list[str]:
    """Return `names` without the internal columns, sorted case-insensitively."""
    return sorted(
        (name for name in names if not name.startswith(INTERNAL_COLUMN_PREFIX)), key=str.casefold
    )
