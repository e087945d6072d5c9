"""Infer whether the mark in 1.234 or 1,234 is a decimal mark or a thousands separator."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from foldloom.readers.column_names import match_column
from foldloom.readers.column_schema import DecimalMark, NumberFormat, TableSchema
from foldloom.readers.parsing_utils import (
    ValueParseError,
    all_match,
    all_true,
    any_true,
    get_first_match,
    match_full_pattern,
)
from foldloom.readers.units import strip_units

SIGN_PATTERN = "[-+\u2212]?"
SPACE_CHARACTERS = " \u00a0\u202f\u2009"
APOSTROPHE_CHARACTERS = "'\u2019"
# A number whose value differs by a factor of 1,000 between locales.
AMBIGUOUS_NUMBER_PATTERN = rf"{SIGN_PATTERN}[1-9]\d{{0,2}}[.,]\d{{3}}"
OPPOSITE_MARK: dict[str, DecimalMark] = {".": ",", ",": "."}


def build_number_pattern(decimal_mark: str, thousands: str | None = None) -> str:
    """Return a regex for numbers with `decimal_mark` and the spec's `thousands` setting."""
    separators = get_thousands_separators(decimal_mark, thousands)
    integer_part = r"\d+"
    if separators:
        integer_part += rf"|[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+"
    if "," in separators:
        integer_part += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # lakhs and crores
    mark = re.escape(decimal_mark)
    finite_number = rf"(?:(?:{integer_part})(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?"
    return rf"{SIGN_PATTERN}(?:{finite_number}|(?i:inf|infinity))"


def get_thousands_separators(decimal_mark: str, thousands: str | None) -> str:
    """Return the characters that `thousands` allows, or if it is None all but `decimal_mark`."""
    if thousands is None:
        return OPPOSITE_MARK[decimal_mark] + SPACE_CHARACTERS + APOSTROPHE_CHARACTERS
    return {" ": SPACE_CHARACTERS, "'": APOSTROPHE_CHARACTERS}.get(thousands, thousands)


@dataclass
class DecimalMarkEvidence:
    """Hold what the rest of a table indicates about its decimal mark.

    Attributes:
        separators: The field separators of the table's files. None denotes a typed file.
        sample_columns: Returns the name and a sample of each string column. It is called only
            when a value is ambiguous.
        training_schema: The table's schema from training. Empty during training.
    """

    separators: set[str | None]
    sample_columns: Callable[[], Sequence[tuple[str, pa.Array]]]
    training_schema: TableSchema

    @cached_property
    def _observed_marks(self) -> list[tuple[str, DecimalMark]]:
        """Return the name and the mark of each column that is numeric with exactly one mark."""
        observed_marks = []
        for name, values in self.sample_columns():
            texts = strip_units(values).texts
            matching_marks = [
                mark
                for mark in OPPOSITE_MARK.values()
                if all_match(texts, build_number_pattern(mark))
            ]
            if len(matching_marks) == 1:
                observed_marks.append((name, matching_marks[0]))
        return observed_marks

    def is_only_observed_mark(self, mark: str) -> bool:
        """Return whether a column has `mark` as its decimal mark, and none has the other."""
        return {observed_mark for _, observed_mark in self._observed_marks} == {mark}

    def is_decimal_mark(self, mark: str) -> bool:
        """Return whether the separators and the other columns imply that `mark` is decimal."""
        if self.separators <= {",", None}:
            return mark == "."
        # Spreadsheets separate fields by semicolons in locales that have a decimal comma.
        is_default = mark == "." and not self._observed_marks and ";" not in self.separators
        return is_default or self.is_only_observed_mark(mark)

    def is_inconsistent_with_training(self, training_format: NumberFormat, mark: str) -> bool:
        """Return whether the table may use `mark` differently from `training_format`."""
        if ";" in self.separators:
            if training_format.decimal == "." and not training_format.is_semicolon_separated:
                return True
        elif training_format.decimal == "," and mark == "." and not training_format.is_grouped:
            return True
        for name, observed_mark in self._observed_marks:
            training_name = match_column(name, self.training_schema)
            if training_name:
                training_mark = self.training_schema[training_name].numbers.decimal
                if training_mark == OPPOSITE_MARK[observed_mark]:
                    return True
        return False


def infer_decimal_mark(
    values: pa.Array,
    matches_by_mark: dict[str, pa.Array],
    evidence: DecimalMarkEvidence,
    training_format: NumberFormat | None,
) -> DecimalMark | None:
    """Return the decimal mark of `values`, or None if it makes no difference.

    Args:
        values: The strings of one column, without units.
        matches_by_mark: For each mark, a mask of the `values` that are numbers with that mark.
        evidence: What the rest of the table indicates.
        training_format: The column's format in training. None during training.

    Raises:
        ValueParseError: If a value is ambiguous.
    """
    point_matches = matches_by_mark["."]
    comma_matches = matches_by_mark[","]
    if not point_matches.equals(comma_matches):
        mark: DecimalMark = "," if comma_matches.true_count > point_matches.true_count else "."
        if training_format is not None and training_format.decimal == OPPOSITE_MARK[mark]:
            _reject_training_notation(_select_ambiguous_values(values), training_format)
        return mark
    ambiguous_values = _select_ambiguous_values(values)
    # If other values are not numbers, the column is text and the ambiguity is irrelevant.
    if not len(ambiguous_values) or not all_true(point_matches):
        return None
    return _resolve_ambiguous_mark(ambiguous_values, evidence, training_format)


def _select_ambiguous_values(values: pa.Array) -> pa.Array:
    return values.filter(match_full_pattern(values, AMBIGUOUS_NUMBER_PATTERN))


def _resolve_ambiguous_mark(
    ambiguous_values: pa.Array, evidence: DecimalMarkEvidence, training_format: NumberFormat | None
) -> DecimalMark:
    """Return the decimal mark of a column whose own values do not determine it."""
    example = str(ambiguous_values[0].as_py())
    mark: DecimalMark = "." if "." in example else ","
    has_single_mark = all_true(pc.match_substring(ambiguous_values, mark))
    if training_format is None or training_format.decimal is None:
        if has_single_mark and evidence.is_decimal_mark(mark):
            return mark
    elif not evidence.is_inconsistent_with_training(training_format, mark):
        return training_format.decimal
    elif has_single_mark and evidence.is_only_observed_mark(mark):
        _reject_training_notation(ambiguous_values, training_format)
        return mark
    raise ValueParseError(
        example,
        f"which is either {example.replace(mark, '')} or a number with three decimals. "
        f'Set `thousands: "{mark}"` or `decimal: "{mark}"`.',
    )


def _reject_training_notation(ambiguous_values: pa.Array, training_format: NumberFormat) -> None:
    """Reject a value that is valid in `training_format` while its batch has the other mark."""
    training_mark = training_format.decimal
    assert training_mark is not None
    is_valid_in_training = pc.or_(
        pc.match_substring(ambiguous_values, training_mark), training_format.is_grouped
    )
    if any_true(is_valid_in_training):
        raise ValueParseError(
            get_first_match(ambiguous_values, is_valid_in_training),
            f'which is ambiguous: the decimal mark was "{training_mark}" in training, but other '
            f'values here have "{OPPOSITE_MARK[training_mark]}". Write the numbers as in training, '
            "or set `decimal`.",
        )
