"""Rejects join keys whose two sides format or round their ids differently."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.errors import DataError
from foldloom.readers.code_parsing import canonicalize_codes, has_numeric_collisions
from foldloom.readers.parsing_utils import all_true, any_true, get_first_match, match_full_pattern
from foldloom.readers.rounded_ids import (
    EXPORT_AS_TEXT_HINT,
    ROUNDED_ID_PATTERN,
    SPREADSHEET_DIGITS,
    get_long_ids,
)
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import ArrowColumn, as_text, decode_dictionary, is_number, is_text

_MAX_COLLECTED_KEYS = 1_000_000


@dataclass(frozen=True)
class JoinSide:
    """Holds the names and the values of one table's join columns."""

    table_name: str
    columns: Sequence[str]
    values: Sequence[ArrowColumn]


class SourceKeyCollector:
    """Collects the distinct values of each join column of a table that is read in batches.

    Attributes:
        is_matched: Whether any row had a match, as one element. Empty if there was no row.
    """

    def __init__(self) -> None:
        self._source: JoinSide | None = None
        self.is_matched: Array = np.zeros(0, bool)

    def add_batch(self, source: JoinSide, is_matched: Array) -> None:
        """Add the keys `source` of the next rows, and whether each `is_matched`."""
        columns = [decode_dictionary(pc.unique(values)) for values in source.values]
        if self._source:
            pairs = zip(self._source.values, columns, strict=True)
            columns = [pc.unique(pa.chunked_array(pair)) for pair in pairs]
        self._source = replace(source, values=columns)
        if len(is_matched):
            self.is_matched = np.array([self.is_matched.any() or is_matched.any()])

    @property
    def is_full(self) -> bool:
        """Return whether a column has so many values that they should be removed."""
        return self._source is not None and max(map(len, self._source.values)) > _MAX_COLLECTED_KEYS

    def pop_keys(self) -> JoinSide:
        """Remove and return the values. Each column starts with that of the table's first row."""
        source = self._source
        assert source is not None
        self._source = replace(source, values=[values[:1] for values in source.values])
        return source


@dataclass(frozen=True)
class _Column:
    table: str
    name: str
    values: ArrowColumn  # distinct, if they are text

    def __str__(self) -> str:
        return f'column "{self.name}" of table "{self.table}"'


def validate_join_keys(source: JoinSide, target: JoinSide, *, has_all_targets: bool) -> None:
    """Raise a `DataError` if rows of `source` would join the wrong rows of `target`, or none.

    Without `has_all_targets`, as in a batch, a source id may belong to an absent target row.
    """
    for source_column, target_column in zip(
        _get_columns(source), _get_columns(target), strict=True
    ):
        for left, right in ((source_column, target_column), (target_column, source_column)):
            _reject_rounded_ids(left, right)
            if is_number(left.values.type) and is_text(right.values.type):
                _reject_ambiguous_numbers(left, right)
        if (
            has_all_targets
            and is_text(source_column.values.type)
            and is_text(target_column.values.type)
        ):
            _reject_different_padding(source_column, target_column)


def _get_columns(side: JoinSide) -> list[_Column]:
    return [
        _Column(
            side.table_name,
            name,
            decode_dictionary(pc.unique(values)) if is_text(values.type) else values,
        )
        for name, values in zip(side.columns, side.values, strict=True)
    ]


def _reject_ambiguous_numbers(numbers: _Column, codes: _Column) -> None:
    if not has_numeric_collisions(codes.values):
        return
    canonical = canonicalize_codes(codes.values)
    counts = pc.value_counts(canonical.drop_null())
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    for number in repeated.filter(pc.is_in(repeated, as_text(pc.unique(numbers.values)))):
        variants = codes.values.filter(pc.equal(canonical, number))
        if has_numeric_collisions(variants):
            raise DataError(
                f"{numbers} has the number {number.as_py()}, which matches both "
                f'"{variants[0]}" and "{variants[1]}" in {codes}. Declare both columns under '
                "`types`: as text if these are different ids, or as numbers if they are one.",
                token=numbers.name,
            )


def _reject_different_padding(source_column: _Column, target_column: _Column) -> None:
    digits = r"\d+(?:\.0)?"
    unmatched = source_column.values.filter(
        pc.invert(pc.is_in(source_column.values, target_column.values))
    )
    unmatched = unmatched.filter(match_full_pattern(unmatched, digits))
    if not len(unmatched):
        return
    targets = target_column.values.filter(match_full_pattern(target_column.values, digits))
    canonical = canonicalize_codes(targets)
    if len(canonical.unique()) < len(canonical):  # padding distinguishes the targets
        return
    equivalents = targets.take(pc.index_in(canonicalize_codes(unmatched), canonical))
    has_equivalent = equivalents.is_valid()
    if any_true(has_equivalent):
        raise DataError(
            f'{source_column} has "{get_first_match(unmatched, has_equivalent)}", which '
            f'{target_column} spells "{get_first_match(equivalents, has_equivalent)}". If they are '
            "the same id, use one format or declare both columns as integer under `types`. "
            "Otherwise remove the unmatched rows with `where`.",
            token=source_column.name,
        )


def _reject_rounded_ids(rounded: _Column, exact: _Column) -> None:
    rounded_ids = get_long_ids(rounded.values)
    if not len(rounded_ids) or not all_true(match_full_pattern(rounded_ids, ROUNDED_ID_PATTERN)):
        return
    exact_ids = get_long_ids(exact.values)
    prefixes = pc.utf8_slice_codeunits(exact_ids, 0, SPREADSHEET_DIGITS)
    if len(prefixes.unique()) < len(prefixes):  # in dense ids, a shared prefix is no evidence
        return
    unmatched = rounded_ids.filter(pc.invert(pc.is_in(rounded_ids, exact_ids)))
    indices = pc.index_in(pc.utf8_slice_codeunits(unmatched, 0, SPREADSHEET_DIGITS), prefixes)
    is_rounded = indices.is_valid()
    if any_true(is_rounded):
        raise DataError(
            f'{rounded} has "{get_first_match(unmatched, is_rounded)}" where {exact} has '
            f'"{get_first_match(exact_ids.take(indices), is_rounded)}": a spreadsheet rounded it '
            f"to {SPREADSHEET_DIGITS} digits. {EXPORT_AS_TEXT_HINT}",
            token=rounded.name,
        )
