"""Test the column names of the published out-of-fold predictions."""

import numpy as np
import pyarrow as pa
import pytest
from support import make_labels

from foldloom.dataset.splits.splitters import Split
from foldloom.ensemble.oof import OutOfFoldIndex
from foldloom.inference.oof_table import build_oof_table


@pytest.mark.parametrize(
    ("key", "target", "label_column", "fold_column"),
    [
        ("id", "log(spend)", "log(spend)", "fold"),
        ("Fold", "prediction", "prediction_", "fold_"),
        ("id", "fold", "fold", "fold_"),
    ],
)
def test_label_and_fold_never_replace_another_column(key, target, label_column, fold_column):
    folds = [Split(np.array([0]), np.array([2])), Split(np.array([0]), np.array([1]))]
    oof_index = OutOfFoldIndex.from_folds(make_labels([5.0, 6.0, 7.0]), folds)
    table = build_oof_table(pa.table({key: [1, 2]}), np.array([[0.5], [1.5]]), oof_index, target)
    assert table.to_pydict() == {
        key: [1, 2],
        "prediction": [0.5, 1.5],
        label_column: [6, 7],
        fold_column: [2, 1],
    }
