"""Test the `history` block on a worked example."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import compute_features, make_context, to_feature_frame

from foldloom.features.base import Block

PURCHASES = [
    *(
        (1, day, "A", "A10")
        for day in ("2015-04-16", "2015-04-30", "2015-05-07", "2015-05-07", "2015-05-28")
    ),
    (1, "2013-06-01", "B", "B01"),
    (1, "2015-07-12", "B", "B01"),
    (1, "2015-12-27", "C", "C09"),
    (1, "2015-12-30", None, None),
    (1, "2016-01-01", "C", "C09"),
    (2, "2015-10-01", "C", "C09"),
]
SETTINGS = {"kind": "history", "table": "t", "levels": ["top", "code"]}


def make_patient_context(*ids):
    events = pd.DataFrame(PURCHASES, columns=["id", "day", "top", "code"])
    return make_context(
        pd.DataFrame({"id": ids}),
        {"t": (events, {"link": "id", "time": "day"})},
        cutoff="2016-01-01",
    )


@pytest.mark.parametrize("sparse", [True, False])
def test_history_features_match_worked_example(sparse):
    frame = compute_features(make_patient_context(1, 2, 3), **SETTINGS, sparse=sparse)
    assert frame.shape == (3, 20 * (1 + 3 + 3))
    first_row = frame.iloc[0]
    assert first_row["t.last day"] == first_row["t.last day where code = C09"] == -5
    assert first_row["t.median gap where code = A10"] == 14
    assert first_row["t.largest gap where top = A"] == 21
    assert (
        first_row["t.first day where code = A10"]
        == (pd.Timestamp("2015-04-16") - pd.Timestamp("1970")).days
    )
    assert first_row["t.duration where code = A10"] == 42
    assert first_row["t.next day by median gap where code = A10"] == -218 + 14
    assert first_row["t.next day by largest gap where code = A10"] == -218 + 21
    assert first_row["t.last day where code = B01"] == -173
    assert first_row["t.days before last of all where code = B01"] == 169
    assert first_row["t.days after first of all where code = B01"] == 1
    assert first_row["t.days after first of all where code = A10"] == 685
    bins = [
        "last 3 months",
        "3 months to 6 months before",
        "6 months to 12 months before",
        "12 months to 24 months before",
        "24 months to 36 months before",
        "36 months to 48 months before",
    ]
    assert [first_row[f"t.count {name}"] for name in bins] == [1, 1, 5, 0, 1, 0]
    assert [first_row[f"t.count last {months} months"] for months in (6, 12, 24, 36, 48)] == [
        2,
        7,
        7,
        8,
        8,
    ]


def test_absent_code_is_missing_and_zero_is_stored_explicitly():
    matrix = Block.build(SETTINGS).fit_transform(make_patient_context(1, 2, 3))[1]
    frame = to_feature_frame(matrix)
    assert frame["t.duration where code = C09"].fillna(-1).tolist() == [0, 0, -1]
    assert frame["t.count last 3 months where code = A10"].fillna(-1).tolist() == [0, -1, -1]
    assert matrix.dense.size == 0
    assert np.diff(matrix.sparse.indptr)[1:].tolist() == [3 * 16, 0]  # one date has no gaps


def test_codes_can_be_limited_to_those_of_the_test_rows():
    train = make_patient_context(1)
    frame = compute_features(
        replace(train, train_and_test_rows=[train, make_patient_context(2)]),
        **SETTINGS,
        codes="test",
    )
    assert {name.partition(" where ")[2] for name in frame} == {"", "top = C", "code = C09"}
