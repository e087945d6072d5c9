"""Random forests and extra trees."""

from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field

from foldloom.dataset.matrix import Matrix
from foldloom.models.base import Examples, Fitting, Model
from foldloom.models.forests.trees import ForestPredictor, build_node_table
from foldloom.spec.search import ParameterRange, make_numeric_range
from foldloom.store.state import State
from foldloom.utils.arrays import Array


class RestoredForest(NamedTuple):
    """A saved forest in the form that `predict` uses."""

    predictor: ForestPredictor
    node_values: Array
    is_regression: bool
    feature_importances: Array | None


class RandomForest(Model):
    """The `random_forest` model kind: trained by scikit-learn, saved as a node table."""

    libraries: ClassVar[tuple[str, ...]] = ("scikit-learn",)
    default_min_samples_leaf: ClassVar[int] = 2  # rows, or more on large data

    trees: int = Field(200, ge=1)
    max_features: Literal["sqrt"] | float = "sqrt"  # a fraction of the columns
    min_samples_leaf: int | None = Field(None, ge=1)
    max_depth: int | None = Field(None, ge=1)

    def get_estimator_name(self) -> str:
        """Return the scikit-learn class name without its Regressor or Classifier suffix."""
        return "RandomForest"

    def search_space(self) -> dict[str, ParameterRange]:
        return {
            "max_features": make_numeric_range(0.05, 0.8, log=True),
            "min_samples_leaf": make_numeric_range(1, 50, log=True),
        }

    def get_feature_importances(self, restored: Any, feature_count: int) -> Array | None:
        importances: Array | None = restored.feature_importances
        return importances

    def fit(self, train: Examples, fitting: Fitting) -> State:
        forest = self.fit_forest(train, fitting)
        trees = [estimator.tree_ for estimator in forest.estimators_]
        nodes = build_node_table(trees)
        tree_values = np.concatenate([tree.value[:, 0] for tree in trees])
        values = np.zeros((len(tree_values), train.labels.target.output_count))
        values[:, getattr(forest, "classes_", [0])] = tree_values  # a fold may lack a class
        if train.labels.target.task == "regression":
            values /= self.trees
        else:  # one extra vote for the class prior keeps every probability above zero
            values = (values + train.labels.compute_weighted_mean() / self.trees) / (self.trees + 1)
        return build_forest_state(nodes, values) | {"gains": forest.feature_importances_}

    def fit_forest(self, train: Examples, fitting: Fitting) -> Any:
        """Return the scikit-learn forest fitted to `train` with the options in `fitting`."""
        from sklearn import ensemble

        labels = train.labels
        is_regression = labels.target.task == "regression"
        default_leaf_rows = int(np.clip(len(labels) // 1500, self.default_min_samples_leaf, 30))
        name = self.get_estimator_name() + ("Regressor" if is_regression else "Classifier")
        forest = getattr(ensemble, name)(
            self.trees,
            criterion="squared_error" if is_regression else "entropy",
            max_features=self.max_features,
            min_samples_leaf=self.min_samples_leaf or default_leaf_rows,
            max_depth=self.max_depth,
            random_state=fitting.seed,
            n_jobs=fitting.threads,
        )
        return forest.fit(
            np.asfortranarray(to_tree_input(train.features)), labels.values, labels.weights
        )

    def restore(self, state: State) -> Any:
        values = np.column_stack([column.to_numpy() for column in state["values"].columns])
        return RestoredForest(
            ForestPredictor(state["nodes"]), values, state["regression"], state.get("gains")
        )

    def predict(self, features: Matrix, restored: Any) -> Array:
        total: Array = restored.predictor.sum_leaf_values(
            to_tree_input(features), restored.node_values
        )
        return total if restored.is_regression else total / total.sum(axis=1, keepdims=True)


class ExtraTrees(RandomForest):
    """The `extra_trees` model kind."""

    def get_estimator_name(self) -> str:
        return "ExtraTrees"


def to_tree_input(features: Matrix) -> Array:
    """Return `features` as one dense array."""
    return features.to_dense().dense


def build_forest_state(nodes: pa.Table, values: Array) -> State:
    """Return the state of a forest with the table `nodes` and one row of `values` per node."""
    values = np.where(nodes["left"].to_numpy()[:, None] == 0, values, 0)  # zeros compress well
    is_regression = values.shape[1] == 1
    columns = values.T if is_regression else values.T.astype(np.float32)
    return {
        "nodes": nodes,
        "values": pa.table({str(index): column for index, column in enumerate(columns)}),
        "regression": is_regression,
    }
