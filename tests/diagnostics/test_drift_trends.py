"""Test drift detection against the trends of the latest training periods, on synthetic entities."""

import numpy as np
import pytest

from foldloom import Column, Matrix
from foldloom.diagnostics.drift import build_drift_histograms, detect_drift
from foldloom.diagnostics.histogram import Histogram

ENTITY_COUNT = 1000
MONTH_COUNT = 12
CAMPAIGN = Column("last campaign", [f"campaign {month}" for month in range(MONTH_COUNT)])
PLAN = Column("plan", ["free", "paid"])


def generate_order_counts(seed=0, monthly_growth=0.0):
    """Return the number of orders of each entity (row) in each month (column)."""
    generator = np.random.default_rng(seed)
    rates = generator.gamma(2, 2, (ENTITY_COUNT, 1)) * (1 + monthly_growth) ** np.arange(
        MONTH_COUNT
    )
    return generator.poisson(rates)


def compute_features(order_counts, month, price=20.0):
    """Return the features at the start of `month`, by column."""
    generator = np.random.default_rng(month)
    past = order_counts[:, :month]
    has_orders = past.any(axis=1)
    return {
        Column("count"): past.sum(axis=1),
        Column("sum(month)"): past @ np.arange(month),
        Column("max(count)"): past.max(axis=1),
        Column("tenure"): np.where(has_orders, month - (past > 0).argmax(axis=1), np.nan),
        Column("count last month"): past[:, -1],
        Column("mean(price)"): price * generator.lognormal(0, 0.4, ENTITY_COUNT),
        Column("is_member"): generator.random(ENTITY_COUNT) < 0.4,
        CAMPAIGN: month - 1 - (generator.random(ENTITY_COUNT) < 0.2),
        PLAN: generator.random(ENTITY_COUNT) < 0.3,
    }


def build_histograms(order_counts, months):
    periods = [compute_features(order_counts, month) for month in months]
    columns = {column: np.concatenate([part[column] for part in periods]) for column in periods[0]}
    cutoffs = np.repeat(np.array(months, float), ENTITY_COUNT)
    matrix = Matrix.of(columns, len(cutoffs))
    histograms = build_drift_histograms("block", matrix, np.arange(len(cutoffs)), cutoffs)
    stored = [histogram.model_dump(exclude_defaults=True) for histogram in histograms]
    return [Histogram(**entry) for entry in stored]


def find_drifted_columns(histograms, features, month):
    batch = {"block": Matrix.of(features, ENTITY_COUNT)}
    return {drift.column for drift in detect_drift(histograms, batch, np.full(ENTITY_COUNT, month))}


@pytest.mark.parametrize("monthly_growth", [0, 0.05])
@pytest.mark.parametrize("months", [(3, 4), (2, 3, 4, 5, 6, 7)])
def test_healthy_growth_is_not_drift(months, monthly_growth):
    order_counts = generate_order_counts(monthly_growth=monthly_growth)
    histograms = build_histograms(order_counts, months)
    for month in range(months[-1] - 1, months[-1] + 5):
        features = compute_features(order_counts, month)
        assert find_drifted_columns(histograms, features, month) == set()


@pytest.mark.parametrize("month", [8, 11])
def test_stalled_feed_changed_unit_and_shifts_are_drift(month):
    order_counts = generate_order_counts()
    histograms = build_histograms(order_counts, range(2, 8))
    healthy = compute_features(order_counts, month)

    rescaled = compute_features(order_counts, month, price=20 * 1.6)
    assert find_drifted_columns(histograms, rescaled, month) == {"mean(price)"}
    for column, values in {
        Column("count"): healthy[Column("count")] * 10,
        Column("is_member"): np.ones(ENTITY_COUNT),
        Column("tenure"): np.where(np.arange(ENTITY_COUNT) % 2, healthy[Column("tenure")], np.nan),
        PLAN: np.arange(ENTITY_COUNT) % 4 > 0,
    }.items():
        assert find_drifted_columns(histograms, healthy | {column: values}, month) == {column.name}
    order_counts[:, month - 1 :] = 0
    stalled = compute_features(order_counts, month)
    assert "count last month" in find_drifted_columns(histograms, stalled, month)


def test_slow_decline_does_not_explain_a_feed_that_stalled_years_ago():
    order_counts = generate_order_counts(monthly_growth=-0.1)
    histograms = build_histograms(order_counts, range(2, 8))
    declined = {"count last month": order_counts[:, 9]}
    assert find_drifted_columns(histograms, declined, 10) == set()
    stalled = {"count last month": np.zeros(ENTITY_COUNT)}
    assert find_drifted_columns(histograms, stalled, 60) == {"count last month"}


def test_distribution_of_early_periods_is_drift():
    cutoffs = np.repeat(np.arange(20.0), 500)
    noise = np.random.default_rng(0).normal(size=len(cutoffs))
    matrix = Matrix.of({"price": noise + 3 * (cutoffs >= 10)}, len(cutoffs))
    histograms = build_drift_histograms("block", matrix, np.arange(len(cutoffs)), cutoffs)
    assert find_drifted_columns(histograms, {"price": noise[:ENTITY_COUNT] + 3}, 21) == set()
    assert find_drifted_columns(histograms, {"price": noise[:ENTITY_COUNT]}, 21) == {"price"}


def test_growth_is_extrapolated_from_per_row_cutoffs():
    generator = np.random.default_rng(0)
    cutoffs = generator.uniform(0, 100, 5000)
    matrix = Matrix.of({"tenure": cutoffs + generator.normal(size=5000)}, 5000)
    histograms = build_drift_histograms("block", matrix, np.arange(5000), cutoffs)
    tenure = 130 + generator.normal(size=ENTITY_COUNT)
    assert find_drifted_columns(histograms, {"tenure": tenure}, 130) == set()
    assert find_drifted_columns(histograms, {"tenure": tenure * 24}, 130) == {"tenure"}


def test_histogram_without_trends_gives_the_textbook_psi():
    histogram = Histogram(block="block", column="x", edges=[0.5], median=0, counts=[800, 200, 0])
    batch = {"block": Matrix.of({"x": np.arange(1000) % 2}, 1000)}
    [drift] = detect_drift([histogram], batch, np.full(1000, 5.0))
    expected = -0.3 * np.log(0.5 / 0.8) + 0.3 * np.log(0.5 / 0.2)
    assert drift.distance == pytest.approx(expected, rel=0.01)
