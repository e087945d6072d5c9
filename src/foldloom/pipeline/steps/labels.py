"""Implement the step that builds the labelled training rows."""

from foldloom.dataset.splits.groups import compute_fold_groups
from foldloom.dataset.splits.holdout import split_holdout
from foldloom.dataset.splits.strategy import FoldStrategy, apply_fold_strategy
from foldloom.dataset.training_rows import LabelSettings, TrainingRowsBuilder
from foldloom.engine.operation import Operation, StepContext
from foldloom.errors import annotate_errors
from foldloom.inference.prediction_table import get_prediction_column_names
from foldloom.pipeline.steps.inputs import open_tables
from foldloom.pipeline.steps.metadata import LabelMetadata
from foldloom.spec.schema import Folds, Holdout
from foldloom.store.state import read_parquet


class LabelRows(Operation):
    """Build the training rows and their labels, assign fold groups, and split off the holdout."""

    labelling: LabelSettings
    holdout: Holdout | None
    grouping: Folds  # names the column whose groups no split may divide, if the spec has one
    strategy: FoldStrategy

    def run(self, context: StepContext) -> LabelMetadata:
        rule = self.labelling.rule
        event_table = open_tables(context)[rule.table] if rule else None
        builder = TrainingRowsBuilder(self.labelling, event_table)
        test_files = context.inputs.get("test")
        main, labels = builder.build(
            read_parquet(context.inputs["train"]["table.parquet"]),
            read_parquet(test_files["table.parquet"]) if test_files else None,
        )
        if not self.strategy.ignores_time:
            labels = apply_fold_strategy(self.strategy, main, labels)
        with annotate_errors(spec_path=("folds",)):
            groups = compute_fold_groups(main, self.grouping)
            if groups is not None:
                labels = labels.with_groups(groups)
        min_label = float(labels.values.min())
        notes = list(builder.notes)
        holdout_row_count = 0
        if self.holdout:
            split, holdout_notes = split_holdout(self.holdout, self.grouping, main, labels)
            main.take(split.validation).save(context.output_directory / "holdout rows.parquet")
            labels.take(split.validation).save(context.output_directory / "holdout labels.parquet")
            main = main.take(split.train)
            labels = labels.take(split.train)
            notes += holdout_notes
            holdout_row_count = len(split.validation)
        if self.strategy.ignores_time:  # the holdout is a later period, and may share the groups
            labels = apply_fold_strategy(self.strategy, main, labels)
        main.save(context.output_directory / "rows.parquet")
        labels.save(context.output_directory / "labels.parquet")
        return LabelMetadata(
            summary=f"{len(main):,} rows, {labels.target.task}",
            notes=notes,
            size_bytes=main.table.nbytes,
            row_count=len(main),
            holdout_row_count=holdout_row_count,
            task=labels.target.task,
            min_label=min_label,
            prediction_columns=[*main.key, *get_prediction_column_names(labels.target)],
        )
