"""Test each kind of event label against pandas."""

import numpy as np
import pandas as pd
import pytest
from support import make_context, to_typed_arrow_table

from foldloom.dataset.event_labels import EventLabeler
from foldloom.dataset.training_rows import LabelSettings, TrainingRowsBuilder
from foldloom.errors import Mistake
from foldloom.spec.schema import LabelRule, RowSettings

HORIZON = 10
ROWS = pd.DataFrame(
    [(id_, cutoff) for cutoff in (20, 45, 95) for id_ in range(13)], columns=["id", "as_of"]
)
RULES = [
    ({}, lambda events: len(events) > 0),
    ({"stat": "none", "where": "item = 'a'"}, lambda events: not (events["item"] == "a").any()),
    ({"stat": "count"}, len),
    ({"stat": "sum", "value": "amount"}, lambda events: events.amount.sum()),
    ({"stat": "mean", "value": "amount"}, lambda events: events.amount.mean()),
    ({"stat": "min", "value": "amount"}, lambda events: events.amount.min()),
    ({"stat": "max", "value": "2 * amount"}, lambda events: 2 * events.amount.max()),
    ({"stat": "distinct", "value": "item"}, lambda events: events["item"].nunique()),
    (
        {"expression": "sum(amount) / count() > 50"},
        lambda events: events.amount.sum() / len(events) > 50 if len(events) else np.nan,
    ),
    (
        {"expression": "count(DISTINCT item) + count(amount) FILTER (WHERE item = 'a')"},
        lambda events: events["item"].nunique() + events.amount[events["item"] == "a"].count(),
    ),
    (
        {"expression": "coalesce(MAX(amount) - avg(amount), -1)"},
        lambda events: np.nan_to_num(events.amount.max() - events.amount.mean(), nan=-1),
    ),
]


@pytest.fixture(scope="module")
def events():
    random = np.random.default_rng(0)
    days = np.repeat(np.arange(100), 2)
    return pd.DataFrame(
        {
            "id": random.integers(0, 12, len(days)),
            "day": days,
            "known": days + random.integers(0, 4, len(days)),
            "amount": np.where(random.random(len(days)) < 0.2, np.nan, random.random(200) * 100),
            "item": random.choice(["a", "b", "c", None], len(days)),
        }
    )


@pytest.fixture(scope="module")
def context(events):
    entry = {"link": "id", "time": "day", "known_at": "known"}
    return make_context(ROWS, {"events": (events, entry)}, cutoff="as_of", key=("id", "as_of"))


def make_labeler(context, **rule):
    return EventLabeler(LabelRule(table="events", **rule), context.tables["events"], str(HORIZON))


@pytest.mark.parametrize(("rule", "reference"), RULES)
def test_labels_and_previous_labels_match_pandas(events, context, rule, reference):
    def compute_expected(condition):
        selections = (
            events.query(f"id == {id_} and {condition.format(cutoff)}")
            for id_, cutoff in ROWS.to_numpy()
        )
        return np.array([reference(selection) for selection in selections], float)

    labeler = make_labeler(context, **rule)
    labels = labeler.compute_labels(context.main)
    is_censored = (ROWS.as_of == 95).to_numpy()
    expected = compute_expected("{0} <= day < {0} + 10")
    np.testing.assert_allclose(labels.values, np.where(is_censored, np.nan, expected))
    np.testing.assert_array_equal(labels.is_censored, is_censored)
    np.testing.assert_array_equal(labels.is_undefined, np.isnan(expected) & ~is_censored)
    np.testing.assert_allclose(
        labeler.compute_previous_labels(context.main),
        compute_expected("{0} - 10 <= day and known < {0}"),
    )


def test_previous_labels_of_an_empty_table_are_those_of_no_events(events):
    tables = {"events": (events[:0], {"link": "id", "time": "day"})}
    context = make_context(ROWS, tables, cutoff="as_of", key=("id", "as_of"))
    assert (make_labeler(context, stat="none").compute_previous_labels(context.main) == 1).all()


def test_undefined_and_censored_rows_are_counted_separately(context):
    rule = {"stat": "mean", "value": "amount"}
    undefined_count = make_labeler(context, **rule).compute_labels(context.main).is_undefined.sum()
    settings = LabelSettings(
        rows=RowSettings(key=("id", "as_of"), target="y", cutoff="as_of"),
        tasks=("regression",),
        horizon=str(HORIZON),
        rule=LabelRule(table="events", **rule),
    )
    builder = TrainingRowsBuilder(settings, context.tables["events"])
    main, _ = builder.build(to_typed_arrow_table(ROWS), None)
    assert len(main) == 26 - undefined_count
    assert builder.notes == [
        '13 training rows have a horizon past the end of "events" and are left out.',
        f"{undefined_count} training rows have an undefined label, such as the mean of no events, "
        "and are left out.",
    ]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("sum(amount) > amount", 'uses "amount" outside an aggregate'),
        ("median(amount)", "The aggregates are count()"),
        ("1", "has no aggregate"),
        ("sum(amount, day)", "sum takes 1 argument, but has 2"),
        ("sum(DISTINCT amount)", "DISTINCT applies to count only"),
        ("sum(max(amount))", "aggregates several rows"),
        ("sum(amount) OVER ()", "reads other rows"),
        ("sum(amont)", 'no column "amont"'),
        ("max(item)", '"item" holds text'),
        ("if(count() > 0, 'a', 'b')", "must give a number or a boolean"),
    ],
)
def test_invalid_expression_is_explained(context, expression, message):
    with pytest.raises(Mistake) as error:
        make_labeler(context, expression=expression).compute_labels(context.main)
    assert message in error.value.message


def test_rule_without_new_settings_dumps_as_in_stored_versions():
    rule = {"table": "events", "value": "amount", "stat": "sum"}
    assert LabelRule(**rule).model_dump(exclude_defaults=True) == rule
