"""Infer the type of a column from all of its values, or convert it to an expected type."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.readers.code_parsing import (
    has_code_format,
    has_numeric_collisions,
    infer_code_format,
    is_outline_numbering,
)
from foldloom.readers.code_restoration import restore_codes
from foldloom.readers.column_names import has_id_name
from foldloom.readers.column_schema import CodeFormat, ColumnSchema, NumberFormat
from foldloom.readers.date_parsing import parse_date_values, parse_iso_dates
from foldloom.readers.decimal_marks import DecimalMarkEvidence
from foldloom.readers.missing_values import clean_text, mask_missing_numbers
from foldloom.readers.number_parsing import (
    INTEGER_PATTERN,
    is_lossy_as_numbers,
    parse_number_values,
)
from foldloom.readers.parse_failures import ParseCounts, ParsedType, validate_parse_failures
from foldloom.readers.parsing_utils import (
    FALSE_TOKENS,
    TRUE_TOKENS,
    ValueParseError,
    all_match,
    all_true,
    any_true,
    get_first_match,
    match_full_pattern,
)
from foldloom.readers.rounded_ids import (
    reject_exponent_notation,
    reject_inexact_floats,
    reject_zeroed_digits,
)
from foldloom.readers.types import (
    ARROW_TYPES,
    NUMERIC_COLUMN_TYPES,
    TEMPORAL_COLUMN_TYPES,
    TYPE_NAMES,
    as_string,
    try_cast,
)
from foldloom.readers.units import MixedUnitsError, reject_percentage_points, strip_units
from foldloom.spec.read_options import ColumnType, ReadOptions
from foldloom.utils.arrays import Array

_MAX_CATEGORIES_WITH_UNITS = 20  # such as the discounts "10%" and "$5"
_UNIT_SAMPLE_SIZE = 100


@dataclass(frozen=True)
class ExpectedType:
    """Hold a type that the spec declares or, if `is_declared` is false, that training inferred."""

    type: ColumnType
    is_declared: bool

    def make_parse_error(self, value: str) -> ValueParseError:
        """Return the error for a `value` that cannot be converted to this type."""
        origin = "`types` declares it as" if self.is_declared else "in training its type was"
        if self.type in ("integer", "boolean"):
            remedy = "If the value means missing, list it under `missing`."
        elif self.type == "number":
            remedy = "Check `missing`, `decimal` and `thousands`."
        else:
            remedy = "Check `date_format`, `missing` and `types`."
        return ValueParseError(value, f"but {origin} {self.type}. {remedy}")


@dataclass
class ColumnTypeResolver:
    """Convert one column to its type, and record the formats that its values use.

    Attributes:
        options: The read settings from the spec.
        evidence: What the rest of the table indicates about the decimal mark.
        name: The name of the column.
        declared_type: The column's entry under `types`, which overrides all else.
        training_schema: The column's schema from training. None during training.
        is_id: Whether the column is part of a key, a link or a lookup.
        is_key: Whether the column is part of the key of an inference table.
        count_rows: Returns the number of rows that each value stands for. Default: one.
        distinct_texts: Set by `convert_column` to the distinct values, if they remain text.
        parse_counts: Set by `convert_column` if only some values are numbers or dates.
    """

    options: ReadOptions
    evidence: DecimalMarkEvidence
    name: str
    declared_type: ColumnType | None = None
    training_schema: ColumnSchema | None = None
    is_id: bool = False
    is_key: bool = False
    count_rows: Callable[[], Array] | None = None
    distinct_texts: pa.Array | None = field(default=None, init=False)
    parse_counts: dict[ParsedType, ParseCounts] = field(default_factory=dict, init=False)
    _is_numeric: bool = field(default=False, init=False)
    _number_format: NumberFormat = field(default_factory=NumberFormat, init=False)
    _day_first: bool | None = field(default=None, init=False)

    @property
    def _requires_exact_digits(self) -> bool:
        if self.is_id:
            return True
        return self.training_schema is not None and self.training_schema.codes.has_long_codes

    def resolve_column(self, column: pa.ChunkedArray, is_untyped: bool) -> pa.ChunkedArray:
        """Return `column` in its declared, trained or inferred type.

        With `is_untyped`, the strings come from a file without types, and so may also be numbers
        or booleans.
        """
        column = self.convert_column(column, is_untyped)
        self.validate_counts([column])
        return column

    def convert_column(self, column: pa.ChunkedArray, is_untyped: bool) -> pa.ChunkedArray:
        """Do the part of `resolve_column` that does not depend on how often each value occurs."""
        if self._requires_exact_digits:
            reject_inexact_floats(column)
        column = self._resolve_type(column, is_untyped)
        if self._requires_exact_digits:
            reject_inexact_floats(column)
        if self.is_id and not self.declared_type:
            reject_zeroed_digits(column)
        self._is_numeric = _is_numeric(column)
        return column

    def validate_counts(self, batches: Iterable[pa.ChunkedArray]) -> None:
        """Do the checks of `resolve_column` that count rows. `batches` are the converted rows."""
        schema = self.training_schema
        if not (schema and schema.is_empty):  # the model ignores a column that was empty
            validate_parse_failures(self.parse_counts)
        if schema and self._is_numeric and self._number_format.unit is None:
            reject_percentage_points(batches, schema.numbers)

    def get_notation(self) -> tuple[str | None, bool | None]:
        """Return the decimal mark, and whether the day comes first, in most converted values."""
        return self._number_format.decimal, self._day_first

    def get_decisions(self, column: pa.ChunkedArray) -> Hashable:
        """Return what `convert_column` inferred from the values that it converted to `column`."""
        is_empty = column.null_count == len(column)
        if column.type == pa.string():
            parsed_types = [(name, item.is_plausible) for name, item in self.parse_counts.items()]
            return column.type, is_empty, *parsed_types
        number_format = self._number_format.model_dump_json() if self._is_numeric else None
        return column.type, is_empty, number_format, self._day_first

    def get_schema(self, column: pa.ChunkedArray) -> ColumnSchema:
        """Return the schema of the `column` that `resolve_column` returned."""
        column_type = TYPE_NAMES[column.type]
        number_format = NumberFormat()
        code_format = CodeFormat()
        if column_type in NUMERIC_COLUMN_TYPES:
            number_format = self._number_format.replace(
                is_semicolon_separated=";" in self.evidence.separators
            )
        if column_type == "number" and column.null_count < len(column):
            max_magnitude = find_max_magnitude(column)
            if max_magnitude != np.inf:
                number_format = number_format.replace(max_magnitude=max_magnitude)
        if column_type == "text" and self.distinct_texts is not None:
            code_format = infer_code_format(self.distinct_texts, self.is_id)
        return ColumnSchema(
            type=column_type,
            is_id=self.is_id,
            is_empty=column_type == "text" and column.null_count == len(column),
            numbers=number_format,
            codes=code_format,
            day_first=self._day_first,
        )

    def _resolve_type(self, column: pa.ChunkedArray, is_untyped: bool) -> pa.ChunkedArray:
        convert_column = partial(self._convert_column, column, is_untyped=is_untyped)
        schema = self.training_schema
        if self.declared_type:
            return convert_column(ExpectedType(self.declared_type, is_declared=True))
        if schema is None or (self.is_key and schema.type == "integer" and not schema.is_frozen):
            return convert_column(None)
        if not schema.is_empty:
            return convert_column(ExpectedType(schema.type, is_declared=False))
        try:
            return convert_column(None)
        except ValueParseError:  # the column was empty in training, so the model ignores it
            return convert_column(ExpectedType("text", is_declared=False))

    def _convert_column(
        self, column: pa.ChunkedArray, expected: ExpectedType | None, is_untyped: bool
    ) -> pa.ChunkedArray:
        """Return `column` in the `expected` type, or in its inferred type if that is None."""
        expects_temporal = expected is not None and expected.type in TEMPORAL_COLUMN_TYPES
        if column.type == pa.string():
            column = self._parse_text_column(column, expected, is_untyped)
            if column.type == pa.string() and column.null_count < len(column):
                return column
        elif expects_temporal and TYPE_NAMES[column.type] not in TEMPORAL_COLUMN_TYPES:
            column = self._parse_text_column(as_string(column), expected, is_untyped)
        if _is_numeric(column):
            column = mask_missing_numbers(column, self.options)
        if expected is None or column.type == ARROW_TYPES[expected.type]:
            return column
        if column.null_count == len(column):
            return pa.chunked_array([pa.nulls(len(column), ARROW_TYPES[expected.type])])
        if expected.type in NUMERIC_COLUMN_TYPES and (
            _is_numeric(column) or column.type == pa.bool_()
        ):
            return _cast_numeric_column(column, expected)
        if expects_temporal:
            return _cast_temporal_column(column, expected)
        return self._parse_text_column(as_string(column), expected, is_untyped, was_text=False)

    def _parse_text_column(
        self,
        column: pa.ChunkedArray,
        expected: ExpectedType | None,
        is_untyped: bool,
        was_text: bool = True,
    ) -> pa.ChunkedArray:
        """Parse the strings of `column`. Without `was_text`, they were cast from another type."""
        if column.null_count == len(column):
            return column
        # Parse each chunk's distinct values: most columns have few, and no hash table gets large.
        encoded_chunks = [chunk.dictionary_encode() for chunk in column.chunks]
        distinct = pa.concat_arrays(
            [chunk.dictionary.cast(pa.large_string()) for chunk in encoded_chunks]
        )
        if self._requires_exact_digits:
            reject_exponent_notation(pc.utf8_trim_whitespace(distinct))

        parsed = None
        if expected is None:
            count_rows = partial(self._count_rows_per_value, encoded_chunks)
            parsed = self._infer_values(self._clean_non_text(distinct), is_untyped, count_rows)
        elif expected.type != "text":
            parsed = self._parse_as_type(self._clean_non_text(distinct), expected)
        if parsed is None:
            parsed = clean_text(distinct, self.options, is_text=True)
            self.distinct_texts = parsed
            if self.training_schema and self.training_schema.is_frozen:
                parsed = restore_codes(parsed, self.training_schema.codes, was_text, self.is_id)
            if parsed.equals(distinct):
                return column
        return _decode_chunks(encoded_chunks, parsed)

    def _count_rows_per_value(self, encoded_chunks: list[pa.DictionaryArray]) -> pa.Array:
        weights = self.count_rows() if self.count_rows else None
        counts = []
        start = 0
        for chunk in encoded_chunks:
            chunk_weights = None if weights is None else weights[start : start + len(chunk)]
            counts.append(
                np.bincount(chunk.indices.fill_null(-1).to_numpy() + 1, chunk_weights)[1:]
            )
            start += len(chunk)
        return pa.array(np.concatenate(counts).astype(np.int64))

    def _clean_non_text(self, texts: pa.Array) -> pa.Array:
        """Prepare `texts` for parsing as numbers, booleans or dates."""
        values = clean_text(texts, self.options, is_text=False)
        is_dash = pc.equal(values, "-")
        if not any_true(is_dash):
            return values
        # A spreadsheet writes zero in accounting format as a dash padded with spaces.
        is_accounting_zero = pc.and_(is_dash, match_full_pattern(texts, " +-  +"))
        return pc.if_else(is_accounting_zero, "0", values)

    def _parse_numbers(self, values: pa.Array) -> pa.Array:
        training_format = None
        if self.training_schema and not self.training_schema.is_empty:
            training_format = self.training_schema.numbers
        numbers, self._number_format = parse_number_values(
            values, self.options, self.evidence, training_format
        )
        return numbers

    def _parse_dates(
        self, values: pa.Array, formats: tuple[str, ...], assume_utc: bool
    ) -> pa.Array:
        training_day_first = self.training_schema.day_first if self.training_schema else None
        dates, self._day_first = parse_date_values(values, formats, assume_utc, training_day_first)
        return dates

    def _parse_as_type(self, values: pa.Array, expected: ExpectedType) -> pa.Array | None:
        """Return `values` in the `expected` type, or None for ids that only text keeps distinct."""
        if expected.type in NUMERIC_COLUMN_TYPES:
            parsed = self._parse_numbers(values)
            if self.is_id and not expected.is_declared and self._must_remain_text(values, parsed):
                return None
            if parsed.null_count == len(parsed) and not expected.is_declared:
                parsed = _parse_booleans(values).cast(pa.int64())
        elif expected.type == "boolean":
            parsed = _parse_booleans(values, TRUE_TOKENS, FALSE_TOKENS)
        else:
            formats = self.options.date_format
            if not formats and all_match(values, r"\d{8}"):
                formats = ("%Y%m%d",)
            parsed = self._parse_dates(values, formats, assume_utc=expected.is_declared)
        if parsed.null_count > values.null_count:
            is_unparsed = pc.and_(values.is_valid(), parsed.is_null())
            raise expected.make_parse_error(get_first_match(values, is_unparsed))
        if expected.type == "integer" and parsed.type == pa.float64():
            _reject_int64_overflow(values, parsed)
        return parsed

    def _must_remain_text(self, values: pa.Array, numbers: pa.Array) -> bool:
        """Return whether the ids `values` need text although the training ids were numbers."""
        if numbers.null_count > values.null_count:
            # Among numbers, A17 is a new id, but "Total" or "(60 rows)" is a footer.
            unparsed_values = values.filter(numbers.is_null())
            return numbers.null_count == len(numbers) or all_match(unparsed_values, r"\S*\d\S*")
        if has_numeric_collisions(values):
            return True
        exceeds_int64 = numbers.type == pa.float64() and all_match(values, INTEGER_PATTERN)
        return exceeds_int64 or (self.is_key and has_code_format(values))

    def _infer_values(
        self, values: pa.Array, is_untyped: bool, count_rows: Callable[[], pa.Array]
    ) -> pa.Array | None:
        """Return `values` in the type that fits them all, or None if that is text.

        `count_rows` returns the number of rows that hold each of `values`.
        """
        if values.null_count == len(values):
            return None
        if not self.options.date_format and (dates := parse_iso_dates(values)) is not None:
            return dates
        if not any_true(pc.match_substring_regex(values, r"^\D{0,10}\d")):  # no number or date
            booleans = _parse_booleans(values)
            return booleans if is_untyped and booleans.null_count == values.null_count else None
        if not is_untyped and all_true(pc.ascii_is_decimal(values)):
            return None

        numbers = pa.nulls(len(values))
        # pandas reads "5%" and "$5" from a CSV file as strings.
        if is_untyped or (not self.is_id and _has_units(values[:_UNIT_SAMPLE_SIZE])):
            try:
                numbers = self._parse_numbers(values)
            except MixedUnitsError:
                if len(values.unique()) > _MAX_CATEGORIES_WITH_UNITS:
                    raise
                return None
        if numbers.null_count == values.null_count:
            return None if self._is_code_column(values, numbers) else numbers

        dates = self._parse_dates(values, self.options.date_format, assume_utc=False)
        if dates.null_count == values.null_count:
            return dates

        if numbers.null_count < len(numbers):
            is_plausible = is_untyped and not self._is_code_column(values, numbers)
            counts = ParseCounts.measure(values, numbers, count_rows(), is_plausible)
            self.parse_counts["numbers"] = counts
        if dates.null_count < len(dates):
            self.parse_counts["dates"] = ParseCounts.measure(values, dates, count_rows(), True)
        return None

    def _is_code_column(self, values: pa.Array, numbers: pa.Array) -> bool:
        if is_lossy_as_numbers(values, numbers) or is_outline_numbering(values):
            return True
        has_code_name = has_id_name(self.name) or "version" in self.name.casefold()
        return (self.is_id or has_code_name) and has_code_format(values)


def find_max_magnitude(numbers: pa.ChunkedArray) -> float:
    """Return the largest absolute value of `numbers`, which are not all null."""
    arrays = (chunk.drop_null().to_numpy() for chunk in numbers.chunks)  # faster than `pc.min_max`
    return max(
        max(abs(float(array.min())), abs(float(array.max()))) for array in arrays if len(array)
    )


def _is_numeric(column: pa.ChunkedArray) -> bool:
    return TYPE_NAMES[column.type] in NUMERIC_COLUMN_TYPES


def _has_units(values: pa.Array) -> bool:
    return strip_units(values).units is not None


def _decode_chunks(
    encoded_chunks: list[pa.DictionaryArray], dictionaries: pa.Array
) -> pa.ChunkedArray:
    """Decode `encoded_chunks` with `dictionaries`, the concatenation of their new dictionaries."""
    chunks = []
    start = 0
    for encoded_chunk in encoded_chunks:
        dictionary = dictionaries.slice(start, len(encoded_chunk.dictionary))
        chunk = dictionary.take(encoded_chunk.indices)
        chunks.append(chunk.cast(pa.string()) if chunk.type == pa.large_string() else chunk)
        start += len(dictionary)
    return pa.chunked_array(chunks)


def _parse_booleans(
    values: pa.Array,
    true_tokens: tuple[str, ...] = ("true",),
    false_tokens: tuple[str, ...] = ("false",),
) -> pa.Array:
    token_indices = pc.index_in(pc.ascii_lower(values), pa.array(true_tokens + false_tokens))
    return pc.less(token_indices, len(true_tokens))


def _reject_int64_overflow(values: pa.Array, numbers: pa.Array) -> None:
    is_too_large = pc.and_(
        match_full_pattern(values, INTEGER_PATTERN), pc.greater_equal(pc.abs(numbers), 2.0**63)
    )
    if any_true(is_too_large):
        raise ValueParseError(
            get_first_match(values, is_too_large),
            "which is too large for an integer. Declare the column as text under `types`.",
        )


def _cast_numeric_column(column: pa.ChunkedArray, expected: ExpectedType) -> pa.ChunkedArray:
    """Cast `column` to `expected`. If that is lossy and not declared, keep the current type."""
    target_type = ARROW_TYPES[expected.type]
    lossless = try_cast(column, target_type)
    if lossless is not None:
        return lossless
    if not expected.is_declared:
        return column
    lossy = column.cast(target_type, safe=False)
    if expected.type == "number":
        return lossy
    is_changed = pc.not_equal(column, lossy.cast(column.type, safe=False))
    raise expected.make_parse_error(get_first_match(as_string(column), is_changed))


def _cast_temporal_column(column: pa.ChunkedArray, expected: ExpectedType) -> pa.ChunkedArray:
    actual_type = TYPE_NAMES[column.type]
    is_zoned = actual_type == "zoned timestamp"
    expects_zoned = expected.type == "zoned timestamp"
    if is_zoned != expects_zoned and not expected.is_declared:
        raise ValueParseError(
            get_first_match(as_string(column), column.is_valid()),
            f"a {actual_type}, but in training its type was {expected.type}. Use the type of "
            "training, or declare the type under `types` to read times without a zone as UTC.",
        )
    timestamps = column.cast(ARROW_TYPES["timestamp"])
    converted = timestamps.cast(ARROW_TYPES[expected.type], safe=False)
    loses_time_of_day = pc.not_equal(converted.cast(timestamps.type), timestamps)
    if any_true(loses_time_of_day):
        raise ValueParseError(
            get_first_match(as_string(column), loses_time_of_day),
            "which has a time of day, but the column's type is date. Declare it as timestamp "
            "under `types`.",
        )
    return converted
