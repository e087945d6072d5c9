"""Test the interaction search of the `pairs` block."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import make_context, make_labels

from foldloom.dataset.matrix import Matrix
from foldloom.features.base import Block


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_pairs_selects_an_informative_ratio_but_not_noise(task):
    random = np.random.default_rng(0)
    numbers = {name: random.lognormal(size=3000) for name in "abcde"}
    signal = np.sin(3 * np.log(numbers["b"] / numbers["d"])) + random.normal(0, 0.5, 3000)
    block = Block.build({"kind": "pairs", "reads": "numbers"})
    features = []
    for values in (signal, random.permutation(signal)):
        labels = make_labels(values if task == "regression" else (values > 0).astype(int))
        rows = make_context(pd.DataFrame({"id": range(3000)}), labels=labels)
        features.append(block.fit_transform(replace(rows, inputs=Matrix.of(numbers, 3000)))[1])
    ratio = features[0].dense[:, features[0].names.index("(b) / (d)")]
    np.testing.assert_allclose(ratio, numbers["b"] / numbers["d"], rtol=1e-5)
    assert len(features[1].names) <= 1
