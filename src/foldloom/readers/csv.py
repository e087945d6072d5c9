"""Read a CSV or TSV file into a table of strings, without interpreting the values."""

import errno
import io
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.errors import DataError
from foldloom.readers.csv_header import CsvHeader, find_header
from foldloom.readers.memory_limits import get_batch_row_count
from foldloom.readers.parsing_utils import any_true, connect_for_reading, get_first_match
from foldloom.readers.types import CHUNK_ROWS
from foldloom.spec.read_options import ReadOptions
from foldloom.utils.batches import mark_last_item

COMPRESSION_BY_SUFFIX = {".gz": "gzip", ".zst": "zstd"}
HEADER_SAMPLE_CHARACTERS = 100_000
# The last line of a normalized copy. On one thread, DuckDB silently drops everything after an
# unclosed quote, which shows as the loss of this line.
END_OF_FILE_SENTINEL = "\ue000"
_DECOMPRESSION_BUFFER_BYTES = 4 * 2**20
_CELL_OFFSET_BYTES = 4
_EXPANSION_FACTOR = 1.5  # of a file's text in memory
_COMPRESSION_RATIO = 8
_STREAMING_BUFFER_SIZE = "32MB"

SNIFF_SQL = """
SELECT Delimiter FROM sniff_csv(
    $path, compression = $compression, skip = $skip, all_varchar = true, null_padding = true,
    comment = '', strict_mode = false, sample_size = 200, buffer_size = 2100000)
"""
# The quote character is fixed, because sniffing misses it if it first occurs after the sample.
READ_SQL = """
FROM read_csv(
    $path, compression = $compression, skip = $skip, delim = $separator, columns = $columns,
    parallel = $parallel, auto_detect = false, header = false, quote = '"', escape = '"',
    comment = '', null_padding = true, strict_mode = true, hive_partitioning = false)
"""


class _NormalizationRequiredError(Exception):
    """Signal that the file has line breaks inside quotes, or mixed line endings."""


class CsvBatch(NamedTuple):
    """Hold consecutive rows of a delimited file."""

    table: pa.Table
    separator: str
    is_first: bool  # if a file is read again, this is true again


def read_delimited_file(path: Path, options: ReadOptions) -> tuple[pa.Table, str]:
    """Return the rows below the header of the file at `path`, and its separator.

    Of `options`, `encoding`, `separator` and `skip` apply.
    """
    *_, batch = iterate_delimited_file(path, options, None)
    return batch.table, batch.separator


def iterate_delimited_file(
    path: Path, options: ReadOptions, spill_directory: Path | None
) -> Iterator[CsvBatch]:
    """Yield the rows of `read_delimited_file` in batches.

    `spill_directory` is for a copy of the file. If it is None, one batch holds all rows.
    """
    is_batched = spill_directory is not None
    try:
        if options.encoding is None:
            with suppress(_NormalizationRequiredError), _verify_compression(path):
                yield from _iterate_utf8_file(path, path, options, is_batched)
                return
        with _create_normalized_copy(path, options.encoding, spill_directory) as copy_path:
            yield from _iterate_utf8_file(copy_path, path, options, is_batched)
    except UnicodeError:
        raise _make_encoding_error(path, options) from None
    except _NormalizationRequiredError:
        raise _make_unclosed_quote_error(path) from None


def estimate_delimited_bytes(path: Path) -> float:
    """Return the size in memory of the cells of the file at `path`."""
    ratio = _COMPRESSION_RATIO if _get_compression(path) else 1
    return path.stat().st_size * ratio * _EXPANSION_FACTOR


