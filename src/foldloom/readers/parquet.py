"""Read a Parquet file, whole or in batches."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.readers.column_names import match_column
from foldloom.readers.memory_limits import get_batch_row_count
from foldloom.spec.read_options import ReadOptions

PANDAS_INDEX_COLUMN = "__index_level_0__"  # the row numbers that pandas writes to Parquet files
_PARQUET_SUFFIXES = (".parquet", ".pq")
_PARQUET_SIGNATURE = b"PAR1\x15"
_READ_BUFFER_BYTES = 2**20  # without a buffer, a whole row group is read at once
_SAMPLE_ROWS = 1_000
_VALUE_BYTES = 8


def is_parquet_file(path: Path) -> bool:
    """Return whether the file at `path` has the suffix or the signature of Parquet."""
    with path.open("rb") as stream:
        signature = stream.read(len(_PARQUET_SIGNATURE))
    return path.suffix.lower() in _PARQUET_SUFFIXES or signature == _PARQUET_SIGNATURE


def iterate_parquet_file(
    path: Path, options: ReadOptions, wrap_int96: bool, is_batched: bool
) -> Iterator[pa.Table]:
    """Yield the rows of the file at `path`: in one table, or with `is_batched` in one or more.

    Columns outside `options.columns` may be omitted. `wrap_int96` is as in `read_source_file`.
    """
    with _open_file(path, wrap_int96, is_batched) as file:
        columns = _select_columns(file, options)
        if not is_batched or not file.metadata.num_rows:
            yield file.read(columns)
            return
        row_count = get_batch_row_count(_measure_row_bytes(file, columns))
        for batch in file.iter_batches(row_count, columns=columns):
            yield pa.Table.from_batches([batch])


def estimate_parquet_bytes(path: Path, options: ReadOptions) -> float:
    """Return the size in memory of what `iterate_parquet_file` reads from `path` with `options`."""
    with _open_file(path, wrap_int96=False, is_batched=True) as file:
        row_bytes = _measure_row_bytes(file, _select_columns(file, options))
        return float(file.metadata.num_rows * row_bytes)


def _open_file(path: Path, wrap_int96: bool, is_batched: bool) -> pq.ParquetFile:
    return pq.ParquetFile(
        path,
        coerce_int96_timestamp_unit="ns" if wrap_int96 else "us",
        pre_buffer=False,
        buffer_size=_READ_BUFFER_BYTES if is_batched else 0,
    )


def _select_columns(file: pq.ParquetFile, options: ReadOptions) -> list[str] | None:
    """Return the columns of `options.columns`, or None if the other columns are needed too.

    They are needed to report a wrong name, and to tell whether a row is empty.
    """
    schema = file.schema_arrow
    names = schema.names
    has_plain_names = len({name.casefold() for name in names}) == len(names) and all(
        name and name == name.strip() for name in names
    )
    if not options.columns or not has_plain_names or any(map(pa.types.is_nested, schema.types)):
        return None
    matches = {match_column(name, names) for name in options.columns}
    if None in matches or PANDAS_INDEX_COLUMN in matches:
        return None
    selected = [name for name in names if name in matches]
    return selected if any(_is_never_blank(file, names.index(name)) for name in selected) else None


def _is_never_blank(file: pq.ParquetFile, column_index: int) -> bool:
    """Return whether the statistics of a column prove that each row has a value."""
    column_type = file.schema_arrow.field(column_index).type
    is_text = column_type in (pa.string(), pa.large_string())
    if not (is_text or pa.types.is_integer(column_type) or pa.types.is_temporal(column_type)):
        return False
    for group in range(file.num_row_groups):
        statistics = file.metadata.row_group(group).column(column_index).statistics
        if statistics is None or not statistics.has_null_count or statistics.null_count:
            return False
        if is_text and not (
            statistics.has_min_max and statistics.min_raw >= b"!" and statistics.max_raw < b"\x7f"
        ):
            return False
    return True


def _measure_row_bytes(file: pq.ParquetFile, columns: list[str] | None) -> float:
    """Return the mean size in memory of the `columns` of a row, with its text decoded."""
    fields = [field for field in file.schema_arrow if columns is None or field.name in columns]
    variable_names = [field.name for field in fields if not pa.types.is_primitive(field.type)]
    fixed_bytes = _VALUE_BYTES * len(fields)
    if not variable_names or file.metadata.num_rows <= _SAMPLE_ROWS:
        return fixed_bytes + (_measure_stored_row_bytes(file) if variable_names else 0)
    sample = next(file.iter_batches(_SAMPLE_ROWS, columns=variable_names, use_threads=False))
    sample_bytes = sum(
        (values.dictionary_decode() if pa.types.is_dictionary(values.type) else values).nbytes
        for values in sample.columns
    )
    # The first rows may be unusually short.
    stored_bytes = _measure_stored_row_bytes(file) if columns is None else 0
    return float(max(fixed_bytes + sample_bytes / len(sample), stored_bytes))


def _measure_stored_row_bytes(file: pq.ParquetFile) -> float:
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    return float(sum(group.total_byte_size for group in groups) / max(file.metadata.num_rows, 1))
