"""Convert predictions to and from a table, with probability columns in sorted class order."""

import numpy as np
import pyarrow as pa

from foldloom.dataset.labels import Target
from foldloom.utils.arrays import Array


def get_prediction_column_names(target: Target) -> list[str]:
    """Return the names of the output columns for `target`, without the key columns."""
    return ["prediction", *(f"proba_{name}" for name in target.sorted_class_names)]


def build_prediction_table(keys: pa.Table, values: Array, target: Target) -> pa.Table:
    """Return `keys`, the prediction and, if `target` has classes, the probabilities `values`."""
    columns = list(values.T)
    if target.classes:
        predicted = pa.array(target.classes).take(values.argmax(axis=1))
        columns = [predicted, *values.T[target.get_class_indices(target.sorted_class_names)]]
    return pa.table(
        [*keys.columns, *columns], [*keys.column_names, *get_prediction_column_names(target)]
    )


def extract_predicted_values(table: pa.Table, target: Target) -> Array:
    """Return the numbers in a table of predictions, with one column for each class of `target`."""
    names = [f"proba_{name}" for name in target.class_names] or ["prediction"]
    return np.column_stack([table[name].to_numpy() for name in names])
