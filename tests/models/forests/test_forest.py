"""The node tables of random forests and extra trees, against scikit-learn."""

import sys

import numpy as np
import pytest
from support import make_labels

from foldloom.dataset.matrix import Matrix
from foldloom.errors import DataError
from foldloom.models.base import Examples, Fitting
from foldloom.models.forests.forest import ExtraTrees, RandomForest
from foldloom.models.forests.trees import ForestPredictor, build_node_table


def make_noise_examples(row_count, seed):
    generator = np.random.default_rng(seed)
    columns = {
        name: np.where(generator.random(row_count) < 0.1, np.nan, generator.normal(size=row_count))
        for name in "abc"
    }
    return Examples(Matrix.of(columns, row_count), make_labels(generator.normal(size=row_count)))


@pytest.mark.parametrize("model", [RandomForest(trees=7), ExtraTrees(trees=7)])
def test_saved_trees_predict_as_scikit_learn_does(model):
    train = make_noise_examples(300, 0)
    test_set = make_noise_examples(500, 1)
    actual = model.predict(test_set.features, model.restore(model.fit(train, Fitting("squared"))))
    np.testing.assert_allclose(
        actual[:, 0], model.fit_forest(train, Fitting("squared")).predict(test_set.features.dense)
    )


@pytest.mark.parametrize("model_class", [RandomForest, ExtraTrees])
@pytest.mark.parametrize("row_count", [1, 2048, 4200])
@pytest.mark.integration
def test_leaves_match_scikit_learn_across_blocks_of_rows_and_trees(model_class, row_count):
    train = make_noise_examples(300, 0)
    test_set = make_noise_examples(row_count, 1)
    forest = model_class(trees=40, min_samples_leaf=1).fit_forest(train, Fitting("squared"))
    trees = [estimator.tree_ for estimator in forest.estimators_]
    root_indexes = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
    np.testing.assert_array_equal(
        ForestPredictor(build_node_table(trees)).find_leaves(test_set.features.dense).T,
        forest.apply(test_set.features.dense) + root_indexes,
    )


def test_a_saved_forest_predicts_without_scikit_learn(monkeypatch):
    model = RandomForest(trees=3)
    train = make_noise_examples(50, 0)
    state = model.fit(train, Fitting("squared"))
    expected = model.fit_forest(train, Fitting("squared")).predict(train.features.dense)
    for name in [name for name in sys.modules if name.partition(".")[0] == "sklearn"]:
        monkeypatch.setitem(sys.modules, name, None)  # importing it now raises ImportError
    np.testing.assert_allclose(model.predict(train.features, model.restore(state))[:, 0], expected)


@pytest.mark.parametrize("factor", [1000, 0, -1])
def test_restore_rejects_a_child_index_out_of_range(factor):
    model = RandomForest(trees=2)
    state = model.fit(make_noise_examples(50, 0), Fitting("squared"))
    state["nodes"] = state["nodes"].set_column(
        2, "right", [state["nodes"]["right"].to_numpy() * factor]
    )
    with pytest.raises(DataError, match="corrupt"):
        model.restore(state)
