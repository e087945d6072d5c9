"""Handle percent signs, currencies and accounting notation around the digits of a number."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from foldloom.readers.column_schema import NumberFormat
from foldloom.readers.parsing_utils import (
    ValueParseError,
    any_match,
    any_true,
    get_first_match,
    match_full_pattern,
)

PERCENT = "%"
_SYMBOL_PATTERN = r"%|[A-Z]{0,3}\p{Sc}|[元円원]"
_CURRENCY_NAME_PATTERN = (
    "AED|ARS|AUD|BDT|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|JPY"
    "|KES|KRW|KZT|MAD|MXN|MYR|NGN|NOK|NZD|PEN|PHP|PKR|PLN|QAR|RMB|RON|RSD|RUB|SAR|SEK|SGD|THB|TRY"
    r"|TWD|UAH|USD|VND|ZAR|kr\.?|zł|Kč|Ft|lei|TL|RM|Rp\.?|Rs\.?|Fr\.|руб\.?|грн\.?|лв\.?"  # noqa: RUF001
)
_ISO_CODE_BY_SYMBOL = {"$": "USD", "US$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR"}
_UNIT_PATTERN = f"{_SYMBOL_PATTERN}|{_CURRENCY_NAME_PATTERN}"
_SPACE = r"[\s\pZ]"
_DASH = "[-\u2013\u2014\u2212]"
_SIGN_PREFIX = f"[-+\u2212(]?{_SPACE}*"
# A currency name before the digits requires a space: RM101 is a room number.
_FORMATTED_NUMBER_PATTERN = (
    f"{_SIGN_PREFIX}(?:{_SYMBOL_PATTERN}|(?:{_CURRENCY_NAME_PATTERN}){_SPACE})?"
    f"{_SPACE}*{_SIGN_PREFIX}"
    rf"(?:[.,]?\d[\d.,'{chr(0x2019)}\pZ]*(?:[eE][-+]?\d+)?|{_DASH})"
    rf"[-)]?{_SPACE}*(?:{_UNIT_PATTERN})?[-)]?"
)
# (1.5) and 1.5-
_ACCOUNTING_NEGATIVE_PATTERN = rf"^\({_SPACE}*([\d.,].*?){_SPACE}*\)$|^([\d.,].*?){_SPACE}*-$"


class MixedUnitsError(ValueParseError):
    """Report that the values of one column have different units."""


@dataclass(frozen=True)
class UnitlessNumbers:
    """Hold the values of a column, separated from their units.

    Attributes:
        texts: The values without units, and with a leading minus sign if they are negative.
        units: The unit of each value, or null. None if no value has a unit.
        dash_is_zero: Whether a dash without a unit was read as zero.
    """

    texts: pa.Array
    units: pa.Array | None = None
    dash_is_zero: bool = False


def strip_units(values: pa.Array, training_format: NumberFormat | None = None) -> UnitlessNumbers:
    """Separate the strings `values` from their units, and normalize accounting notation.

    Non-numbers are unchanged. `training_format`, if given, decides whether a dash means zero.
    """
    if not any_true(pc.match_substring_regex(values, r"[^-+\d.,eE]|-$")):
        return UnitlessNumbers(values)
    is_number = match_full_pattern(values, _FORMATTED_NUMBER_PATTERN)
    if not any_true(is_number):
        return UnitlessNumbers(values)
    formatted = pc.if_else(is_number, values, None)
    units = pc.struct_field(pc.extract_regex(formatted, f"(?P<unit>{_UNIT_PATTERN})"), "unit")
    texts = pc.replace_substring_regex(formatted, f"{_SPACE}*(?:{_UNIT_PATTERN}){_SPACE}*", "")

    is_dash = match_full_pattern(texts, _DASH)
    is_dash_with_unit = pc.and_(is_dash, units.is_valid())
    if training_format:
        dash_is_zero = training_format.dash_is_zero
    else:
        # Outside accounting formats, which write zero in no other way, a dash may mean missing.
        is_accounting = any_true(pc.starts_with(texts, "(")) or any_true(is_dash_with_unit)
        dash_is_zero = is_accounting and not any_match(texts, "[0.,]+")
    texts = pc.replace_substring_regex(texts, _ACCOUNTING_NEGATIVE_PATTERN, r"-\1\2")
    texts = pc.if_else(is_dash if dash_is_zero else is_dash_with_unit, "0", texts)
    has_units = units.null_count < len(units)
    return UnitlessNumbers(pc.coalesce(texts, values), units if has_units else None, dash_is_zero)


def find_common_unit(
    values: pa.Array, numbers: pa.Array, units: pa.Array, training_format: NumberFormat | None
) -> str:
    """Return the unit of a column. Raise `ValueParseError` if it is mixed or not as in training.

    Args:
        values: The original strings.
        numbers: The number in each of `values`.
        units: The unit of each of `values`, or null.
        training_format: The column's format in training. None during training.
    """
    example_by_unit: dict[str, str] = {}
    for symbol in units.drop_null().unique().to_pylist():
        unit = _ISO_CODE_BY_SYMBOL.get(symbol, symbol)
        example_by_unit[unit] = get_first_match(values, pc.equal(units, symbol))
    unit, *other_units = example_by_unit
    example = example_by_unit[unit]
    if other_units:
        raise _make_mixed_units_error(example_by_unit[other_units[0]], example)

    if training_format is None:
        lacks_unit = pc.and_(units.is_null(), pc.not_equal(numbers, 0))
        if unit == PERCENT and any_true(lacks_unit):
            raise _make_mixed_units_error(get_first_match(values, lacks_unit), example)
    elif training_format.unit is None:
        max_magnitude = training_format.max_magnitude
        if unit == PERCENT and (max_magnitude is None or max_magnitude > 1):
            raise ValueParseError(example, "but in training it held no percentages or fractions.")
    elif training_format.unit != unit:
        raise ValueParseError(example, f"but in training its unit was {training_format.unit}.")
    return str(unit)


def _make_mixed_units_error(value: str, reference_value: str) -> MixedUnitsError:
    return MixedUnitsError(
        value,
        f'which is not in the unit of "{reference_value}". Convert the values to one unit, or '
        "declare the column as text under `types`.",
    )


def reject_percentage_points(
    batches: Iterable[pa.ChunkedArray], training_format: NumberFormat
) -> None:
    """Raise `ValueParseError` if `batches`, which had no percent sign, use 63.7 for 63.7%.

    That is assumed if half of the nonzero values exceed the percentages of `training_format`.
    """
    max_magnitude = training_format.max_magnitude
    if training_format.unit != PERCENT or max_magnitude is None:
        return
    examples = []
    out_of_range_count = nonzero_count = 0
    for numbers in batches:
        magnitudes = pc.abs(numbers.cast(pa.float64(), safe=False))
        out_of_range = numbers.filter(pc.greater(magnitudes, max_magnitude))
        examples += out_of_range[:1].to_pylist()
        out_of_range_count += len(out_of_range)
        nonzero_count += pc.sum(pc.greater(magnitudes, 0), min_count=0).as_py()
    if examples and out_of_range_count >= nonzero_count / 2:
        raise ValueParseError(
            str(examples[0]),
            f"but in training it held percentages of at most {100 * max_magnitude:g}%. "
            "Write the percent sign, or use fractions such as 0.05 for 5%.",
        )
