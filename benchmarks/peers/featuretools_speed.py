"""Featuretools' side of feature_speed.py. Prints its seconds."""

import re
import sys
import time
import warnings
from pathlib import Path

import featuretools as ft
import pandas as pd
from woodwork.logical_types import Categorical, Double

COLUMNS = ["quantity", "sales_value", "retail_disc"]
WINDOWS = ["30 days", "90 days", None]


def build_features(directory: Path, rows: pd.DataFrame) -> pd.DataFrame:
    products = pd.read_parquet(directory / "products.parquet", columns=["product_id", "department"])
    column_names = ["household_id", "product_id", "transaction_timestamp", *COLUMNS]
    transactions = pd.read_parquet(directory / "transactions.parquet", columns=column_names)
    transactions = transactions.merge(products, how="left").drop(columns="product_id")
    entities = ft.EntitySet("journey")
    entities.add_dataframe(
        transactions,
        "transactions",
        index="row",
        make_index=True,
        time_index="transaction_timestamp",
        logical_types={
            "department": Categorical,
            "household_id": "Integer",
            **dict.fromkeys(COLUMNS, Double),
        },
    )
    entities.add_dataframe(
        rows[["household_id"]].drop_duplicates(), "households", index="household_id"
    )
    entities.add_relationship("households", "household_id", "transactions", "household_id")
    entities.add_last_time_indexes()
    departments = list(transactions["department"].dropna().unique())
    entities.add_interesting_values(
        dataframe_name="transactions", values={"department": departments}
    )
    features = ft.dfs(
        entityset=entities,
        target_dataframe_name="households",
        agg_primitives=["count", "sum", "mean", "max", "min", "std"],
        where_primitives=["count", "sum"],
        trans_primitives=[],
        max_depth=1,
        features_only=True,
    )
    cutoffs = rows.rename(columns={"cutoff": "time"})[["household_id", "time"]]
    parts = []
    for window in WINDOWS:
        part = ft.calculate_feature_matrix(
            features, entities, cutoffs, training_window=window, include_cutoff_time=False
        )
        parts.append(part.rename(columns={name: to_foldloom_name(name, window) for name in part}))
    return pd.concat([part.reset_index(drop=True) for part in parts], axis=1).astype(float)


def to_foldloom_name(name: str, window: str | None) -> str:
    match = re.fullmatch(r"(\w+)\(transactions(?:\.(\w+))?(?: WHERE (.*))?\)", name)
    assert match, name
    stat, column, where = match.groups()
    parts = [
        (f"transactions.{stat.lower()}", True),
        (f"({column})", column),
        (f" where {where}", where),
        (f" last {window}", window),
    ]
    return "".join(text for text, present in parts if present)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    directory, rows_file, output_path = map(Path, sys.argv[1:])
    start = time.perf_counter()
    build_features(directory, pd.read_parquet(rows_file)).to_parquet(output_path)
    print(time.perf_counter() - start)
