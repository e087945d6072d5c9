"""Test feature selection by the `screen` block."""

from dataclasses import replace

import numpy as np
import pandas as pd
from support import compute_features, make_context, make_labels

from foldloom.features.base import Block


def test_screen_selects_a_rare_informative_column_among_redundant_ones():
    random = np.random.default_rng(0)
    activity = random.gamma(2, 20, 3000).astype(int) + 1
    has_rare = np.arange(3000) < 20
    label = has_rare | (random.random(3000) < np.clip(activity / 250, 0, 0.6))
    ids = np.repeat(np.arange(3000), activity)
    items = pd.DataFrame(
        {
            "id": [*ids, *range(20)],
            "item": [*(f"item {n}" for n in random.integers(150, size=len(ids))), *["rare"] * 20],
        }
    )
    rows = make_context(pd.DataFrame({"id": range(3000)}), {"items": (items, {"link": "id"})})
    wide = Block.build({"kind": "auto", "table": "items", "wide": True}).fit_transform(rows)[1]
    assert wide.sparse is not None

    def screen_features(labels):
        return compute_features(
            replace(rows, inputs=wide, labels=make_labels(labels * 1)),
            kind="screen",
            reads="wide",
            keep=30,
        )

    assert any(name.endswith("item = rare") for name in screen_features(label))
    assert screen_features(random.permutation(label)).shape[1] < 5
