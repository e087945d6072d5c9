"""Checks SQL expressions: undefined arithmetic, non-deterministic functions and time zones."""

import math
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from foldloom.errors import SpecError
from foldloom.spec.dialect import Dialect
from foldloom.tables.expressions import evaluate_expressions

ROWS = pa.table(
    {
        "clicks": [0, 1, 6],
        "views": [0, 0, 4],
        "Odd Name": [0.0, -1.0, 1.0],
        "seen": [datetime(2024, 1, 6, 2, tzinfo=UTC)] * 2 + [datetime(2024, 7, 6, 1, tzinfo=UTC)],
    }
)


def evaluate_expression(expression, **dialect):
    return evaluate_expressions(ROWS, [expression], "rows", Dialect(**dialect))[0].to_pylist()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("clicks / views", [None, None, 1.5]),
        ("coalesce(clicks / views, 0) -- a comment", [0, 0, 1.5]),
        ("coalesce(clicks / views > 0.5, false)", [False, False, True]),
        ("clicks / views IS NULL", [True, True, False]),
        ("clicks // views", [None, None, 1]),
        ("clicks % views", [None, None, 2]),
        ("fmod(clicks, views)", [None, None, 2]),
        ("clicks / (views / clicks)", [None, None, 9]),
        ('coalesce(ln("Odd Name"), 7)', [7, 7, 0]),
        ('sqrt("Odd Name") > 0.5', [False, None, True]),
        ("views ** -1", [None, None, 0.25]),
        ("least(exp(1000 * clicks), 5)", [1, 5, 5]),
        ("[x / views FOR x IN [clicks]][1]", [None, None, 1.5]),
        ("CASE WHEN clicks / views > 1 THEN 'it''s' ELSE '1/0' END", ["1/0", "1/0", "it's"]),
        ("1e-3 * clicks / 2.0 + sqrt(views) * -1", [0, 0.0005, -1.997]),
    ],
)
def test_undefined_arithmetic_is_null(expression, expected):
    assert evaluate_expression(expression) == expected


def test_raw_expressions_keep_nan_and_infinity():
    undefined, infinite, _ = evaluate_expression(
        "coalesce(clicks / views, 0)", raw_expressions=True
    )
    assert math.isnan(undefined)
    assert infinite == math.inf


@pytest.mark.parametrize(
    "call",
    [
        "ago(INTERVAL 1 DAY)",
        "age(seen)",
        "pg_postmaster_start_time()",
        "pg_conf_load_time()",
        "txid_current()",
        "current_query_id()",
        "current_setting('threads')",
        "pg_sleep(0)",
        "NOW()",
        "today()",
        "main.random()",
        "uuidv7()",
    ],
)
def test_non_deterministic_functions_are_rejected(call):
    with pytest.raises(SpecError, match="would change from run to run"):
        evaluate_expression(f"{call} IS NULL")


def test_age_between_two_times_is_accepted():
    assert evaluate_expression("date_part('year', age(seen, TIMESTAMPTZ '2020-01-01'))") == [
        4,
        4,
        4,
    ]


def test_calendar_functions_use_the_time_zone():
    zone = {"timezone": "America/New_York"}
    assert evaluate_expression("hour(seen)", **zone) == [21, 21, 21]
    assert evaluate_expression("isodow(seen::DATE)", **zone) == [5, 5, 5]
    assert evaluate_expression("seen < TIMESTAMP '2024-01-05 22:00'", **zone) == [True, True, False]
    assert evaluate_expression("date_trunc('day', seen)", **zone)[0] == datetime(
        2024, 1, 5, 5, tzinfo=UTC
    )


def test_calendar_functions_default_to_utc():
    assert evaluate_expression("hour(seen)") == [2, 2, 1]


def test_utc_calendar_overrides_the_time_zone():
    hours = evaluate_expression("hour(seen)", timezone="America/New_York", utc_calendar=True)
    assert hours == [2, 2, 1]


def test_several_expressions_give_the_values_of_each_alone():
    expressions = ["clicks / views", "views", "hour(seen)", "1", "clicks / views", "1.5 * clicks"]
    together = evaluate_expressions(ROWS, expressions, "rows", Dialect())
    assert [values.to_pylist() for values in together] == [*map(evaluate_expression, expressions)]


@pytest.mark.parametrize("invalid", ["sum(clicks)", "upper(clicks, 1)", "[clicks]"])
def test_error_among_several_expressions_names_the_invalid_one(invalid):
    with pytest.raises(SpecError) as caught:
        evaluate_expressions(ROWS, ["1 + 1", invalid, "2 * 2"], "rows")
    assert caught.value.token == invalid
