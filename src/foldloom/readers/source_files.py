"""Read and normalize the individual files of a table, and concatenate their columns."""

from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from foldloom.errors import DataError
from foldloom.readers.code_restoration import find_lost_padding_width, restore_padding_width
from foldloom.readers.column_names import find_column, match_column, reject_duplicate_column_names
from foldloom.readers.csv import estimate_delimited_bytes, iterate_delimited_file
from foldloom.readers.excel import WORKBOOK_SUFFIXES, read_sheet
from foldloom.readers.parquet import (
    PANDAS_INDEX_COLUMN,
    estimate_parquet_bytes,
    is_parquet_file,
    iterate_parquet_file,
)
from foldloom.readers.parsing_utils import ValueParseError, any_true
from foldloom.readers.spilled_table import SourceColumn, iterate_rows, iterate_values
from foldloom.readers.types import TYPE_NAMES, as_string, normalize_column_type, try_cast
from foldloom.spec.read_options import ReadOptions

UNSUPPORTED_SUFFIXES = (".zip", ".bz2", ".xz", ".7z", ".tar", ".json", ".jsonl", ".feather", ".pkl")
_WORKBOOK_EXPANSION_FACTOR = 4
_MAX_QUOTED_VALUE_LENGTH = 80


@dataclass(frozen=True)
class SourceFile:
    """Hold the contents of one file, or of an in-memory table.

    Attributes:
        location: The path or table name to show in messages.
        table: The rows, in memory or as a `SpilledTable`.
        separator: The field separator of an untyped file. None if the file stores types.
        has_typed_numbers: Whether this is a workbook in which 1.234 is never a text cell.
        float32_columns: The columns that were stored as float32.
    """

    location: str
    table: pa.Table
    separator: str | None = None
    has_typed_numbers: bool = False
    float32_columns: tuple[str, ...] = ()


def read_source_file(path: Path, options: ReadOptions, wrap_int96: bool = False) -> SourceFile:
    """Read the CSV file, Parquet file or workbook at `path` with `options`.

    With `wrap_int96`, Spark's INT96 timestamps overflow outside the years 1677 to 2262, as they
    did when models of formats 1 to 3 were trained.
    """
    *_, (file, _) = iterate_source_file(path, options, wrap_int96, None)
    return file


def iterate_source_file(
    path: Path, options: ReadOptions, wrap_int96: bool, spill_directory: Path | None
) -> Generator[tuple[SourceFile, bool], None, None]:
    """Yield the rows of `read_source_file` in batches, each with whether it starts the file.

    A file may start again, and the earlier batches are then invalid. `spill_directory` is for
    temporary files. If it is None, one batch holds the whole file.
    """
    suffix = path.suffix.lower()
    try:
        if suffix in WORKBOOK_SUFFIXES:
            table, has_typed_numbers = read_sheet(path, options)
            yield SourceFile(str(path), table, ",", has_typed_numbers), True
        elif is_parquet_file(path):
            tables = iterate_parquet_file(path, options, wrap_int96, spill_directory is not None)
            for index, table in enumerate(tables):
                yield SourceFile(str(path), table), index == 0
        elif suffix in UNSUPPORTED_SUFFIXES:
            raise DataError(
                f"{path} cannot be read. Use CSV, TSV (plain, .gz, .zst), Parquet or Excel."
            )
        else:
            for batch in iterate_delimited_file(path, options, spill_directory):
                yield SourceFile(str(path), batch.table, batch.separator), batch.is_first
    except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"{path} cannot be read: {reason}") from error


def estimate_source_bytes(path: Path, options: ReadOptions) -> float:
    """Return the size in memory of the file at `path`, or 0 if `options` cannot read it."""
    with suppress(OSError, pa.ArrowException):  # reading the file reports the cause
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return path.stat().st_size * _WORKBOOK_EXPANSION_FACTOR
        if is_parquet_file(path):
            return estimate_parquet_bytes(path, options)
        return estimate_delimited_bytes(path)
    return 0


def normalize_source_file(
    file: SourceFile, options: ReadOptions, table_name: str, allow_missing_columns: bool
) -> SourceFile:
    """Trim the column names, drop empty rows, select columns and normalize their types.

    Args:
        file: The file as it was read.
        options: The read settings, of which `columns` applies here.
        table_name: The name to use in messages.
        allow_missing_columns: Whether `file` may lack some, but not all, of `options.columns`.
    """
    names = [
        name.strip() or f"unnamed_{number}"
        for number, name in enumerate(file.table.column_names, 1)
    ]
    reject_duplicate_column_names(names, file.location)
    columns = dict(zip(names, map(normalize_column_type, file.table.columns), strict=True))
    columns.pop(PANDAS_INDEX_COLUMN, None)
    if not columns:
        raise DataError(f"{file.location} has no columns.")
    # Computed on all columns, so that selecting columns never changes the rows.
    is_empty_row = _find_empty_rows(list(columns.values()))
    if options.columns is not None:
        requested = list(options.columns)
        if allow_missing_columns:
            requested = [name for name in requested if match_column(name, columns)] or requested
        selected = [find_column(name, columns, table_name) for name in requested]
        columns = {name: values for name, values in columns.items() if name in selected}
    table = pa.table(columns)
    if is_empty_row is not None:
        table = table.filter(pc.invert(is_empty_row))
    float32_columns = tuple(
        name
        for name, arrow_type in zip(names, file.table.schema.types, strict=True)
        if arrow_type == pa.float32()
    )
    return replace(file, table=table, float32_columns=float32_columns)


