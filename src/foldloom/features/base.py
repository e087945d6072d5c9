"""The base classes of feature blocks."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator

from foldloom.dataset.matrix import Matrix
from foldloom.dataset.splits.splitters import Split, make_cross_fitting_splits
from foldloom.features.context import Rows
from foldloom.features.registry import BLOCKS
from foldloom.plugins.component import Component
from foldloom.spec.base import NameTuple, as_list
from foldloom.store.state import State
from foldloom.utils.arrays import Array


def _parse_named_expressions(raw_value: Any) -> Any:
    expressions: dict[str, Any] = {}
    for item in as_list(raw_value):
        expressions |= item if isinstance(item, dict) else {str(item): item}
    return expressions


# Column names or SQL expressions: a list, in which `name: expression` names an expression.
Expressions = Annotated[dict[str, str], BeforeValidator(_parse_named_expressions)]


class Block(Component):
    """Compute a group of features: `fit` learns a state, and `transform` applies it.

    The pydantic fields of a subclass are the block's settings in the spec.
    """

    # A block that uses labels is fitted inside each fold, and its training rows are cross-fitted.
    uses_labels: ClassVar[bool] = False
    # False if `transform` cannot leak a row's label to it, as when labels only select columns.
    needs_cross_fitting: ClassVar[bool] = True
    cross_fitting_folds: ClassVar[int] = 5

    reads: NameTuple = ()
    intermediate: bool = False  # input for other blocks; a model uses it only if it names it

    @classmethod
    def get_registry(cls) -> Mapping[str, str]:
        """Return the built-in block kinds, each as `module:Class`."""
        return BLOCKS

    def fit(self, rows: Rows) -> State:
        """Return the state learned from the training `rows`."""
        return {}

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return the features of `rows`, given the `state` that `fit` returned."""
        raise NotImplementedError

    def fit_transform(self, rows: Rows) -> tuple[State, Matrix]:
        """Return the state and the features of the training `rows`, free of label leakage."""
        state = self.fit(rows)
        if not (self.uses_labels and self.needs_cross_fitting):
            return state, self.transform(rows.drop_labels(), state)
        assert rows.labels is not None
        splits = make_cross_fitting_splits(rows.labels, self.cross_fitting_folds, rows.seed)
        return state, self.cross_fit(rows, rows, splits, state)

    def cross_fit(
        self, train_rows: Rows, query_rows: Rows, splits: Sequence[Split], state: State
    ) -> Matrix:
        """Transform each split's `query_rows` with a state fitted on its `train_rows`.

        `state`, which was fitted on all of `train_rows`, is used if the block needs no cross-
        fitting.
        """
        query_rows = query_rows.drop_labels()
        if not self.needs_cross_fitting:
            return self.transform(query_rows, state)
        return self.refit_by_split(train_rows, query_rows, splits, state)

    def refit_by_split(
        self, train_rows: Rows, query_rows: Rows, splits: Sequence[Split], state: State
    ) -> Matrix:
        """Fit on each split's `train_rows`, and transform its `query_rows` with that state."""
        parts = [
            (
                split.validation,
                self.transform(
                    query_rows.take(split.validation), self.fit(train_rows.take(split.train))
                ),
            )
            for split in splits
            if len(split.train) > 1
        ]
        if not parts:  # no split has training rows: return the same columns, all missing
            parts = [(np.arange(0), self.transform(query_rows, state).take(np.arange(0)))]
        return Matrix.scatter_rows(parts, len(query_rows))

    def can_transform_as_of(self, state: State) -> bool:
        """Return whether `state` has the label availability times that `transform_as_of` needs."""
        return False

    def transform_as_of(self, rows: Rows, state: State, cutoffs: Array) -> Matrix:
        """Compute each row's features from the labels available at its entry of `cutoffs`."""
        raise NotImplementedError

    def tables_used(self) -> tuple[str, ...]:
        """Return the names of the related tables that the block needs in `rows.tables`."""
        return ()

    def requires_test_rows(self) -> bool:
        """Return whether `fit` needs `rows.train_and_test_rows`.

        If so, a new test file invalidates the fitted state.
        """
        return False

    def get_lookahead_error(self) -> str | None:
        """Return the remedy if later rows can change a row's features, and otherwise None.

        Validation rejects such a block in a spec that has a cutoff, with this text in its message.
        """
        return None


class TableBlock(Block):
    """Compute features from the one related table that `table` names."""

    table: str

    def tables_used(self) -> tuple[str, ...]:
        """Return the name in `table`."""
        return (self.table,)
