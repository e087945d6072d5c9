"""Defines the prediction target and the label of each training row."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.errors import DataError, SpecError
from foldloom.spec.schema import ProblemType
from foldloom.store.state import read_parquet
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import (
    ArrowColumn,
    as_numbers,
    as_text,
    encode_categories,
    get_categories,
    is_temporal,
)

MAX_CLASSES = 500
_POSITIVE_BY_PAIR = {
    frozenset(pair): pair[0]
    for pair in (("1", "0"), ("1", "-1"), ("true", "false"), ("t", "f"), ("yes", "no"), ("y", "n"))
}


@dataclass(frozen=True)
class Target:
    """Describes the problem type and, for classification, the classes."""

    task: ProblemType
    # In the target's own type; empty for regression. Of two classes, the second is positive.
    classes: list[Any]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Target":
        """Return the target that `to_json` converted to `stored`."""
        return cls(task=stored["task"], classes=stored["classes"])

    def to_json(self) -> dict[str, Any]:
        """Return the target as a JSON object. Its keys are part of the saved model format."""
        return {"task": self.task, "classes": list(self.classes)}

    @classmethod
    def from_values(
        cls,
        values: ArrowColumn,
        name: str,
        allowed: tuple[ProblemType, ...],
        positive_class: str | None = None,
    ) -> tuple["Target", Array]:
        """Infer the target from `values`, and return it with the class codes or numbers.

        Args:
            values: The target column.
            name: The target's name, for error messages.
            allowed: The problem types that the spec and its metric permit.
            positive_class: The positive class of a binary target. By default it is 1, true or yes
                for such a pair of classes, and otherwise the minority class.
        """
        if allowed == ("regression",):
            numbers = as_numbers(values, name)
            if not np.isfinite(numbers).all():
                raise DataError(f'the target "{name}" contains an infinite value.')
            _validate_distinct_values(np.unique(numbers).tolist(), name)
            return cls("regression", []), numbers
        values = as_text(values) if is_temporal(values.type) else values
        levels = get_categories(values)
        _validate_distinct_values(levels, name)
        codes = encode_categories(values, levels)
        classes = values.take(np.unique(codes, return_index=True)[1]).to_pylist()
        task: ProblemType = "binary" if len(levels) == 2 else "multiclass"
        if len(levels) > MAX_CLASSES or (task not in allowed and task == "multiclass"):
            raise DataError(
                f'the target "{name}" has {len(levels):,} distinct values, such as '
                f"{', '.join(levels[:3])}: too many for a {allowed[-1]} task. For regression, "
                "choose a metric such as rmse or mae."
            )
        if task == "binary" and _find_positive_index(levels, codes, positive_class) == 0:
            return cls(task, classes[::-1]), 1 - codes
        return cls(task, classes), codes

    @property
    def output_count(self) -> int:
        """Return the number of prediction columns: one for each class, or 1 for regression."""
        return len(self.classes) or 1

    @property
    def class_names(self) -> list[str]:
        """Return the classes as text, in the order of the prediction columns."""
        return list(as_text(pa.array(self.classes)).to_pylist()) if self.classes else []

    @property
    def sorted_class_names(self) -> list[str]:
        """Return the class names in an order that is independent of the positive class."""
        return get_categories(pa.array(self.classes)) if self.classes else []

    def get_class_indices(self, names: Sequence[str]) -> list[int]:
        """Return the column of a prediction for each of the classes `names`."""
        class_names = self.class_names
        return [class_names.index(name) for name in names]

    @property
    def outcome_columns(self) -> slice:
        """Return the non-redundant prediction columns: for a binary target, the positive class."""
        return slice(1 if self.task == "binary" else 0, None)

    @property
    def outcome_names(self) -> list[str]:
        """Return the display name of each of `outcome_columns`."""
        names = [f"label = {name}" for name in self.class_names] or ["label"]
        return names[self.outcome_columns]


@dataclass(frozen=True)
class Labels:
    """Holds the label, sample weight and split metadata of each training row."""

    target: Target
    values: Array  # class codes, or numbers
    weights: Array
    # Rows with equal `entity` have correlated labels, so cross-fitting keeps them in one fold.
    entity: Array
    # 0 for original rows; n for rows of the nth shift, which are used in training but not scored.
    shift: Array
    # Set only if the original rows have several cutoffs, or forward folds use another column:
    # each row's time, and the first time at which its label is known.
    cutoff: Array | None = None
    available_at: Array | None = None
    # Each row's group code. Set only if the folds and the holdout must not split groups.
    group: Array | None = None

    @classmethod
    def from_values(cls, target: Target, values: Array, weights: Array | None = None) -> "Labels":
        """Return labels with one entity for each of `values`. `weights` default to 1."""
        row_count = len(values)
        weights = np.ones(row_count) if weights is None else weights
        return cls(target, values, weights, np.arange(row_count), np.zeros(row_count, np.int8))

    @classmethod
    def open(cls, path: Path) -> "Labels":
        """Read the labels that `save` wrote to `path`."""
        data = read_parquet(path)
        target = Target.from_json(json.loads(data.schema.metadata[b"foldloom"]))
        return cls.from_columns(target, {name: data[name].to_numpy() for name in data.column_names})

    def save(self, path: Path) -> None:
        """Write the labels to the Parquet file `path`."""
        metadata = {"foldloom": json.dumps(self.target.to_json())}
        table = pa.table(self.to_columns(), metadata=metadata)
        pq.write_table(table, path, compression="lz4", use_dictionary=False, write_statistics=False)

    def __len__(self) -> int:
        return len(self.values)

    def take(self, row_indices: Array) -> "Labels":
        """Return the labels at `row_indices`."""
        columns = {name: column[row_indices] for name, column in self.to_columns().items()}
        return self.from_columns(self.target, columns)

    def with_groups(self, groups: Array) -> "Labels":
        """Return labels whose folds, holdout and cross-fitting never split one of `groups`."""
        return replace(self, group=groups, entity=groups)

    def to_arrow(self) -> pa.Array:
        """Return the labels as values of the target: its classes, or numbers."""
        values = pa.array(self.values)
        return pa.array(self.target.classes).take(values) if self.target.classes else values

    def as_columns(self) -> Array:
        """Return the labels in the shape of a prediction: one-hot, or one numeric column."""
        if self.target.task == "regression":
            return self.values[:, None]
        return np.asarray(np.eye(self.target.output_count)[self.values])

    def get_outcomes(self) -> Array:
        """Return `as_columns`, restricted to the target's `outcome_columns`."""
        return self.as_columns()[:, self.target.outcome_columns]

    def compute_weighted_mean(self) -> Array:
        """Return the weighted mean of each column of `as_columns`."""
        return np.asarray(np.average(self.as_columns(), axis=0, weights=self.weights))

    @classmethod
    def from_columns(cls, target: Target, columns: Mapping[str, Array]) -> "Labels":
        """Return the labels of `target` that `to_columns` converted to `columns`."""
        return cls(
            target,
            values=columns["values"],
            weights=columns["weights"],
            entity=columns["entity"],
            shift=columns["shift"],
            cutoff=columns.get("cutoff"),
            available_at=columns.get("settled"),
            group=columns.get("group"),
        )

    def to_columns(self) -> dict[str, Array]:
        """Return the arrays that are not None, by their stored column names."""
        columns = {
            "values": self.values,
            "weights": self.weights,
            "entity": self.entity,
            "shift": self.shift,
            "cutoff": self.cutoff,
            "settled": self.available_at,
            "group": self.group,
        }
        return {name: column for name, column in columns.items() if column is not None}


def get_conventional_positive_class(names: Sequence[str]) -> str | None:
    """Return the name that means 1, true or yes if `names` are such a pair, else None."""
    by_folded_name = {name.casefold(): name for name in names}
    positive = _POSITIVE_BY_PAIR.get(frozenset(by_folded_name))
    return by_folded_name[positive] if positive else None


def _find_positive_index(names: list[str], codes: Array, positive_class: str | None) -> int:
    if positive_class is None:
        if conventional := get_conventional_positive_class(names):
            return names.index(conventional)
        return 1 if codes.mean() <= 0.5 else 0  # the minority class
    for normalize in (str, _normalize_class_name):
        normalized_names = [normalize(name) for name in names]
        if normalize(positive_class) in normalized_names:
            return normalized_names.index(normalize(positive_class))
    raise SpecError(
        f'positive_class must be "{names[0]}" or "{names[1]}", not "{positive_class}".',
        ("positive_class",),
    )


def _normalize_class_name(name: str) -> str:
    return name.strip().casefold().removesuffix(".0")


def _validate_distinct_values(distinct: list[Any], name: str) -> None:
    if len(distinct) < 2:
        raise DataError(
            f'the target "{name}" is {distinct[0]} in every row; training needs at least 2 values.'
        )
