"""Defines the default models and fold count, which depend on the dataset's profile.

Models are listed in the order in which a time limit selects them: the most useful first.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal

from foldloom.project.dataset_profile import DatasetProfile

ModelEntry = dict[str, Any]
PresetName = Literal["fast", "standard", "best"]
_MAX_KERNEL_ROWS = 5_000
_MAX_SMALL_ROWS = 10_000
_MAX_MEDIUM_ROWS = 100_000
# In the unit of `_estimate_iteration_cost`.
_MAX_LOW_COST = 100_000
_MAX_SMALL_COST = 200_000
_REFERENCE_COST = 350_000
_MAX_LEARNING_RATE = 0.3
_FAST_NETWORK_SETTINGS = {"layers": [64, 32], "numeric_embedding_size": 3, "max_epochs": 6}


@dataclass(frozen=True)
class Preset:
    """Holds a fold count and the model entries by name."""

    fold_count: int
    models: dict[str, ModelEntry]


def build_quick_booster_entry(profile: DatasetProfile) -> ModelEntry:
    """Return a fast LightGBM entry for `profile`: for ablations, time limits and `fast`."""
    schedule = _build_schedule(profile, rate_factor=3, rate_budget=45 if _is_small(profile) else 20)
    return _build_lightgbm_entry(profile, rate_factor=3) | schedule | {"max_bin": 63}


def build_fast_preset(profile: DatasetProfile) -> Preset:
    """Return the `fast` preset for a dataset with `profile`."""
    if _has_low_cost(profile):
        models = {"lightgbm": _build_lightgbm_entry(profile, rate_factor=3)}
    else:
        models = {"lightgbm": build_quick_booster_entry(profile)}
    network = _build_network_entry("tabm", profile, compute_budget=0.1) | _FAST_NETWORK_SETTINGS
    if _is_small(profile):
        models["tabm"] = network
        if profile.is_regression or _has_low_cost(profile):
            models["kernel_ridge"] = {"max_rows": 2000}
        if not profile.is_regression:
            models["extra_trees"] = _build_extra_trees_entry(profile, 40)
    elif profile.row_count <= _MAX_MEDIUM_ROWS:  # classification overfits sooner than regression
        models["tabm"] = network | {"epochs": 6 if profile.is_regression else 3}
    if _has_low_cost(profile):
        models["catboost"] = _build_catboost_entry(profile, rate_factor=3)
    is_cheap = _is_small(profile) or _has_low_cost(profile)
    return Preset(5 if is_cheap and not profile.has_multiple_cutoffs else 3, models)


def build_standard_preset(profile: DatasetProfile) -> Preset:
    """Return the `standard` preset for a dataset with `profile`."""
    models = {"lightgbm": _build_lightgbm_entry(profile, rate_factor=1)}
    if profile.row_count > _MAX_MEDIUM_ROWS:
        models |= {
            "lightgbm_shallow": _build_shallow_lightgbm_entry(profile, 1),
            "mlp": _build_network_entry("mlp", profile, 0.3),
        }
        return Preset(4, models)
    models["tabm"] = _build_network_entry("tabm", profile, _compute_network_budget(profile))
    models["linear"] = {"target": "unskew"}
    if _has_low_cost(profile):
        models["catboost"] = _build_catboost_entry(profile, rate_factor=1)
    if not _is_small(profile):
        if not profile.is_regression:
            models["lightgbm_shallow"] = _build_shallow_lightgbm_entry(profile, rate_factor=0.6)
            models["xgboost_shallow"] = _build_shallow_xgboost_entry(profile)
        return Preset(5, models)
    models["extra_trees"] = _build_extra_trees_entry(profile, 100)
    if profile.is_regression or profile.row_count <= _MAX_KERNEL_ROWS:
        models["kernel_ridge"] = {"max_rows": _MAX_KERNEL_ROWS}
    if profile.has_multiple_cutoffs:
        return Preset(
            5, models | {"lightgbm_shallow": _build_shallow_lightgbm_entry(profile, rate_factor=1)}
        )
    return Preset(8, models)


def build_best_preset(profile: DatasetProfile) -> Preset:
    """Return the `best` preset for a dataset with `profile`."""
    models = {
        "lightgbm": _build_lightgbm_entry(profile, rate_factor=0.5),
        "tabm": _build_network_entry("tabm", profile, compute_budget=8) | {"layers": [256, 128]},
        "lightgbm_shallow": _build_shallow_lightgbm_entry(profile, rate_factor=0.5),
        "lightgbm_random": _build_random_lightgbm_entry(profile, rate_factor=0.5),
        "mlp": _build_network_entry("mlp", profile, compute_budget=4) | {"layers": [256, 128]},
        "linear": {"target": "unskew"},
        "lightgbm_categories": _build_lightgbm_entry(profile, rate_factor=0.7)
        | {"categories": "native", "seed": 1},
        "xgboost": _build_schedule(profile, rate_factor=0.7, rate_budget=60),
        "xgboost_shallow": _build_shallow_xgboost_entry(profile),
        "catboost": _build_catboost_entry(profile, rate_factor=0.7),
    }
    if _is_small(profile):
        models["kernel_ridge"] = {"max_rows": _MAX_SMALL_ROWS}
    if profile.row_count <= _MAX_MEDIUM_ROWS:
        # More trees would take longer than all the other models together.
        tree_count = 200 if _is_small(profile) else 50
        models["extra_trees"] = _build_extra_trees_entry(profile, tree_count * 3 // 2)
        models["random_forest"] = {"trees": tree_count}
    return Preset(
        10 if profile.row_count <= _MAX_MEDIUM_ROWS and not profile.has_multiple_cutoffs else 5,
        models,
    )


PRESETS: dict[str, Callable[[DatasetProfile], Preset]] = {
    "fast": build_fast_preset,
    "standard": build_standard_preset,
    "best": build_best_preset,
}


def resolve_preset(name: str, profile: DatasetProfile, requested: Collection[str]) -> Preset:
    """Return the preset `name` for `profile`, plus any `requested` models that only `best` has."""
    preset = PRESETS[name](profile)
    missing = set(requested) - set(preset.models)
    added = {
        model: entry
        for model, entry in build_best_preset(profile).models.items()
        if model in missing
    }
    return Preset(preset.fold_count, preset.models | added)


def _estimate_iteration_cost(profile: DatasetProfile) -> float:
    """Return a number that is proportional to the cost of one boosting iteration."""
    return float(profile.row_count * profile.feature_count**0.5 * profile.output_count)


def _is_small(profile: DatasetProfile) -> bool:
    return (
        profile.row_count <= _MAX_SMALL_ROWS
        and _estimate_iteration_cost(profile) <= _MAX_SMALL_COST
    )


def _has_low_cost(profile: DatasetProfile) -> bool:
    return _estimate_iteration_cost(profile) <= _MAX_LOW_COST


def _build_schedule(profile: DatasetProfile, rate_factor: float, rate_budget: float) -> ModelEntry:
    """Return the learning rate and the iteration limit of a booster.

    The learning rate grows with the cost of an iteration, so that training time is sublinear in the
    data size. `rate_factor` multiplies it. `rate_budget` is the learning rate times the iteration
    limit; labels with little noise need more than that.
    """
    base_rate = _clip(
        0.06 * (_estimate_iteration_cost(profile) / _REFERENCE_COST) ** 0.45, 0.03, 0.2
    )
    rate = round(min(rate_factor * base_rate, _MAX_LEARNING_RATE), 3)
    return {
        "learning_rate": rate,
        "max_learning_rate": round(min(3 * rate, _MAX_LEARNING_RATE), 3),
        "max_rounds": round(rate_budget / rate),
    }


def _build_lightgbm_entry(profile: DatasetProfile, rate_factor: float) -> ModelEntry:
    # A numeric label carries more information than a class, so its leaves need fewer rows.
    leaf_size = profile.row_count / (2000 if profile.is_regression else 400)
    min_leaf_size = 5 if profile.row_count > 200 else 2
    return {
        "kind": "lightgbm",
        "categories": "codes",  # categorical splits overfit, and target encoding replaces them
        **_build_schedule(profile, rate_factor, rate_budget=45),
        "num_leaves": round(_clip(0.3 * profile.row_count**0.48, 8, 255)),
        "min_data_in_leaf": round(_clip(leaf_size, min_leaf_size, 40)),
        "feature_fraction": "auto",
        "lambda_l2": 10,
        "max_bin": _get_bin_count(profile),
    }


def _build_shallow_lightgbm_entry(profile: DatasetProfile, rate_factor: float) -> ModelEntry:
    """Return small, regularised trees, which are best for noisy labels or repeated entities."""
    base_entry = _build_lightgbm_entry(profile, rate_factor)
    leaf_size = _clip(profile.row_count / 100, base_entry["min_data_in_leaf"], 100)
    return {
        **base_entry,
        **_build_schedule(profile, rate_factor, rate_budget=25),
        "max_learning_rate": None,  # if they converge slowly, larger trees are better
        "num_leaves": max(6, base_entry["num_leaves"] // 7),
        "min_data_in_leaf": round(leaf_size),
        "feature_fraction": _compute_feature_fraction(profile),
        "lambda_l2": 50,
        "family": "small trees",
        "target": _get_target_transform(profile),
    }


def _build_shallow_xgboost_entry(profile: DatasetProfile) -> ModelEntry:
    return _build_schedule(profile, rate_factor=1, rate_budget=25) | {
        "kind": "xgboost",
        "device": "cpu",
        "max_learning_rate": None,
        "max_depth": 3,
        "min_child_weight": 20,
        "reg_lambda": 30,
        "colsample_bytree": _compute_feature_fraction(profile),
        "max_bin": _get_bin_count(profile),
        "family": "small trees",
    }


def _build_random_lightgbm_entry(profile: DatasetProfile, rate_factor: float) -> ModelEntry:
    """Return random splits, which gain less per iteration and so get larger trees and rates."""
    base_entry = _build_lightgbm_entry(profile, 2.5 * rate_factor)
    return base_entry | {
        "extra_trees": True,
        "num_leaves": max(31, base_entry["num_leaves"]),
        "min_data_in_leaf": 5,
        "lambda_l2": 3,
        "family": "random splits",
        "target": _get_target_transform(profile),
    }


def _build_catboost_entry(profile: DatasetProfile, rate_factor: float) -> ModelEntry:
    return _build_schedule(
        profile, 2 * rate_factor, rate_budget=110 if _has_low_cost(profile) else 60
    )


def _get_bin_count(profile: DatasetProfile) -> int:
    return 255 if profile.feature_count <= 100 else 63


def _compute_feature_fraction(profile: DatasetProfile) -> float:
    return round(_clip(2 / profile.feature_count**0.5, 0.1, 0.6), 2)


def _get_target_transform(profile: DatasetProfile) -> str:
    return "unskew" if _is_small(profile) else "auto"  # it takes three more fits


def _compute_network_budget(profile: DatasetProfile) -> float:
    if _is_small(profile):
        return 0.5
    # On many rows of a numeric target it is often the best model. Its cost grows with the width.
    budget = min(profile.row_count / 12_000, 330 / max(profile.feature_count, 1))
    return _clip(budget, 1, 2.5) if profile.is_regression else 1


def _build_extra_trees_entry(profile: DatasetProfile, tree_count: int) -> ModelEntry:
    """Return fully grown trees, which fit near-duplicate rows that other models smooth over."""
    return {
        "trees": tree_count,
        "max_features": round(_clip(25 / profile.feature_count, 0.15, 0.9), 2),
        "min_samples_leaf": 1 if _is_small(profile) else None,
    }


def _build_network_entry(kind: str, profile: DatasetProfile, compute_budget: float) -> ModelEntry:
    """Return a neural network of `kind`, with more seeds and epochs for fewer rows."""
    size_factor = (compute_budget * _MAX_MEDIUM_ROWS / max(profile.row_count, 1)) ** 0.5
    if profile.row_count <= _MAX_SMALL_ROWS:
        batch_size = 128
    elif profile.row_count <= _MAX_MEDIUM_ROWS:
        batch_size = 256
    else:
        batch_size = 1024
    return {
        "kind": kind,
        "seeds": round(_clip(size_factor, 1, 8)),
        "max_epochs": round(_clip(8 * size_factor, 6, 60)),
        "batch_size": batch_size,
    }


def _clip(value: float, minimum: float, maximum: float) -> float:
    return min(max(value, minimum), maximum)
