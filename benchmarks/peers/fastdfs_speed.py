"""FastDFS's side of feature_speed.py. Prints the median seconds of three runs after a warm-up.

It has neither windows nor pivots, so it computes only the statistics over all earlier events. Its
database is in memory, which is faster than its default, and it reads only the columns that it uses.
"""

import re
import statistics
import sys
import time
import warnings
from pathlib import Path

import fastdfs
import pandas as pd
from loguru import logger

COLUMNS = ["quantity", "sales_value", "retail_disc"]
STATISTICS = ["count", "sum", "mean", "max", "min", "std"]


def build_features(directory: Path, rows: pd.DataFrame) -> pd.DataFrame:
    column_names = ["household_id", "transaction_timestamp", *COLUMNS]
    database = fastdfs.create_rdb(
        {
            "households": rows[["household_id"]].drop_duplicates(),
            "transactions": pd.read_parquet(
                directory / "transactions.parquet", columns=column_names
            ),
        },
        primary_keys={"households": "household_id"},
        foreign_keys=[("transactions", "household_id", "households", "household_id")],
        time_columns={"transactions": "transaction_timestamp"},
        type_hints={"transactions": dict.fromkeys(COLUMNS, "float")},
    )
    features = fastdfs.compute_dfs_features(
        database,
        rows[["household_id", "cutoff"]].copy(),
        {"household_id": "households.household_id"},
        "cutoff",
        fastdfs.DFSConfig(agg_primitives=STATISTICS, max_depth=2, engine_path=":memory:"),
    )
    return features.drop(columns=["household_id", "cutoff"]).rename(columns=to_foldloom_name)


def to_foldloom_name(name: str) -> str:
    match = re.fullmatch(r"d\d__households\.(\w+)\(transactions(?:\.(\w+))?\)", name)
    assert match, name
    stat, column = match.groups()
    return f"transactions.{stat.lower()}" + (f"({column})" if column else "")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logger.remove()
    directory, rows_file, output_path = map(Path, sys.argv[1:])
    timings = []
    for _ in range(4):
        start = time.perf_counter()
        build_features(directory, pd.read_parquet(rows_file)).to_parquet(output_path)
        timings.append(time.perf_counter() - start)
    print(statistics.median(timings[1:]))
