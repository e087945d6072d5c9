"""Read a table from files or from memory, and convert its columns to the seven column types."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from foldloom.errors import DataError, Mistake
from foldloom.readers.column_names import find_column, match_column
from foldloom.readers.column_schema import ColumnSchema, TableSchema, is_frozen
from foldloom.readers.decimal_marks import DecimalMarkEvidence
from foldloom.readers.missing_values import clean_text
from foldloom.readers.parsing_utils import ValueParseError
from foldloom.readers.rounded_ids import reject_inexact_floats
from foldloom.readers.source_files import (
    SourceConversion,
    SourceFile,
    align_column_names,
    make_located_parse_error,
    normalize_source_file,
    read_source_file,
)
from foldloom.readers.spilled_table import iterate_values
from foldloom.readers.total_rows import (
    TotalRows,
    find_total_label_columns,
    find_total_rows,
    format_total_rows_note,
)
from foldloom.readers.type_inference import ColumnTypeResolver
from foldloom.readers.types import NUMERIC_COLUMN_TYPES
from foldloom.spec.read_options import ReadOptions
from foldloom.utils.arrays import Array

TableFiles: TypeAlias = Sequence[Path] | pa.Table

_DECIMAL_MARK_SAMPLE_ROWS = 10_000
_MAX_SINGLE_THREADED_ROWS = 50_000
_MAX_THREAD_COUNT = 4


@dataclass(frozen=True)
class TypedTable:
    """Hold a table that has been read and converted to the seven column types.

    Attributes:
        table: The readable columns. The `streaming` module gives a `SpilledTable`.
        schema: The types and formats that were inferred. Empty for an inference table.
        notes: Messages for the user about rows that were dropped.
        column_errors: The error of each unreadable column of an inference table.
    """

    table: pa.Table
    schema: TableSchema
    notes: list[str]
    column_errors: dict[str, Mistake]


def read_table(source: TableFiles, options: ReadOptions, table_name: str) -> pa.Table:
    """Return the rows of `source` in order, typed by `options.types` or else by their values.

    `table_name` appears in error messages.
    """
    return read_training_table(source, options, table_name).table


def read_training_table(
    source: TableFiles, options: ReadOptions, table_name: str, id_columns: Collection[str] = ()
) -> TypedTable:
    """Read a table and infer its schema. Raise the error of the first unreadable column.

    Args:
        source: The paths of the table's files, or an Arrow table.
        options: The read settings from the spec.
        table_name: The name to use in messages.
        id_columns: The columns of the table's key, links and lookups.
    """
    return TableReader(options, table_name, id_columns).read_source(source)


def read_inference_table(
    source: TableFiles,
    options: ReadOptions,
    table_name: str,
    training_schema: TableSchema,
    key_columns: Collection[str] = (),
) -> TypedTable:
    """Read a table with the types and formats of training.

    An unreadable column is reported in `column_errors` instead of raising, because the model may
    not use it.

    Args:
        source: The paths of the table's files, or an Arrow table.
        options: The read settings from the spec.
        table_name: The name to use in messages.
        training_schema: The schema that `read_training_table` inferred.
        key_columns: The columns whose values keep their spelling, such as leading zeros.
    """
    return TableReader(options, table_name, (), training_schema, key_columns).read_source(source)


@dataclass(frozen=True)
class ResolvedColumns:
    """Collect the results of type resolution, by column name."""

    # A column that has a parse error holds its unconverted values.
    values: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    schema: dict[str, ColumnSchema] = field(default_factory=dict)
    errors: dict[str, Mistake] = field(default_factory=dict)
    distinct_texts: dict[str, pa.Array] = field(default_factory=dict)


@dataclass(frozen=True)
class TableReader:
    """Read a table into memory. The attributes are the arguments of the functions above.

    With a `training_schema`, that identifies the id columns.
    """

    options: ReadOptions
    table_name: str
    id_columns: Collection[str]
    training_schema: TableSchema | None = None  # None during training
    key_columns: Collection[str] = ()

    @property
    def _is_training(self) -> bool:
        return self.training_schema is None

    @property
    def _has_legacy_schema(self) -> bool:
        """Return whether the model stored only types, as formats 1 to 3 do."""
        return self.training_schema is not None and not is_frozen(self.training_schema)

    def read_source(self, source: TableFiles) -> TypedTable:
        """Return the typed table of `source`. In training, raise the first column's error."""
        names, files = align_column_names(self._read_files(source))
        if not files:
            raise DataError(f'table "{self.table_name}" has no files.')
        if self._is_training and self.options.columns is None:
            for declared_name in self.options.types:
                find_column(declared_name, names, self.table_name)  # raises if it is absent
        columns = self._resolve_columns(names, files)
        has_single_row = sum(len(file.table) for file in files) < 2  # a total needs another row
        if self._has_legacy_schema or (has_single_row and not self._is_training):
            return self._build_typed_table(names, columns, notes=[])

        totals_by_file = self._find_total_rows(names, columns, files)
        notes = self._format_notes(totals_by_file)
        if notes:  # a label such as "Total" may have changed the type of its column
            filtered_files = [
                replace(file, table=self._drop_rows(file.table, totals.row_indices))
                for file, totals in zip(files, totals_by_file, strict=True)
            ]
            columns = self._resolve_columns(names, filtered_files, original_files=files)
        for totals in totals_by_file:
            for name in columns.schema.keys() & totals.ordinary_label_columns:
                columns.schema[name] = columns.schema[name].replace(has_total_labels=True)
        return self._build_typed_table(names, columns, notes)

    def _build_typed_table(
        self, names: list[str], columns: ResolvedColumns, notes: list[str]
    ) -> TypedTable:
        values = {}
        errors = {}
        for name in names:
            training_name = self._get_training_name(name)
            if name in columns.errors:
                errors[training_name] = columns.errors[name]
            else:
                values[training_name] = columns.values[name]
        if errors and self._is_training:
            raise next(iter(errors.values()))
        schema = _propagate_decimal_mark(columns.schema)
        return TypedTable(self._create_table(values), schema, notes, errors)

    def _create_table(self, columns: dict[str, pa.ChunkedArray]) -> pa.Table:
        return pa.table(columns)

    def _drop_rows(self, table: pa.Table, rows: Array) -> pa.Table:
        return table.filter(~np.isin(np.arange(len(table)), rows))

    def _is_id_column(self, name: str) -> bool:
        if self.training_schema is None:
            return match_column(name, self.id_columns) is not None
        training_column = self.training_schema.get(self._get_training_name(name))
        return training_column is not None and training_column.is_id

    def _get_training_name(self, name: str) -> str:
        """Return `name` in the letter case that it had in training."""
        return match_column(name, self.training_schema or ()) or name

    def _read_files(self, source: TableFiles) -> list[SourceFile]:
        if isinstance(source, pa.Table):
            return [self._normalize_file(SourceFile(f'table "{self.table_name}"', source))]
        return [
            self._normalize_file(read_source_file(path, self.options, self._has_legacy_schema))
            for path in source
        ]

    def _normalize_file(self, file: SourceFile) -> SourceFile:
        # An inference table may lack a column that the spec names, such as the target.
        return normalize_source_file(
            file, self.options, self.table_name, allow_missing_columns=not self._is_training
        )

    def _resolve_columns(
        self,
        names: list[str],
        files: list[SourceFile],
        original_files: list[SourceFile] | None = None,
    ) -> ResolvedColumns:
        """Convert each column of `files`. Errors give row numbers within `original_files`."""
        evidence = self._collect_decimal_mark_evidence(files)
        columns = ResolvedColumns()

        def resolve_column(name: str) -> None:
            create_resolver = partial(self._create_resolver, name, files, evidence)
            try:
                restore_padding = self._should_restore_padding(create_resolver().training_schema)
                source = SourceConversion.plan(files, name, restore_padding)
                self._convert_column(name, files, source, create_resolver, columns)
            except ValueParseError as error:
                columns.errors[name] = make_located_parse_error(
                    error, original_files or files, name
                )
            except Mistake as error:
                columns.errors[name] = error

        self._map_columns(resolve_column, names, files)
        return columns

    def _map_columns(
        self, function: Callable[[str], None], names: list[str], files: list[SourceFile]
    ) -> None:
        if sum(len(file.table) for file in files) > _MAX_SINGLE_THREADED_ROWS:
            with ThreadPoolExecutor(min(pa.cpu_count(), _MAX_THREAD_COUNT)) as pool:
                list(pool.map(function, names))
        else:
            for name in names:
                function(name)

    def _convert_column(
        self,
        name: str,
        files: list[SourceFile],
        source: SourceConversion,
        create_resolver: Callable[[], ColumnTypeResolver],
        columns: ResolvedColumns,
    ) -> None:
        """Add the column `name` of `files` to `columns`."""
        chunks = [chunk for file in files for chunk in source.convert(file.table[name]).chunks]
        values = columns.values[name] = pa.chunked_array(chunks, source.type)
        resolver = create_resolver()
        try:
            self._reject_inexact_ids(files, name)
            columns.values[name] = resolver.resolve_column(values, source.is_untyped)
        except ValueParseError:
            if values.type == pa.string():
                columns.distinct_texts[name] = values.unique()
            raise
        if resolver.distinct_texts is not None:
            columns.distinct_texts[name] = resolver.distinct_texts
        if self._is_training:
            columns.schema[name] = resolver.get_schema(columns.values[name])

    def _reject_inexact_ids(self, files: list[SourceFile], name: str) -> None:
        """If `name` is an id, check it at the float precision in which each file stored it."""
        for file in files:
            if self._is_id_column(name) and file.table[name].type == pa.float64():
                is_float32 = match_column(name, file.float32_columns) is not None
                for values in iterate_values(file.table[name]):
                    reject_inexact_floats(values.cast(pa.float32()) if is_float32 else values)

    def _should_restore_padding(self, training_column: ColumnSchema | None) -> bool:
        has_listed_codes = training_column is not None and bool(training_column.codes.codes)
        return not (self._has_legacy_schema or has_listed_codes)

    def _collect_decimal_mark_evidence(self, files: list[SourceFile]) -> DecimalMarkEvidence:
        def sample_text_columns() -> list[tuple[str, pa.Array]]:
            samples = []
            for file in files:
                for name in file.table.column_names:
                    if file.table[name].type == pa.string():
                        sample = (
                            file.table[name].slice(0, _DECIMAL_MARK_SAMPLE_ROWS).combine_chunks()
                        )
                        samples.append((name, clean_text(sample, self.options, is_text=False)))
            return samples

        separators = {file.separator for file in files}
        return DecimalMarkEvidence(separators, sample_text_columns, self.training_schema or {})

    def _create_resolver(
        self, name: str, files: list[SourceFile], evidence: DecimalMarkEvidence
    ) -> ColumnTypeResolver:
        declared_types = {
            declared_name.strip().casefold(): column_type
            for declared_name, column_type in self.options.types.items()
        }
        training_column = (self.training_schema or {}).get(self._get_training_name(name))
        if training_column and any(_has_typed_fractions(file, name) for file in files):
            number_format = training_column.numbers.replace(decimal=None)
            training_column = training_column.replace(numbers=number_format)
        return ColumnTypeResolver(
            self.options,
            evidence,
            name,
            declared_type=declared_types.get(name.casefold()),
            training_schema=training_column,
            is_id=self._is_id_column(name),
            is_key=match_column(name, self.key_columns) is not None,
        )

    def _find_total_rows(
        self, names: list[str], columns: ResolvedColumns, files: list[SourceFile]
    ) -> list[TotalRows]:
        """Return the total rows of each of `files`."""
        values = {name: columns.values[name] for name in names if name in columns.values}
        id_columns = list(filter(self._is_id_column, values))
        ordinary_label_columns = [
            name for name, column in (self.training_schema or {}).items() if column.has_total_labels
        ]
        candidate_columns = self._find_label_columns(columns)
        label_columns = [
            name
            for name in names
            if name in candidate_columns and not match_column(name, ordinary_label_columns)
        ]
        return [
            find_total_rows(table, id_columns, label_columns)
            for table in self._split_by_file(values, files)
        ]

    def _find_label_columns(self, columns: ResolvedColumns) -> list[str]:
        return find_total_label_columns(columns.distinct_texts)

    def _split_by_file(
        self, columns: dict[str, pa.ChunkedArray], files: list[SourceFile]
    ) -> Iterator[pa.Table]:
        table = pa.table(columns)
        start = 0
        for file in files:
            yield table[start : start + len(file.table)]
            start += len(file.table)

    def _format_notes(self, totals_by_file: list[TotalRows]) -> list[str]:
        # A note holds no path, because it is cached by the contents of the files.
        notes = []
        for file_number, totals in enumerate(totals_by_file, 1):
            location = f'"{self.table_name}"'
            if len(totals_by_file) > 1:
                location += f", file {file_number},"
            if len(totals.row_indices):
                notes.append(format_total_rows_note(totals, location))
        return notes


def _has_typed_fractions(file: SourceFile, name: str) -> bool:
    """Return whether a point in the column `name` is certain to be a decimal mark."""
    if file.has_typed_numbers:
        return True
    return bool(name in file.table.column_names and file.table[name].type == pa.float64())


def _propagate_decimal_mark(schema: TableSchema) -> TableSchema:
    """Set the decimal mark of every numeric column, if all that have one agree."""
    marks = {column.numbers.decimal for column in schema.values()} - {None}
    if len(marks) != 1:
        return schema
    [mark] = marks
    updated_schema = dict(schema)
    for name, column in schema.items():
        if column.type in NUMERIC_COLUMN_TYPES:
            updated_schema[name] = column.replace(numbers=column.numbers.replace(decimal=mark))
    return updated_schema
