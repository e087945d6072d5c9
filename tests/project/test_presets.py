"""Checks the presets and the dataset profile that they depend on."""

import pandas as pd
import pytest

from foldloom import Model
from foldloom.project.dataset_profile import DatasetProfile
from foldloom.project.presets import PRESETS, build_standard_preset

PROFILES = [
    DatasetProfile(rows, width, outputs, is_forward, is_regression=width == 2)
    for rows in (0, 15, 3_000, 50_000, 5_000_000)
    for width, outputs, is_forward in ((2, 1, False), (300, 1, True), (40, 500, False))
]


@pytest.mark.parametrize("preset", PRESETS)
def test_every_profile_gets_valid_models_with_lightgbm_first(preset):
    for profile in PROFILES:
        resolved = PRESETS[preset](profile)
        models = [Model.build({"kind": name, **entry}) for name, entry in resolved.models.items()]
        assert (next(iter(resolved.models)), models[0].kind) == ("lightgbm", "lightgbm")
        assert 3 <= resolved.fold_count <= 10


def test_more_rows_get_larger_trees_and_learning_rates_but_fewer_models_and_folds():
    small, large = (
        build_standard_preset(DatasetProfile(rows, 30, 1, False)) for rows in (2_000, 500_000)
    )
    assert (small.fold_count, len(small.models)) > (large.fold_count, len(large.models))
    for setting in ("num_leaves", "learning_rate"):
        assert small.models["lightgbm"][setting] < large.models["lightgbm"][setting]
    assert small.models["tabm"]["seeds"] > large.models["mlp"]["seeds"]


def test_referenced_models_are_added_to_the_preset(shop):
    del shop.spec["models"]
    preset_models = set(shop.write_and_open_project().models)
    shop.spec["search"] = {"lightgbm_shallow": {"num_leaves": [2, 3]}}
    shop.spec["ensemble"] = {"weights": {"mlp": 0.2}, "stacks": {"top": {"of": "lightgbm_random"}}}
    added = {"lightgbm_shallow", "mlp", "lightgbm_random", "top"}
    assert set(shop.write_and_open_project().models) - preset_models == added


def test_profile_counts_rows_and_estimates_features(shop):
    del shop.spec["models"], shop.spec["folds"]
    assert shop.write_and_open_project().profile_dataset() == DatasetProfile(
        row_count=360, feature_count=5 + 2 * 70, output_count=1, has_multiple_cutoffs=False
    )


def test_preset_models_are_independent_of_the_name_and_the_features(shop):
    del shop.spec["models"], shop.spec["folds"]
    expected = shop.write_and_open_project().models
    shop.spec |= {"name": "other", "features": {"columns": {}}}
    assert shop.write_and_open_project().models == expected


def test_cached_profile_is_recomputed_for_new_rows_classes_and_cutoffs(shop):
    del shop.spec["models"], shop.spec["folds"]
    shop.write_and_open_project().profile_dataset()
    shop.spec |= {"features": {"columns": {}}, "target": "plan", "cutoff": "day"}
    shop.tables["train"] = pd.concat([shop.tables["train"].assign(day=day) for day in (1, 2)])
    assert shop.write_and_open_project().profile_dataset() == DatasetProfile(
        row_count=720, feature_count=146, output_count=3, has_multiple_cutoffs=True
    )
