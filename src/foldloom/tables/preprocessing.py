"""Builds a related table: lookups, derived columns, the row filter, times and the parent join."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.errors import DataError, Mistake, annotate_errors
from foldloom.readers.column_names import find_column, match_column
from foldloom.readers.memory_limits import require_memory
from foldloom.spec.dialect import DEFAULT_DIALECT, Dialect
from foldloom.spec.schema import Table
from foldloom.tables.entity_encoder import EntityEncoder
from foldloom.tables.expressions import evaluate_expressions, get_referenced_columns
from foldloom.tables.join_key_checks import JoinSide, SourceKeyCollector, validate_join_keys
from foldloom.tables.join_keys import (
    describe_row,
    factorize_join_keys,
    find_duplicate_row,
    match_row_indices,
    take_or_null,
)
from foldloom.tables.related_table import (
    EVENT_TIME_COLUMN,
    INTERNAL_COLUMN_PREFIX,
    KNOWN_TIME_COLUMN,
    PARENT_ROW_COLUMN,
    RAW_KNOWN_AT_COLUMN,
    RelatedTable,
    TableLayout,
)
from foldloom.tables.times import (
    TimeArray,
    parse_time_literal,
    to_time_array,
    validate_same_time_kind,
)
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import ArrowColumn, as_condition, decode_dictionary, is_text
from foldloom.utils.sorting import argsort_codes, concat_ranges

MAX_JOINED_ROWS = 200_000_000
_VALUE_BYTES = 8
_JOIN_WORKING_FACTOR = 4  # a join takes this multiple of the size of the columns that it holds


class DerivedColumnError(DataError):
    """Signals that the expression of the derived column `column` cannot be computed."""

    column: str


class TextTimeError(DataError):
    """Signals that a time column is text, although each of this batch's values is a valid time."""


