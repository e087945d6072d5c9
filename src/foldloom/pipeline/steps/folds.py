"""Implement the step that splits the training rows for cross-validation."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.dataset.labels import Labels
from foldloom.dataset.splits.cross_validation import plan_splits, resolve_fold_kind
from foldloom.dataset.splits.groups import compute_fold_groups
from foldloom.dataset.splits.splitters import ALL_ROWS_SPLIT, INNER_SPLIT, Split
from foldloom.engine.operation import Operation, StepContext, StepMetadata
from foldloom.errors import SpecError
from foldloom.metrics.confidence_intervals import assign_jackknife_groups
from foldloom.metrics.losses import Loss, compute_loss_and_gradient
from foldloom.models.base import Examples, Fitting
from foldloom.models.boosting.lightgbm import LightGBM
from foldloom.pipeline.steps.inputs import open_labels, open_main_table, open_model_input
from foldloom.spec.schema import Folds


class MakeFolds(Operation):
    """Write the row indices of each split, and the jackknife group of each row.

    If `folds.seeds_tried` is above 1, use the seed whose folds have the most similar losses.
    """

    folds: Folds
    seed: int
    loss: Loss | None  # set only if several seeds are compared
    reason: str | None  # the note that explains the choice of default folds

    def run(self, context: StepContext) -> StepMetadata:
        labels = open_labels(context)
        groups = labels.group
        if self.folds.kind == "given":
            groups = compute_fold_groups(open_main_table(context), self.folds)
        seeds = range(self.seed, self.seed + self.folds.seeds_tried)
        splits_by_seed = {seed: plan_splits(self.folds, labels, groups, seed) for seed in seeds}
        seed = self._select_seed(context, labels, splits_by_seed)
        splits = splits_by_seed[seed]
        for name, split in splits.items():
            split.save(context.output_directory / f"{name}.parquet")
        jackknife_groups = pa.table({"part": assign_jackknife_groups(labels, labels.group)})
        pq.write_table(jackknife_groups, context.output_directory / "parts.parquet")

        kind = resolve_fold_kind(self.folds, labels)
        notes = [self.reason] if self.reason else []
        if kind == "shifted":
            notes.append(
                "Scores are optimistic: training rows' features cover the scored labels' time."
            )
        elif kind != "forward" and labels.cutoff is not None:
            notes.append(
                "Scores are optimistic: these folds train on rows later than those they score."
            )
        row_count = sum(len(fold.validation) for fold in _select_folds(splits))
        return StepMetadata(
            summary=f"{self.folds.count} {kind}, seed {seed}, scoring {row_count:,} rows",
            notes=notes,
        )

    def _select_seed(
        self, context: StepContext, labels: Labels, splits_by_seed: dict[int, dict[str, Split]]
    ) -> int:
        if len(splits_by_seed) == 1:
            return self.seed
        features = open_model_input(context)
        if features is None:
            raise SpecError('"seeds_tried" needs a block that uses no labels.', token="seeds_tried")
        examples = Examples(features, labels)
        return min(
            splits_by_seed, key=lambda seed: self._compute_loss_std(examples, splits_by_seed[seed])
        )

    def _compute_loss_std(self, examples: Examples, splits: dict[str, Split]) -> float:
        """Return the standard deviation of a small model's validation loss over the folds."""
        assert self.loss is not None
        model = LightGBM(rounds=40, learning_rate=0.2, max_bin=31)
        losses = []
        for fold in _select_folds(splits):
            validation = examples.take(fold.validation)
            state = model.fit(examples.take(fold.train), Fitting(self.loss))
            predictions = model.predict(validation.features, model.restore(state))
            loss, _ = compute_loss_and_gradient(self.loss, validation.labels, predictions)
            losses.append(loss)
        return float(np.std(losses))


def _select_folds(splits: dict[str, Split]) -> list[Split]:
    return [split for name, split in splits.items() if name not in (ALL_ROWS_SPLIT, INNER_SPLIT)]
