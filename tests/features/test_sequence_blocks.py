"""Test the `sequence` and `neighbour_labels` blocks on a worked example."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from block_support import assert_column_close
from support import compute_features, make_context, make_labels, to_feature_frame

from foldloom.features.base import Block

NAN = np.nan


def make_sequence_contexts(labels=None):
    """Return train and test rows. Site a has the ids 3, 9 (test), 1, 2 in order; site b has 4."""
    order = {"order": (pd.DataFrame({"id": [3, 4, 9, 1, 2]}), {"link": "id"})}
    main = pd.DataFrame({"id": [1, 2, 3, 4], "site": list("aaab"), "v": [4.0, 9, 1, 5]})
    train = make_context(main, order, labels=labels)
    test = make_context(pd.DataFrame({"id": [9], "site": ["a"], "v": [2.0]}), order)
    return replace(train, train_and_test_rows=[train.drop_labels(), test]), test


def test_sequence_spans_train_and_test():
    frame = compute_features(
        make_sequence_contexts()[0],
        kind="sequence",
        group="site",
        order_table="order",
        values="v",
        windows=3,
        neighbours=1,
    )
    assert_column_close(frame, "position in site", [3, 4, 1, 1])
    assert_column_close(frame, "relative position in site", [2.5 / 4, 3.5 / 4, 0.5 / 4, 0.5])
    assert_column_close(frame, "v minus its mean over 3 in site", [4 - 5, 9 - 6.5, 1 - 1.5, 0])
    assert_column_close(frame, "v 1 before in site", [2, 4, NAN, NAN])
    assert_column_close(frame, "v 1 after in site", [9, NAN, 2, NAN])


def test_neighbour_labels_skip_unlabelled_rows_and_the_row_itself():
    train, test = make_sequence_contexts(make_labels([1, 0, 0, 1]))
    block = Block.build(
        {"kind": "neighbour_labels", "group": "site", "order_table": "order", "scales": 1}
    )
    state, matrix = block.fit_transform(train)
    frame = to_feature_frame(matrix)
    assert_column_close(frame, "label 1 before in site", [0, 1, NAN, NAN])
    assert_column_close(frame, "rows to label 1 before in site", [2, 1, NAN, NAN])
    assert_column_close(frame, "label 1 after in site", [0, NAN, 1, NAN])
    # The test row has labels 0 and 1 next to it, and a 0 at distance 2.
    weighted = to_feature_frame(block.transform(test, state))[
        "mean label = 1 within 1 rows in site"
    ]
    assert weighted[0] == pytest.approx(1 / (2 + np.exp(-1)))