def _iterate_utf8_file(
    path: Path, original_path: Path, options: ReadOptions, is_batched: bool
) -> Iterator[CsvBatch]:
    """Read `path`, which is `original_path` or its normalized copy. Errors name the original."""
    is_copy = path != original_path
    sample = _read_header_sample(path)
    if sample.count("\0") > len(sample) // 4:  # UTF-16 without a byte-order mark
        raise _make_encoding_error(original_path, options)
    file_parameters = {
        # DuckDB treats every path as a glob.
        "path": re.sub(r"[*?[]", r"[\g<0>]", str(path.absolute())),
        "compression": _get_compression(path) or "none",
    }
    with connect_for_reading(path.stat().st_size) as connection:
        sniffed_separator = _sniff_separator(connection, file_parameters, options)
        header = find_header(sample, sniffed_separator, options, original_path)
        parameters = file_parameters | {
            "skip": header.line_index,
            "separator": header.separator,
            "columns": {f"c{index}": "VARCHAR" for index in range(header.cell_count)},
            "parallel": not is_copy,
        }
        batch_rows = None
        if is_batched:
            line_bytes = len(sample) / max(sample.count("\n"), 1)
            batch_rows = get_batch_row_count(line_bytes + _CELL_OFFSET_BYTES * header.cell_count)

        def read_rows() -> Iterator[pa.Table]:
            batches = _query_cells(connection, parameters, batch_rows, original_path, options)
            return _strip_header_and_sentinel(batches, header, is_copy, original_path)

        batches = read_rows() if is_batched else list(read_rows())
        unused_indices = _find_unused_columns(batches, header)
        for index, cells in enumerate(read_rows() if is_batched else batches):
            table = _assign_column_names(cells, header, unused_indices, original_path)
            yield CsvBatch(table, header.separator, index == 0)


def _query_cells(
    connection: duckdb.DuckDBPyConnection,
    parameters: dict[str, Any],
    batch_rows: int | None,
    original_path: Path,
    options: ReadOptions,
) -> Iterator[pa.Table]:
    """Yield the result of `READ_SQL` in tables of `batch_rows` rows, or in one if that is None."""
    try:
        if batch_rows is None:
            yield connection.sql(READ_SQL, params=parameters).to_arrow_table(CHUNK_ROWS)
            return
        connection.execute("SET enable_external_file_cache = false")
        connection.execute(f"SET streaming_buffer_size = '{_STREAMING_BUFFER_SIZE}'")
        reader = connection.sql(READ_SQL, params=parameters).to_arrow_reader(batch_rows)
        is_empty = True
        for batch in reader:
            is_empty = False
            yield pa.Table.from_batches([batch])
        if is_empty:
            yield reader.schema.empty_table()
    except (duckdb.Error, OSError) as error:  # Arrow's reader reports DuckDB's errors as OSError
        raise _translate_duckdb_error(str(error), original_path, options) from None


def _strip_header_and_sentinel(
    batches: Iterable[pa.Table], header: CsvHeader, has_sentinel: bool, path: Path
) -> Iterator[pa.Table]:
    for index, (batch, is_last) in enumerate(mark_last_item(batches)):
        cells = batch
        if has_sentinel and is_last:
            if cells.column(0)[-1:].to_pylist() != [END_OF_FILE_SENTINEL]:
                raise _make_unclosed_quote_error(path)
            cells = cells[:-1]
        if index == 0:
            _validate_header_row(cells, header, path)
            cells = cells[1:]
        yield cells


def _read_header_sample(path: Path) -> str:
    with _open_text(path, encoding=None) as stream:
        sample = stream.read(HEADER_SAMPLE_CHARACTERS) + stream.readline()
    return sample.removesuffix(f"{END_OF_FILE_SENTINEL}\n")


def _sniff_separator(
    connection: duckdb.DuckDBPyConnection, file_parameters: dict[str, str], options: ReadOptions
) -> str:
    if options.separator is None:
        with suppress(duckdb.Error):  # reading the file reports the cause and the line
            parameters = {**file_parameters, "skip": options.skip or 0}
            return str(connection.sql(SNIFF_SQL, params=parameters).fetchall()[0][0])
    return ","


def _validate_header_row(cells: pa.Table, header: CsvHeader, path: Path) -> None:
    """Check that the first row that DuckDB read is `header`, ignoring whitespace."""
    first_row = [column[0].as_py() or "" for column in cells.columns] if len(cells) else []
    actual_words = [name.split() for name in first_row[: len(header.names)]]
    expected_words = [name.split() for name in header.names]
    if actual_words != expected_words:
        raise DataError(f"{path}: the header cannot be read. Check its quotes, and `skip`.")


def _find_unused_columns(batches: Iterable[pa.Table], header: CsvHeader) -> set[int]:
    """Return the indices of the columns within `header` that have neither a name nor a value."""
    indices = {index for index, name in enumerate(header.names) if not name}
    iterator = iter(batches)
    while indices and (cells := next(iterator, None)) is not None:
        indices = {index for index in indices if not any_true(_mark_values(cells.column(index)))}
    return indices


