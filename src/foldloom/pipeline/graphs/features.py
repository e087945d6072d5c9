"""Build the part of the graph from the input tables to the feature blocks."""

from dataclasses import replace
from functools import cached_property

from foldloom.dataset.splits.splitters import ALL_ROWS_SPLIT
from foldloom.dataset.training_rows import LabelSettings
from foldloom.engine.identifiers import GroupedRole, StepId
from foldloom.engine.step import Edge, Graph, Step, StepInputs, select_ancestors
from foldloom.errors import UsageError
from foldloom.features.relational.event_block import EventBlock
from foldloom.pipeline.graphs.fold_strategy import resolve_fold_strategy
from foldloom.pipeline.graphs.tables import (
    LOAD_TEST,
    build_load_steps,
    build_table_inputs,
    build_test_rows_edge,
    get_train_step_name,
)
from foldloom.pipeline.identifiers import InputGroup, StepKind
from foldloom.pipeline.steps.features import BlockOperation, ExportFeatures, FitBlock, TransformTest
from foldloom.pipeline.steps.folds import MakeFolds
from foldloom.pipeline.steps.labels import LabelRows
from foldloom.pipeline.steps.tables import CheckLinks
from foldloom.project.project import ResolvedProject
from foldloom.project.validation import sort_blocks

LABEL_ROWS = StepId(StepKind.LABEL_ROWS).name
CHECK_LINKS = StepId(StepKind.CHECK_LINKS).name
MAKE_FOLDS = StepId(StepKind.MAKE_FOLDS).name
EXPORT_FEATURES = StepId(StepKind.EXPORT_FEATURES).name

ROWS_EDGE = Edge(LABEL_ROWS, ("rows",))
LABELS_EDGE = Edge(LABEL_ROWS, ("labels",))
LABELLED_ROWS_EDGE = Edge(LABEL_ROWS, ("rows", "labels"))


