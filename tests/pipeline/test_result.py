"""Test the lifetime of the predictions and the model of a training result."""

import gc
import pickle
import shutil

import pandas as pd
import pytest

from foldloom import Mistake, load_model
from foldloom.store.garbage_collection import collect_garbage

pytestmark = pytest.mark.integration


def test_result_is_independent_of_later_runs_and_garbage_collection(shop):
    shop.spec |= {"models": {"lightgbm": {"rounds": 2}}, "folds": {"count": 2}}
    first = shop.train()
    oof = pd.read_parquet(shop.run_output_directory / "oof.parquet")
    predictions = pd.read_parquet(shop.run_output_directory / "predictions.parquet")
    training_keys = load_model(shop.run_output_directory / "model").training_keys

    shop.spec["models"]["lightgbm"]["rounds"] = 9
    shop.tables["train"] = shop.tables["train"][:300]
    del shop.spec["test"]
    second = shop.train()
    assert collect_garbage(shop.store, older_than_days=0).file_count > 0
    shutil.rmtree(shop.run_output_directory)

    assert len(second.oof) == 300
    with pytest.raises(Mistake, match='no "test" table'):
        _ = second.predictions
    for result in (first, pickle.loads(pickle.dumps(first))):
        pd.testing.assert_frame_equal(result.oof, oof)
        pd.testing.assert_frame_equal(result.predictions, predictions)
        pd.testing.assert_frame_equal(result.model.predict(shop.tables["test"]), predictions)
        pd.testing.assert_frame_equal(result.model.training_keys, training_keys)


def test_temporary_directory_of_the_model_is_deleted_with_it(shop):
    shop.spec |= {"models": {"lightgbm": {"rounds": 2}}, "folds": {"count": 2}}
    temporary_directory = shop.train().model.directory
    gc.collect()
    assert not temporary_directory.exists()