class TablePreprocessor:
    """Builds the related table `name` according to `table`, its entry in the spec.

    `others` are the tables that it looks up or has as its parent. `dropped_row_counts` (by reason)
    and `unmatched_lookup_counts` (by table) are collected for the report.
    """

    def __init__(
        self, name: str, table: Table, others: Mapping[str, RelatedTable], dialect: Dialect
    ) -> None:
        self.name = name
        self.table_spec = table
        self.related_tables = others
        self.dialect = dialect
        self.id_columns: list[str] = []
        self.dropped_row_counts: Counter[str] = Counter()
        self.unmatched_lookup_counts: Counter[str] = Counter()
        self._is_last_batch = True
        self._joined_row_count = 0
        self._unjoined_row_count = 0
        self._lookup_data: dict[str, pa.Table] = {}
        self._source_keys: dict[tuple[str, ...], SourceKeyCollector] = {}
        self._static_links: EntityEncoder | None = None
        self._parent_data: pa.Table | None = None

    def run(self, data: pa.Table, has_cutoff: bool) -> RelatedTable:
        """Return the related table for the rows `data`.

        With `has_cutoff`, a one-to-many table must have a time or be declared static.
        """
        return RelatedTable.from_arrow(self.name, *self.prepare_batch(data, has_cutoff))

    def estimate_added_bytes(self) -> int:
        """Return the size of the columns that preprocessing adds to a row."""
        table = self.table_spec
        lookups = [other for name, other in self.related_tables.items() if name in table.lookup]
        column_count = len(table.derive) + sum(len(other.columns) for other in lookups)
        return _VALUE_BYTES * (column_count + (4 if table.parent else 1))

    def require_joins_fit(self) -> None:
        """Raise a `DataError` if a lookup, or the keys of the parent, exceed the memory budget."""
        for name, other in self.related_tables.items():
            if name in self.table_spec.lookup:
                self._require_lookup_fits(other)
            elif name == self.table_spec.parent:
                column_count = len(self.table_spec.link) + len(other.layout.link) + other.has_time
                require_memory(
                    _JOIN_WORKING_FACTOR * other.estimate_bytes(column_count),
                    f'joining "{self.name}" to the {other.row_count:,} rows of its parent "{name}"',
                    "Link it to the main table directly, remove rows of the parent with `where`",
                )

    def prepare_batch(
        self, data: pa.Table, has_cutoff: bool, is_last: bool = True
    ) -> tuple[TableLayout, pa.Table]:
        """Return the layout and the unsorted rows of `run` for `data`, the table's next rows.

        Checks that need all rows run on the batch that `is_last`. The column of known times is
        present only in a batch where they differ from the event times.
        """
        self._is_last_batch = is_last
        data = self._add_columns(data)
        data = filter_rows(data, self.table_spec.where, self.name, self.dialect)
        data = pa.table({name: _encode_text(data[name]) for name in data.column_names})
        link = {
            self._find_column(data, column): parent_column
            for column, parent_column in self.table_spec.link.items()
        }
        parent_link = list(link)
        self.id_columns += link
        time, known_times = self._compute_times(data)
        parent = self.related_tables[self.table_spec.parent] if self.table_spec.parent else None
        if has_cutoff and link and time is None and not (parent and parent.has_time):
            self._check_static_batch(data, list(link))
        time_expressions = [
            expression
            for expression in (self.table_spec.time, self.table_spec.known_at)
            if expression
        ]
        time_columns = [
            name
            for expression in time_expressions
            for name in get_referenced_columns(expression, data.column_names, self.name)
        ]
        if self.table_spec.time and self.table_spec.known_at:
            known_at = self._read_times(data, self.table_spec.known_at, latest=True)
            data = data.append_column(RAW_KNOWN_AT_COLUMN, [known_at.values])
        if parent is not None:
            data, child_rows, parent_rows = self._join_parent(data, link, parent)
            link = {
                _format_link_column(index): main_column
                for index, main_column in enumerate(parent.layout.link.values())
            }
            time, known_times = self._inherit_times(
                time, known_times, child_rows, parent, parent_rows
            )
        if time is not None and known_times is not None:
            data = data.append_column(EVENT_TIME_COLUMN, [time.values])
            if time is not known_times and not np.array_equal(
                time.values, known_times.values, equal_nan=True
            ):
                data = data.append_column(KNOWN_TIME_COLUMN, [known_times.values])
            if has_cutoff and link:
                self.dropped_row_counts["without a time"] += int(np.isnan(known_times.values).sum())
        layout = TableLayout(
            link=link,
            parent_link=parent_link,
            ids=sorted(set(self.id_columns)),
            time_columns=time_columns,
            axis=None if time is None else time.kind,
            one_per_link=False,  # until the table has an index
            dialect=self.dialect,
            delays=[
                *filter(None, [self.table_spec.delay]),
                *(parent.layout.delays if parent else ()),
            ],
        )
        return layout, data

    def _find_column(self, data: pa.Table, column: str) -> str:
        return find_column(column, data.column_names, self.name)

    def _add_columns(self, data: pa.Table) -> pa.Table:
        """Append the lookup columns and the derived columns. Batch prediction overrides this."""
        for name, link in self.table_spec.lookup.items():
            other = self.related_tables[name]
            names = name_lookup_columns(data.column_names, name, other.columns, link)
            data = self._look_up(data, other, link, names)
        return add_derived_columns(data, self.table_spec.derive, self.name, self.dialect)

    def _look_up(
        self, data: pa.Table, other: RelatedTable, link: Mapping[str, str], names: Mapping[str, str]
    ) -> pa.Table:
        """Append the columns of `other` that are keys of `names`, under the names given there."""
        source_columns = [self._find_column(data, column) for column in link]
        target_columns = [
            find_column(column, other.columns, other.name) for column in link.values()
        ]
        lookup_data = self._read_lookup(other, target_columns)
        source_keys = data.select(source_columns).columns
        target_keys = lookup_data.select(target_columns).columns
        row_indices = _match_lookup_rows(source_keys, target_keys)
        self._check_link_batch(
            JoinSide(self.name, source_columns, source_keys),
            JoinSide(other.name, target_columns, target_keys),
            row_indices >= 0,
        )
        self.unmatched_lookup_counts[other.name] += int((row_indices < 0).sum())
        self.id_columns += source_columns
        for column, name in names.items():
            data = data.append_column(name, take_or_null(lookup_data[column], row_indices))
            if column in other.layout.ids:
                self.id_columns.append(name)
        return data

    def _read_lookup(self, other: RelatedTable, key_columns: list[str]) -> pa.Table:
        """Return the rows of `other`, which must differ in `key_columns`."""
        if other.name not in self._lookup_data:
            self._require_lookup_fits(other)
            data = _read_join_columns(other, other.columns, key_columns)
            keys = data.select(key_columns).columns
            row = find_duplicate_row(keys)
            if row is not None:
                raise DataError(
                    f'table "{self.name}" cannot look up "{other.name}": its key is not unique. '
                    f"Several of its rows have {describe_row(key_columns, keys, row)}.",
                    token=other.name,
                )
            self._lookup_data[other.name] = data
        return self._lookup_data[other.name]

    def _require_lookup_fits(self, other: RelatedTable) -> None:
        require_memory(
            _JOIN_WORKING_FACTOR * other.estimate_bytes(),
            f'looking up the {other.row_count:,} rows of "{other.name}" from "{self.name}"',
            "List only the columns of the lookup that are needed under `columns`",
        )

    def _check_link_batch(self, source: JoinSide, target: JoinSide, is_matched: Array) -> None:
        """Pass the keys of the batches so far to `_check_link`, once they are complete or many."""
        join = (target.table_name, *source.columns)
        if self._is_last_batch and join not in self._source_keys:
            self._check_link(source, target, is_matched)
            return
        collector = self._source_keys.setdefault(join, SourceKeyCollector())
        collector.add_batch(source, is_matched)
        if self._is_last_batch:
            self._check_link(collector.pop_keys(), target, collector.is_matched)
        elif collector.is_full:  # a later batch may still have the first match
            self._check_link(collector.pop_keys(), target, np.array([True]))

    def _check_link(self, source: JoinSide, target: JoinSide, is_matched: Array) -> None:
        """Raise a `DataError` if the keys are inconsistent, or if no row `is_matched`."""
        validate_join_keys(source, target, has_all_targets=True)
        if len(is_matched) and len(target.values[0]) and not is_matched.any():
            raise make_no_match_error(source, target)

    def _read_times(self, data: pa.Table, expression: str, latest: bool) -> TimeArray:
        [values] = evaluate_expressions(data, [expression], self.name, self.dialect)
        return self._convert_times(values, expression, latest)

    def _convert_times(self, values: ArrowColumn, expression: str, latest: bool) -> TimeArray:
        description = f'column "{expression}" of table "{self.name}"'
        with annotate_errors(token=expression):
            try:
                return to_time_array(values, self.dialect, description, prefer_latest=latest)
            except DataError as error:
                if is_text(values.type) and _are_time_literals(values):
                    raise TextTimeError(error.message, token=expression) from None
                raise

    def _compute_times(self, data: pa.Table) -> tuple[TimeArray | None, TimeArray | None]:
        """Return each row's event time, and the last instant at which it was not yet known."""
        time_expression = self.table_spec.time or self.table_spec.known_at
        if time_expression is None:
            return None, None
        [values] = evaluate_expressions(data, [time_expression], self.name, self.dialect)
        times = known_times = self._convert_times(values, time_expression, latest=False)
        if pa.types.is_date(values.type) or self.dialect.timezone:  # a day, or an ambiguous hour
            known_times = self._convert_times(values, time_expression, latest=True)
        if data.num_rows:
            known_times = known_times.shift_by(self.table_spec.delay, prefer_latest=True)
        if self.table_spec.time and self.table_spec.known_at:
            known_at = self._read_times(data, self.table_spec.known_at, latest=True)
            known_times = self._combine_known_times(known_times, known_at, '"known_at"')
        return times, known_times

    def _combine_known_times(
        self, times: TimeArray, other_times: TimeArray, other_name: str
    ) -> TimeArray:
        """Return the element-wise maximum of `times` and `other_times`."""
        validate_same_time_kind(times, f'the time of table "{self.name}"', other_times, other_name)
        return times.with_values(np.maximum(times.values, other_times.values))

    def _check_static_batch(self, data: pa.Table, link: list[str]) -> None:
        """Call `_require_static` with `data`, or with a link that the batches so far repeat."""
        if self.table_spec.static:
            return
        if not self._is_last_batch or self._static_links:
            self._static_links = self._static_links or EntityEncoder(self.name)
            self._static_links.encode_rows(data.select(link))
            if not self._is_last_batch:
                return
            index = self._static_links.build_index()
            data = index.keys.take(np.flatnonzero(np.diff(index.offsets) > 1)[:1].repeat(2))
        self._require_static(data, link)

    def _require_static(self, data: pa.Table, link: list[str]) -> None:
        """Raise a `DataError` if `link` is one-to-many in `data`."""
        columns = data.select(link).columns
        row = find_duplicate_row(columns)
        if row is not None:
            raise DataError(
                f'table "{self.name}" has several rows for {describe_row(link, columns, row)} but '
                'no "time", so rows from after the cutoff could leak. Name its time column, or '
                'write "static: true" if all its rows were known from the start.'
            )

    def _join_parent(
        self, data: pa.Table, link: Mapping[str, str], parent: RelatedTable
    ) -> tuple[pa.Table, Array, Array]:
        """Inner-join `data` to `parent` on `link`, and append the parent's link to the main table.

        Return the joined rows, and the index of each in `data` and in `parent`.
        """
        parent_columns = [
            find_column(column, parent.columns, parent.name) for column in link.values()
        ]
        parent_data = self._read_parent(parent, parent_columns)
        child_keys = data.select(list(link)).columns
        parent_keys = parent_data.select(parent_columns).columns
        if len(parent_data) <= len(data):  # the hash table is built on the smaller side
            child_codes, parent_codes = factorize_join_keys(child_keys, parent_keys)
        else:
            parent_codes, child_codes = factorize_join_keys(parent_keys, child_keys)
        candidates = np.flatnonzero(parent_codes >= 0)
        candidate_codes = parent_codes[candidates]
        # The last count, which is zero, is that of the code -1.
        code_count = max(child_codes.max(initial=-1), candidate_codes.max(initial=-1)) + 2
        parent_counts = np.bincount(candidate_codes, minlength=code_count)
        match_counts = parent_counts[child_codes]
        is_matched = match_counts > 0
        self._check_link_batch(
            JoinSide(self.name, list(link), child_keys),
            JoinSide(parent.name, parent_columns, parent_keys),
            is_matched,
        )
        self.dropped_row_counts[f'without a parent in "{parent.name}"'] += int((~is_matched).sum())
        self._validate_join_size(data, parent, int(match_counts.sum()))
        child_rows = np.repeat(np.arange(len(data)), match_counts)
        starts = (parent_counts.cumsum() - parent_counts)[child_codes]
        parent_rows = candidates[argsort_codes([candidate_codes])][
            concat_ranges(starts, match_counts)
        ]
        data = data.take(child_rows).append_column(PARENT_ROW_COLUMN, [parent_rows])
        for index, column in enumerate(parent.layout.link):
            data = data.append_column(
                _format_link_column(index), parent_data[column].take(parent_rows)
            )
        return data, child_rows, parent_rows

    def _read_parent(self, parent: RelatedTable, key_columns: list[str]) -> pa.Table:
        """Return `key_columns`, the link and the times of `parent`."""
        if self._parent_data is None:
            self.require_joins_fit()
            times = [EVENT_TIME_COLUMN, parent.get_time_column(KNOWN_TIME_COLUMN)]
            columns = [*key_columns, *parent.layout.link, *(times if parent.has_time else ())]
            plain_columns = set(key_columns) - set(parent.layout.link)
            self._parent_data = _read_join_columns(parent, columns, plain_columns)
        return self._parent_data

    def _validate_join_size(self, data: pa.Table, parent: RelatedTable, joined_count: int) -> None:
        """Raise a `DataError` if `data` and `parent` give too many rows, `joined_count`."""
        self._joined_row_count += joined_count
        self._unjoined_row_count += len(data)
        subject = f'joining "{self.name}" to "{parent.name}"'
        if self._joined_row_count > max(MAX_JOINED_ROWS, self._unjoined_row_count):
            raise DataError(
                f"{subject} would give {'' if self._is_last_batch else 'at least '}"
                f"{self._joined_row_count:,} rows; "
                f"the limit is {MAX_JOINED_ROWS:,}. Is part of the link missing?",
                token="link",
            )
        if joined_count > len(data):
            row_bytes = _VALUE_BYTES * data.num_columns + self.estimate_added_bytes()
            require_memory(
                2 * row_bytes * joined_count,
                f"{subject} turns {len(data):,} rows into {joined_count:,}, which",
                "Add any part of the link that is missing",
            )

    def _inherit_times(
        self,
        time: TimeArray | None,
        known_times: TimeArray | None,
        child_rows: Array,
        parent: RelatedTable,
        parent_rows: Array,
    ) -> tuple[TimeArray | None, TimeArray | None]:
        """Make each row known no earlier than its parent, whose time it takes if it has none."""
        if time is not None and known_times is not None:
            time = time.take(child_rows)
            known_times = known_times.take(child_rows)
        if not parent.has_time:
            return time, known_times

        def take_parent_times(column: str) -> TimeArray:
            assert self._parent_data is not None and parent.layout.axis is not None
            values = self._parent_data[parent.get_time_column(column)].to_numpy()
            return TimeArray(values[parent_rows], parent.layout.axis, parent.dialect.zone)

        parent_known = take_parent_times(KNOWN_TIME_COLUMN)
        if time is None or known_times is None:
            delayed = parent_known.shift_by(self.table_spec.delay, prefer_latest=True)
            return take_parent_times(EVENT_TIME_COLUMN), delayed
        return time, self._combine_known_times(
            known_times, parent_known, f'the time of "{parent.name}"'
        )


