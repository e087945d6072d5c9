"""Find the rows of a file that summarize its other rows: totals, subtotals and means.

A label such as "Total", or an empty id, makes a row a candidate. A row is reported only if its
numbers confirm it. `total_checks` has the arithmetic.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.readers.spilled_table import SourceColumn
from foldloom.readers.total_checks import FOOTER_ROWS, TotalChecker
from foldloom.utils.arrays import Array

_TOTAL_WORDS = (
    "(?:grand|sub|sous)?tota(?:l|ls|le|li|lt|al|ux)|sums?|summ[ae]|s[ou]ma|somm[ae]|overall"
    r"|\pL*gesamt\pL*|\pL*summe|\pL*ergebnis|celkem|\pL*součet|spolu|razem|ogółem|összesen|toplam"
    "|yhteensä|i alt|ukupno|jumlah|tổng|итого?|всего|всього|разом|σύνολο|المجموع|합계|소계|총계"
)
_TOTAL_LABEL_PATTERN = rf"(?i)(?:^|[^\pL\d_])(?:{_TOTAL_WORDS})(?:$|[^\pL\d_])|[合总總総小][計计]"
_MEAN_LABEL_PATTERN = (
    r"(?i)^(?:average|avg|mean|mittelwert|durchschnitt|moyenne|promedio|průměr)\PL?$"
)
_MAX_LABEL_BYTES = 80
# A longer file does not come from a spreadsheet, so only its footer is searched for candidates.
_MAX_SPREADSHEET_ROWS = 2**20
_MAX_ROWS_IN_NOTE = 5


@dataclass(frozen=True)
class TotalRows:
    """Describe the summary rows of one file.

    Attributes:
        row_indices: The sorted indices of the rows.
        labels: The first label, such as "Total", of each column in those rows.
        ordinary_label_columns: The columns in which other rows have such a label too.
    """

    row_indices: Array
    labels: list[str]
    ordinary_label_columns: list[str]


def find_total_label_columns(distinct_texts: Mapping[str, pa.Array]) -> list[str]:
    """Return the columns that may contain the label of a total or a mean.

    `distinct_texts` holds the distinct values of each text column. A column with more of them than
    a spreadsheet has rows is returned without a search.
    """
    searched_names = [
        name for name, texts in distinct_texts.items() if len(texts) <= _MAX_SPREADSHEET_ROWS
    ]
    if not searched_names:
        return list(distinct_texts)
    chunks = [distinct_texts[name].cast(pa.large_string()) for name in searched_names]
    # One search covers all columns, because compiling the pattern costs more than matching it.
    all_texts = pa.chunked_array(chunks, pa.large_string()).combine_chunks()
    is_label = _match_labels(all_texts, f"{_TOTAL_LABEL_PATTERN}|{_MEAN_LABEL_PATTERN}")
    label_indices = np.flatnonzero(is_label.to_numpy(zero_copy_only=False))
    chunk_ends = np.cumsum([len(chunk) for chunk in chunks])
    chunk_indices = np.unique(np.searchsorted(chunk_ends, label_indices, side="right"))
    labelled_names = {searched_names[index] for index in chunk_indices}
    unlabelled_names = set(searched_names) - labelled_names
    return [name for name in distinct_texts if name not in unlabelled_names]


def find_total_rows(
    table: pa.Table, id_columns: Collection[str], label_columns: Collection[str]
) -> TotalRows:
    """Return the summary rows of one file.

    Args:
        table: The rows of the file, with their types resolved. It may be a `SpilledTable`.
        id_columns: The columns that are never summed, and are empty or labelled in a total.
        label_columns: The text columns to search for labels.
    """
    row_count = len(table)
    search_start = 0 if row_count <= _MAX_SPREADSHEET_ROWS else row_count - FOOTER_ROWS
    labelled_rows = {}
    for name in label_columns:
        rows = _find_labelled_rows(table[name], search_start, _TOTAL_LABEL_PATTERN)
        if len(rows):
            labelled_rows[name] = rows
    key_columns = list(id_columns) or table.column_names[:1]
    keyless_rows = _find_null_rows(table.select(key_columns), search_start)
    candidate_groups = [*labelled_rows.values(), keyless_rows]
    id_label_groups = [rows for name, rows in labelled_rows.items() if name in id_columns]
    mean_candidates = _find_mean_candidates(table, label_columns)

    checker = TotalChecker(table.drop_columns(list(id_columns)))
    total_rows = _find_subtotals(checker, candidate_groups, id_label_groups)
    for row in _get_boundary_rows(row_count):
        # Membership in a large group is no evidence: its label is an ordinary category.
        is_candidate = any(len(group) <= FOOTER_ROWS and row in group for group in candidate_groups)
        excluded_rows = [*total_rows, *mean_candidates]
        if row not in total_rows and checker.is_grand_total(row, excluded_rows, is_candidate):
            total_rows = np.append(total_rows, row)
    mean_rows = [row for row in mean_candidates if checker.is_mean(row, total_rows)]
    summary_rows = np.union1d(total_rows, mean_rows).astype(int)

    labels = []
    ordinary_label_columns = []
    for name, rows in labelled_rows.items():
        is_summary = np.isin(rows, summary_rows)
        labels += [table[name].slice(int(row), 1)[0].as_py() for row in rows[is_summary][:1]]
        if not is_summary.all():
            ordinary_label_columns.append(name)
    return TotalRows(summary_rows, labels, ordinary_label_columns)


def format_total_rows_note(totals: TotalRows, location: str) -> str:
    """Return the note that tells the user that `totals` were dropped from `location`."""
    row_count = len(totals.row_indices)
    rows = ", ".join(str(index + 1) for index in totals.row_indices[:_MAX_ROWS_IN_NOTE])
    if row_count > _MAX_ROWS_IN_NOTE:
        rows += f" and {row_count - _MAX_ROWS_IN_NOTE:,} more"
    if totals.labels:
        rows += f' ("{totals.labels[0]}")'
    if row_count == 1:
        return f"Row {rows} of {location} is a total of other rows and is left out."
    return f"Rows {rows} of {location} are totals of other rows and are left out."


def _find_subtotals(
    checker: TotalChecker, candidate_groups: list[Array], id_label_groups: list[Array]
) -> Array:
    """Return the confirmed rows of all `candidate_groups` together, or else of the first group."""
    all_candidates = np.unique(np.concatenate(candidate_groups))
    for candidates in (all_candidates, *candidate_groups):
        # A sum of one term, which is just an equal row, is evidence only if the label is in an id
        # column or there are several subtotals.
        is_id_label = any(np.array_equal(candidates, group) for group in id_label_groups)
        min_term_count = 1 if is_id_label or len(candidates) > 2 else 2
        subtotals = checker.confirm_subtotals(candidates, min_term_count)
        if len(subtotals):
            return subtotals
    return np.empty(0, int)


def _get_boundary_rows(row_count: int) -> list[int]:
    """Return the rows that may hold a grand total: the footer, last row first, then row 0."""
    footer_rows = range(max(0, row_count - FOOTER_ROWS), row_count)
    first_rows = [0] if row_count > FOOTER_ROWS else []
    return [*reversed(footer_rows), *first_rows]


def _find_mean_candidates(table: pa.Table, label_columns: Collection[str]) -> Array:
    """Return the footer rows that have a label such as "Average"."""
    footer_start = max(0, len(table) - FOOTER_ROWS)
    rows: Array = np.empty(0, int)
    for name in label_columns:
        rows = np.union1d(rows, _find_labelled_rows(table[name], footer_start, _MEAN_LABEL_PATTERN))
    return rows


def _find_labelled_rows(column: SourceColumn, start: int, pattern: str) -> Array:
    """Return the rows from `start` on in which `column` contains the regex `pattern`."""
    column = column.slice(start)
    distinct = pc.unique(column)
    labels = distinct.filter(_match_labels(distinct, pattern))
    if not len(labels):
        return np.empty(0, int)
    return start + np.flatnonzero(pc.is_in(column, labels).to_numpy())


def _match_labels(texts: pa.Array, pattern: str) -> pa.Array:
    is_short = pc.less_equal(pc.binary_length(texts), _MAX_LABEL_BYTES)
    short_texts = pc.if_else(is_short, texts, "")
    return pc.match_substring_regex(short_texts, pattern).fill_null(False)


def _find_null_rows(table: pa.Table, start: int) -> Array:
    """Return the rows from `start` on in which every column of `table` is null."""
    columns = [table[name] for name in table.column_names]
    if not columns or not all(column.null_count for column in columns):
        return np.empty(0, int)
    null_masks = [column.slice(start).is_null().to_numpy() for column in columns]
    return start + np.flatnonzero(np.all(null_masks, axis=0))
