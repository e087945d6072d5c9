"""Write a table as Parquet or CSV."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from foldloom.errors import UsageError
from foldloom.utils.files import write_atomically

# A spreadsheet parses a cell that starts with =, +, - or @ (in any width) as a formula.
# After any but =, it runs something only if an operator, a call, a reference or a DDE link follows,
# so an identifier such as -a9Qx or @alice is written as it is.
_OPERATOR = r"""[(|!\[{&"'*/\\^<>=+$\x{FF08}]"""
_FORMULA = r"(?s)^[\s\pZ]*([=\x{FF1D}]|[-+@\x{FF0B}\x{FF0D}\x{FF20}].*" + _OPERATOR + ")"
# These have such a character, but are not formulas.
_HARMLESS_PATTERNS = (
    r"[-+][\d.]+[eE]\+\d+",  # a number with an exponent
    r"\+\d[\d ().-]*",  # a telephone number
    r"\+[A-Za-z0-9+/]{10,}={0,2}",  # base64
)
_HARMLESS = f"^({'|'.join(_HARMLESS_PATTERNS)})$"


def check_output_suffix(path: Path | str) -> None:
    """Raise a `UsageError` unless the suffix of `path` is .parquet or .csv."""
    if Path(path).suffix.lower() not in (".parquet", ".csv"):
        raise UsageError(f'cannot tell the format of "{path}": end its name with .parquet or .csv.')


def write_table(table: pa.Table, path: Path) -> None:
    """Write `table` atomically to `path`, whose suffix selects Parquet or CSV."""
    check_output_suffix(path)
    with write_atomically(path) as temporary_path:
        if path.suffix.lower() == ".parquet":
            pq.write_table(table, temporary_path)
        else:
            _write_csv(table, temporary_path)


def _write_csv(table: pa.Table, path: Path) -> None:
    from pyarrow import csv

    names = _escape_formulas(pa.array(table.column_names))
    columns = [_escape_formulas(column) for column in table.columns]
    is_header_plain = not pc.any(pc.match_substring_regex(names, r'[",\r\n]')).as_py()
    options = csv.WriteOptions(quoting_header="none" if is_header_plain else "needed")
    csv.write_csv(pa.table(columns, names.to_pylist()), path, options)


def _escape_formulas(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Prefix `'` to each text value that a spreadsheet would run. Other types are unchanged."""
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if values.type not in (pa.string(), pa.large_string(), pa.string_view()):
        return values
    text = values.cast(pa.string())
    is_formula = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(is_formula).as_py():
        return text
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(text, _HARMLESS))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
