"""Feature encoding for models that cannot take missing values, raw scales or category codes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldloom.dataset.matrix import Matrix
from foldloom.store.state import State
from foldloom.utils.arrays import Array

_SAMPLE_ROW_COUNT = 20_000  # enough to estimate quartiles
_VALUE_BATCH_SIZE = 100_000  # so that each pass over them stays in the processor's cache


@dataclass(frozen=True)
class NumericEncoder:
    """Scales and softly clips numeric columns, adds missing-value indicators, encodes categories.

    A low-cardinality category is one-hot encoded. Any other gets a range of embedding rows, the
    first of which is shared by its missing, rare and unseen values.
    """

    numeric_columns: Array  # column indices
    centre: Array
    spread: Array
    clip_limit: Array  # the scaled value that clipping approaches
    missing_indicator_columns: Array
    indicator_columns: Array
    indicator_codes: Array
    embedded_columns: Array
    code_offsets: Array  # where each embedded column's codes start in `embedding_indices`
    embedding_indices: Array  # the embedding row of each code

    @classmethod
    def fit(cls, features: Matrix, max_indicators: int = 8, min_rows: int = 3) -> "NumericEncoder":
        """Fit an encoder to `features`.

        A category with at most `max_indicators` levels is one-hot encoded. A level with fewer than
        `min_rows` rows is rare.
        """
        features = features.to_dense()
        dense = features.dense
        numeric_columns = np.flatnonzero([column.levels is None for column in features.columns])
        sample = np.asfortranarray(
            dense[:: max(1, len(dense) // _SAMPLE_ROW_COUNT)][:, numeric_columns]
        )
        minimum, lower_quartile, centre, upper_quartile, maximum = _compute_quartiles(sample)
        half_range = (maximum - minimum) / 2
        spread = np.where(
            upper_quartile > lower_quartile,
            upper_quartile - lower_quartile,
            np.where(half_range > 0, half_range, np.inf),
        )
        missing = np.isnan(sample)
        # One missing-value indicator for each distinct pattern of missing rows.
        patterns = {
            missing[:, index].tobytes(): numeric_columns[index]
            for index in np.flatnonzero(missing.any(axis=0))
        }
        indicators = []
        embedded_columns = []
        offsets = []
        embedding_indices = [np.zeros(0, int)]
        next_embedding_index = 0
        for column_index, column in enumerate(features.columns):
            if column.levels is None:
                continue
            counts = np.bincount(
                _to_category_codes(dense[:, column_index]) + 1, minlength=len(column.levels) + 1
            )
            if len(column.levels) <= max_indicators:
                frequent_codes = np.flatnonzero(counts >= min_rows) - 1
                if len(frequent_codes) <= 2:  # the first indicator would be redundant
                    frequent_codes = frequent_codes[1:]
                indicators += [(column_index, code) for code in frequent_codes]
                continue
            is_frequent = (counts >= min_rows) & (np.arange(len(counts)) > 0)
            embedded_columns.append(column_index)
            offsets.append(sum(map(len, embedding_indices)))
            embedding_indices.append(next_embedding_index + is_frequent * is_frequent.cumsum())
            next_embedding_index += is_frequent.sum() + 1
        pairs = np.array(indicators, int).reshape(-1, 2)
        missing_indicator_columns = np.array(sorted(patterns.values()), int)
        return cls(
            numeric_columns,
            centre,
            spread,
            np.array(
                [
                    np.inf if features.columns[int(index)].is_prediction else 3
                    for index in numeric_columns
                ],
                np.float32,
            ),
            missing_indicator_columns,
            pairs[:, 0],
            pairs[:, 1],
            np.array(embedded_columns, int),
            np.array(offsets, int),
            np.concatenate(embedding_indices),
        )

    @classmethod
    def from_state(cls, state: State) -> "NumericEncoder":
        """Return the encoder that `to_state` wrote to `state`."""
        return cls(
            numeric_columns=state["input numbers"],
            centre=state["input centre"],
            spread=state["input spread"],
            clip_limit=state["input softness"],
            missing_indicator_columns=state["input flagged"],
            indicator_columns=state["input indicator_columns"],
            indicator_codes=state["input indicator_codes"],
            embedded_columns=state["input embedded"],
            code_offsets=state["input slot_offsets"],
            embedding_indices=state["input slots"],
        )

    def to_state(self) -> dict[str, Any]:
        """Return the fields under the keys that saved models use."""
        return {
            "input numbers": self.numeric_columns,
            "input centre": self.centre,
            "input spread": self.spread,
            "input softness": self.clip_limit,
            "input flagged": self.missing_indicator_columns,
            "input indicator_columns": self.indicator_columns,
            "input indicator_codes": self.indicator_codes,
            "input embedded": self.embedded_columns,
            "input slot_offsets": self.code_offsets,
            "input slots": self.embedding_indices,
        }

    @property
    def embedding_row_count(self) -> int:
        """The number of embedding rows over all embedded columns."""
        return int(self.embedding_indices.max(initial=-1)) + 1

    def transform(self, features: Matrix) -> tuple[Array, Array]:
        """Encode `features` as numeric inputs (scaled columns first) and embedding indices."""
        dense = features.to_dense().dense
        starts = range(0, len(dense), max(1, _VALUE_BATCH_SIZE // max(1, dense.shape[1])))
        width = (
            len(self.numeric_columns)
            + len(self.missing_indicator_columns)
            + len(self.indicator_columns)
        )
        encoded = np.empty((len(dense), width), np.float32)
        for start in starts:
            rows = slice(start, start + starts.step)
            np.concatenate(self._encode_batch(dense[rows]), axis=1, out=encoded[rows])
        codes = _to_category_codes(dense[:, self.embedded_columns])
        return encoded, self.embedding_indices[codes + 1 + self.code_offsets]

    def _encode_batch(self, dense: Array) -> list[Array]:
        centre = self.centre.astype(np.float32)
        spread = self.spread.astype(np.float32)
        scaled = (dense[:, self.numeric_columns] - centre) / spread
        scaled = np.where(np.isnan(scaled), 0, scaled).clip(-1e6, 1e6)
        return [
            scaled / np.sqrt(1 + np.square(scaled / self.clip_limit)),
            np.isnan(dense[:, self.missing_indicator_columns]),
            _to_category_codes(dense[:, self.indicator_columns]) == self.indicator_codes,
        ]


def _compute_quartiles(values: Array) -> Array:
    """Return each column's minimum, quartiles and maximum, or zeros if it is all NaN.

    `np.nanquantile` is far slower.
    """
    ordered = np.sort(values, axis=0)  # missing values go last
    last_rank = np.maximum(len(values) - 1 - np.isnan(values).sum(axis=0), 0)
    ranks = np.linspace(0, 1, 5)[:, None] * last_rank
    below = np.take_along_axis(ordered, np.floor(ranks).astype(int), 0).astype(float)
    above = np.take_along_axis(ordered, np.ceil(ranks).astype(int), 0).astype(float)
    return np.asarray(np.nan_to_num(below + (above - below) * (ranks % 1)))


def _to_category_codes(values: Array) -> Array:
    return np.fmax(values, -1).astype(np.int32)  # NaN becomes -1
