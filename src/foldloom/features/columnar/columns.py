"""The `columns` block: columns and SQL expressions of the main table."""

import numpy as np

from foldloom.dataset.matrix import Matrix
from foldloom.errors import SpecError
from foldloom.features.base import Block, Expressions
from foldloom.features.column_encoding import encode_main_columns, fit_main_columns
from foldloom.features.context import Rows
from foldloom.features.local_time import to_local_days
from foldloom.spec.base import NameTuple
from foldloom.store.state import State
from foldloom.tables.times import TimeKind
from foldloom.utils.arrays import Array

CUTOFF_FEATURE_NAME = "the cutoff"  # saved models store the feature names that contain this


class Columns(Block):
    """Use columns or SQL expressions of the main table as features, in the default encoding."""

    columns: Expressions | None = None
    exclude: NameTuple = ()
    categories: NameTuple = ()  # numeric columns to encode as categories
    calendar: bool = False  # also the cutoff, with its day of the year, weekday and hour

    def fit(self, rows: Rows) -> State:
        """Return the selected expressions and the category levels in `rows`."""
        return fit_main_columns(rows, self.columns, self.exclude, self.categories)

    def transform(self, rows: Rows, state: State) -> Matrix:
        """Return the encoded columns of `rows`, and the calendar features if requested."""
        features = encode_main_columns(rows, state)
        if not self.calendar:
            return features
        return Matrix.concat_columns([features, _compute_calendar_features(rows)])


def is_cutoff_feature(name: str) -> bool:
    """Return whether `name` is a feature of the cutoff itself or is derived from one."""
    return CUTOFF_FEATURE_NAME in name


def _compute_calendar_features(rows: Rows) -> Matrix:
    if rows.cutoffs is None:
        raise SpecError('"calendar" needs a "cutoff" in the spec.', token="calendar")
    days = to_local_days(rows.cutoffs)
    features: dict[str, Array] = {CUTOFF_FEATURE_NAME: days}
    if rows.cutoffs.kind != TimeKind.NUMERIC:
        dates = np.floor(days).astype(np.int64)
        year_starts = dates.astype("M8[D]").astype("M8[Y]").astype("M8[D]").astype(np.int64)
        features[f"day of the year of {CUTOFF_FEATURE_NAME}"] = dates - year_starts + 1
        weekdays = (dates + 3) % 7 + 1  # 1970-01-01 was a Thursday
        features[f"weekday of {CUTOFF_FEATURE_NAME}"] = weekdays
        features[f"hour of {CUTOFF_FEATURE_NAME}"] = (days - dates) * 24
    return Matrix.of(features, len(rows))
