"""Detect the header row and the separator from the first lines of a delimited file."""

import csv
import io
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from foldloom.errors import DataError
from foldloom.spec.read_options import ReadOptions

CANDIDATE_SEPARATORS = ",;\t|"
HEADER_SAMPLE_ROWS = 200
NUMERIC_CELL_PATTERN = re.compile(r"[-+]?[\d.,:/ -]+")
DECIMAL_COMMA_PATTERN = re.compile(r"[-+]?[\d.]+(,\d+)?")


@dataclass(frozen=True)
class CsvHeader:
    """Describe the header row of a delimited file."""

    names: list[str]
    separator: str
    line_index: int
    cell_count: int  # includes the empty cells that trailing separators leave
    has_uniform_rows: bool = False  # every sampled row has as many cells as the header


@dataclass(frozen=True)
class _Row:
    line_index: int
    cell_count: int
    cells: list[str]  # without trailing empty cells

    @property
    def nonempty_count(self) -> int:
        return len(self.cells) - self.cells.count("")


def find_header(sample: str, sniffed_separator: str, options: ReadOptions, path: Path) -> CsvHeader:
    """Return the header of the file at `path`, whose text starts with `sample`.

    DuckDB prefers the separator that gives the most cells, even the comma in `1,5;2,5`, so its
    `sniffed_separator` is used only if the header agrees with it. `options.separator` and
    `options.skip` override the detection.
    """
    rows_by_separator = {}
    for separator in options.separator or dict.fromkeys([sniffed_separator, *CANDIDATE_SEPARATORS]):
        if rows := _split_rows(sample, separator, options.skip or 0):
            rows_by_separator[separator] = rows
    if not rows_by_separator:
        hint = f" below line {options.skip}; check `skip`" if options.skip else ""
        raise DataError(f"{path} is empty: it has no header{hint}.")

    headers = []
    for separator, rows in rows_by_separator.items():
        if header := _detect_header(rows, separator, may_have_title=options.skip is None):
            headers.append(header)
    if headers:
        # If two separators fit exactly, the commas are inside values: "a;b, EUR" over "1;2,5".
        return min(
            (header for header in headers if header.has_uniform_rows),
            key=lambda header: (header.line_index, header.separator == ","),
            default=headers[0],
        )

    separator = options.separator or _select_fallback_separator(rows_by_separator)
    first_row = rows_by_separator[separator][0]
    # Rows that are longer than this header are reported when the file is read.
    return CsvHeader(first_row.cells, separator, first_row.line_index, first_row.cell_count)


def _select_fallback_separator(rows_by_separator: dict[str, list[_Row]]) -> str:
    """Return the separator of a file that has one column, or whose header fits no separator."""
    comma_rows = rows_by_separator.get(",", [])
    has_one_name = all(rows[0].cell_count == 1 for rows in rows_by_separator.values())
    has_only_numbers = all(
        DECIMAL_COMMA_PATTERN.fullmatch(",".join(row.cells)) for row in comma_rows[1:]
    )
    if has_one_name and has_only_numbers and ";" in rows_by_separator:
        return ";"
    for separator, rows in rows_by_separator.items():
        if rows[0].cell_count > 1 or _is_mostly_split(rows):
            return separator
    return "," if comma_rows else next(iter(rows_by_separator))


def _is_mostly_split(rows: list[_Row]) -> bool:
    """Return whether at least half of `rows` have several cells."""
    split_count = sum(row.cell_count > 1 for row in rows)
    return split_count >= len(rows) / 2


def _split_rows(sample: str, separator: str, skip_count: int) -> list[_Row]:
    """Return the nonempty rows of `sample` after its first `skip_count` rows."""
    reader = csv.reader(io.StringIO(sample), delimiter=separator, skipinitialspace=separator != " ")
    records = islice(enumerate(reader), skip_count, skip_count + HEADER_SAMPLE_ROWS)
    rows = []
    with suppress(csv.Error):  # a field exceeds csv.field_size_limit; the earlier rows suffice
        for line_index, record in records:
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(_Row(line_index, len(record), cells))
    return rows


def _detect_header(rows: list[_Row], separator: str, may_have_title: bool) -> CsvHeader | None:
    """Return the header, or None unless `separator` splits `rows` into several columns."""
    if _starts_with_header(rows):
        header_index: int | None = 0
    else:
        header_index = _find_header_below_title(rows) if may_have_title else None
    if header_index is None:
        return None
    header, *body = rows[header_index:]
    if not _is_mostly_split(body) or (header_index > 0 and not body):
        return None
    return CsvHeader(
        header.cells,
        separator,
        header.line_index,
        cell_count=max(row.cell_count for row in (header, *body)),
        has_uniform_rows=all(row.cell_count == header.cell_count for row in body),
    )


def _starts_with_header(rows: list[_Row]) -> bool:
    first_row, *body = rows
    is_mostly_named = first_row.nonempty_count > max(1, len(first_row.cells) / 2)
    is_index_and_one_column = first_row.cells[:-1] == [""]
    covered_count = sum(len(row.cells) <= len(first_row.cells) for row in body)
    return (is_mostly_named or is_index_and_one_column) and covered_count >= len(body) / 2


def _find_header_below_title(rows: list[_Row]) -> int | None:
    """Return the index of the header that follows title rows, which fill few cells.

    The conditions are strict, because a false match would drop rows of data.
    """
    column_count = max(len(row.cells) for row in rows)
    max_title_cells = max(1, column_count // 2)
    header_index = next(
        (index for index, row in enumerate(rows) if row.nonempty_count > max_title_cells), 0
    )
    names = rows[header_index].cells
    if header_index == 0 or len(names) < column_count or not all(names[1:]):
        return None
    for name in names:
        if NUMERIC_CELL_PATTERN.fullmatch(name) or set(name) & set(CANDIDATE_SEPARATORS):
            return None
    for title_row in rows[:header_index]:
        if len(title_row.cells) > 1 and NUMERIC_CELL_PATTERN.fullmatch(title_row.cells[0]):
            return None
    return header_index
