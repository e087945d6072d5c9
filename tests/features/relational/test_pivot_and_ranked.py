"""Test the `pivot` and `ranked` blocks on a worked example."""

import numpy as np
import pandas as pd
from block_support import assert_column_close
from support import compute_features, make_context

LOGS = pd.DataFrame(
    {"id": [1, 1, 1, 2, 9], "log": ["x", "y", "z", "y", "z"], "volume": [1, 7, 3, 0, 5]}
)


def test_pivot_keeps_the_most_frequent_training_levels():
    rows = make_context(pd.DataFrame({"id": [1, 2, 3]}), {"logs": (LOGS, {"link": "id"})})
    frame = compute_features(
        rows,
        kind="pivot",
        table="logs",
        column="log",
        top=1,
        rows=["any", "share"],
        values="ln(1 + volume)",
    )
    assert frame.shape == (3, 3)
    assert_column_close(frame, "logs.any where log = y", [1, 1, 0])
    assert_column_close(frame, "logs.share where log = y", [1 / 3, 1, 0])
    assert_column_close(frame, "logs.sum(ln(1 + volume)) where log = y", [np.log(8), 0, 0])


def test_ranked_returns_the_categories_of_the_top_rows():
    rows = make_context(pd.DataFrame({"id": [1, 2, 3]}), {"logs": (LOGS, {"link": "id"})})
    frame = compute_features(rows, kind="ranked", table="logs", column="log", by="volume", count=2)
    assert frame.fillna("-").to_numpy().tolist() == [["y", "z"], ["y", "-"], ["-", "-"]]
