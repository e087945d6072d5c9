"""Helpers that build small inputs for feature blocks and check their output."""

import numpy as np
import pandas as pd
from support import make_context, to_feature_frame

from foldloom.features.base import Block


def make_context_from_columns(labels=None, /, **columns):
    """Return `Rows` with `columns`, `labels` and a sequential key `id`."""
    return make_context(pd.DataFrame(columns).rename_axis("id").reset_index(), labels=labels)


def assert_column_close(frame, name, expected):
    """Assert that the column `name` of `frame` equals `expected` to float32 precision."""
    np.testing.assert_allclose(frame[name].astype(float), expected, rtol=1e-6)


def fit_and_transform_block(train, new, /, **settings):
    """Fit the block that `settings` describe on `train`, and return its features for `new`."""
    block = Block.build(settings)
    return to_feature_frame(block.transform(new.drop_labels(), block.fit(train)))
