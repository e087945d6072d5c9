"""Pruning and leaf refitting of the refined forest, against reference implementations."""

import math

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from support import make_labels

from foldloom.dataset.matrix import Matrix
from foldloom.models.base import Examples, Fitting
from foldloom.models.forests.pruning import PrunedForest
from foldloom.models.forests.refined import RefinedForest
from foldloom.models.forests.trees import ForestPredictor, build_node_table

FITTING = Fitting("squared")


def make_examples(row_count, seed):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(3, row_count))
    y = np.sign(x[0]) + generator.normal(size=row_count)
    x[generator.random(x.shape) < 0.05] = np.nan
    return Examples(Matrix.of(dict(zip("abc", x, strict=True)), row_count), make_labels(y))


def merge_leaves_naively(children, slopes, fraction):
    """`children` maps each split to its two nodes, and `slopes` each leaf to its values."""
    pairs = [node for node, pair in children.items() if all(n in slopes for n in pair)]
    pairs.sort(key=lambda node: sum((slopes[n] ** 2).sum() for n in children[node]))
    for node in pairs[: math.ceil(fraction * len(pairs))]:
        slopes[node] = sum(slopes.pop(n) for n in children.pop(node)) / 2


def find_leaf_naively(nodes, children, node, row):
    while node in children:
        split = nodes[node]
        value = row[split["feature"]]
        goes_left = split["missing_left"] if np.isnan(value) else value <= split["threshold"]
        node = children[node][0 if goes_left else 1]
    return node


@pytest.mark.parametrize(("fraction", "rounds"), [(0.1, 12), (1, 40)])
def test_pruning_agrees_with_a_naive_reference(fraction, rounds):
    forest = RefinedForest(trees=4).fit_forest(make_examples(200, 0), FITTING)
    table = build_node_table([tree.tree_ for tree in forest.estimators_])
    nodes = table.to_pylist()
    pruning = PrunedForest.from_nodes(table)
    children = {
        n: (n + node["left"], n + node["right"]) for n, node in enumerate(nodes) if node["left"]
    }
    slopes = np.random.default_rng(0).normal(size=(pruning.leaf_count, 2))
    expected = dict(zip(np.flatnonzero(pruning.is_leaf), slopes, strict=True))
    for _ in range(rounds):
        pruning, slopes = pruning.merge_sibling_leaves(fraction, slopes, np.ones(len(slopes)))
        merge_leaves_naively(children, expected, fraction)
    inputs = make_examples(50, 1).features.dense
    predictor = ForestPredictor(table)
    totals = [
        sum(
            expected[find_leaf_naively(nodes, children, root, row)]
            for root in predictor.root_indices
        )
        for row in inputs
    ]
    leaf_indices = np.column_stack(list(predictor.find_leaves(inputs)))
    np.testing.assert_allclose(pruning.build_leaf_matrix(leaf_indices) @ slopes, totals)
    pruned, values = pruning.to_node_table(slopes)
    assert len(pruned) == len(children) + len(expected)
    np.testing.assert_allclose(ForestPredictor(pruned).sum_leaf_values(inputs, values), totals)


@pytest.mark.parametrize("base", ["random_forest", "extra_trees"])
@pytest.mark.parametrize("rounds", [0, 5])
def test_leaf_values_are_those_of_a_ridge_regression(base, rounds):
    train = make_examples(300, 0)
    model = RefinedForest(base=base, trees=10, penalty=1, rounds=rounds)
    state = model.fit(train, FITTING)
    leaves = np.zeros((300, len(state["nodes"])))
    for leaf_indices in ForestPredictor(state["nodes"]).find_leaves(train.features.dense):
        leaves[np.arange(300), leaf_indices] = 1
    leaves /= np.maximum(leaves.sum(axis=0), 1) ** 0.25
    expected = Ridge(10).fit(leaves, train.labels.values).predict(leaves)
    actual = model.predict(train.features, model.restore(state))[:, 0]
    np.testing.assert_allclose(actual, expected, atol=0.01)


@pytest.mark.integration
def test_find_rounds_minimises_the_validation_error():
    train = make_examples(200, 0)
    validation_set = make_examples(200, 1)
    model = RefinedForest(trees=5, prune=0.8, max_rounds=12)

    def compute_validation_error(rounds):
        state = model.fit(train, Fitting("squared", rounds=rounds))
        values = model.predict(validation_set.features, model.restore(state))[:, 0]
        return np.square(values - validation_set.labels.values).mean()

    assert (
        0
        < model.find_rounds(train, validation_set, FITTING)
        == min(range(13), key=compute_validation_error)
    )
