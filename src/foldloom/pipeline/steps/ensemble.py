"""Implement the steps that calibrate, stack, blend and correct out-of-fold predictions.

Each step except `BuildStackInputs` writes `oof.parquet`, and `ensemble.json` with the ensemble
graph up to that step.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldloom.dataset.matrix import Matrix
from foldloom.dataset.splits.splitters import ALL_ROWS_SPLIT, INNER_SPLIT, Split, format_fold_name
from foldloom.engine.operation import FilesByName, Operation, StepContext, StepMetadata
from foldloom.ensemble.blend import build_candidate_blends
from foldloom.ensemble.calibration import (
    build_candidate_calibrators,
    can_overfit_calibration,
)
from foldloom.ensemble.combiner import Combiner, CombinerSelection, select_combiner
from foldloom.ensemble.corrections import StepCorrection
from foldloom.ensemble.graph import EnsembleGraph, EnsembleNode
from foldloom.ensemble.oof import MIN_FIT_ROWS, OutOfFoldIndex, OutOfFoldPredictions
from foldloom.ensemble.seed_variance import describe_seed_variance
from foldloom.ensemble.selection import select_predictions
from foldloom.ensemble.stacking import build_stack_features, select_members
from foldloom.metrics.builtin import Metric
from foldloom.metrics.registry import find_metric
from foldloom.pipeline.identifiers import InputGroup
from foldloom.pipeline.steps.inputs import open_fold_predictions, open_labels
from foldloom.spec.schema import Correction, MemberSelection
from foldloom.utils.arrays import Array
from foldloom.utils.files import read_json, write_json

_BASELINE_FAMILY = "foldloom:baseline"


@dataclass(frozen=True)
class ScoredEnsemble:
    """Pair an ensemble graph with the out-of-fold predictions of its output node."""

    graph: EnsembleGraph
    predictions: Array

    @classmethod
    def open(cls, files: FilesByName) -> "ScoredEnsemble":
        """Read `files`, the outputs of an ensemble step."""
        return cls(
            EnsembleGraph.open(files["ensemble.json"]),
            OutOfFoldPredictions.open(files["oof.parquet"]).values,
        )


class _EnsembleOperation(Operation):
    metric: str

    def _open_inputs(
        self, context: StepContext
    ) -> tuple[OutOfFoldIndex, Metric, dict[str, ScoredEnsemble]]:
        """Return the index of the out-of-fold rows, the metric, and the members by name."""
        folds = open_folds(context.inputs["folds"])
        oof_index = OutOfFoldIndex.from_folds(open_labels(context), folds)
        members = {
            name: ScoredEnsemble.open(files)
            for name, files in context.get_input_group(InputGroup.MEMBER).items()
        }
        return oof_index, find_metric(self.metric, context.code_directory), members


class BuildStackInputs(_EnsembleOperation):
    """Write, for each split, the members' predictions as features and the rows that have them."""

    select: MemberSelection | None

    def run(self, context: StepContext) -> StepMetadata:
        oof_index, metric, members = self._open_inputs(context)
        predictions = {member.graph.result: member.predictions for member in members.values()}
        row_indices = oof_index.row_indices
        for split_name, split in _build_stack_splits(oof_index).items():
            selected_names = list(predictions)
            if self.select:
                selected_names = select_members(
                    {name: values[split.train] for name, values in predictions.items()},
                    oof_index.labels.take(split.train),
                    metric.loss,
                    self.select,
                )
            features = build_stack_features(
                {name: predictions[name] for name in selected_names}, oof_index.labels.target
            )
            features = Matrix.scatter_rows([(row_indices, features)], oof_index.training_row_count)
            features.save(context.output_directory / f"features {split_name}.parquet")
            training_split = Split(row_indices[split.train], row_indices[split.validation])
            training_split.save(context.output_directory / f"split {split_name}.parquet")
            if split_name == ALL_ROWS_SPLIT:
                write_json(context.output_directory / "members.json", selected_names)
        return StepMetadata(summary=f"{len(predictions)} members")


