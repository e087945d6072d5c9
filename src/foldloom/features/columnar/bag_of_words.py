"""The `words` block: a binary bag of words."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from foldloom.dataset.matrix import Column, Matrix
from foldloom.features.base import Block, Expressions
from foldloom.features.context import Rows
from foldloom.features.pivot_matrix import PivotEntries, check_column_count
from foldloom.store.state import State
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import (
    ArrowColumn,
    as_text,
    encode_categories,
    factorize_column,
    get_frequent_categories,
)


class Words(Block):
    """Indicate which of the `top` most frequent words each text contains."""

    columns: Expressions = Field(min_length=1)
    top: int = Field(2000, ge=1)  # for each column
    min_rows: int = Field(5, ge=1)
    sparse: bool = True

    def fit(self, rows: Rows) -> State:
        """Return the vocabulary of each text column of `rows`."""
        texts = rows.evaluate(list(self.columns.values()))
        vocabularies = [
            get_frequent_categories(_tokenize_rows(text)[1], self.top, self.min_rows)
            for text in texts
        ]
        check_column_count(sum(map(len, vocabularies)))
        return {"words": vocabularies}

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return one indicator column of `rows` for each word in the vocabularies."""
        parts = []
        texts = rows.evaluate(list(self.columns.values()))
        for name, text, vocabulary in zip(self.columns, texts, state["words"], strict=True):
            row_indices, words = _tokenize_rows(text)
            entries = PivotEntries(
                row_indices, encode_categories(words, vocabulary), [np.ones(len(row_indices))]
            )
            columns = [Column(f'{name} has "{word}"', absent_is_zero=True) for word in vocabulary]
            parts.append(entries.to_matrix(len(rows), columns, sparse=self.sparse))
        return Matrix.concat_columns(parts)


def _tokenize_rows(text: ArrowColumn) -> tuple[Array, pa.Array]:
    """Return the row index and the lower-case word of each distinct (row, word) pair in `text`."""
    token_lists = pc.split_pattern_regex(pc.utf8_lower(as_text(text)), r"[^\pL\pM\pN]+")
    words = pc.list_flatten(token_lists)
    codes, distinct_words = factorize_column(pc.if_else(pc.equal(words, ""), None, words))
    row_indices = pc.list_parent_indices(token_lists).to_numpy().astype(np.int64)
    stride = max(len(distinct_words), 1)
    distinct_pairs = np.unique((row_indices * stride + codes)[codes >= 0])
    row_indices, codes = np.divmod(distinct_pairs, stride)
    return row_indices, distinct_words.take(codes)
