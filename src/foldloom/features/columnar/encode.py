"""The `encode` block: unsupervised encodings of categorical columns."""

import re
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from foldloom.dataset.matrix import Column, Matrix, check_dense_size, to_category_values
from foldloom.errors import DataError
from foldloom.features.as_of import EarlierRows
from foldloom.features.categorical import (
    CategoryBlock,
    encode_level_indices,
    evaluate_column_group,
    format_group_name,
)
from foldloom.features.context import Rows
from foldloom.features.pivot_matrix import PivotEntries, check_column_count
from foldloom.features.pooling import (
    POOL_CUTOFFS_KEY,
    PoolingBlock,
    RowPool,
    mask_rows_before_snapshot,
)
from foldloom.spec.base import make_validation_error
from foldloom.store.state import State
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import (
    ArrowColumn,
    as_text,
    encode_categories,
    factorize_column,
    get_categories,
    get_frequent_categories,
)


class Encode(CategoryBlock, PoolingBlock):
    """Encode categories by `method`: ordinal, frequency, binary, one-hot and others."""

    method: Literal["label", "count", "share", "binary", "lexical", "one_hot", "category"] = "label"
    # Rarer values are treated as unseen ones.
    top: int | None = Field(None, ge=1)
    min_rows: int = Field(1, ge=1)
    sparse: bool = False

    @model_validator(mode="after")
    def _validate_method_settings(self) -> Self:
        if self.sparse and self.method != "one_hot":
            raise make_validation_error('only "method: one_hot" can be sparse.', "sparse")
        if self.method == "lexical" and (self.top or self.min_rows > 1):
            raise make_validation_error(
                '"lexical" keeps every value: it takes no "top" or "min_rows".', "method"
            )
        return self

    def fit(self, rows: Rows) -> State:
        """Return the levels of each column group, and what `count` and `share` need."""
        groups = self.select_column_groups(rows)
        is_counting = self.method in ("count", "share")
        # A vocabulary, unlike a count, may come from rows of any cutoff.
        pool = (
            RowPool.collect(rows)
            if is_counting
            else RowPool(rows.train_and_test_rows or [rows], {})
        )
        state: State = {"groups": groups, "levels": [], **pool.state}
        for index, group in enumerate(groups):
            if self.method == "lexical":
                _validate_letters(rows, group)
                state["levels"].append([])
                continue
            values = pool.evaluate_group(group)
            levels = get_frequent_categories(values, self.top, self.min_rows)
            state["levels"].append(levels)
            if pool.has_several_cutoffs:
                state[f"pool slots {index}"] = encode_level_indices(values, levels)
            elif is_counting:
                pool_slots = encode_level_indices(values, levels)
                state[f"counts {index}"] = np.bincount(pool_slots, minlength=len(levels) + 2)
        if self.method == "one_hot":
            column_count = sum(map(len, state["levels"]))
            check_column_count(column_count)
            check_dense_size(len(rows), 0 if self.sparse else column_count)
        return state

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return the encoding of each column group of `rows`."""
        parts = [self._encode_group(rows, state, index) for index in range(len(state["groups"]))]
        return Matrix.concat_columns(parts or [Matrix.of({}, len(rows))])

    def _encode_group(self, rows: Rows, state: State, index: int) -> Matrix:
        group = state["groups"][index]
        levels = state["levels"][index]
        row_count = len(rows)
        name = format_group_name(group)
        values = evaluate_column_group(rows, group)
        feature_name = f"{self.method}({name})"
        if self.method == "lexical":
            return Matrix.of({feature_name: _encode_lexical(values)}, row_count)
        if self.method in ("count", "share"):
            row_slots = encode_level_indices(values, levels)
            return Matrix.of(
                {feature_name: self._compute_frequencies(rows, row_slots, state, index)}, row_count
            )
        codes = encode_categories(values, levels)
        if self.method == "one_hot":
            columns = [Column(f"{name} = {level}", absent_is_zero=True) for level in levels]
            entries = PivotEntries(np.arange(row_count), codes, [np.ones(row_count)])
            return entries.to_matrix(row_count, columns, sparse=self.sparse)
        if self.method == "binary":
            bits = {
                f"bit {bit + 1} of {name}": np.where(codes < 0, np.nan, codes >> bit & 1)
                for bit in range(max(1, (len(levels) - 1).bit_length()))
            }
            return Matrix.of(bits, row_count)
        column = Column(name, levels) if self.method == "category" else Column(feature_name)
        return Matrix.of({column: to_category_values(codes)}, row_count)

    def _compute_frequencies(self, rows: Rows, row_slots: Array, state: State, index: int) -> Array:
        """Compute the count or share of each row's value among the pooled rows that it may see."""
        if POOL_CUTOFFS_KEY not in state:
            counts = state[f"counts {index}"]
            by_slot = counts / (counts.sum() if self.method == "share" else 1)
            return mask_rows_before_snapshot(by_slot[row_slots], rows, state)
        pool_cutoffs = state[POOL_CUTOFFS_KEY]
        cutoffs = rows.get_cutoff_values()
        earlier = EarlierRows.find(state[f"pool slots {index}"], pool_cutoffs, row_slots, cutoffs)
        if self.method == "count":
            return earlier.counts
        totals = np.searchsorted(np.sort(pool_cutoffs), cutoffs)
        return np.asarray(earlier.counts / np.where(totals > 0, totals, np.nan))


def _encode_lexical(values: ArrowColumn) -> Array:
    codes, distinct_values = factorize_column(values)
    # The values of a column combination are concatenated.
    words = [text.replace(" & ", "") for text in as_text(distinct_values).to_pylist()]
    return np.asarray(np.array([*map(_parse_base26, words), np.nan])[codes])


def _parse_base26(word: str) -> float:
    """Parse `word` as a spreadsheet column name: A is 1, Z is 26, AA is 27. Otherwise NaN."""
    if not re.fullmatch("[A-Za-z]+", word):
        return np.nan
    ordinal = 0.0
    for letter in word.upper():
        ordinal = 26 * ordinal + ord(letter) - ord("A") + 1
    return ordinal


def _validate_letters(rows: Rows, group: list[str]) -> None:
    for name, values in zip(group, rows.evaluate(group), strict=True):
        for level in get_categories(values):
            if np.isnan(_parse_base26(level)):
                message = f'"lexical" needs the letters A to Z, but "{name}" holds "{level}".'
                raise DataError(message, token=name)
