"""Build the table of out-of-fold predictions that a run publishes."""

import numpy as np
import pyarrow as pa

from foldloom.ensemble.oof import OutOfFoldIndex
from foldloom.inference.prediction_table import build_prediction_table
from foldloom.readers.column_names import match_column
from foldloom.utils.arrays import Array


def build_oof_table(
    keys: pa.Table, values: Array, oof_index: OutOfFoldIndex, target_name: str
) -> pa.Table:
    """Return `keys`, the predictions `values`, the label as `target_name`, and the 1-based `fold`.

    `keys` and `values` cover the rows of `oof_index`. A name that is in use gets the suffix "_".
    """
    labels = oof_index.labels
    fold_numbers = np.zeros(len(labels), np.int64)
    for number, fold in enumerate(oof_index.folds, 1):
        fold_numbers[fold.validation] = number
    table = build_prediction_table(keys, values, labels.target)
    for name, column in ((target_name, labels.to_arrow()), ("fold", pa.array(fold_numbers))):
        unique_name = name
        while match_column(unique_name, table.column_names):
            unique_name += "_"
        table = table.append_column(unique_name, column)
    return table