class CalibrateModel(_EnsembleOperation):
    """Concatenate a model's folds, and calibrate them if that scores significantly better.

    A stack that is then significantly worse than one of its members is replaced by that member.
    """

    model: str
    method: str

    def run(self, context: StepContext) -> StepMetadata:
        oof_index, metric, members = self._open_inputs(context)
        uncalibrated = OutOfFoldPredictions.concatenate(open_fold_predictions(context)).values
        member_names = []
        if members:
            member_names = read_json(context.inputs["stacked"]["members.json"])
            member_mean = _average_predictions(members)
            is_unfitted = ~oof_index.find_cross_fitted_rows()
            uncalibrated[is_unfitted] = member_mean[is_unfitted]
        node = EnsembleNode(
            kind="stack" if members else "model",
            members=member_names,
            **oof_index.compute_scores(metric, uncalibrated),
        )
        graph = _merge_graphs(members).with_output_node(self.model, node)
        oof = OutOfFoldPredictions(oof_index.row_indices, uncalibrated)
        oof.save(context.output_directory / "uncalibrated.parquet")

        # Calibration changes a rank-based metric only by chance, so log loss decides instead.
        selection_metric = find_metric("log_loss") if metric.is_rank_based else metric
        calibrators = build_candidate_calibrators(self.method, oof_index.labels.target.task)
        selection = select_combiner(
            calibrators,
            [uncalibrated],
            oof_index,
            selection_metric,
            require_significance=can_overfit_calibration(oof_index.labels),
        )
        node_name = format_calibrated_node_name(self.model)
        calibrated = _apply_selection(graph, selection, node_name, oof_index, metric)
        if calibrators and not selection.combiner_name:
            node.remark = "calibration left out: no gain"

        candidates = [calibrated, *members.values()]
        best_index, predictions = select_predictions(
            [candidate.predictions for candidate in candidates], oof_index, metric
        )
        output_name = candidates[best_index].graph.result
        if best_index != 0:
            node.remark = f"left out: no better than {output_name}"
        graph = EnsembleGraph(output_name, calibrated.graph.nodes)
        return save_ensemble(context, ScoredEnsemble(graph, predictions), oof_index)


class BlendModels(_EnsembleOperation):
    """Blend the members, or select a single one if no blend scores better.

    The input `baseline`, if any, is admitted only if the blend scores better with it.
    """

    families: dict[str, str]  # keyed by member
    fixed: dict[str, float]  # the weights that the spec sets, keyed by member

    def run(self, context: StepContext) -> StepMetadata:
        oof_index, metric, members = self._open_inputs(context)
        # A stack that was replaced by one of its members has the same output node as that member.
        members_by_node: dict[str, str] = {}
        for name in self.families:
            members_by_node.setdefault(members[name].graph.result, name)
        names = list(members_by_node.values())
        blended = [members[name] for name in names]
        fixed_weights = [self.fixed.get(name, 0.0) for name in names]
        families = [self.families[name] for name in names]
        task = oof_index.labels.target.task
        candidates = build_candidate_blends(families, fixed_weights, task) if len(names) > 1 else []
        node, predictions = _select_blend(
            candidates, blended, oof_index, metric, allow_single_member=not any(fixed_weights)
        )
        graph = _merge_graphs(members)
        if "baseline" in context.inputs:
            baseline = ScoredEnsemble.open(context.inputs["baseline"])
            baseline_name = baseline.graph.result
            graph = EnsembleGraph.merge([baseline.graph, graph])
            default_blend, *_ = build_candidate_blends([*families, _BASELINE_FAMILY], (), task)
            extended_node, extended_predictions = _select_blend(
                [default_blend], [*blended, baseline], oof_index, metric
            )
            best_index, predictions = select_predictions(
                [predictions, extended_predictions], oof_index, metric, require_significance=False
            )
            if best_index == 1 and baseline_name in extended_node.weights:
                node = extended_node
            else:
                graph.nodes[baseline_name].remark += "; left out: no gain"
            node = replace(node, **oof_index.compute_scores(metric, predictions))
        graph = graph.with_output_node("blend", node)
        return save_ensemble(context, ScoredEnsemble(graph, predictions), oof_index)


class CorrectPredictions(_EnsembleOperation):
    """Apply `correction` to the predictions of the only member, if that scores better."""

    correction: Correction

    def run(self, context: StepContext) -> StepMetadata:
        oof_index, metric, members = self._open_inputs(context)
        [member] = members.values()
        kind = self.correction.kind
        selection = select_combiner(
            [StepCorrection(self.correction)], [member.predictions], oof_index, metric
        )
        node_name = f"{member.graph.result}, {kind} corrected"
        corrected = _apply_selection(member.graph, selection, node_name, oof_index, metric)
        if not selection.combiner_name:
            # Individual folds may still have selected the correction, so the scores can change.
            graph = corrected.graph
            node = graph.nodes[graph.result]
            remarks = filter(None, [node.remark, f"{kind} correction left out: no gain"])
            scores = oof_index.compute_scores(metric, selection.predictions)
            graph.nodes[graph.result] = replace(node, remark="; ".join(remarks), **scores)
        return save_ensemble(context, corrected, oof_index)