class FeatureGraph:
    """Build the steps of `project` in `steps`, each once and after its dependencies."""

    def __init__(self, project: ResolvedProject) -> None:
        self.project = project
        self.spec = project.spec
        self.test_rows_edge = build_test_rows_edge(self.spec)
        self.steps = build_load_steps(project)
        self.fold_strategy = resolve_fold_strategy(project, self.steps)
        self._add_label_step()
        self._add_link_check_step()

    @cached_property
    def per_split_blocks(self) -> set[str]:
        """Return the names of the blocks that use labels, directly or through another block."""
        names: set[str] = set()
        for name in sort_blocks(self.project.blocks):
            block = self.project.blocks[name]
            if block.uses_labels or names.intersection(block.reads):
                names.add(name)
        return names

    def add_step(self, step: Step) -> str:
        """Add `step`, or replace the step of the same name, and return its name."""
        self.steps[step.name] = step
        return step.name

    def build_export_graph(self, *, test: bool) -> Graph:
        """Return the graph that exports the features of the training rows, or the `test` rows."""
        if test and not self.spec.has_test_rows:
            raise UsageError('the spec has no "test" table.')
        blocks = self.project.final_blocks
        inputs: StepInputs = {"rows": self.test_rows_edge if test else LABELLED_ROWS_EDGE}
        if test:
            inputs |= self._add_test_feature_inputs(blocks, InputGroup.BLOCK, ALL_ROWS_SPLIT)
        else:
            inputs |= self.add_feature_inputs(blocks, ALL_ROWS_SPLIT)
        operation = ExportFeatures(target=self.spec.target)
        self.add_step(Step(StepId(StepKind.EXPORT_FEATURES), "results", operation, inputs))
        return select_ancestors(self.steps, [EXPORT_FEATURES, CHECK_LINKS])

    def build_linked_table_inputs(self) -> StepInputs:
        """Return the inputs by which a step reads every table that links to the main table."""
        return build_table_inputs([name for name, table in self.spec.tables.items() if table.link])

    def add_feature_inputs(self, block_names: tuple[str, ...], split: str) -> StepInputs:
        """Add the fits of `block_names` on `split`, and return the inputs for their features."""
        step_ids = [self._add_block_fit(name, split) for name in block_names]
        self._set_combined_width(step_ids)
        return {
            GroupedRole(InputGroup.BLOCK, step_id.component): Edge(step_id.name, ("features",))
            for step_id in step_ids
        }

    def add_split_edge(self, split: str) -> Edge:
        """Add the folds step, and return the edge to the row indices of `split`."""
        if MAKE_FOLDS not in self.steps:
            self._add_folds_step()
        return Edge(MAKE_FOLDS, (f"{split}.",))

    def _add_block_fit(self, name: str, split: str) -> StepId:
        block = self.project.blocks[name]
        is_per_split = name in self.per_split_blocks
        step_id = StepId(StepKind.COMPUTE_FEATURES, name, split if is_per_split else "")
        if step_id.name in self.steps:
            return step_id
        inputs: StepInputs = {"rows": LABELLED_ROWS_EDGE if block.uses_labels else ROWS_EDGE}
        inputs |= build_table_inputs(block.tables_used())
        inputs |= self.add_feature_inputs(block.reads, split)
        if is_per_split and split != ALL_ROWS_SPLIT:
            inputs["split"] = self.add_split_edge(split)
        if block.requires_test_rows() and self.spec.has_test_rows:
            inputs["test"] = self.test_rows_edge
            inputs |= self._add_test_feature_inputs(block.reads, InputGroup.TEST_BLOCK, split)
        # The repetitions with other seeds share the features that use no labels.
        seed = self.project.seed if is_per_split else self.spec.seed
        operation = FitBlock(block=block.replace(intermediate=False).dump_settings(), seed=seed)
        self._add_block_step(step_id, operation, inputs)
        return step_id

    def _add_test_feature_inputs(
        self, block_names: tuple[str, ...], group: InputGroup, split: str
    ) -> StepInputs:
        """Add the test features of `block_names`, fitted on `split`, as inputs in `group`."""
        feature_inputs: StepInputs = {}
        step_ids = []
        for name in block_names:
            block = self.project.blocks[name]
            fit_id = self._add_block_fit(name, split)
            inputs: StepInputs = {
                "test": self.test_rows_edge,
                "fitted": Edge(fit_id.name, ("state/",)),
            }
            inputs |= build_table_inputs(block.tables_used())
            inputs |= self._add_test_feature_inputs(block.reads, InputGroup.BLOCK, split)
            operation = TransformTest(block=block.replace(intermediate=False).dump_settings())
            step_id = replace(fit_id, is_for_test_rows=True)
            self._add_block_step(step_id, operation, inputs)
            feature_inputs[GroupedRole(group, name)] = Edge(step_id.name, ("features",))
            step_ids.append(step_id)
        self._set_combined_width(step_ids)
        return feature_inputs

    def _set_combined_width(self, step_ids: list[StepId]) -> None:
        """Tell the block steps `step_ids` how wide their features are at least, side by side."""
        blocks = [self.project.blocks[step_id.component] for step_id in step_ids]
        width = sum(
            block.count_known_columns() for block in blocks if isinstance(block, EventBlock)
        )
        for step_id in step_ids:
            step = self.steps[step_id.name]
            assert isinstance(step.operation, BlockOperation)
            if len(step_ids) > 1 and width > step.operation.combined_width:
                self.add_step(replace(step, operation=step.operation.replace(combined_width=width)))

    def _add_block_step(
        self, step_id: StepId, operation: BlockOperation, inputs: StepInputs
    ) -> None:
        name = step_id.component
        block = self.project.blocks[name]
        is_multithreaded = bool(block.tables_used()) and name not in self.per_split_blocks
        self.add_step(
            Step(
                step_id,
                "features",
                operation,
                inputs,
                libraries=block.libraries,
                user_code=block.hash_referenced_code(self.project.spec_directory),
                spec_path=("features", name),
                thread_count=None if is_multithreaded else 1,
            )
        )

    def _add_folds_step(self) -> None:
        folds = self.spec.folds
        if self.fold_strategy.ignores_time:
            folds = folds.replace(kind="group")
        inputs: StepInputs = {"rows": LABELLED_ROWS_EDGE}
        compares_seeds = folds.seeds_tried > 1
        if compares_seeds:
            unsupervised_blocks = tuple(
                name for name in self.project.final_blocks if name not in self.per_split_blocks
            )
            inputs |= self.add_feature_inputs(unsupervised_blocks, ALL_ROWS_SPLIT)
        base_seed = self.spec.seed if folds.seed is None else folds.seed
        operation = MakeFolds(
            folds=folds,
            seed=base_seed + self.project.seed_offset * folds.seeds_tried,
            loss=self.project.metric.loss if compares_seeds else None,
            reason=self.fold_strategy.reason,
        )
        self.add_step(
            Step(
                StepId(StepKind.MAKE_FOLDS),
                "folds",
                operation,
                inputs,
                libraries=("lightgbm",) if compares_seeds else (),
                spec_path=("folds",),
            )
        )

    def _add_label_step(self) -> None:
        spec = self.spec
        inputs: StepInputs = {"train": Edge(get_train_step_name(spec), ("table",))}
        if spec.label:
            inputs |= build_table_inputs([spec.label.table])
        if spec.shift and spec.shift.entities == "train+test" and spec.test:
            inputs["test"] = Edge(LOAD_TEST, ("table",))
        operation = LabelRows(
            labelling=LabelSettings.from_spec(spec, self.project.metric.tasks),
            holdout=spec.holdout,
            grouping=spec.folds.grouping,
            strategy=self.fold_strategy.replace(reason=None),
        )
        self.add_step(Step(StepId(StepKind.LABEL_ROWS), "load", operation, inputs))

    def _add_link_check_step(self) -> None:
        inputs: StepInputs = {"rows": ROWS_EDGE}
        if self.spec.has_test_rows:
            inputs["test"] = self.test_rows_edge
        if self.spec.holdout:
            inputs["holdout"] = Edge(LABEL_ROWS, ("holdout rows",))
        inputs |= self.build_linked_table_inputs()
        # A population omits the entities that are active at none of its cutoffs.
        operation = CheckLinks(expected_unmatched_fraction=0.5 if self.spec.population else 0)
        self.add_step(Step(StepId(StepKind.CHECK_LINKS), "load", operation, inputs))
