"""Run a built-in or user-defined block, with the state keys that foldloom adds to the block's."""

from dataclasses import replace

from foldloom.dataset.matrix import Matrix
from foldloom.dataset.precision import apply_precision, fit_precision
from foldloom.features.base import Block
from foldloom.features.context import Rows
from foldloom.store.state import State
from foldloom.tables.related_table import INTERNAL_COLUMN_PREFIX

# A state that was saved before this key existed means float32 alone.
_PRECISION_KEY = "foldloom:precision"


def finalize_block_fit(state: State, features: Matrix) -> tuple[State, Matrix]:
    """Return the state to save and the features to store, given the result of a block's fit."""
    precision = fit_precision(features)
    saved_state = {**state, _PRECISION_KEY: precision}
    return saved_state, apply_precision(features, precision)


def transform_rows(block: Block, rows: Rows, saved_state: State) -> Matrix:
    """Compute the features of `rows`, given the `saved_state` from `finalize_block_fit`."""
    state = {
        key: value
        for key, value in saved_state.items()
        if not key.startswith(INTERNAL_COLUMN_PREFIX)
    }
    precision = saved_state.get(_PRECISION_KEY, {})
    rows = replace(rows, float64_columns=frozenset(precision))
    return apply_precision(block.transform(rows, state), precision)