class AverageSeeds(_EnsembleOperation):
    """Average the final predictions of several seeds. A member's name is its nodes' suffix."""

    def run(self, context: StepContext) -> StepMetadata:
        oof_index, metric, members = self._open_inputs(context)
        graphs = [member.graph.add_name_suffix(suffix) for suffix, member in members.items()]
        predictions = _average_predictions(members)
        node = EnsembleNode(
            kind="blend",
            members=[graph.result for graph in graphs],
            learned={"weights": [1 / len(members)] * len(members)},
            remark=f"of {len(members)} seeds",
            **oof_index.compute_scores(metric, predictions),
        )
        graph = EnsembleGraph.merge(graphs).with_output_node("average", node)
        notes = describe_seed_variance([member.graph for member in members.values()], metric)
        return save_ensemble(context, ScoredEnsemble(graph, predictions), oof_index, notes)


def open_folds(files: FilesByName) -> list[Split]:
    """Open the folds among `files`, the outputs of the folds step, in order."""
    folds: list[Split] = []
    while path := files.get(f"{format_fold_name(len(folds) + 1)}.parquet"):
        folds.append(Split.open(path))
    return folds


def format_calibrated_node_name(model_name: str) -> str:
    """Return the name of the ensemble node that calibrates `model_name`."""
    return f"{model_name}, calibrated"


def _build_stack_splits(oof_index: OutOfFoldIndex) -> dict[str, Split]:
    """Return the splits of a stack by name, as positions among the out-of-fold rows."""
    positions = np.arange(len(oof_index.row_indices))
    splits = {
        ALL_ROWS_SPLIT: Split(positions, positions[:0]),
        INNER_SPLIT: oof_index.make_inner_split(),
    }
    for number, fold in enumerate(oof_index.folds, 1):
        train = fold.train
        if len(train) < MIN_FIT_ROWS:
            # The first forward fold has no earlier predictions. `CalibrateModel` discards its fit.
            train = np.setdiff1d(positions, fold.validation)
        splits[format_fold_name(number)] = Split(train, fold.validation)
    return splits


def _select_blend(
    candidates: Sequence[Combiner],
    members: Sequence[ScoredEnsemble],
    oof_index: OutOfFoldIndex,
    metric: Metric,
    *,
    allow_single_member: bool = True,
) -> tuple[EnsembleNode, Array]:
    """Return the node and the predictions of the best of `candidates`, or of a single member."""
    selection = select_combiner(
        candidates,
        [member.predictions for member in members],
        oof_index,
        metric,
        allow_single_member=allow_single_member,
    )
    is_geometric = "exponent" in (selection.fitted_parameters or ())
    node = EnsembleNode(
        kind="blend",
        members=[member.graph.result for member in members],
        learned=selection.fitted_parameters,
        remark="geometric mean" if is_geometric else "",
        **oof_index.compute_scores(metric, selection.predictions),
    )
    if selection.member_index is not None:
        weights = [0.0] * len(members)
        weights[selection.member_index] = 1.0
        node.learned = {"weights": weights}
        node.remark = f"{node.members[selection.member_index]} alone"
        if candidates:
            node.remark += ": blending gains nothing"
    return node, selection.predictions


def _apply_selection(
    graph: EnsembleGraph,
    selection: CombinerSelection,
    node_name: str,
    oof_index: OutOfFoldIndex,
    metric: Metric,
) -> ScoredEnsemble:
    """Return the predictions of `selection`, and `graph` with its combiner, if any, as output."""
    if not selection.combiner_name:
        return ScoredEnsemble(graph, selection.predictions)
    node = EnsembleNode(
        kind=selection.combiner_name,
        members=[graph.result],
        learned=selection.fitted_parameters,
        **oof_index.compute_scores(metric, selection.predictions),
    )
    return ScoredEnsemble(graph.with_output_node(node_name, node), selection.predictions)


def _average_predictions(members: Mapping[str, ScoredEnsemble]) -> Array:
    mean: Array = np.mean([member.predictions for member in members.values()], axis=0)
    return mean


def _merge_graphs(members: Mapping[str, ScoredEnsemble]) -> EnsembleGraph:
    return EnsembleGraph.merge([member.graph for member in members.values()])


def save_ensemble(
    context: StepContext,
    ensemble: ScoredEnsemble,
    oof_index: OutOfFoldIndex,
    notes: Sequence[str] = (),
) -> StepMetadata:
    """Write `ensemble` as the outputs of the step, and return the step's metadata."""
    graph = ensemble.graph
    oof = OutOfFoldPredictions(oof_index.row_indices, ensemble.predictions)
    oof.save(context.output_directory / "oof.parquet")
    graph.save(context.output_directory / "ensemble.json")
    node = graph.nodes[graph.result]
    by_fold = ", ".join("none" if score is None else f"{score:.5g}" for score in node.fold_scores)
    return StepMetadata(
        summary=f"{graph.result}: {node.score:.5g}; by fold: {by_fold}", notes=list(notes)
    )
