"""Test that a saved model reproduces its run's predictions, in any batch and location."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import foldloom

pytestmark = pytest.mark.integration


@pytest.fixture
def trained(shop):
    shop.spec["models"]["net"] = {"kind": "mlp", "epochs": 4, "seeds": 2}
    return shop.train()


def test_moved_model_reproduces_the_test_predictions(shop, trained, tmp_path):
    expected = trained.predictions
    moved = shutil.move(shop.run_output_directory / "model", tmp_path / "moved")
    shutil.rmtree(shop.workspace_directory)
    tables = {name: shop.tables[name] for name in shop.spec["tables"]}
    model = foldloom.load_model(moved)
    pd.testing.assert_frame_equal(model.predict(shop.tables["test"], tables), expected)
    assert (
        model.training_keys["customer_id"].tolist() == shop.tables["train"]["customer_id"].tolist()
    )
    assert {path.suffix for path in moved.rglob("*.*")} <= {
        ".json",
        ".parquet",
        ".safetensors",
        ".txt",
        ".ubj",
    }


def test_single_row_prediction_equals_batch_prediction(shop, trained):
    model = trained.model
    test = shop.tables["test"]
    for row in (0, 17, 99):
        single_prediction = model.predict(test.iloc[[row]])
        np.testing.assert_allclose(
            single_prediction["proba_1"], trained.predictions["proba_1"][row], rtol=1e-6
        )


def test_omitted_table_is_reread_from_its_training_path(shop, trained, caplog):
    shop.tables["orders"].iloc[:0].to_csv(shop.workspace_directory / "orders.csv", index=False)
    from_disk = trained.model.predict(shop.tables["test"])
    assert f'Reading table "orders" from {shop.workspace_directory / "orders.csv"}' in caplog.text
    assert not np.allclose(from_disk["proba_1"], trained.predictions["proba_1"])
    from_argument = trained.model.predict(
        shop.tables["test"], {"orders": shop.tables["orders"].iloc[:0]}
    )
    pd.testing.assert_frame_equal(from_disk, from_argument)


def test_cutoff_override_changes_the_visible_events(shop, trained):
    model = trained.model
    test = shop.tables["test"]
    pd.testing.assert_frame_equal(model.predict(test, cutoff="2025-01-01"), trained.predictions)
    assert not np.allclose(
        model.predict(test, cutoff="2025-02-01")["proba_1"], trained.predictions["proba_1"]
    )


def test_corrupt_and_newer_models_are_rejected(shop, trained):
    directory = shop.run_output_directory / "model"
    manifest = json.loads((directory / "model.json").read_text())
    assert manifest["format"] == 5
    assert {"foldloom", "lightgbm", "scikit-learn", "torch"} <= set(manifest["versions"])
    (directory / "training_keys.parquet").write_bytes(b"x")
    with pytest.raises(foldloom.Mistake, match=r'damaged: "training_keys\.parquet"'):
        foldloom.load_model(directory)
    (directory / "model.json").write_text(json.dumps(manifest | {"format": 99}))
    with pytest.raises(foldloom.Mistake, match=r"format 99.*Upgrade"):
        foldloom.load_model(directory)


@pytest.mark.parametrize(
    ("metric", "make_target", "columns"),
    [
        (
            "log_loss",
            lambda age: np.where(age < 30, "young", np.where(age < 60, "middle", "old")),
            ["proba_middle", "proba_old", "proba_young"],
        ),
        ("roc_auc", lambda age: age > 50, ["proba_false", "proba_true"]),
        ("mae", lambda age: age * 1000.0, []),
        ("rmse", lambda age: age, []),
    ],
)
def test_predictions_have_the_type_and_scale_of_the_target(shop, metric, make_target, columns):
    shop.tables["train"]["churned"] = make_target(shop.tables["train"]["age"])
    shop.spec |= {
        "metric": metric,
        "models": {"lightgbm": {"learning_rate": 0.3, "feature_fraction": 1}},
    }
    predictions = shop.train().predictions
    expected = make_target(shop.tables["test"]["age"])
    assert list(predictions) == ["customer_id", "prediction", *columns]
    if columns:
        assert (predictions["prediction"] == expected).mean() > 0.95
    else:
        assert (predictions["prediction"] / expected - 1).abs().mean() < 0.05
