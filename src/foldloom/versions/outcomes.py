"""Find the outcomes of scored rows: in the events of a label rule, or in the training file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from foldloom.dataset.event_labels import EventLabeler
from foldloom.dataset.labels import Target
from foldloom.errors import Mistake
from foldloom.inference.batch import BatchReader
from foldloom.inference.manifest import Manifest
from foldloom.readers.sources import resolve_source_path
from foldloom.spec.schema import LabelRule, Spec
from foldloom.tables.join_keys import match_row_indices
from foldloom.tables.main_table import MainTable
from foldloom.tables.related_table import RelatedTable
from foldloom.tables.times import parse_time_literal
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import ArrowColumn, as_numbers, encode_categories
from foldloom.utils.hashing import hash_json
from foldloom.versions.spec_file import resolve_model_tables
from foldloom.versions.table_activity import find_coverage_start

UNKNOWN_CLASS = -1
# Two cutoffs that differ by at most this fraction of the horizon have the same label period.
HORIZON_TOLERANCE = 0.1


@dataclass(frozen=True)
class Outcomes:
    """Hold the outcome of each row of a batch."""

    values: Array  # numbers or class codes; NaN if the outcome is pending or undefined
    is_pending: Array
    is_unavailable: Array  # the table's records start too late, as those of a rolling extract do
    has_records: Array  # the entity has events before the cutoff, or the file has the row
    weights: Array | None  # None if the model has no weights, or the rows lack them

    @property
    def is_complete(self) -> Array:
        """Return which outcomes are final, including those that are undefined."""
        return np.asarray(~(self.is_pending | self.is_unavailable))


class OutcomeReader:
    """Read outcomes from the tables of `spec` as they are now, below `data_directory`.

    Each table is read once for all the model versions that read it alike.
    """

    def __init__(self, spec: Spec, data_directory: Path) -> None:
        self._spec = spec
        self._data_directory = data_directory
        self._event_tables: dict[str, RelatedTable] = {}
        self._labelers: dict[str, EventLabeler] = {}
        self._coverage_starts: dict[EventLabeler, float] = {}
        self._training_tables: dict[str, MainTable] = {}

    def read_outcomes(
        self, rows: MainTable, manifest: Manifest, rule: LabelRule | None, horizon: str | None
    ) -> Outcomes:
        """Return the outcomes of `rows` for the model `manifest`, with its `rule` and `horizon`."""
        target = Target.from_json(manifest.target)
        # A rule gives numbers, so text classes came from the file even if the spec has a rule.
        if rule is None or horizon is None or any(isinstance(name, str) for name in target.classes):
            return self._read_file_outcomes(rows, manifest, target, horizon)
        labeler = self._get_labeler(manifest, rule, horizon)
        labels = labeler.compute_labels(rows)
        values = labels.values
        if target.classes:
            codes = match_row_indices(
                [pa.array(values)], [pa.array([float(name) for name in target.classes])]
            )
            values = np.where(np.isnan(values), np.nan, codes)
        assert rows.cutoffs is not None
        return Outcomes(
            values=values,
            is_pending=labels.is_censored,
            is_unavailable=rows.cutoffs.values < self._coverage_starts[labeler],
            has_records=labels.has_prior_events,
            weights=_evaluate_weights(rows, manifest),
        )

    def _get_labeler(self, manifest: Manifest, rule: LabelRule, horizon: str) -> EventLabeler:
        current_rule = self._spec.label
        if current_rule and current_rule.table == rule.table:
            rule = rule.replace(complete_until=current_rule.complete_until)
        table_key = hash_json([rule.table, _hash_input_settings(manifest)])
        if table_key not in self._event_tables:
            tables = resolve_model_tables(self._spec, manifest, self._data_directory)
            self._event_tables[table_key] = BatchReader(manifest, tables).read_related(rule.table)
        key = hash_json([table_key, rule.model_dump(), horizon])
        if key not in self._labelers:
            table = self._event_tables[table_key]
            self._labelers[key] = labeler = EventLabeler(rule, table, horizon)
            self._coverage_starts[labeler] = find_coverage_start(table)
        return self._labelers[key]

    def _read_training_table(self, manifest: Manifest) -> MainTable:
        key = _hash_input_settings(manifest)
        if key not in self._training_tables:
            # The labels belong to the spec's fixed cutoff of today, not to that of the model.
            cutoff = self._spec.cutoff if manifest.rows.cutoff else None
            self._training_tables[key] = BatchReader(manifest, {}).read_rows(
                resolve_source_path(self._spec.train, self._data_directory),
                cutoff if cutoff and parse_time_literal(cutoff) is not None else None,
            )
        return self._training_tables[key]

    def _read_file_outcomes(
        self, rows: MainTable, manifest: Manifest, target: Target, horizon: str | None
    ) -> Outcomes:
        labelled = self._read_training_table(manifest)
        [column] = labelled.evaluate([manifest.rows.target])
        all_values = _encode_labels(column, target, manifest.rows.target)
        indices = match_row_indices(rows.keys.columns, labelled.keys.columns)
        is_overdue = is_too_early = np.zeros(len(rows), bool)
        if horizon and rows.cutoffs and labelled.cutoffs:
            horizon_ends = rows.cutoffs.shift_by(horizon).values
            label_cutoffs = np.append(labelled.cutoffs.values, np.nan)[indices]
            max_difference = HORIZON_TOLERANCE * (horizon_ends - rows.cutoffs.values)
            is_same_period = np.abs(label_cutoffs - rows.cutoffs.values) <= max_difference
            indices = np.where(is_same_period, indices, -1)
            # Once later periods have labels, a row that has none is not going to get one.
            last_cutoff = labelled.cutoffs.values[~np.isnan(all_values)].max(initial=-np.inf)
            is_overdue = horizon_ends <= last_cutoff
            first_cutoff = labelled.cutoffs.values.min(initial=np.inf)
            is_too_early = rows.cutoffs.values + max_difference < first_cutoff
        values = np.append(all_values, np.nan)[indices]
        weights = _evaluate_weights(labelled, manifest)
        return Outcomes(
            values=values,
            is_pending=np.isnan(values) & ~is_overdue,
            is_unavailable=is_too_early & is_overdue,
            has_records=indices >= 0,
            weights=None if weights is None else np.append(weights, np.nan)[indices],
        )


def _encode_labels(column: ArrowColumn, target: Target, name: str) -> Array:
    """Return the target `column` named `name` as numbers or class codes, with NaN for a null."""
    if not target.classes:
        return as_numbers(column, name)
    is_null = column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    return np.where(is_null, np.nan, encode_categories(column, target.class_names))


def _evaluate_weights(rows: MainTable, manifest: Manifest) -> Array | None:
    weight = manifest.rows.weight
    if weight is None:
        return None
    try:
        return as_numbers(rows.evaluate([weight])[0], weight)
    except Mistake:  # the rows to score need not have the weight's columns
        return None


def _hash_input_settings(manifest: Manifest) -> str:
    fields = {"rows", "options", "tables", "types"}
    return hash_json(manifest.model_dump(mode="json", include=fields))
