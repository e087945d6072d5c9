"""Test the SHAP explanations of `predict(explain=True)`."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from foldloom import Mistake

pytestmark = pytest.mark.integration

COLUMN_SAMPLING_PARAMETERS = {
    "lightgbm": "feature_fraction",
    "xgboost": "colsample_bytree",
    "catboost": "rsm",
}


def train_and_explain(shop, kind, **settings):
    shop.spec["models"] = {kind: {"rounds": 12, "learning_rate": 0.3, **settings}}
    shop.spec["ensemble"] = {"calibrate": "none", "predict_with": "refit"}
    return shop.train().model.predict(shop.workspace_directory / "test.csv", explain=True)


def sum_contributions(rows):
    return rows["base_value"] + rows.filter(like="contribution").sum(axis=1)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("kind", list(COLUMN_SAMPLING_PARAMETERS))
def test_contributions_sum_to_the_log_odds(shop, kind, sparse):
    shop.spec["features"]["topics"]["sparse"] = sparse
    rows = train_and_explain(shop, kind)
    assert set(rows["explains"]) == {f"{kind}: log odds of 1"}
    np.testing.assert_allclose(expit(sum_contributions(rows)), rows["proba_1"], atol=1e-5)
    magnitudes = rows.filter(like="contribution_").abs().to_numpy()
    assert (np.diff(magnitudes) <= 0).all()


@pytest.mark.parametrize("kind", list(COLUMN_SAMPLING_PARAMETERS))
@pytest.mark.parametrize(
    ("metric", "scale", "inverse_transform"),
    [
        ("rmse", "the target", np.array),
        ("poisson_deviance", "log of the target", np.exp),
        ("rmsle", "log of the target + 1", np.expm1),
    ],
)
def test_regression_contributions_sum_to_the_transformed_prediction(
    shop, kind, metric, scale, inverse_transform
):
    shop.tables["train"]["churned"] = 100.0 * shop.tables["train"]["age"]
    shop.spec["metric"] = metric
    rows = train_and_explain(shop, kind, **{COLUMN_SAMPLING_PARAMETERS[kind]: 1})
    assert set(rows["explains"]) == {f"{kind}: {scale}"}
    np.testing.assert_allclose(
        inverse_transform(sum_contributions(rows)), rows["prediction"], rtol=1e-4
    )
    assert rows["feature_1"].mode()[0] == "age"


def test_multiclass_explains_the_predicted_class_with_the_highest_weight_booster(shop):
    shop.tables["train"]["churned"] = pd.qcut(shop.tables["train"]["age"], 3, ["=a", "b", "c"])
    shop.spec["features"]["selected"] = {"kind": "screen", "reads": "topics", "min_z": 0, "keep": 2}
    shop.spec["features"]["topics"]["sparse"] = True
    shop.spec["models"]["xgboost"] = {"rounds": 1}
    shop.spec["ensemble"] = {"members": ["lightgbm", "xgboost"], "calibrate": "none"}
    shop.train()
    process = shop.run_cli_command(
        "predict", "out/model", "--rows", "test.csv", "--out", "a.parquet", "--explain"
    )
    assert process.returncode == 0, process.stderr
    rows = pd.read_parquet(shop.workspace_directory / "a.parquet")
    assert (rows["explains"] == "lightgbm: softmax score of " + rows["prediction"]).all()
    assert (rows.query("feature_1 == 'age'")["contribution_1"] > 0).mean() > 0.9


def test_empty_batch_has_the_same_explanation_schema(shop):
    model = shop.train().model
    rows = shop.tables["test"]
    non_empty, empty = (model.predict_table(batch, explain=True) for batch in (rows, rows[:0]))
    assert (empty.num_rows, empty.schema) == (0, non_empty.schema)


def test_explanation_requires_a_booster(shop):
    del shop.spec["models"]["lightgbm"]
    with pytest.raises(Mistake, match="need a LightGBM, XGBoost or CatBoost model"):
        shop.train().model.predict(shop.workspace_directory / "test.csv", explain=True)


def test_zero_weight_booster_explains_and_is_labelled_not_in_the_blend(shop):
    shop.spec["models"]["lightgbm"] |= {"rounds": 1, "learning_rate": 1e-6}
    shop.tables["train"]["churned"] = (shop.tables["train"]["age"] > 40).astype(int)
    shop.spec["ensemble"] = {"weights": {"trees": 1}, "calibrate": "none"}
    result = shop.train()
    rows = result.model.predict(shop.workspace_directory / "test.csv", explain=True)
    assert set(rows["explains"]) == {"lightgbm (not in the blend): log odds of 1"}
    pd.testing.assert_frame_equal(rows[result.predictions.columns], result.predictions)
