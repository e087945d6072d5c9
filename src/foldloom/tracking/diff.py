"""Compare two runs: their settings and their out-of-fold scores."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foldloom.metrics.confidence_intervals import ConfidenceInterval, compute_paired_difference
from foldloom.metrics.registry import find_metric
from foldloom.tables.join_keys import match_row_indices
from foldloom.tracking.listing import flatten_run_configuration
from foldloom.tracking.oof_predictions import OutOfFoldSnapshot
from foldloom.tracking.records import RunHistory, RunRecord

_NAMED_SECTIONS = ("features", "models", "tables")
_CONCLUSIONS = {1: "better", -1: "worse", 0: "unclear"}  # by direction of change


@dataclass(frozen=True)
class RunDiff:
    """Hold the setting changes between two runs and the paired change in score."""

    before: RunRecord
    after: RunRecord
    setting_changes: list[str]
    # In the later run's metric, on the rows that both runs scored.
    score_change: ConfidenceInterval | None
    row_count: int
    conclusion: str  # "better", "worse", "unclear", "the same", or why there is no comparison


def compute_run_diff(
    history: RunHistory, first: int | str, second: int | str, code_directory: Path
) -> RunDiff:
    """Compare the runs `first` and `second` of `history`, each a run number or "last".

    `code_directory` is searched for the module of a custom metric.
    """
    before = history.read_run(first)
    after = history.read_run(second)
    changes = list(_describe_setting_changes(before, after))

    def make_incomparable_diff(reason: str) -> RunDiff:
        return RunDiff(before, after, changes, None, 0, f"not comparable: {reason}")

    paths = [history.get_oof_snapshot_path(record.scored) for record in (before, after)]
    for path in paths:
        if not path.is_file():
            return make_incomparable_diff(f"{path} is missing")
    old, new = map(OutOfFoldSnapshot.load, paths)
    old_target = old.labels.target
    new_target = new.labels.target
    has_same_classes = old_target.sorted_class_names == new_target.sorted_class_names
    if not has_same_classes or len(old.keys) != len(new.keys):
        return make_incomparable_diff("they have different classes or keys")
    old_labels = old.labels.values
    old_values = old.values
    if new_target.classes:  # the order of two classes depends on which is the positive one
        old_labels = np.array(new_target.get_class_indices(old_target.class_names))[old_labels]
        old_values = old_values[:, old_target.get_class_indices(new_target.class_names)]
    old_indices = match_row_indices(new.keys, old.keys)
    shared = np.flatnonzero((old_indices >= 0) & (old_labels[old_indices] == new.labels.values))
    if not len(shared):
        return make_incomparable_diff("no row was scored by both with the same label")
    metric = find_metric(after.metric, code_directory)
    old_values = old_values[old_indices[shared]]
    new_values = new.values[shared]
    change = compute_paired_difference(
        metric, new.labels.take(shared), old_values, new_values, new.jackknife_groups[shared]
    )
    if np.array_equal(old_values, new_values):
        conclusion = "the same"
    else:
        conclusion = _CONCLUSIONS[change.get_change_direction(metric)]
    return RunDiff(before, after, changes, change, len(shared), conclusion)


def _describe_setting_changes(before: RunRecord, after: RunRecord) -> Iterator[str]:
    # The individual settings of an added or removed entry are not listed.
    skipped_prefixes: tuple[str, ...] = ()
    for section in _NAMED_SECTIONS:
        old_entries = before.spec[section]
        new_entries = after.spec[section]
        for name in old_entries | new_entries:
            if (name in old_entries) != (name in new_entries):
                skipped_prefixes += (f"{section}.{name}.",)
                yield f"{section}.{name}: {'added' if name in new_entries else 'removed'}"
    old = dict(flatten_run_configuration(before))
    new = dict(flatten_run_configuration(after))
    for path in old | new:
        if old.get(path) == new.get(path) or path.startswith(skipped_prefixes):
            continue
        if not path.startswith(("inputs.", "code.", "versions.")):
            yield f"{path}: {_format_value(old.get(path))} -> {_format_value(new.get(path))}"
        elif path in old and path in new:
            if path.startswith("versions."):
                yield f"{path}: {old[path]} -> {new[path]}"
            else:
                yield f"{path}: other contents"


def _format_value(value: Any) -> str:
    return "nothing" if value is None else json.dumps(value, ensure_ascii=False)
