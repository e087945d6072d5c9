"""Built-in metrics against scikit-learn, and users' functions as metrics."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics
from support import make_labels

from foldloom.errors import Mistake
from foldloom.metrics.losses import compute_loss_and_gradient
from foldloom.metrics.registry import find_metric
from foldloom.utils.arrays import apply_softmax

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.uniform(0.1, 3, 200)
AMOUNTS = make_labels(RANDOM.gamma(2, 5, 200), weights=WEIGHTS)
COUNTS = make_labels(RANDOM.poisson(1.5, 200).astype(float), weights=WEIGHTS)
PREDICTIONS = RANDOM.gamma(3, 1, (200, 1))


def make_classes(count):
    random = np.random.default_rng(count)
    labels = make_labels(random.integers(count, size=200), weights=WEIGHTS)
    return labels, apply_softmax(labels.as_columns() + random.normal(size=(200, count)))


@pytest.fixture
def load_metric(tmp_path):
    """Return a function that loads the function `score` in a source text as a metric."""

    def load_metric(source):
        name = f"metric_{tmp_path.name}"
        (tmp_path / f"{name}.py").write_text(f"import numpy as np\n{source}\n")
        return find_metric(f"{name}:score", tmp_path)

    return load_metric


@pytest.mark.parametrize(
    ("name", "labels", "reference"),
    [
        ("rmsle", COUNTS, metrics.root_mean_squared_log_error),
        ("poisson_deviance", COUNTS, metrics.mean_poisson_deviance),
        ("tweedie_deviance", COUNTS, partial(metrics.mean_tweedie_deviance, power=1.5)),
        ("tweedie_deviance 1.3", COUNTS, partial(metrics.mean_tweedie_deviance, power=1.3)),
        ("tweedie_deviance 1", COUNTS, metrics.mean_poisson_deviance),
        ("tweedie_deviance 2", AMOUNTS, metrics.mean_gamma_deviance),
    ],
)
def test_regression_scores_and_gradients(name, labels, reference):
    metric = find_metric(name)
    assert metric.score(labels, PREDICTIONS) == pytest.approx(
        reference(labels.values, PREDICTIONS[:, 0], sample_weight=WEIGHTS)
    )
    loss = partial(compute_loss_and_gradient, metric.loss, labels)
    step = 1e-6 * np.random.default_rng(1).normal(size=PREDICTIONS.shape)
    assert loss(PREDICTIONS + step)[0] - loss(PREDICTIONS - step)[0] == pytest.approx(
        2 * (loss(PREDICTIONS)[1] * step).sum(), rel=1e-4
    )
    value, gradient = loss(np.minimum(PREDICTIONS - 3, 0))
    assert loss(PREDICTIONS)[0] < value < np.inf
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize(
    ("name", "reference"),
    [("mae", metrics.mean_absolute_error), ("rmse", metrics.root_mean_squared_error)],
)
def test_error_metrics_match_scikit_learn(name, reference):
    expected = reference(AMOUNTS.values, PREDICTIONS, sample_weight=WEIGHTS)
    assert find_metric(name).score(AMOUNTS, PREDICTIONS) == pytest.approx(expected)


def test_log_loss_matches_scikit_learn():
    labels, probabilities = make_classes(3)
    expected = metrics.log_loss(labels.values, probabilities, sample_weight=WEIGHTS)
    assert find_metric("log_loss").score(labels, probabilities) == pytest.approx(expected)


def test_multiclass_auc_is_the_mean_of_one_versus_rest():
    labels, probabilities = make_classes(3)
    expected = metrics.roc_auc_score(labels.values, probabilities, multi_class="ovr")
    assert find_metric("roc_auc").score(make_labels(labels.values), probabilities) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("count", [2, 3])
def test_classification_scores(count):
    labels, probabilities = make_classes(count)
    assert find_metric("accuracy").compute_signed_score(labels, probabilities) == pytest.approx(
        -metrics.accuracy_score(labels.values, probabilities.argmax(axis=1), sample_weight=WEIGHTS)
    )
    assert find_metric("average_precision").compute_signed_score(
        labels, probabilities
    ) == pytest.approx(
        -metrics.average_precision_score(
            labels.values,
            probabilities[:, 1] if count == 2 else probabilities,
            sample_weight=WEIGHTS,
        )
    )


@pytest.mark.parametrize("power", ["0.5", "3", "nan", "high"])
def test_a_tweedie_power_is_from_one_to_two(power):
    with pytest.raises(Mistake, match="from 1 to 2"):
        find_metric(f"tweedie_deviance {power}")


@pytest.mark.parametrize(
    ("name", "allowed", "refused"),
    [("rmsle", 0, -0.5), ("poisson_deviance", 0, -1), ("tweedie_deviance 2", 0.1, 0)],
)
def test_labels_that_cannot_be_scored_are_refused(name, allowed, refused):
    find_metric(name).check_labels(allowed)
    find_metric("mae").check_labels(refused)
    with pytest.raises(Mistake, match=f"the lowest is {refused}"):
        find_metric(name).check_labels(refused)


@pytest.mark.parametrize(
    ("name", "tasks", "greater_is_better", "loss"),
    [
        ("r2_score", ("regression",), True, "squared"),
        ("median_absolute_error", ("regression",), False, "absolute"),
        ("f1_score", ("binary",), True, "log"),
        ("recall_score", ("binary",), True, "log"),
        ("roc_auc_score", ("binary",), True, "log"),
        ("matthews_corrcoef", ("binary", "multiclass"), True, "log"),
        ("log_loss", ("binary", "multiclass"), False, "log"),
    ],
)
def test_scikit_learns_metrics_need_no_declaration(name, tasks, greater_is_better, loss):
    metric = find_metric(f"sklearn.metrics:{name}")
    assert (metric.tasks, metric.greater_is_better, metric.loss) == (tasks, greater_is_better, loss)


def test_a_function_gets_scikit_learns_shapes_and_the_weights():
    labels, probabilities = make_classes(2)
    assert find_metric("sklearn.metrics:f1_score").score(labels, probabilities) == pytest.approx(
        metrics.f1_score(labels.values, probabilities[:, 1] > 0.5, sample_weight=WEIGHTS)
    )
    labels, probabilities = make_classes(3)
    rows = np.flatnonzero(labels.values != 1)
    assert find_metric("sklearn.metrics:log_loss").score(
        labels.take(rows), probabilities[rows]
    ) == pytest.approx(find_metric("log_loss").score(labels.take(rows), probabilities[rows]))


def test_a_plain_accuracy_is_not_taken_for_regression(load_metric):
    metric = load_metric("def score(y, p): return np.mean(y == p)")
    assert (metric.tasks, metric.greater_is_better) == (("binary", "multiclass"), True)
    assert metric.score(*make_classes(3)) > 0.5


def test_declared_attributes_replace_the_probe(load_metric):
    metric = load_metric(
        "def score(y, p):\n    assert len(y) == 200\n    y -= p\n    return y.mean()\n"
        "score.greater_is_better, score.tasks = False, 'regression'\n"
        "score.train_for = 'poisson_deviance'"
    )
    before = COUNTS.values.copy()
    assert metric.compute_signed_score(COUNTS, PREDICTIONS) == pytest.approx(
        before.mean() - PREDICTIONS.mean()
    )
    assert metric.loss == "poisson"
    np.testing.assert_array_equal(COUNTS.values, before)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def score(y, p): return np.mean(p - y)", "whether higher is better"),
        ("def score(y, p): return 1.0", "good and poor predictions alike"),
        ("def score(y): return 1.0", "TypeError"),
        ("score = 3", "TypeError"),
        ("def score(y, p): pass\nscore.tasks = ['binary', 'regression']", "not both"),
        ("def score(y, p): pass\nscore.greater_is_better = 'no'", "greater_is_better"),
        ("def score(y, p): return abs(y - p).max()\nscore.train_for = 'log_loss'", "not suit"),
    ],
)
def test_an_ambiguous_function_is_refused(load_metric, source, message):
    with pytest.raises(Mistake, match=message):
        load_metric(source)
