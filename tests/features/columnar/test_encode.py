"""Test the unsupervised encodings of categories against worked examples and pandas."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from block_support import assert_column_close, fit_and_transform_block, make_context_from_columns
from support import compute_features, make_context, to_feature_frame

from foldloom.features.base import Block

NAN = np.nan


def test_binary_encodes_the_bits_of_the_label_code():
    frame = compute_features(
        make_context_from_columns(c=["a", "b", "c", "d", None]), kind="encode", method="binary"
    )
    np.testing.assert_array_equal(frame, [[0, 0], [1, 0], [0, 1], [1, 1], [NAN, NAN]])


def test_lexical_parses_unseen_values_as_base26():
    new = make_context_from_columns(c=["A", "Z", "AA", "ba", "7", None], d=list("BBBBBB"))
    settings = {"kind": "encode", "method": "lexical", "columns": ["c", ["c", "d"]]}
    frame = fit_and_transform_block(make_context_from_columns(c=["A"], d=["B"]), new, **settings)
    np.testing.assert_array_equal(frame["lexical(c)"], [1, 26, 27, 53, NAN, NAN])
    assert frame["lexical(c & d)"][0] == 28


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("limit", [{"top": 2}, {"min_rows": 2}])
def test_one_hot_keeps_only_frequent_levels(limit, sparse):
    values = pd.Series(["a", "b", "b", "c", "c", None])
    block = Block.build({"kind": "encode", "method": "one_hot", "sparse": sparse, **limit})
    matrix = block.fit_transform(make_context_from_columns(c=values))[1]
    assert (matrix.names, matrix.sparse is not None) == (["c = b", "c = c"], sparse)
    np.testing.assert_array_equal(to_feature_frame(matrix), pd.get_dummies(values)[["b", "c"]])


def test_interactions_generate_all_column_combinations():
    train = make_context_from_columns(a=list("pq"), b=list("rs"), c=list("tu"), d=list("vw"))
    frame = compute_features(train, kind="encode", method="category", interactions=4)
    assert frame.shape == (2, 15)
    assert frame["a & b & c & d"].tolist() == ["p & r & t & v", "q & s & u & w"]


def test_label_codes_use_natural_sort_order():
    rows = make_context(pd.DataFrame({"id": range(4), "site": ["s 10", "s 2", "s 10", None]}))
    assert_column_close(compute_features(rows, kind="encode"), "label(site)", [1, 0, 1, NAN])


def test_count_encoding_counts_missing_values_as_a_level():
    rows = make_context(pd.DataFrame({"id": range(4), "site": ["s 10", "s 2", "s 10", None]}))
    assert_column_close(
        compute_features(rows, kind="encode", method="count"), "count(site)", [2, 1, 2, 1]
    )


def test_counts_include_test_rows_only_over_train_and_test():
    train = make_context(pd.DataFrame({"id": [1, 2], "site": ["a", "b"]}))
    test = make_context(pd.DataFrame({"id": [3, 4], "site": ["a", "a"]}))
    both = replace(train, train_and_test_rows=[train, test])
    assert not Block.build({"kind": "encode", "method": "count"}).requires_test_rows()
    assert_column_close(
        compute_features(both, kind="encode", method="count", over="train+test"),
        "count(site)",
        [3, 1],
    )
