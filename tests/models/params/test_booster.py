"""Each key of a booster's `params` takes effect or is rejected by name."""

import inspect
from dataclasses import replace

import numpy as np
import pytest
from support import predict_from_state, save_and_reload_state

from foldloom import Examples, Fitting, Matrix, Model
from foldloom.dataset.labels import Labels, Target
from foldloom.errors import SpecError, UsageError
from foldloom.models.params.catboost import CATBOOST
from foldloom.models.params.lightgbm import LIGHTGBM
from foldloom.models.params.xgboost import XGBOOST
from foldloom.models.training import fit_model

TABLES = {"lightgbm": LIGHTGBM, "xgboost": XGBOOST, "catboost": CATBOOST}
ROW_COUNT = 300
FEW_ROUNDS = {"rounds": 8}


def make_examples(task, seed=0):
    """Binary classes are out of sorted order, as with `positive_class: fraud`."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(3, ROW_COUNT))
    signal = 0.6 * x[0] + 0.4 * x[1]
    if task == "regression":
        classes = []
        values = generator.poisson(4 * np.exp(signal)) + 0.5
    else:
        classes = ["ok", "fraud"] if task == "binary" else ["a", "b", "c"]
        noisy = signal + generator.normal(0, 0.3, ROW_COUNT)
        values = np.digitize(noisy, [0.4, -0.4][: len(classes) - 1])
    features = Matrix.of(dict(zip("xyz", x, strict=True)), ROW_COUNT)
    return Examples(features, Labels.from_values(Target(task, classes), values))


def build_from_spec_entry(kind, params, **settings):
    return Model.build({"kind": kind, **settings, "params": params}, spec_path=("models", "m"))


def train_and_predict(model, task, loss=None, train=None):
    train = train or make_examples(task)
    model.check_labels(task, train.labels.values.min())
    state = fit_model(model, train, Fitting(loss or ("squared" if task == "regression" else "log")))
    return predict_from_state(model, state, make_examples(task, 1))


@pytest.mark.parametrize(
    ("kind", "params", "settings"),
    [
        ("lightgbm", {"subsample": 0.4}, {"bagging_fraction": 0.4}),
        ("lightgbm", {"reg_lambda": 50, "eta": 0.3}, {"lambda_l2": 50, "learning_rate": 0.3}),
        ("lightgbm", {"min_child_samples": 60}, {"min_data_in_leaf": 60}),
        ("xgboost", {"lambda": 50, "eta": 0.3}, {"reg_lambda": 50, "learning_rate": 0.3}),
        ("xgboost", {"min_split_loss": 5, "alpha": 2}, {"gamma": 5, "reg_alpha": 2}),
        ("catboost", {"max_depth": 2, "reg_lambda": 50}, {"depth": 2, "l2_leaf_reg": 50}),
    ],
)
def test_alias_is_equivalent_to_its_typed_setting(kind, params, settings):
    expected = train_and_predict(
        build_from_spec_entry(kind, {}, **FEW_ROUNDS, **settings), "binary"
    )
    assert not np.allclose(
        expected, train_and_predict(build_from_spec_entry(kind, {}, **FEW_ROUNDS), "binary")
    )
    unchecked = Model.build({"kind": kind, **FEW_ROUNDS, "params": params})
    for model in (build_from_spec_entry(kind, params, **FEW_ROUNDS), unchecked):
        np.testing.assert_array_equal(train_and_predict(model, "binary"), expected)


@pytest.mark.parametrize(
    ("kind", "key"),
    [("lightgbm", "num_iterations"), ("xgboost", "n_estimators"), ("catboost", "iterations")],
)
def test_alias_of_rounds_fixes_the_round_count(kind, key):
    assert build_from_spec_entry(kind, {key: 3}) == build_from_spec_entry(kind, {}, rounds=3)
    np.testing.assert_array_equal(
        train_and_predict(Model.build({"kind": kind, "params": {key: 3}}), "binary"),
        train_and_predict(build_from_spec_entry(kind, {}, rounds=3), "binary"),
    )


@pytest.mark.parametrize(
    ("kind", "task", "base_params", "params"),
    [
        ("lightgbm", "binary", {}, {"subsample_freq": 0}),
        ("lightgbm", "binary", {}, {"random_state": 5}),
        ("lightgbm", "binary", {"force_row_wise": True}, {"min_split_gain": 9}),
        ("lightgbm", "binary", {"boosting": "goss", "eta": 0.5}, {"top_rate": 0.5}),
        ("lightgbm", "binary", {"boosting_type": "dart", "skip_drop": 0}, {"drop_rate": 0.9}),
        ("lightgbm", "binary", {}, {"neg_bagging_fraction": 0.3}),
        ("lightgbm", "regression", {"objective": "quantile"}, {"alpha": 0.2}),
        ("xgboost", "binary", {}, {"random_state": 5}),
        ("xgboost", "binary", {}, {"tree_method": "exact"}),
        ("xgboost", "binary", {"colsample_bytree": 1}, {"monotone_constraints": [-1, 0, 0]}),
        ("xgboost", "binary", {"colsample_bytree": 1}, {"interaction_constraints": [[0], [1, 2]]}),
        ("xgboost", "binary", {"booster": "dart"}, {"rate_drop": 0.5}),
        ("catboost", "binary", {"verbose": False}, {"random_state": 5}),
        ("catboost", "multiclass", {}, {"subsample": 0.5}),
        ("catboost", "binary", {"bagging_temperature": 1}, {"bagging_temperature": 9}),
        ("catboost", "binary", {"grow_policy": "Depthwise"}, {"min_child_samples": 99}),
    ],
)
def test_library_parameter_changes_the_predictions(kind, task, base_params, params):
    baseline, with_params = (
        train_and_predict(build_from_spec_entry(kind, entry_params, **FEW_ROUNDS), task)
        for entry_params in (base_params, base_params | params)
    )
    assert not np.allclose(baseline, with_params)


@pytest.mark.parametrize(
    ("kind", "params", "settings", "message"),
    [
        ("lightgbm", {"subsampel": 0.5}, {}, '"subsampel" is not a.* Did you mean "subsample"'),
        ("xgboost", {"num_leaves": 5}, {}, '"num_leaves" is not a parameter of XGBoost'),
        ("catboost", {"dept": 5}, {}, '"dept" is not a parameter of CatBoost'),
        ("lightgbm", {"lambda": 1, "reg_lambda": 2}, {}, '"reg_lambda" and "lambda" are the same'),
        ("xgboost", {"eta": 0.1}, {"learning_rate": 0.05}, '"eta" in params and the setting'),
        ("catboost", {"iterations": 5}, {"rounds": 6}, '"iterations" in params and the setting'),
        ("xgboost", {"random_state": 5}, {"seed": 1}, '"random_state" in params overrides'),
        ("lightgbm", {"max_rounds": 5}, {}, '"max_rounds" is a setting of the model'),
        ("lightgbm", {"subsample": 2}, {}, '"subsample" is invalid'),
        ("lightgbm", {"subsample": 0.5, "bagging_freq": 0}, {}, '"subsample" has no effect'),
        ("lightgbm", {"bagging_freq": 0}, {"bagging_fraction": 0.5}, '"bagging_fraction" has no'),
        ("lightgbm", {"bagging_freq": 5}, {"bagging_fraction": 1}, '"bagging_freq" has no effect'),
        ("lightgbm", {"boosting": "goss", "subsample": 0.5}, {}, '"subsample" has no effect'),
        ("lightgbm", {"drop_rate": 0.5}, {}, 'no effect without "boosting": dart'),
        ("lightgbm", {"cat_smooth": 5}, {"categories": "codes"}, '"cat_smooth" has no effect'),
        (
            "lightgbm",
            {"metric": "auc"},
            FEW_ROUNDS,
            '"metric" has no effect without early stopping',
        ),
        ("lightgbm", {"metric": "acu"}, {}, '"metric" cannot be "acu"'),
        ("lightgbm", {"metric": ["auc", "l2"]}, {}, '"metric" must name one metric'),
        ("lightgbm", {"objective": "lambdarank"}, {}, '"objective" cannot be "lambdarank"'),
        ("lightgbm", {"cat_feature": [0]}, {}, '"cat_feature" is not supported'),
        ("xgboost", {"booster": "gblinear"}, {}, '"booster" cannot be "gblinear"'),
        ("catboost", {"min_data_in_leaf": 5}, {}, '"min_data_in_leaf" has no effect'),
        ("catboost", {"subsample": 0.5, "bagging_temperature": 1}, {}, '"subsample" has no effect'),
        ("catboost", {"objective": "Poisson", "eval_metric": "RMSE"}, {}, "the identity link"),
    ],
)
def test_key_is_rejected_during_spec_validation(kind, params, settings, message):
    with pytest.raises(SpecError, match=f"^models.m: .*{message}"):
        build_from_spec_entry(kind, params, **settings)


@pytest.mark.parametrize(
    ("kind", "task", "params", "message"),
    [
        ("lightgbm", "multiclass", {"scale_pos_weight": 3}, '"scale_pos_weight" has no effect'),
        ("lightgbm", "regression", {"fair_c": 3}, '"fair_c" has no effect'),
        ("lightgbm", "multiclass", {"num_class": 4}, "the target has 3 classes"),
        ("lightgbm", "regression", {"metric": "auc"}, "does not suit a regression task"),
        ("xgboost", "binary", {"objective": "count:poisson"}, "does not suit a binary task"),
        ("xgboost", "regression", {"objective": "reg:logistic"}, "needs labels from 0 to 1"),
        ("catboost", "binary", {"class_weights": {"frad": 2}}, 'Did you mean "fraud"'),
        ("catboost", "binary", {"class_weights": [1, 2, 3]}, "there are 2 classes"),
    ],
)
def test_key_is_rejected_during_label_validation(kind, task, params, message):
    model = build_from_spec_entry(kind, params)
    with pytest.raises(SpecError, match=message):
        train_and_predict(model, task)


def test_log_link_rejects_a_transform_with_negative_values():
    model = build_from_spec_entry("catboost", {"loss_function": "Poisson"}, target="log")
    with pytest.raises(SpecError, match=r'"loss_function" is "Poisson".* after "target: log"'):
        model.check_labels("regression", 0.5)


@pytest.mark.parametrize("kind", TABLES)
def test_saved_settings_with_invalid_params_still_predict(kind):
    train = make_examples("regression")
    model = Model.build({"kind": kind, **FEW_ROUNDS})
    state = fit_model(model, train, Fitting("poisson"))
    old_state = {key: value for key, value in state.items() if key != "link"} | {"log link": True}
    saved = Model.build(
        model.dump_settings() | {"params": {"typo": 1, "eta": 1, "learning_rate": 2}}
    )
    np.testing.assert_array_equal(
        predict_from_state(saved, old_state, train), predict_from_state(model, state, train)
    )


@pytest.mark.parametrize("kind", TABLES)
def test_fit_rejects_invalid_params_of_saved_settings(kind):
    saved = Model.build(
        {"kind": kind, **FEW_ROUNDS, "params": {"typo": 1, "eta": 1, "learning_rate": 2}}
    )
    with pytest.raises(SpecError, match='"typo"'):
        saved.fit(make_examples("regression"), Fitting("poisson"))


@pytest.mark.parametrize(
    ("kind", "task", "metric"),
    [
        (kind, metric.tasks[0], name)
        for kind, table in TABLES.items()
        for name, metric in table.metrics.items()
        if metric.greater_is_better
        and name not in ("F", "r2")  # F needs an option, r2 LightGBM 4.7
    ],
)
def test_early_stopping_maximises_a_greater_is_better_metric(kind, task, metric):
    key = "metric" if kind == "lightgbm" else "eval_metric"
    model = build_from_spec_entry(kind, {key: metric}, max_rounds=20)
    train = make_examples(task)
    validation_set = make_examples(task, 1)
    fitting = Fitting("squared" if task == "regression" else "log")
    rounds = model.find_rounds(train, validation_set, fitting)
    curve = model.train_booster(train, fitting, 20, validation_set)[1]
    assert curve[rounds - 1] >= (min(curve) + max(curve)) / 2


@pytest.mark.parametrize("kind", TABLES)
def test_early_stopping_uses_the_configured_metric_and_stopping_rounds(kind):
    from sklearn.metrics import roc_auc_score

    key, name = {"lightgbm": ("metric", ["auc"]), "catboost": ("eval_metric", "AUC")}.get(
        kind, ("eval_metric", "auc")
    )
    model = build_from_spec_entry(kind, {key: name, "early_stopping_rounds": 3}, learning_rate=0.3)
    train = make_examples("binary")
    validation_set = make_examples("binary", 1)
    curve = model.train_booster(train, Fitting("log"), 200, validation_set)[1]
    assert len(curve) == np.argmax(curve) + 1 + 3
    values = predict_from_state(
        model, model.fit(train, Fitting("log", rounds=len(curve))), validation_set
    )
    assert curve[-1] == pytest.approx(
        roc_auc_score(validation_set.labels.values, values[:, 1]), abs=0.02
    )


INVERSE_LINKS = {
    "the target": lambda scores: scores,
    "log of the target": np.exp,
    "log of root of the target": lambda scores: np.exp(scores) ** 4,
    "log odds of the target": lambda scores: 1 / (1 + np.exp(-scores)),
    "log odds of fraud": lambda scores: 1 / (1 + np.exp(-scores)),
    "square root of the target": np.square,
}


def check_explanation(model, loaded, examples, values):
    by_output = model.compute_contributions(examples.features, loaded.restored_state)
    contributions = by_output[:, 0].astype(float)
    scores = model.unscale_contributions(contributions, loaded).sum(axis=1)
    (scale,) = model.describe_contribution_scales(loaded, examples.labels.target)
    factor = loaded.target_transformer.factor if loaded.target_transformer else 1
    np.testing.assert_allclose(factor * INVERSE_LINKS[scale](scores), values[:, -1], rtol=1e-3)


@pytest.mark.parametrize(
    ("loss", "target"),
    [("squared", "auto"), ("absolute", "auto"), ("squared_log", "auto"), ("squared", "root")],
)
@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("lightgbm", {"objective": "poisson"}),
        ("lightgbm", {"objective": "gamma"}),
        ("xgboost", {"objective": "count:poisson"}),
        ("xgboost", {"objective": "reg:tweedie", "tweedie_variance_power": 1.2}),
        ("catboost", {"loss_function": "Poisson"}),
        ("catboost", {"loss_function": "Tweedie:variance_power=1.2"}),
    ],
)
@pytest.mark.integration
def test_log_link_objective_predicts_and_explains_the_mean(kind, params, loss, target, tmp_path):
    model = build_from_spec_entry(kind, params, rounds=40, learning_rate=0.2, target=target)
    train = make_examples("regression")
    loaded = model.load(save_and_reload_state(fit_model(model, train, Fitting(loss)), tmp_path))
    values = model.predict_and_validate(train.features, loaded, train.labels.target)
    # The objective fits the mean of the transformed labels; the bias factor comes after it.
    transform = loaded.target_transformer.transform.apply
    expected_mean = transform(train.labels.values).mean()
    assert transform(values / loaded.target_transformer.factor).mean() == pytest.approx(
        expected_mean, rel=0.1
    )
    assert loaded.target_transformer.factor == pytest.approx(1, abs=0.25)
    assert np.corrcoef(values[:, 0], train.labels.values)[0, 1] > 0.8
    check_explanation(model, loaded, train, values)


@pytest.mark.parametrize(
    ("kind", "task", "params"),
    [
        ("lightgbm", "regression", {"objective": "cross_entropy"}),
        ("xgboost", "regression", {"objective": "reg:logistic"}),
        ("catboost", "regression", {"loss_function": "CrossEntropy"}),
        ("lightgbm", "regression", {"reg_sqrt": True}),
        ("lightgbm", "regression", {"boosting": "rf"}),
        ("lightgbm", "binary", {"sigmoid": 2}),
        ("xgboost", "binary", {"objective": "binary:logitraw"}),
        ("catboost", "binary", {"loss_function": "Logloss"}),
    ],
)
def test_other_links_predict_and_explain_in_label_units(kind, task, params):
    model = build_from_spec_entry(kind, params, rounds=20, learning_rate=0.2)
    train = make_examples(task)
    if task == "regression":
        fractions = train.labels.values / train.labels.values.max()
        train = replace(train, labels=replace(train.labels, values=fractions))
    loaded = model.load(fit_model(model, train, Fitting("log" if task == "binary" else "squared")))
    values = model.predict_and_validate(train.features, loaded, train.labels.target)
    assert values[:, -1].mean() == pytest.approx(train.labels.values.mean(), rel=0.1)
    check_explanation(model, loaded, train, values)


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("lightgbm", {"objective": "quantile", "alpha": 0.9}),
        ("xgboost", {"objective": "reg:quantileerror", "quantile_alpha": 0.9}),
        ("catboost", {"loss_function": "Quantile:alpha=0.9"}),
    ],
)
def test_quantile_is_not_corrected_towards_the_mean(kind, params):
    model = build_from_spec_entry(kind, params, rounds=20, learning_rate=0.15, target="log")
    values = train_and_predict(model, "regression")[:, 0]
    assert 0.75 < (make_examples("regression", 1).labels.values <= values).mean() < 0.97


@pytest.mark.parametrize("kind", TABLES)
def test_huber_width_is_in_label_units(kind):
    def predict_in_units(unit, width):
        params = {
            "lightgbm": {"objective": "huber", "alpha": width},
            "xgboost": {"objective": "reg:pseudohubererror", "huber_slope": width},
            "catboost": {"loss_function": f"Huber:delta={width}"},
        }[kind]
        train = make_examples("regression")
        train = replace(train, labels=replace(train.labels, values=unit * train.labels.values))
        return (
            train_and_predict(
                build_from_spec_entry(kind, params, **FEW_ROUNDS), "regression", train=train
            )
            / unit
        )

    np.testing.assert_allclose(predict_in_units(1, 0.5), predict_in_units(1024, 512), rtol=1e-5)
    assert not np.allclose(predict_in_units(1, 0.5), predict_in_units(1, 512))


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("catboost", {"class_weights": {"fraud": 5}}),
        ("catboost", {"class_weights": [5, 1]}),  # "fraud" sorts before "ok"
        ("catboost", {"scale_pos_weight": 5}),
        ("lightgbm", {"class_weight": {"ok": 1, "fraud": 5}}),
    ],
)
def test_class_weights_equal_row_weights(kind, params):
    train = make_examples("binary")
    weights = np.where(train.labels.values == 1, 5.0, 1.0)
    weighted = replace(train, labels=replace(train.labels, weights=weights))
    np.testing.assert_array_equal(
        train_and_predict(build_from_spec_entry(kind, params, **FEW_ROUNDS), "binary"),
        train_and_predict(build_from_spec_entry(kind, {}, **FEW_ROUNDS), "binary", train=weighted),
    )


def test_balanced_class_weights_are_those_of_scikit_learn():
    from sklearn.utils.class_weight import compute_sample_weight

    train = make_examples("multiclass")
    model = build_from_spec_entry("catboost", {"auto_class_weights": "Balanced"})
    np.testing.assert_allclose(
        model.apply_class_weights(train, train).labels.weights,
        compute_sample_weight("balanced", train.labels.values),
    )


@pytest.mark.parametrize(
    ("entry", "settings"),
    [
        ({"bagging_fraction": 0.9}, {"params.subsample": 0.5}),
        ({"params": {"subsample": 0.9}}, {"bagging_fraction": 0.5}),
        ({"params": {"subsample": 0.9}}, {"params.bagging": 0.5}),
    ],
)
def test_tuned_value_replaces_every_alias(entry, settings):
    entry = {"kind": "lightgbm", **entry}
    model = Model.build(entry, spec_path=("models", "m"))
    for original in (entry, model.dump_settings()):
        tuned = Model.build(model.merge_settings(original, settings), spec_path=("search", "m"))
        assert tuned == Model.build({"kind": "lightgbm", "bagging_fraction": 0.5})


def test_parameter_tables_cover_the_arguments_of_the_library_estimators():
    import catboost
    import lightgbm
    import xgboost

    for table, arguments in (
        (LIGHTGBM, lightgbm.LGBMClassifier().get_params()),
        (XGBOOST, xgboost.XGBClassifier().get_params()),
        (CATBOOST, inspect.signature(catboost.CatBoostClassifier).parameters),
    ):
        unknown = arguments.keys() - table.canonical_names.keys() - table.unsupported.keys()
        wrapper_only = {"importance_type", "callback", "callbacks", "sampling_unit"}
        assert {name for name in unknown if not name.startswith("dev_")} <= wrapper_only


@pytest.mark.parametrize(
    ("kind", "objective"), [("lightgbm", "ova"), ("catboost", "MultiClassOneVsAll")]
)
@pytest.mark.integration
def test_one_vs_all_probabilities_are_normalised_sigmoids(kind, objective):
    model = build_from_spec_entry(kind, {"objective": objective}, **FEW_ROUNDS)
    train = make_examples("multiclass")
    state = fit_model(model, train, Fitting("log"))
    scores = model.compute_contributions(train.features, model.restore(state)).sum(axis=2)
    expected = 1 / (1 + np.exp(-scores))
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(predict_from_state(model, state, train), expected, rtol=1e-5)
    assert (
        model.describe_contribution_scales(model.load(state), train.labels.target)[0]
        == "log odds of a"
    )


def test_compute_contributions_rejects_linear_trees():
    model = build_from_spec_entry("lightgbm", {"linear_tree": True}, **FEW_ROUNDS)
    train = make_examples("binary")
    with pytest.raises(UsageError, match='"linear_tree"'):
        model.compute_contributions(train.features, model.restore(model.fit(train, Fitting("log"))))
