"""Infer foreign keys from the names and values of columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from foldloom.draft.files import TableFile
from foldloom.draft.names import tokenize_name
from foldloom.draft.task_inference import PredictionProblem
from foldloom.readers.column_names import has_id_name, match_column
from foldloom.tables.join_keys import factorize_join_keys
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import is_text

# A lookup must reach one of these.
_MIN_LOOKUP_MATCH_FRACTION = 0.5
_MIN_LOOKUP_COVERAGE_FRACTION = 0.5
# A link that is matched by values alone must reach both of these.
_MIN_UNNAMED_MATCH_FRACTION = 0.9
_MIN_UNNAMED_COVERAGE_FRACTION = 0.3


@dataclass(frozen=True)
class ForeignKey:
    """Describe an inferred foreign key and the evidence for it."""

    columns: dict[str, str]  # source column -> target column
    match_fraction: float  # of the source rows, those that match a target row
    coverage_fraction: float  # of the target rows, those that are referenced
    is_matched_by_name: bool = True

    def describe_evidence(self, other: str) -> str:
        """Return the evidence as text, calling the target table `other`."""
        method = "name" if self.is_matched_by_name else "values alone"
        return (
            f"by {method}; {_format_percentage(self.match_fraction)} of rows match, reaching "
            f"{_format_percentage(self.coverage_fraction)} of {other}"
        )


def infer_main_table_link(
    file: TableFile, problem: PredictionProblem, files: Sequence[TableFile]
) -> ForeignKey | None:
    """Return the foreign key from `file` to the main table of `problem`, or None.

    Columns whose names refer to another of `files` are not matched by their values.
    """
    train = problem.train
    linkable = [
        name for name in problem.columns if train.can_link(name) and name != problem.cutoff_column
    ]
    key = [name for name in problem.key if name in linkable]
    column_pairs = _pair_columns_by_name(file, train, key)
    foreign_key = (
        measure_foreign_key(file, column_pairs, train, problem.test) if column_pairs else None
    )
    if foreign_key:
        return foreign_key
    for name in linkable:
        source_column = _find_column_by_name(file, train, name)
        if source_column and (has_id_name(name) or source_column == file.primary_key):
            foreign_key = measure_foreign_key(file, {source_column: name}, train, problem.test)
            if foreign_key:
                return foreign_key
    if len(key) != 1:
        return None
    # A bare "id" is often the table's surrogate key, so any other evidence comes first.
    bare_id = match_column("id", file.columns) if _is_bare_id(key[0]) else None
    for source_column in sorted(file.columns, key=lambda name: name == bare_id):
        if not file.can_link(source_column) or _belongs_to_other_table(
            file, source_column, files, train
        ):
            continue
        if source_column == bare_id:
            references_other_table = any(
                _belongs_to_other_table(file, name, files, train) for name in file.columns
            )
            if references_other_table and file.is_unique_key([source_column]):
                return None  # a surrogate key, as in a table of order items
            return measure_foreign_key(file, {source_column: key[0]}, train, problem.test)
        if _can_match_by_values(file, source_column, train, key[0]):
            foreign_key = measure_foreign_key(
                file, {source_column: key[0]}, train, problem.test, by_name=False
            )
            if (
                foreign_key
                and foreign_key.match_fraction >= _MIN_UNNAMED_MATCH_FRACTION
                and foreign_key.coverage_fraction >= _MIN_UNNAMED_COVERAGE_FRACTION
            ):
                return foreign_key
    return None


def infer_parent_link(file: TableFile, parent: TableFile) -> ForeignKey | None:
    """Return the foreign key from `file` to the primary key of `parent`, or None."""
    key = parent.primary_key
    source_column = _find_column_by_name(file, parent, key) if key else None
    return (
        measure_foreign_key(file, {source_column: key}, parent) if source_column and key else None
    )


def infer_lookup_key(file: TableFile, other: TableFile) -> ForeignKey | None:
    """Return the many-to-one join from `file` to `other`, or None.

    A table that matches the primary key of `file` is its child instead.
    """
    if other.primary_key:
        foreign_key = infer_parent_link(file, other)
    else:
        ids = [name for name in other.columns if has_id_name(name)]
        column_pairs = _pair_columns_by_name(file, other, ids)
        is_key = len(column_pairs) > 1 and other.is_unique_key(list(column_pairs.values()))
        foreign_key = measure_foreign_key(file, column_pairs, other) if is_key else None
    if foreign_key is None or file.primary_key in foreign_key.columns:
        return None
    if (
        foreign_key.match_fraction >= _MIN_LOOKUP_MATCH_FRACTION
        or foreign_key.coverage_fraction >= _MIN_LOOKUP_COVERAGE_FRACTION
    ):
        return foreign_key
    return None


def _pair_columns_by_name(
    file: TableFile, other: TableFile, columns: Sequence[str]
) -> dict[str, str]:
    """Map columns of `file` to the similarly named ones among the `columns` of `other`."""
    pairs = {}
    for name in columns:
        if source_column := _find_column_by_name(file, other, name):
            pairs[source_column] = name
    return pairs


def _find_column_by_name(file: TableFile, other: TableFile, column: str) -> str | None:
    variants = _get_name_variants(other, column)
    matches = [
        source_column
        for source_column in file.columns
        if file.can_link(source_column) and _get_name_variants(file, source_column) & variants
    ]
    return min(
        matches,
        key=lambda source_column: source_column.casefold() != column.casefold(),
        default=None,
    )


def _get_name_variants(file: TableFile, column: str) -> set[str]:
    """Return the names that other tables may use for `column`: customers.id is customer_id."""
    variants = set() if _is_bare_id(column) else {"".join(tokenize_name(column)) or column}
    if column != file.primary_key:
        return variants
    table = "".join(word for word in file.name_tokens if word not in ("train", "training", "dim"))
    forms = {table, table.removesuffix("s"), table.removesuffix("es"), table[:-3] + "y"}
    forms = forms if table.endswith("s") else {table}
    return variants | {form + suffix for form in forms if form for suffix in ("id", "key", "code")}


def _is_bare_id(column: str) -> bool:
    return tokenize_name(column) == ["id"]


def _belongs_to_other_table(
    file: TableFile, column: str, files: Sequence[TableFile], train: TableFile
) -> bool:
    """Return whether the name of `column` relates it to a table other than `train`."""
    return any(
        _get_name_variants(file, column) & _get_name_variants(other, target_column)
        for other in files
        if other not in (file, train)
        for target_column in other.columns
        if column == file.primary_key or target_column == other.primary_key
    )


def _can_match_by_values(file: TableFile, source_column: str, train: TableFile, key: str) -> bool:
    """Return whether overlapping values are evidence. Small integers overlap by chance."""
    values = train.data[key]
    if is_text(values.type):
        return is_text(file.data[source_column].type)
    if pc.min(values).as_py() > max(10 * len(values), 10_000):
        return True
    return _is_bare_id(key) and has_id_name(source_column) and source_column != file.primary_key


def measure_foreign_key(
    file: TableFile,
    columns: dict[str, str],
    other: TableFile,
    test: TableFile | None = None,
    by_name: bool = True,
) -> ForeignKey | None:
    """Return the foreign key `columns` with its statistics, or None if no row matches `other`.

    Rows that match `test` count towards the match fraction, but are not sufficient.
    """
    source_keys = file.data.select(list(columns)).columns

    def factorize_keys(table: TableFile) -> tuple[Array, Array]:
        target_keys = [table.data[match_column(name, table.columns)] for name in columns.values()]
        return factorize_join_keys(source_keys, target_keys)

    source_codes, target_codes = factorize_keys(other)
    is_matched = source_codes >= 0
    if not is_matched.any():
        return None
    coverage = np.isin(target_codes, source_codes[is_matched]).mean()
    if test is not None:
        is_matched |= factorize_keys(test)[0] >= 0
    return ForeignKey(columns, float(is_matched.mean()), float(coverage), by_name)


def _format_percentage(fraction: float) -> str:
    return f"{min(max(fraction, 0.01), 1 if fraction == 1 else 0.99):.0%}"
