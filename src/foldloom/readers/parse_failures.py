"""Distinguish a text column from a numeric or date column with a few unparsable values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from foldloom.readers.parsing_utils import ValueParseError, any_match

# Among integers, these indicate a column of codes: R for retired, C536379, 12B, 3+.
ALPHANUMERIC_CODE_PATTERN = r"[A-Z]|[A-Z]+-?\d+[A-Z]*|\d+(?:[A-Z]+|\+)"
MAX_UNPARSED_FRACTION = 0.02
_MAX_PLACEHOLDER_COUNT = 3
_MAX_CODE_COUNT = 20

ParsedType: TypeAlias = Literal["numbers", "dates"]


@dataclass(frozen=True)
class ParseCounts:
    """Describe which values of a column, or of some of its rows, were parsed as one type."""

    is_plausible: bool  # whether the column could have the type if all its values were parsed
    is_integer: bool
    has_alphanumeric_codes: bool
    parsed_value_count: int
    parsed_row_count: int
    unparsed_row_count: int
    parsed_examples: tuple[object, ...]  # the first distinct values
    unparsed_examples: tuple[str, ...]

    @classmethod
    def measure(
        cls, values: pa.Array, parsed: pa.Array, row_counts: pa.Array, is_plausible: bool
    ) -> "ParseCounts":
        """Count the results of parsing `values`.

        Args:
            values: The distinct strings of the column.
            parsed: The result for each of `values`, or null where parsing failed.
            row_counts: The number of rows that hold each of `values`.
            is_plausible: The value of that attribute.
        """
        is_unparsed = pc.and_(values.is_valid(), parsed.is_null())
        unparsed_values = values.filter(is_unparsed).unique()
        parsed_examples = parsed.drop_null().unique()[: _MAX_CODE_COUNT + 1]
        is_integer = parsed.type == pa.int64()
        has_codes = is_integer and any_match(unparsed_values, ALPHANUMERIC_CODE_PATTERN)
        return cls(
            is_plausible=is_plausible,
            is_integer=is_integer,
            has_alphanumeric_codes=has_codes,
            parsed_value_count=len(parsed) - parsed.null_count,
            parsed_row_count=pc.sum(row_counts.filter(parsed.is_valid()), min_count=0).as_py(),
            unparsed_row_count=pc.sum(row_counts.filter(is_unparsed), min_count=0).as_py(),
            parsed_examples=tuple(parsed_examples.cast(pa.string()).to_pylist()),
            unparsed_examples=tuple(unparsed_values[: _MAX_PLACEHOLDER_COUNT + 1].to_pylist()),
        )

    def merge(self, later: "ParseCounts") -> "ParseCounts":
        """Return the counts of these rows and the `later` rows together."""
        parsed_examples = tuple(dict.fromkeys(self.parsed_examples + later.parsed_examples))
        unparsed_examples = tuple(dict.fromkeys(self.unparsed_examples + later.unparsed_examples))
        return ParseCounts(
            is_plausible=self.is_plausible and later.is_plausible,
            is_integer=self.is_integer and later.is_integer,
            has_alphanumeric_codes=self.has_alphanumeric_codes or later.has_alphanumeric_codes,
            parsed_value_count=self.parsed_value_count + later.parsed_value_count,
            parsed_row_count=self.parsed_row_count + later.parsed_row_count,
            unparsed_row_count=self.unparsed_row_count + later.unparsed_row_count,
            parsed_examples=parsed_examples[: _MAX_CODE_COUNT + 1],
            unparsed_examples=unparsed_examples[: _MAX_PLACEHOLDER_COUNT + 1],
        )


def validate_parse_failures(counts_by_type: Mapping[ParsedType, ParseCounts]) -> None:
    """Raise `ValueParseError` if only a few unparsable values make a column text.

    `counts_by_type` has each type that some values have. The most frequent one is checked, and of
    two that are equally frequent the first.
    """
    if not counts_by_type:
        return
    parsed_type, counts = max(counts_by_type.items(), key=lambda item: item[1].parsed_value_count)
    parsed_count, unparsed_count = counts.parsed_row_count, counts.unparsed_row_count
    has_codes = counts.is_integer and counts.has_alphanumeric_codes
    if not counts.is_plausible or has_codes or not unparsed_count:
        return
    is_single_row = unparsed_count == 1 and parsed_count > 1
    is_rare = is_single_row or unparsed_count <= MAX_UNPARSED_FRACTION * parsed_count
    # A placeholder such as "?" may fill much of a column that has too many values to be codes.
    is_placeholder = len(counts.unparsed_examples) <= _MAX_PLACEHOLDER_COUNT and (
        len(counts.parsed_examples) > _MAX_CODE_COUNT
        or (not counts.is_integer and parsed_count > unparsed_count)
    )
    if is_rare or is_placeholder:
        raise ValueParseError(
            counts.unparsed_examples[0],
            f"but {parsed_count:,} of its {parsed_count + unparsed_count:,} values are "
            f"{parsed_type}. If the value means missing, list it under `missing`. If the "
            "column is text, declare it under `types`.",
        )
