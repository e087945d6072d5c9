"""Implement the steps that fit feature blocks, apply them to the test rows, and export features."""

from dataclasses import replace
from typing import Any

import pyarrow.parquet as pq
from pydantic import Field

from foldloom.dataset.matrix import DENSE_VALUE_BYTES, Matrix, check_matrix_size, check_saved_size
from foldloom.dataset.splits.splitters import Split, select_available_labels, split_into_periods
from foldloom.engine.operation import Operation, StepContext, StepMetadata
from foldloom.errors import SpecError
from foldloom.features.base import Block
from foldloom.features.context import Rows
from foldloom.features.execution import finalize_block_fit, transform_rows
from foldloom.features.export import build_feature_table
from foldloom.pipeline.identifiers import InputGroup
from foldloom.pipeline.steps.inputs import (
    open_blocks,
    open_labels,
    open_main_table,
    open_split,
    open_tables,
)
from foldloom.pipeline.steps.metadata import BlockMetadata
from foldloom.pipeline.steps.tables import format_shape
from foldloom.store.state import State, load_state, save_state

_MAX_CROSS_FIT_PERIODS = 20


class BlockOperation(Operation):
    """Compute the features of `block`, unless they and those that join them cannot fit.

    `combined_width` is the number of dense features that the settings imply for the widest group of
    blocks that a step reads together with this one. It is not part of the cache key.
    """

    block: dict[str, Any]
    combined_width: int = Field(0, exclude=True)

    def check_combined_size(self, row_count: int) -> None:
        """Raise a `SpecError` if `row_count` rows of `combined_width` features cannot fit."""
        byte_count = row_count * self.combined_width * DENSE_VALUE_BYTES
        kind = "dense features, from this block and those used with it,"
        check_matrix_size(row_count, self.combined_width, byte_count, kind=kind)


class FitBlock(BlockOperation):
    """Fit a block and compute the features of the training rows: all, or those of one split."""

    seed: int

    def run(self, context: StepContext) -> BlockMetadata:
        block = Block.build(self.block, context.code_directory)
        rows = Rows(
            open_main_table(context),
            open_tables(context),
            open_blocks(context),
            threads=context.thread_count,
            seed=self.seed,
        )
        self.check_combined_size(len(rows))
        if block.requires_test_rows():
            rows = replace(rows, train_and_test_rows=[rows, *_open_test_rows(context, rows)])
        if block.uses_labels:
            rows = replace(rows, labels=open_labels(context))
        if "split" in context.inputs:
            state, features = fit_block_on_split(block, rows, open_split(context))
        else:
            state, features = block.fit_transform(rows)
        if not isinstance(features, Matrix) or len(features) != len(rows):
            raise SpecError("transform must return a Matrix with one row for each row it is given.")
        state, features = finalize_block_fit(state, features)
        features.save(context.output_directory / "features.parquet")
        save_state(state, context.output_directory / "state")
        upstream_feature_names = set(rows.inputs.names if rows.inputs else ())
        return BlockMetadata(
            summary=f"{len(features):,} rows, {features.width:,} features",
            notes=list(dict.fromkeys(rows.notes)),
            size_bytes=features.nbytes,
            referenced_columns=sorted(rows.referenced_columns - upstream_feature_names),
        )


class TransformTest(BlockOperation):
    """Compute a fitted block's features of the test rows, for another block or for an export."""

    def run(self, context: StepContext) -> BlockMetadata:
        block = Block.build(self.block, context.code_directory)
        rows = Rows(
            open_main_table(context, "test"),
            open_tables(context),
            open_blocks(context),
            threads=context.thread_count,
        )
        self.check_combined_size(len(rows))
        features = transform_rows(block, rows, load_state(context.inputs["fitted"]))
        features.save(context.output_directory / "features.parquet")
        return BlockMetadata(summary=f"{len(features):,} rows", size_bytes=features.nbytes)


class ExportFeatures(Operation):
    """Write the keys and the features of all input blocks as one table, without shifted rows.

    Training rows also get their label, in the column `target`.
    """

    target: str

    def run(self, context: StepContext) -> StepMetadata:
        paths = {
            name: files["features.parquet"]
            for name, files in context.get_input_group(InputGroup.BLOCK).items()
        }
        check_saved_size(list(paths.values()))
        blocks = {name: Matrix.open(path) for name, path in paths.items()}
        keys = open_main_table(context).keys
        if "labels.parquet" in context.inputs["rows"]:
            labels = open_labels(context)
            table = build_feature_table(keys, blocks, {self.target: labels.to_arrow()})
            if labels.shift.any():
                table = table.filter(labels.shift == 0)
        else:
            table = build_feature_table(keys, blocks, {})
        pq.write_table(
            table,
            context.output_directory / "features.parquet",
            compression="lz4",
            use_dictionary=False,
            write_statistics=keys.column_names,
            write_batch_size=65_536,
        )
        return StepMetadata(summary=format_shape(table.num_rows, table.num_columns))


def fit_block_on_split(block: Block, rows: Rows, split: Split) -> tuple[State, Matrix]:
    """Fit `block` on the training part of `split`, and return its state and features of `rows`.

    The block never receives the labels of the validation part.
    """
    train = rows.take(split.train)
    validation = rows.take(split.validation)
    state, train_features = block.fit_transform(train)
    parts = [(split.train, train_features)]
    if len(validation):
        parts.append((split.validation, _transform_validation(block, state, train, validation)))
    return state, Matrix.scatter_rows(parts, len(rows))


def _transform_validation(block: Block, state: State, train: Rows, validation: Rows) -> Matrix:
    """Return the features of `validation` from only the labels available at each row's cutoff."""
    cutoffs = validation.labels.cutoff if validation.labels else None
    unlabelled = validation.drop_labels()
    if cutoffs is None:
        return block.transform(unlabelled, state)
    if block.can_transform_as_of(state):
        return block.transform_as_of(unlabelled, state, cutoffs)
    labels = train.labels
    if labels and labels.available_at is not None and labels.available_at.max() > cutoffs.min():
        # Folds that are not forward folds train on labels from after a validation row's cutoff.
        splits = [
            Split(select_available_labels(labels, cutoffs[period].min()), period)
            for period in split_into_periods(cutoffs, _MAX_CROSS_FIT_PERIODS)
        ]
        return block.cross_fit(train, unlabelled, splits, state)
    return block.transform(unlabelled, state)


def _open_test_rows(context: StepContext, train: Rows) -> list[Rows]:
    if "test" not in context.inputs:
        return []
    test = open_main_table(context, "test")
    return [replace(train, main=test, inputs=open_blocks(context, InputGroup.TEST_BLOCK))]