def name_lookup_columns(
    existing_columns: Collection[str],
    other: str,
    other_columns: Collection[str],
    link: Mapping[str, str],
) -> dict[str, str]:
    """Return the name that each of `other_columns` gets when the table `other` is looked up.

    A name that occurs in `existing_columns` is qualified with `other`. The join columns of `link`
    are omitted.
    """
    return {
        column: f"{other}.{column}" if match_column(column, existing_columns) else column
        for column in other_columns
        if not match_column(column, [*link.values()])
    }


def add_derived_columns(
    data: pa.Table, derive: Mapping[str, str], table: str, dialect: Dialect
) -> pa.Table:
    """Append the columns of `derive` to `data` in order, replacing any of the same name.

    `table` and `dialect` are as in `evaluate_expressions`.
    """
    for name, expression in derive.items():
        try:
            [values] = evaluate_expressions(data, [expression], table, dialect)
        except Mistake as error:
            failure = DerivedColumnError(error.message, error.spec_path, error.token)
            failure.column = name
            raise failure from None
        data = drop_column(data, name).append_column(name, values)
    return data


def drop_column(data: pa.Table, column: str) -> pa.Table:
    """Return `data` without `column`, which is matched case-insensitively and may be absent."""
    existing = match_column(column, data.column_names)
    return data.drop_columns([existing] if existing else [])


