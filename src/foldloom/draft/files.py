"""Read the tables in a directory as a run would read them."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from foldloom.draft.dates import infer_digit_date_options
from foldloom.draft.names import make_unique_name, tokenize_name
from foldloom.errors import DataError, Mistake, UsageError
from foldloom.readers.column_names import has_id_name
from foldloom.readers.excel import WORKBOOK_SUFFIXES, list_nonempty_sheets
from foldloom.readers.read import read_table
from foldloom.readers.source_files import UNSUPPORTED_SUFFIXES
from foldloom.spec.read_options import ReadOptions
from foldloom.tables.join_keys import find_duplicate_row
from foldloom.utils.arrow_columns import is_text

_TABLE_SUFFIX = re.compile(
    r"\.(csv|tsv|txt)(\.gz|\.zst)?$|\.(parquet|pq|xls[xmb]?|ods)$", re.IGNORECASE
)
_UNIQUENESS_PRECHECK_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class TableFile:
    """Hold the data of one file, or of one sheet of a workbook."""

    name: str  # the table's name in the spec
    path: Path
    data: pa.Table
    read_options: dict[str, Any]

    @classmethod
    def read(
        cls, path: Path, used_names: Collection[str] = (), sheet: str | None = None
    ) -> "TableFile":
        """Read the file `path`, or its `sheet`, under a table name that is not in `used_names`."""
        name = make_unique_name(
            sheet or _TABLE_SUFFIX.sub("", path.name), [*used_names, "train", "test"]
        )
        options: dict[str, Any] = {"sheet": sheet} if sheet else {}
        data = read_table([path], ReadOptions(**options), name)
        if date_options := infer_digit_date_options(data):
            options |= date_options
            data = read_table([path], ReadOptions(**options), name)
        return cls(name, path, data, options)

    @property
    def columns(self) -> list[str]:
        """The column names."""
        return list(self.data.column_names)

    @property
    def name_tokens(self) -> list[str]:
        """The lower-case words in the name of the sheet or file."""
        return tokenize_name(
            self.read_options.get("sheet") or _TABLE_SUFFIX.sub("", self.path.name)
        )

    @cached_property
    def primary_key(self) -> str | None:
        """The first unique column that has an id name or is the table's first column."""
        candidates = [name for name in self.columns if has_id_name(name) or name == self.columns[0]]
        return next(
            (name for name in candidates if self.can_link(name) and self.is_unique_key([name])),
            None,
        )

    def can_link(self, column: str) -> bool:
        """Return whether `column` has a type that suits a join key."""
        data_type = self.data[column].type
        # pandas writes an id column with nulls as floats.
        is_id = pa.types.is_floating(data_type) and has_id_name(column)
        return is_text(data_type) or pa.types.is_integer(data_type) or is_id

    def is_unique_key(self, columns: Sequence[str]) -> bool:
        """Return whether `columns` have no nulls and together identify each row."""
        key_table = self.data.select(list(columns))
        if any(values.null_count for values in key_table.columns):
            return False
        return all(
            find_duplicate_row(part.columns) is None
            for part in (key_table.slice(0, _UNIQUENESS_PRECHECK_ROWS), key_table)
        )

    def build_source_settings(self, spec_directory: Path) -> dict[str, Any]:
        """Return the table's path and read options for a spec in `spec_directory`."""
        path = Path(
            os.path.relpath(self.path.parent.resolve() / self.path.name, spec_directory)
        ).as_posix()
        return {"path": f"./{path}" if path.startswith("~") else path, **self.read_options}


def read_table_files(directory: Path) -> tuple[list[TableFile], dict[str, str]]:
    """Return the tables in `directory`, and the error of each unreadable file by file name."""
    if not directory.is_dir():
        raise UsageError(f"{directory} is not a directory.")
    files: list[TableFile] = []
    read_errors = {}
    for path in sorted(directory.iterdir()):
        is_table = _TABLE_SUFFIX.search(path.name) or path.suffix.lower() in UNSUPPORTED_SUFFIXES
        if path.name.startswith((".", "~$")) or not is_table:
            continue
        try:
            sheets = list_nonempty_sheets(path) if path.suffix.lower() in WORKBOOK_SUFFIXES else []
            sheet_options = sheets if len(sheets) > 1 else [None]
            for sheet in sheet_options:
                files.append(TableFile.read(path, [file.name for file in files], sheet))
        except Mistake as error:
            read_errors[path.name] = error.message.replace(str(path), path.name)
    if not files:
        raise DataError(
            " ".join(
                [f"{directory} has no CSV, TSV, Parquet or Excel table.", *read_errors.values()]
            )
        )
    return files, read_errors
