"""Aggregate the gain-based feature importances of a tree model."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

_MAX_LISTED_FEATURES = 30
FoldImportances = Sequence[tuple[str, str, float]]  # of one fold: block, feature and gain fraction


def aggregate_feature_importances(model: str, folds: Sequence[FoldImportances]) -> dict[str, Any]:
    """Return the importances of `model`, averaged over `folds`, by feature and by block."""
    by_feature: Counter[tuple[str, str]] = Counter()
    by_block: Counter[str] = Counter()
    for importances in folds:
        for block, feature, importance in importances:
            by_feature[block, feature] += importance / len(folds)  # type: ignore[assignment]
            by_block[block] += importance / len(folds)  # type: ignore[assignment]
    return {
        "model": model,
        "used": len(by_feature),
        "features": [
            (*identity, importance)
            for identity, importance in by_feature.most_common(_MAX_LISTED_FEATURES)
        ],
        "blocks": by_block.most_common(),
    }