def filter_rows(
    data: pa.Table, where: str | None, table: str, dialect: Dialect = DEFAULT_DIALECT
) -> pa.Table:
    """Return the rows of `data` that satisfy the SQL condition `where`, or all if it is None."""
    if not where:
        return data
    return data.filter(as_condition(evaluate_expressions(data, [where], table, dialect)[0], where))


def make_no_match_error(source: JoinSide, target: JoinSide) -> DataError:
    """Return the error for a join in which no row of `source` matches a row of `target`."""
    return DataError(
        f'no row of table "{source.table_name}" matches a row of "{target.table_name}". For '
        f'example, "{source.table_name}" has {describe_row(source.columns, source.values, 0)} and '
        f'"{target.table_name}" has {describe_row(target.columns, target.values, 0)}.',
        token=source.columns[0],
    )


def _are_time_literals(texts: ArrowColumn) -> bool:
    distinct = pc.unique(decode_dictionary(texts)).drop_null().to_pylist()
    return all(parse_time_literal(text) is not None for text in distinct)


def _read_join_columns(
    table: RelatedTable, columns: Sequence[str], key_columns: Collection[str]
) -> pa.Table:
    """Return `columns` of `table`, in the form that every batch's join would convert them to."""
    data = table.read(columns)
    return pa.table(
        {
            name: decode_dictionary(values) if name in key_columns else values.combine_chunks()
            for name, values in zip(data.column_names, data.columns, strict=True)
        }
    )


def _match_lookup_rows(keys: Sequence[ArrowColumn], lookup_keys: Sequence[ArrowColumn]) -> Array:
    """Return `match_row_indices`, without a hash table that is larger than `keys`."""
    if len(lookup_keys[0]) <= len(keys[0]):
        return match_row_indices(keys, lookup_keys)
    candidates = np.flatnonzero(factorize_join_keys(lookup_keys, keys)[0] >= 0)
    matches = match_row_indices(keys, [values.take(candidates) for values in lookup_keys])
    return np.asarray(np.append(candidates, -1)[matches])


def _format_link_column(index: int) -> str:
    return f"{INTERNAL_COLUMN_PREFIX}link {index}"


def _encode_text(values: pa.ChunkedArray) -> ArrowColumn:
    """Dictionary-encode text, so that a lookup copies four bytes a row for any text length."""
    if is_text(values.type) and not pa.types.is_dictionary(values.type):
        return pc.dictionary_encode(values)
    return values