def _assign_column_names(
    cells: pa.Table, header: CsvHeader, unused_indices: Collection[int], path: Path
) -> pa.Table:
    """Name the columns of `cells`, and drop `unused_indices` and the empty ones past the last."""
    for column in cells.columns[len(header.names) :]:
        has_value = _mark_values(column)
        if any_true(has_value):
            value = get_first_match(column, has_value)
            raise _make_long_row_error(path, f'a row has "{value}" past its last column')
    indices = [index for index in range(len(header.names)) if index not in unused_indices]
    return cells.select(indices).rename_columns([header.names[index] for index in indices])


def _mark_values(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.not_equal(pc.utf8_trim_whitespace(cells), "")


def _get_compression(path: Path) -> str | None:
    return COMPRESSION_BY_SUFFIX.get(path.suffix.lower())


def _open_text(path: Path, encoding: str | None) -> io.TextIOWrapper:
    stream = pa.input_stream(path, compression=_get_compression(path))
    return io.TextIOWrapper(stream, encoding=encoding or "utf-8-sig")


@contextmanager
def _verify_compression(path: Path) -> Iterator[None]:
    """Raise OSError on exit if `path` is truncated or fails its checksum. DuckDB ignores both."""
    compression = _get_compression(path)
    if compression is None:
        yield
        return

    def decompress_file() -> None:
        with pa.input_stream(path, compression=compression) as stream:
            while stream.read_buffer(_DECOMPRESSION_BUFFER_BYTES).size:
                pass

    with ThreadPoolExecutor(1) as pool:
        verification = pool.submit(decompress_file)
        try:
            yield
        finally:
            verification.result()


@contextmanager
def _create_normalized_copy(
    path: Path, encoding: str | None, parent_directory: Path | None
) -> Iterator[Path]:
    """Yield a copy of `path` in UTF-8 with uniform line endings.

    DuckDB itself supports only three encodings.
    """
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        copy_path = Path(directory, "table.csv")
        with _open_text(path, encoding) as source, copy_path.open("w", encoding="utf-8") as target:
            shutil.copyfileobj(source, target)
            target.write(f"\n{END_OF_FILE_SENTINEL}\n")
        yield copy_path


def _translate_duckdb_error(message: str, path: Path, options: ReadOptions) -> Exception:
    if message.startswith("IO Error"):  # DuckDB reports the errno's message without the errno
        for code in errno.errorcode:
            if message.rstrip().endswith(f": {os.strerror(code)}"):
                return OSError(code, os.strerror(code), str(path))
    line_match = re.search(r"Error on Line: (\d+)", message)
    location = f"line {line_match[1]}" if line_match else "a row"
    if "Invalid unicode" in message:
        return _make_encoding_error(path, options)
    if "invalid state" in message or "quoted new lines" in message:
        return _NormalizationRequiredError()
    if "Maximum line size" in message:
        return DataError(
            f"{path}: {location} is longer than 2 MB, or has a quote that is not closed."
        )
    if "Expected Number of Columns" in message:
        return _make_long_row_error(path, f"{location} has more values than the header has names")
    if "unterminated quote" in message:
        return _make_unclosed_quote_error(path, location)
    reason = message.split("Possible")[0].strip()  # without DuckDB's list of possible fixes
    return DataError(f"{path} cannot be read as CSV: {reason[:300]}")


def _make_long_row_error(path: Path, reason: str) -> DataError:
    return DataError(
        f"{path}: {reason}. Quote values that contain the separator. If the header was detected "
        "incorrectly, set `separator`, or `skip` to the number of lines above it."
    )


def _make_unclosed_quote_error(path: Path, location: str = "a row") -> DataError:
    return DataError(
        f"{path}: {location} has a quote that is not closed where its value ends. Inside a quoted "
        'value, a quote is written twice ("").'
    )


def _make_encoding_error(path: Path, options: ReadOptions) -> DataError:
    return DataError(
        f"{path} is not {options.encoding or 'UTF-8'} text. Set `encoding` to the file's "
        "encoding, such as cp1252 or utf-16."
    )
