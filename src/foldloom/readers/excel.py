"""Read one sheet of a workbook into a table of strings, by the same rules as a CSV file."""

import csv
import io
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa

from foldloom.errors import DataError, suggest_name
from foldloom.readers.column_names import match_column
from foldloom.readers.csv import read_delimited_file
from foldloom.readers.memory_limits import require_memory
from foldloom.readers.types import format_float
from foldloom.spec.read_options import ReadOptions

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_WORKING_BYTES_PER_CELL = 120
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"\D{0,6}[1-9]\d{0,2}[.,]\d{3}\D{0,6}")


def list_nonempty_sheets(path: Path) -> list[str]:
    """Return the names of the visible, nonempty sheets of the workbook at `path`."""
    with _open_workbook(path) as workbook:
        return _get_nonempty_sheet_names(workbook)


def read_sheet(path: Path, options: ReadOptions) -> tuple[pa.Table, bool]:
    """Read the sheet `options.sheet` of the workbook at `path`.

    Return its cells as strings, and whether every value such as 1.234 was a number cell.
    """
    with _open_workbook(path) as workbook, tempfile.TemporaryDirectory() as directory:
        sheet = _load_sheet(workbook, _select_sheet_name(workbook, options.sheet, path))
        require_memory(
            sheet.height * sheet.width * _WORKING_BYTES_PER_CELL,
            f"{path}: a sheet of {sheet.height:,} rows and {sheet.width:,} columns",
            "Save it as CSV or Parquet, which are read in batches",
        )
        # Leading empty rows stay, so that `skip` matches the row numbers in the spreadsheet.
        rows = sheet.to_python(skip_empty_area=False)
        csv_path = Path(directory, "sheet.csv")
        with csv_path.open("w", encoding="utf-8", newline="") as stream:
            writer = csv.writer(stream)
            for row in rows:
                writer.writerow([_format_cell(cell, options) for cell in row])
        text_cells = {cell for row in rows for cell in row if isinstance(cell, str)}
        has_typed_numbers = not any(map(_AMBIGUOUS_NUMBER_PATTERN.fullmatch, text_cells))
        try:
            table, _ = read_delimited_file(csv_path, options.replace(separator=",", encoding=None))
        except DataError as error:
            raise DataError(error.message.replace(str(csv_path), str(path))) from None
        return table, has_typed_numbers


@contextmanager
def _open_workbook(path: Path) -> Iterator[Any]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        # The bytes are read here, because calamine would discard the errno of an OSError.
        yield CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
    except CalamineError as error:
        raise DataError(f"{path} cannot be read as a workbook: {error}") from None


def _load_sheet(workbook: Any, name: str) -> Any:
    return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _get_nonempty_sheet_names(workbook: Any) -> list[str]:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    visible_names = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    if len(visible_names) == 1:  # checking a sheet's height loads the whole sheet
        return visible_names
    nonempty_names = [name for name in visible_names if _load_sheet(workbook, name).height]
    return nonempty_names or visible_names[:1]


def _select_sheet_name(workbook: Any, requested_name: str | None, path: Path) -> str:
    """Return the sheet that matches `requested_name`, or else the only nonempty one.

    The fallback lets a workbook for inference name its sheet differently from training.
    """
    if requested_name:
        matching_name = match_column(requested_name, workbook.sheet_names)
        if matching_name:
            return matching_name
    nonempty_names = _get_nonempty_sheet_names(workbook)
    if len(nonempty_names) == 1:
        return nonempty_names[0]
    if requested_name:
        hint = suggest_name(requested_name, workbook.sheet_names)
        raise DataError(f'{path} has no sheet "{requested_name}". {hint}', token=requested_name)
    raise DataError(f"{path} has the sheets {', '.join(workbook.sheet_names)}. Set `sheet` to one.")


def _format_cell(cell: Any, options: ReadOptions) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        text = format_float(cell)
        has_decimal_comma = options.decimal == "," or options.thousands == "."
        return text.replace(".", ",") if has_decimal_comma else text
    if isinstance(cell, datetime):
        return cell.isoformat(" ")
    return str(cell)
