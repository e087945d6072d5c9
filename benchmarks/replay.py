"""Replay six months of the Complete Journey against `foldloom serve`, and check every run.

python benchmarks/replay.py [--preset fast]

Only the event files change from month to month. A helpful edit, a harmful edit and a stalled feed
follow. The checks are those of the tests, in tests/served_replay.py.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pandas as pd
from cases import find_journey_directory

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from served_replay import Replay, Scenario

COFFEE = "product_category = 'COFFEE'"
SPEC = {
    "name": "coffee",
    "population": {
        "table": "transactions",
        "every": "1 month",
        "start": "2017-03-01",
        "active_within": "90 days",
    },
    "key": ["household_id", "as_of"],
    "cutoff": "as_of",
    "horizon": "30 days",
    "target": "buys_coffee",
    "label": {"table": "transactions", "where": COFFEE},
    "metric": "roc_auc",
    "tables": {
        "products": {"path": "products.parquet", "columns": ["product_id", "product_category"]},
        "transactions": {
            "path": "transactions.parquet",
            "link": "household_id",
            "lookup": {"products": "product_id"},
            "time": "transaction_timestamp",
        },
        "coupon_redemptions": {
            "path": "coupon_redemptions.parquet",
            "link": "household_id",
            "time": "redemption_date",
        },
    },
    "features": {
        "transactions": {"kind": "auto", "table": "transactions"},
        "coupons": {"kind": "aggregate", "table": "coupon_redemptions", "columns": []},
    },
}


def build_scenario() -> Scenario:
    directory = find_journey_directory()
    tables = {name: pd.read_parquet(directory / f"{name}.parquet") for name in SPEC["tables"]}
    coffee = tables["products"].query("product_category == 'COFFEE'")["product_id"]
    return Scenario(
        spec=SPEC,
        tables=tables,
        months=list(pd.date_range("2017-07-01", periods=7, freq="MS")),
        compute_labels=lambda households, events: households.isin(
            events.loc[events["product_id"].isin(coffee), "household_id"]
        ),
        helpful_block={
            "kind": "aggregate",
            "table": "transactions",
            "where": COFFEE,
            "rows": ["count", "recency"],
            "columns": [],
            "windows": ["90 days", "all"],
        },
        harmful_features={"coupons": SPEC["features"]["coupons"]},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="fast")
    preset = parser.parse_args().preset
    with tempfile.TemporaryDirectory() as directory:
        replay = Replay(build_scenario(), Path(directory))
        try:
            batches = replay.run("--preset", preset, PREFECT_HOME=f"{directory}/prefect")
        finally:
            for name, runs in replay.rounds.items():
                for run in runs:
                    state = f"{run['state_name']} in {run['total_run_time']:.1f} s"
                    print(f"{name}: {state}. {run['state']['message']}")
    columns = ["cutoff", "model_version", "row_count", "score", "expected_score", "status"]
    print(pd.DataFrame(batches)[columns].to_string(index=False))


if __name__ == "__main__":
    main()
