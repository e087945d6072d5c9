"""Test how a column's type follows from its values, the spec and training."""

from datetime import UTC, date, datetime

import pandas as pd
import pyarrow as pa
import pytest

from foldloom.errors import DataError, SpecError
from foldloom.readers.column_schema import parse_schema
from foldloom.readers.read import read_inference_table
from foldloom.spec.read_options import ReadOptions

DAY = date(2024, 2, 13)
OTHER_DAY = date(2024, 3, 4)
MORNING = datetime(2024, 2, 13, 9, 30)
COUNTS = [str(number) for number in range(100)]
DIGIT_DATE_FORMATS = ["%y%m%d", "%y%m%d %H:%M:%S"]


@pytest.mark.parametrize(
    ("values", "expected_type", "expected"),
    [
        (["+1", "\u22122", "NA", "\\N", "?"], "integer", [1, -2, None, None, None]),
        (["9007199254740993", ""], "integer", [2**53 + 1, None]),
        (["9007199254740993.0", "1.0"], "integer", [2**53 + 1, 1]),
        (["1.234", "1e3", "-inf", "NaN"], "number", [1.234, 1000, float("-inf"), None]),
        (["1,234", "1,234,567"], "integer", [1234, 1234567]),
        (["1 234,5", "1,234"], "number", [1234.5, 1.234]),
        (["63.7%", "-4 %", "0", ""], "number", [0.637, -0.04, 0, None]),
        (["12,5\u00a0%", "1e1%"], "number", [0.125, 0.1]),
        (["1.5", "(2.5)", "3-", "-"], "number", [1.5, -2.5, -3, 0]),
        (
            ["$1,200.50", "($3)", "$ (4)", "-$5", "$-6", " $ -  "],
            "number",
            [1200.5, -3, -4, -5, -6, 0],
        ),
        ([" 1.5 ", " -   "], "number", [1.5, 0]),
        (["USD 1,200.50", "3 USD", "$4", "5"], "number", [1200.5, 3, 4, 5]),
        (["1 200,50 Kč", "-3 Kč"], "number", [1200.5, -3]),
        (["R$ 1.200,50", "R$3"], "number", [1200.5, 3]),
        (["₹1,00,000", "₹5"], "integer", [100_000, 5]),
        (["10%", "$5"], "text", ["10%", "$5"]),
        (["RM101", "RM102"], "text", ["RM101", "RM102"]),
        (["$", "$$", "-"], "text", ["$", "$$", "-"]),
        (["007", "12"], "text", ["007", "12"]),
        (["99999999999999999999", "1"], "text", ["99999999999999999999", "1"]),
        (["NA", "EU", "NULL"], "text", ["NA", "EU", None]),
        ([*COUNTS, "R"], "text", [*COUNTS, "R"]),
        (["", "NULL"], "text", [None, None]),
        (["TRUE", "false", ""], "boolean", [True, False, None]),
        (["13/02/2024", "4/3/2024"], "date", [DAY, OTHER_DAY]),
        (["02/13/2024", "3/4/2024"], "date", [DAY, OTHER_DAY]),
        (["February 13, 2024", "04-MAR-2024"], "date", [DAY, OTHER_DAY]),
        (["2024-02-13T09:30", "2024-02-13"], "timestamp", [MORNING, datetime(2024, 2, 13)]),
        (["2/13/2024 9:30 PM"], "timestamp", [MORNING.replace(hour=21)]),
        (["2/13/2024 12:30:00.5 am"], "timestamp", [MORNING.replace(hour=0, microsecond=500000)]),
        (["2024-02-13 11:30+02:00"], "zoned timestamp", [MORNING.replace(tzinfo=UTC)]),
        (["13.02.2024 06:00 -0330"], "zoned timestamp", [MORNING.replace(tzinfo=UTC)]),
    ],
)
def test_type_is_inferred_from_all_values(read_column, values, expected_type, expected):
    assert read_column(values) == (expected_type, expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1", "1,234"], 'row 2: column "x" has "1,234".*`thousands: ","`'),
        (["03/04/2024"], '"03/04/2024".*`date_format` to "%d/%m/%Y" or "%m/%d/%Y"'),
        (["13/02/2024", "02/13/2024"], "`date_format`"),
        (["13/02/24"], "two-digit year"),
        ([*COUNTS, "unknown"], 'row 101: column "x" has "unknown".*`missing`.*`types`'),
        (["5%", *COUNTS], 'has "1", which is not in the unit of "5%"'),
        (
            ["€5", *(f"${count}" for count in COUNTS)],
            'has "\\$0", which is not in the unit of "€5"',
        ),
        (["1.5", "2.5", "-"], 'has "-".*`missing`'),
        (["2024-02-13", "2024-02-14", "2024-02-30"], '"2024-02-30"'),
        (["2024-02-13 09:30Z", "2024-02-13 09:30"], "no time zone"),
    ],
)
def test_ambiguous_or_inconsistent_values_are_rejected(read_column, values, message):
    with pytest.raises(DataError, match=message):
        read_column(values)


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["1,234"], {"thousands": ","}, ("integer", [1234])),
        (["1,234"], {"decimal": ","}, ("number", [1.234])),
        (["03/04/2024"], {"date_format": "%m/%d/%Y"}, ("date", [OTHER_DAY])),
        (["2024-03-04"], {"date_format": "%d/%m/%Y"}, ("date", [OTHER_DAY])),
        (["1", "none", "-9.0"], {"missing": ["none", -9]}, ("number", [1, None, None])),
        (pd.Series([1, -9]), {"missing": -9}, ("integer", [1, None])),
        (["NULL", "NA"], {"missing": "NA"}, ("text", ["NULL", None])),
        (["007"], {"types": {"X": "integer"}}, ("integer", [7])),
    ],
)
def test_options_resolve_ambiguity(read_column, values, options, expected):
    assert read_column(values, **options) == expected


