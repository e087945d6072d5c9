"""Six months of a served population spec, in which only the event files change."""

import pandas as pd
import pytest
from served_replay import Replay, Scenario

from foldloom.draft.demo.events import generate_shop_events

SPEC = {
    "name": "churn",
    "population": {
        "table": "orders",
        "every": "1 month",
        "start": "2024-04-01",
        "active_within": "60 days",
    },
    "key": ["customer_id", "as_of"],
    "cutoff": "as_of",
    "horizon": "28 days",
    "target": "churned",
    "label": {"table": "orders", "stat": "none"},
    "metric": "roc_auc",
    "tables": {
        "orders": {"path": "orders.parquet", "link": "customer_id", "time": "ordered_at"},
        "visits": {"path": "visits.parquet", "link": "customer_id", "time": "visited_at"},
    },
    "features": {
        "orders": {"kind": "auto", "table": "orders"},
        "visits": {"kind": "aggregate", "table": "visits"},
    },
    "models": {"lightgbm": {"rounds": 40, "num_leaves": 4, "learning_rate": 0.1}},
    "folds": {"count": 2},
}


@pytest.mark.integration
def test_six_months_of_training_scoring_and_monitoring(tmp_path):
    months = list(pd.date_range("2024-08-01", periods=7, freq="MS"))
    tables = generate_shop_events(months[-1].date(), customer_count=600)
    scenario = Scenario(
        spec=SPEC,
        tables={name: table.to_pandas() for name, table in tables.items()},
        months=months,
        compute_labels=lambda customers, orders: ~customers.isin(orders["customer_id"]),
        helpful_block={"kind": "pivot", "table": "visits", "column": "page", "windows": "21 days"},
        harmful_features={"visits": SPEC["features"]["visits"]},
    )
    (tmp_path / "shop").mkdir()
    replay = Replay(scenario, tmp_path / "shop")
    batches = replay.run(PREFECT_HOME=str(tmp_path / "prefect"), FOLDLOOM_CORES="1")
    assert [batch["status"] for batch in batches] == ["healthy"] * 5 + ["pending"]
