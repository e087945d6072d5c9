"""Explain each row's prediction by its largest SHAP values in a booster."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from foldloom.dataset.labels import Target
from foldloom.dataset.matrix import Matrix
from foldloom.models.base import LoadedModel
from foldloom.models.boosting.base import Booster
from foldloom.utils.arrays import Array

TOP_CONTRIBUTION_COUNT = 5
FoldModelInput = tuple[LoadedModel, Matrix]  # one fold's model, and the rows' features for it


def compute_explanation_table(
    name: str, booster: Booster, fits: Sequence[FoldModelInput], target: Target, predicted: Array
) -> pa.Table:
    """Return each row's largest SHAP values, averaged over the fold models in `fits`.

    `name` labels `booster` in the `explains` column. If `target` is multiclass, each row is
    explained for its class index in `predicted`.
    """
    rows = np.arange(len(predicted))
    output_indices = predicted if target.task == "multiclass" else np.zeros(len(rows), int)
    feature_indices: dict[tuple[str, int], int] = {}  # feature selection differs by fold
    fold_indices = [
        [
            feature_indices.setdefault(identity, len(feature_indices))
            for identity in _get_feature_identities(features)
        ]
        for _, features in fits
    ]
    contributions = np.zeros((len(rows), len(feature_indices)))
    base = np.zeros(len(rows))
    for (loaded, features), indices in zip(fits, fold_indices, strict=True):
        fold_values = booster.compute_contributions(features, loaded.restored_state)
        fold_values = fold_values[rows, output_indices].astype(float)
        fold_values = booster.unscale_contributions(fold_values, loaded) / len(fits)
        contributions[:, indices] += fold_values[:, :-1]
        base += fold_values[:, -1]
    top_indices = np.argsort(-np.abs(contributions), axis=1, kind="stable")[
        :, :TOP_CONTRIBUTION_COUNT
    ]
    top_contributions = np.take_along_axis(contributions, top_indices, axis=1)
    scales = [
        f"{name}: {scale}" for scale in booster.describe_contribution_scales(fits[0][0], target)
    ]
    names = pa.array([feature for feature, _ in feature_indices])
    ranked = list(zip(map(names.take, top_indices.T), top_contributions.T, strict=True))
    remainder = contributions.sum(1) - top_contributions.sum(1)
    return _build_table(pa.array(scales).take(output_indices), base, ranked, remainder)


def make_empty_explanation_table() -> pa.Table:
    """Return a table with the explanation columns and no rows."""
    text = pa.array([], pa.string())
    numbers = np.empty(0)
    return _build_table(text, numbers, [(text, numbers)] * TOP_CONTRIBUTION_COUNT, numbers)


def _build_table(
    descriptions: pa.Array, base: Array, ranked: Sequence[tuple[pa.Array, Array]], remainder: Array
) -> pa.Table:
    columns = {"explains": descriptions, "base_value": base}
    for rank, (feature, contribution) in enumerate(ranked, 1):
        columns |= {f"feature_{rank}": feature, f"contribution_{rank}": contribution}
    return pa.table(columns | {"other_contributions": remainder})


def _get_feature_identities(features: Matrix) -> list[tuple[str, int]]:
    """Return each feature's name and occurrence index, since two blocks may share a name."""
    occurrences: dict[str, int] = {}
    identities = []
    for name in features.names:
        occurrences[name] = occurrences.get(name, -1) + 1
        identities.append((name, occurrences[name]))
    return identities