def test_value_that_does_not_fit_the_declared_type_is_rejected(read_column):
    with pytest.raises(DataError, match=r'"1\.5", but `types` declares it as integer'):
        read_column(["1", "1.5"], types={"x": "integer"})


def test_date_that_contradicts_date_format_is_rejected(read_column):
    with pytest.raises(DataError, match='"02/13/2024"'):
        read_column(["03/04/2024", "04/04/2024", "02/13/2024"], date_format="%d/%m/%Y")


def test_invalid_date_format_is_rejected(read_column):
    with pytest.raises(SpecError, match="not a strptime format"):
        read_column(["1/2"], date_format="%Q")


@pytest.mark.parametrize("values", [["930705 00:00:00", "050101"], pd.Series([930705, 50101])])
def test_digits_are_parsed_by_date_format_in_a_declared_date_column(read_column, values):
    actual = read_column(values, types={"x": "date"}, date_format=DIGIT_DATE_FORMATS)
    assert actual == ("date", [date(1993, 7, 5), date(2005, 1, 1)])


def test_digits_stay_integers_without_a_declared_date_type(read_column):
    assert read_column(["930705"], date_format=DIGIT_DATE_FORMATS) == ("integer", [930705])


def test_eight_digit_dates_need_no_date_format(read_column):
    assert read_column(["20240213"], types={"x": "date"}) == ("date", [DAY])


@pytest.mark.parametrize(
    ("values", "training_type", "expected_type", "expected"),
    [
        (["12"], "text", "text", ["12"]),
        (["12"], "number", "number", [12.0]),
        (["12.0"], "integer", "integer", [12]),
        (["1.5"], "integer", "number", [1.5]),
        ([""], "date", "date", [None]),
        ([], "number", "number", []),
        (["0", "yes"], "boolean", "boolean", [False, True]),
        (["2024-02-13"], "timestamp", "timestamp", [datetime(2024, 2, 13)]),
        (pd.Series([12.0, None]), "text", "text", ["12", None]),
        (pd.Series(["12"]), "integer", "integer", [12]),
        (pd.Series([1, 0]), "boolean", "boolean", [True, False]),
        (pd.Series([float("nan")]), "zoned timestamp", "zoned timestamp", [None]),
        (pd.Series([datetime(2024, 2, 13)]), "date", "date", [DAY]),
    ],
)
def test_values_are_converted_to_the_training_type(
    read_column, values, training_type, expected_type, expected
):
    assert read_column(values, training_type) == (expected_type, expected)


@pytest.mark.parametrize(
    ("value", "training_type"),
    [
        ("many", "integer"),
        ("2", "boolean"),
        ("45335", "date"),
        ("2024-02-13 09:30", "date"),
        ("2024-02-13 09:30", "zoned timestamp"),
    ],
)
def test_values_that_do_not_fit_the_training_type_are_rejected(read_column, value, training_type):
    with pytest.raises(DataError, match=f'column "x" has "{value}'):
        read_column([value], training_type)


def test_column_names_take_their_training_spelling():
    schema = parse_schema({"driverId": "integer", "target": "boolean"})
    options = ReadOptions(columns=("driverid", "new", "target"), types={"target": "boolean"})
    source = pa.table({" DRIVERID": [1], "new": ["a"]})
    table = read_inference_table(source, options, "t", schema).table
    assert table.to_pydict() == {"driverId": [1], "new": ["a"]}
