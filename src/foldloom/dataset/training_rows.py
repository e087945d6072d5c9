"""Builds the training rows: the labelled rows of `train`, and copies at earlier cutoffs."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from foldloom.dataset.cutoff_augmentation import find_entities_and_unique_rows, shift_rows
from foldloom.dataset.event_labels import ComputedLabels, EventLabeler
from foldloom.dataset.labels import Labels, Target, get_conventional_positive_class
from foldloom.errors import DataError, SpecError, annotate_errors
from foldloom.readers.column_names import match_column
from foldloom.spec.base import NameTuple, Settings
from foldloom.spec.schema import LabelRule, ProblemType, RowSettings, Shift, Spec
from foldloom.tables.expressions import evaluate_expressions, get_referenced_columns
from foldloom.tables.main_table import MainTable
from foldloom.tables.related_table import RelatedTable
from foldloom.tables.times import TimeArray
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import ArrowColumn, as_numbers

# A table's last event falls a little before the end of the period that it covers, so this fraction
# of the horizon may extend beyond it where the user chose the cutoffs.
_HORIZON_TOLERANCE = 0.05


class LabelSettings(Settings):
    """Holds the parts of a spec that determine the training rows and their labels."""

    rows: RowSettings
    tasks: tuple[ProblemType, ...]
    positive_class: str | None = None
    horizon: str | None = None
    rule: LabelRule | None = None
    delay: str | None = None  # of the rule's table
    shift: Shift | None = None
    fold_columns: NameTuple = ()
    has_population: bool = False

    @classmethod
    def from_spec(cls, spec: Spec, metric_tasks: tuple[ProblemType, ...]) -> "LabelSettings":
        """Return the settings of `spec`, whose metric supports `metric_tasks`."""
        return cls(
            rows=spec.row_settings,
            tasks=(spec.task,) if spec.task else metric_tasks,
            positive_class=spec.positive_class,
            horizon=spec.horizon,
            rule=spec.label,
            delay=spec.tables[spec.label.table].delay if spec.label else None,
            shift=spec.shift,
            fold_columns=spec.folds.column,
            has_population=spec.population is not None,
        )


@dataclass(frozen=True)
class _Batch:
    """Holds the original rows (`shift` 0) or the rows of one shift."""

    main: MainTable
    values: ArrowColumn
    weights: Array
    shift: int
    last_known: Array  # when the last event behind each label became known; -inf if none did


def split_target(
    train: pa.Table, settings: RowSettings, *, is_optional: bool
) -> tuple[pa.Table, ArrowColumn | None]:
    """Return `train` without the columns that `settings.target` reads, and the target's values.

    With `is_optional`, a target that is not a column gives None: its labels come from events.
    """
    target = settings.target
    if is_optional and not match_column(target, train.column_names):
        return train, None
    with annotate_errors(spec_path=("target",)):
        [values] = evaluate_expressions(train, [target], "train", settings.dialect)
    target_columns = set(get_referenced_columns(target, train.column_names, "train"))
    return train.drop_columns(list(target_columns)), values


class TrainingRowsBuilder:
    """Builds the training rows and their labels according to `settings`.

    `events` is the table of the label rule, if there is one. `notes` collects a message about every
    set of rows that was dropped or added.
    """

    def __init__(self, settings: LabelSettings, events: RelatedTable | None) -> None:
        self.settings = settings
        self.notes: list[str] = []
        self.event_labeler = None
        if settings.rule and events and settings.horizon:
            tolerance = 0.0 if settings.has_population else _HORIZON_TOLERANCE
            self.event_labeler = EventLabeler(
                settings.rule, events, settings.horizon, tolerance=tolerance
            )

    def build(self, train: pa.Table, test: pa.Table | None) -> tuple[MainTable, Labels]:
        """Return the labelled rows of `train`, followed by any shifted rows, and their labels.

        The entities of `test`, unless it is None, get shifted rows too.
        """
        if not train.num_rows:
            raise DataError('"train" has no rows.', ("train",))
        train, target_values = split_target(
            train, self.settings.rows, is_optional=bool(self.event_labeler)
        )
        main = MainTable.prepare("train", train, self.settings.rows)
        main.validate_unique_key()
        weights = self._compute_weights(main)
        batches = [self._build_original_batch(main, target_values, weights)]
        if shift := self.settings.shift:
            if test is not None:
                combined = pa.concat_tables([train, test], promote_options="permissive")
                train = combined.select(train.column_names)
                weights = np.append(weights, np.full(test.num_rows, weights.mean()))
            self._report_missing_columns(main, shift)
            batches += [
                self._build_shifted_batch(
                    train, by, number, weights * shift.weight, batches[0].values.type
                )
                for number, by in enumerate(shift.by, 1)
            ]
        return self._concat_batches(batches)

    def _report_missing_columns(self, main: MainTable, shift: Shift) -> None:
        assert self.event_labeler is not None
        populated = (
            *main.reserved_columns,
            *shift.constant,
            *self.event_labeler.event_table.layout.link.values(),
            *self.settings.fold_columns,
            *self.settings.rows.derive,
        )
        missing = [name for name in main.table.column_names if not match_column(name, populated)]
        if missing:
            more = f" and {len(missing) - 5:,} more" if len(missing) > 5 else ""
            self.notes.append(
                f"Shifted rows have no values for {', '.join(missing[:5])}{more}. List the columns "
                "that never change under shift.constant."
            )

    def _compute_weights(self, main: MainTable) -> Array:
        weight = self.settings.rows.weight
        if weight is None:
            return np.ones(len(main))
        weights = as_numbers(main.evaluate([weight])[0], weight)
        invalid = weights[~(np.isfinite(weights) & (weights >= 0))]
        if len(invalid):
            raise DataError(
                f'a weight must be 0 or more, but "{weight}" contains {invalid[0]}.', ("weight",)
            )
        return weights

    def _build_original_batch(
        self, main: MainTable, values: ArrowColumn | None, weights: Array
    ) -> _Batch:
        last_known = np.full(len(main), -np.inf)
        if values is None:
            assert self.event_labeler is not None
            computed = self.event_labeler.compute_labels(main)
            values = self._cast_labels(computed, None)
            last_known = computed.last_event_known_at
            name = self.event_labeler.event_table.name
            dropped_counts = {
                f'have a horizon past the end of "{name}"': int(computed.is_censored.sum()),
                "have an undefined label, such as the mean of no events,": int(
                    computed.is_undefined.sum()
                ),
            }
        else:
            dropped_counts = {"have no label": values.null_count}
        is_labelled = np.asarray(values.is_valid().to_numpy(zero_copy_only=False))
        indices = np.flatnonzero(is_labelled & (weights > 0))
        if not len(indices):
            reasons = " or ".join(
                text.rstrip(",") for text, count in dropped_counts.items() if count
            )
            cause = (
                "all labelled rows have weight 0" if is_labelled.any() else f"all rows {reasons}"
            )
            raise DataError(
                f'the target "{self.settings.rows.target}" is empty: {cause}.', ("target",)
            )
        dropped_counts["have weight 0"] = int(is_labelled.sum()) - len(indices)
        for cause, count in dropped_counts.items():
            if count:
                self.notes.append(f"{count:,} training rows {cause} and are left out.")
        return _Batch(
            main.take(indices), values.take(indices), weights[indices], 0, last_known[indices]
        )

    def _build_shifted_batch(
        self, data: pa.Table, by: str, number: int, weights: Array, label_type: pa.DataType
    ) -> _Batch:
        assert self.event_labeler is not None and self.settings.shift is not None
        link = self.event_labeler.event_table.layout.link.values()
        constant = (*self.settings.shift.constant, *link, *self.settings.fold_columns)
        with annotate_errors(spec_path=("shift",)):
            main, original_cutoffs = shift_rows(data, self.settings.rows, by, constant)
        assert main.cutoffs is not None
        if (self._compute_available_at(main.cutoffs) > original_cutoffs.values).any():
            raise SpecError(
                f"a shift of {by} is shorter than the horizon and any delay, so a shifted row's "
                "label would leak events after the original cutoff.",
                ("shift", "by"),
            )
        computed = self.event_labeler.compute_labels(main)
        last_known = computed.last_event_known_at
        is_labelled = ~np.isnan(computed.values) & (last_known < original_cutoffs.values)
        indices = np.flatnonzero(computed.has_prior_events & is_labelled & (weights > 0))
        if not len(indices):
            raise DataError(
                f"a shift of {by} leaves no row with both earlier events and a label.",
                ("shift", "by"),
            )
        missing = "a complete horizon"
        if computed.is_undefined.any():
            missing += " with a defined label"
        self.notes.append(
            f"The shift of {by} gives {len(indices):,} rows; {len(main) - len(indices):,} more "
            f"lack earlier events or {missing}."
        )
        return _Batch(
            main.take(indices),
            self._cast_labels(computed, label_type).take(indices),
            weights[indices],
            number,
            last_known[indices],
        )

    def _cast_labels(self, labels: ComputedLabels, label_type: pa.DataType | None) -> ArrowColumn:
        """Convert computed `labels` to `label_type`, the type of the original rows' labels."""
        values = pa.array(labels.values, from_pandas=True)
        if not labels.is_integer:
            return values
        if label_type is not None and pa.types.is_string(label_type):
            raise DataError(
                "labels from events are numbers, so the target must be too, not text.", ("target",)
            )
        return values.cast(label_type or pa.int64())

    def _compute_available_at(self, cutoffs: TimeArray) -> Array:
        if self.settings.horizon is None:
            return np.asarray(np.nextafter(cutoffs.values, np.inf))
        with annotate_errors(spec_path=("horizon",)):
            return cutoffs.shift_by(self.settings.horizon).shift_by(self.settings.delay).values

    def _concat_batches(self, batches: list[_Batch]) -> tuple[MainTable, Labels]:
        original = batches[0].main
        row_settings = self.settings.rows
        table = pa.concat_tables(
            [batch.main.table for batch in batches], promote_options="permissive"
        )
        reserved = list(original.reserved_columns)
        for expression in (*self.settings.fold_columns, row_settings.weight):
            if expression and (column := match_column(expression, table.column_names)):
                reserved.append(column)
        main = replace(original, table=table, reserved_columns=tuple(reserved))
        raw_labels = pa.concat_tables(
            [pa.table({"y": batch.values}) for batch in batches], promote_options="permissive"
        )["y"]
        with annotate_errors(spec_path=("target",)):
            target, values = Target.from_values(
                raw_labels, row_settings.target, self.settings.tasks, self.settings.positive_class
            )
        self._validate_positive_class(target)
        weights = np.concatenate([batch.weights for batch in batches])
        labels = Labels.from_values(target, values, weights / weights.mean())
        if original.cutoffs is None:
            return main, labels
        cutoffs = original.cutoffs.with_values(
            np.concatenate([batch.main.cutoffs.values for batch in batches if batch.main.cutoffs])
        )
        shifts = np.concatenate(
            [np.full(len(batch.main), batch.shift, np.int8) for batch in batches]
        )
        main = replace(main, cutoffs=cutoffs, shifts=shifts if len(batches) > 1 else None)
        labels = replace(labels, shift=shifts)
        last_known = np.concatenate([batch.last_known for batch in batches])
        available_at = np.maximum(
            self._compute_available_at(cutoffs), np.nextafter(last_known, np.inf)
        )
        if (original.cutoffs.values != original.cutoffs.values[:1]).any():
            labels = replace(labels, cutoff=cutoffs.values, available_at=available_at)
            if self.settings.horizon is None:
                self.notes.append(
                    "With no horizon, a label counts as known right after its cutoff."
                )
        return self._drop_duplicate_rows(main, labels) if len(batches) > 1 else (main, labels)

    def _validate_positive_class(self, target: Target) -> None:
        names = target.class_names
        if self.settings.positive_class is not None and target.task != "binary":
            message = (
                f"positive_class applies to binary targets, but there are {len(names)} classes."
            )
            raise SpecError(message, ("positive_class",))
        is_default = target.task == "binary" and self.settings.positive_class is None
        if is_default and not get_conventional_positive_class(names):
            self.notes.append(
                f'The positive class is "{names[1]}", the rarer one. To choose it yourself, set '
                "positive_class."
            )

    def _drop_duplicate_rows(self, main: MainTable, labels: Labels) -> tuple[MainTable, Labels]:
        """Drop each shifted row that has the entity and the cutoff of an earlier row."""
        entity, unique_indices = find_entities_and_unique_rows(
            main, self.settings.rows.cutoff or ""
        )
        duplicate_count = len(main) - len(unique_indices)
        if duplicate_count:
            self.notes.append(
                f"{duplicate_count:,} shifted rows duplicate another row and are left out."
            )
        return main.take(unique_indices), replace(labels, entity=entity).take(unique_indices)