def _find_empty_rows(columns: list[pa.ChunkedArray]) -> pa.ChunkedArray | None:
    """Return a mask of the rows that are blank in all `columns`, or None if there are none."""
    is_empty_row = None
    # A column that is not text is the quickest to show that there are none.
    for column in sorted(columns, key=lambda column: column.type == pa.string()):
        is_blank = column.is_null()
        if column.type == pa.string():
            is_whitespace = pc.or_(pc.utf8_is_space(column), pc.equal(column, ""))
            is_blank = pc.or_kleene(is_blank, is_whitespace)
        is_empty_row = is_blank if is_empty_row is None else pc.and_(is_empty_row, is_blank)
        if not any_true(is_empty_row):
            return None
    return is_empty_row


def align_column_names(files: list[SourceFile]) -> tuple[list[str], list[SourceFile]]:
    """Return all column names, and `files` with each name in its first letter case."""
    first_spellings: dict[str, str] = {}
    aligned_files = []
    for file in files:
        names = [
            first_spellings.setdefault(name.casefold(), name) for name in file.table.column_names
        ]
        aligned_files.append(replace(file, table=file.table.rename_columns(names)))
    return list(first_spellings.values()), aligned_files


@dataclass(frozen=True)
class SourceConversion:
    """Describe how the files' parts of one column are converted before they are concatenated.

    Attributes:
        type: The common type.
        is_untyped: Whether the column's type is still to be inferred.
        padding_width: The length to which codes are zero-padded, if some files lost their zeros.
    """

    type: pa.DataType
    is_untyped: bool
    padding_width: int | None = None

    @classmethod
    def plan(cls, files: list[SourceFile], name: str, restore_padding: bool) -> "SourceConversion":
        """Return the conversion of the column `name` of `files`.

        With `restore_padding`, codes regain their leading zeros in the files that lost them.
        """
        columns = [_get_column(files, file, name) for file in files]
        is_untyped = any(file.separator for file in files)
        types = {column.type for column in columns if column.null_count < len(column)}
        if types == {pa.int64(), pa.float64()} and not any(
            map(_exceeds_float64_precision, columns)
        ):
            common_type = pa.float64()
        elif len(types) > 1:
            common_type = pa.string()
            is_untyped = True
        else:
            common_type = next(iter(types), columns[0].type)
        if common_type != pa.string() or not restore_padding or len(files) == 1:
            return cls(common_type, is_untyped)
        return cls(common_type, is_untyped, find_lost_padding_width(columns))

    def convert(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        """Return `values`, which are from one file, in the common type."""
        if self.type == pa.string():
            values = as_string(values)
        if self.padding_width:
            values = restore_padding_width(values, self.padding_width)
        return pa.chunked_array(
            [_cast_chunk(chunk, self.type) for chunk in values.chunks], self.type
        )


def _cast_chunk(chunk: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    if chunk.null_count == len(chunk):
        return pa.nulls(len(chunk), arrow_type)
    return chunk.cast(arrow_type)


def _get_column(files: list[SourceFile], file: SourceFile, name: str) -> SourceColumn:
    if name not in file.table.column_names:
        other_file = next(other for other in files if name in other.table.column_names)
        raise DataError(
            f'{other_file.location} has a column "{name}" that {file.location} lacks. List the '
            "columns that all files share under `columns`."
        )
    column = file.table[name]
    if column.type not in TYPE_NAMES:
        raise DataError(
            f'{file.location}: column "{name}" has the nested or binary type {column.type}, which '
            "is not supported. Exclude it by listing the other columns under `columns`."
        )
    return column


def _exceeds_float64_precision(column: SourceColumn) -> bool:
    return column.type == pa.int64() and any(
        try_cast(values, pa.float64()) is None for values in iterate_values(column)
    )


def _locate_value(value: str, files: list[SourceFile], column_name: str) -> str:
    for file in files:
        for start, rows in iterate_rows(file.table[column_name]):
            row_index = pc.index(pc.utf8_trim_whitespace(as_string(rows)), value).as_py()
            if row_index >= 0:
                return f"{file.location}, row {start + row_index + 1}"
    return files[0].location


def make_located_parse_error(
    error: ValueParseError, files: list[SourceFile], column_name: str
) -> DataError:
    """Return `error` with `column_name` and the first row of `files` that holds its value."""
    location = _locate_value(error.value, files, column_name)
    value = error.value[:_MAX_QUOTED_VALUE_LENGTH]
    return DataError(f'{location}: column "{column_name}" has "{value}", {error.reason}')
