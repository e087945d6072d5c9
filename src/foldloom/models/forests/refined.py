"""A globally refined forest (Ren et al., CVPR 2015): all leaves' values are fitted together."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from foldloom.dataset.matrix import Matrix
from foldloom.models.base import Examples, Fitting
from foldloom.models.forests.forest import RandomForest, build_forest_state, to_tree_input
from foldloom.models.forests.pruning import PrunedForest
from foldloom.models.forests.trees import ForestPredictor, build_node_table
from foldloom.models.lbfgs import Coefficients, convert_scores_to_predictions, fit_linear_lbfgs
from foldloom.models.preprocessing.target_scaler import TargetScaler
from foldloom.spec.search import ParameterRange, make_numeric_range
from foldloom.store.state import State
from foldloom.utils.arrays import Array

_INITIAL_ITERATIONS = 20
_REFIT_ITERATIONS = 3  # a refit is warm-started close to its optimum


class RefinedForest(RandomForest):
    """The `refined_forest` model kind: alternates a linear refit of the leaves with pruning."""

    # Pruning would spend many rounds on merging smaller leaves.
    default_min_samples_leaf: ClassVar[int] = 5

    base: Literal["random_forest", "extra_trees"] = "random_forest"
    penalty: float = Field(0.075, gt=0)  # for each tree
    prune: float = Field(0.1, gt=0, le=1)  # the fraction of sibling leaves merged in a round
    rounds: int | None = Field(None, ge=0)  # if None, selected on the inner split
    max_rounds: int = Field(50, ge=0)

    def get_estimator_name(self) -> str:
        return "ExtraTrees" if self.base == "extra_trees" else "RandomForest"

    def search_space(self) -> dict[str, ParameterRange]:
        return super().search_space() | {"penalty": make_numeric_range(0.01, 1.0, log=True)}

    def needs_rounds(self) -> bool:
        return self.rounds is None

    def find_rounds(self, train: Examples, validation_set: Examples, fitting: Fitting) -> int:
        scaler = TargetScaler.from_labels(train.labels)
        validation_labels = scaler.transform(validation_set.labels)
        stages = self._iterate_pruning_rounds(train.scale_labels(scaler), fitting)
        losses = []
        leaf_indices = None
        for forest, coefficients in islice(stages, self.max_rounds + 1):
            if leaf_indices is None:
                leaf_indices = _find_leaf_indices(forest, validation_set)
            leaves = forest.build_leaf_matrix(leaf_indices)
            losses.append(coefficients.compute_loss(leaves, validation_labels, fitting.loss))
        return int(np.argmin(losses))

    def fit(self, train: Examples, fitting: Fitting) -> State:
        rounds = self.ensure_rounds(train, fitting).rounds if self.rounds is None else self.rounds
        scaler = TargetScaler.from_labels(train.labels)
        stages = self._iterate_pruning_rounds(train.scale_labels(scaler), fitting)
        forest, coefficients = next(islice(stages, rounds, None))
        intercept_per_tree = scaler.inverse_transform(coefficients.intercept) / self.trees
        values = coefficients.slopes * scaler.spread + intercept_per_tree
        return build_forest_state(*forest.to_node_table(values))

    def predict(self, features: Matrix, restored: Any) -> Array:
        scores = restored.predictor.sum_leaf_values(to_tree_input(features), restored.node_values)
        return convert_scores_to_predictions(scores)

    def _iterate_pruning_rounds(
        self, train: Examples, fitting: Fitting
    ) -> Iterator[tuple[PrunedForest, Coefficients]]:
        """Yield the forest and its leaf coefficients after 0, 1, 2, ... pruning rounds."""
        estimators = self.fit_forest(train, fitting).estimators_
        forest = PrunedForest.from_nodes(
            build_node_table([estimator.tree_ for estimator in estimators])
        )
        del estimators
        leaf_indices = _find_leaf_indices(forest, train)
        coefficients = Coefficients.create_intercept_only(forest.leaf_count, train.labels)
        max_iterations = _INITIAL_ITERATIONS
        while True:
            leaves = forest.build_leaf_matrix(leaf_indices)
            row_counts = np.bincount(leaves.indices, minlength=forest.leaf_count)
            # A uniform penalty would over-shrink the small leaves, which hold the fine structure.
            # With this scaling, a leaf's penalty grows with the square root of its row count.
            leaf_scales = np.maximum(row_counts, 1)[:, None] ** -0.25
            leaves.data = leaf_scales[:, 0].astype(np.float32)[leaves.indices]
            coefficients = Coefficients(coefficients.slopes / leaf_scales, coefficients.intercept)
            coefficients = fit_linear_lbfgs(
                leaves,
                train.labels,
                fitting.loss,
                self.penalty * self.trees,
                coefficients,
                max_iterations,
            )
            coefficients = Coefficients(coefficients.slopes * leaf_scales, coefficients.intercept)
            yield forest, coefficients
            forest, slopes = forest.merge_sibling_leaves(
                self.prune, coefficients.slopes, row_counts
            )
            coefficients = Coefficients(slopes, coefficients.intercept)
            max_iterations = _REFIT_ITERATIONS


def _find_leaf_indices(forest: PrunedForest, examples: Examples) -> Array:
    return np.ascontiguousarray(
        ForestPredictor(forest.nodes).find_leaves(to_tree_input(examples.features)).T
    )
