"""Measure the contribution of each feature block by scoring one model without it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from foldloom.engine.identifiers import StepId
from foldloom.engine.scheduler import StepResults
from foldloom.engine.step import Edge, StepInputs, select_ancestors
from foldloom.engine.variants import merge_variant
from foldloom.errors import UsageError, make_unknown_name_error
from foldloom.features.base import Block
from foldloom.metrics.confidence_intervals import ConfidenceInterval
from foldloom.pipeline.graphs.features import LABELS_EDGE, MAKE_FOLDS
from foldloom.pipeline.graphs.models import ModelGraph
from foldloom.pipeline.identifiers import StepKind
from foldloom.pipeline.steps.experiments import CompareScores
from foldloom.pipeline.steps.metadata import ComparisonMetadata, ScoreMetadata
from foldloom.pipeline.workflow import Workflow
from foldloom.project.project import ResolvedProject

if TYPE_CHECKING:
    import pandas as pd

_DEFAULT_MODEL_NAME = "quick lightgbm"
_CONSTANT_BLOCK_NAME = "constant, no data"  # the name of a spec's block cannot have a comma
# Keyed by the direction in which removing the block changes the score.
_CONCLUSIONS = {-1: "helps", 1: "hurts", 0: "unclear"}


@dataclass(frozen=True)
class BlockEffect:
    """Hold the change in score when `block` is removed, and what it implies for the block."""

    block: str
    change: ConfidenceInterval
    conclusion: str


@dataclass(frozen=True)
class AblationResult:
    """Hold the score of `model` with all blocks, and the effect of removing each."""

    metric: str
    model: str
    score: float
    block_effects: list[BlockEffect]  # the most helpful block first

    @property
    def rows(self) -> list[dict[str, str | float]]:
        """Return one dictionary for each block."""
        return [
            {
                "block": effect.block,
                "change": effect.change.value,
                "low": effect.change.low,
                "high": effect.change.high,
                "verdict": effect.conclusion,
            }
            for effect in self.block_effects
        ]

    @property
    def table(self) -> "pd.DataFrame":
        """Return `rows` as a DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.rows)


class AblationWorkflow(Workflow[AblationResult]):
    """Score a model with all its blocks, and again without each one.

    Args:
        project: The project whose folds and blocks are used.
        model_name: A base model of `project`, or None for a small LightGBM.
        block_names: The blocks to remove in turn. Default: all blocks of the model.
    """

    def __init__(
        self, project: ResolvedProject, model_name: str | None, block_names: Sequence[str] = ()
    ) -> None:
        if model_name is not None and model_name not in project.base_models:
            raise make_unknown_name_error("model", model_name, project.base_models)
        model = project.models[model_name] if model_name else project.build_quick_model()
        self._model_name = model_name or _DEFAULT_MODEL_NAME
        project = project.replace_models({self._model_name: model})
        model_blocks = project.get_model_blocks(self._model_name)
        for name in block_names:
            if name not in model_blocks:
                description = f"block of {self._model_name} called"
                raise make_unknown_name_error(description, name, model_blocks)
        if len(model_blocks) < 2:
            raise UsageError(
                f'an ablation requires at least 2 blocks, but model "{self._model_name}" has only '
                f'the block "{model_blocks[0]}".'
            )
        graph = ModelGraph(project)
        self._baseline_step = graph.add_model_score(self._model_name)
        self._comparison_steps = {
            name: self._add_comparison(graph, name)
            for name in dict.fromkeys(block_names or model_blocks)
        }
        super().__init__(project, select_ancestors(graph.steps, self._comparison_steps.values()))

    def build_result(self, step_results: StepResults) -> AblationResult:
        """Return the baseline score and the effects of the blocks in `step_results`."""
        metric = self.project.metric
        effects = []
        for block_name, step_name in self._comparison_steps.items():
            change = step_results[step_name].get_metadata(ComparisonMetadata).score_change
            conclusion = _CONCLUSIONS[change.get_change_direction(metric)]
            effects.append(BlockEffect(block_name, change, conclusion))
        effects.sort(key=lambda effect: -metric.sign * effect.change.value)
        score = step_results[self._baseline_step].get_metadata(ScoreMetadata).score
        return AblationResult(self.project.spec.metric, self._model_name, score, effects)

    def _add_comparison(self, graph: ModelGraph, block_name: str) -> str:
        """Add the variant without `block_name` to `graph`. Return its comparison step's name."""
        project = graph.project
        other_blocks = tuple(
            name for name in project.get_model_blocks(self._model_name) if name != block_name
        )
        if graph.per_split_blocks.issuperset(other_blocks):
            # Supervised blocks may select no feature. The variant then predicts the prior.
            constant = Block.build({"kind": "columns", "columns": [{"constant": "0"}]})
            project = replace(project, blocks=project.blocks | {_CONSTANT_BLOCK_NAME: constant})
            other_blocks += (_CONSTANT_BLOCK_NAME,)
        model = project.models[self._model_name].replace(blocks=other_blocks)
        variant = ModelGraph(project.replace_models({self._model_name: model}))
        variant.add_model_score(self._model_name)
        merged_names = merge_variant(graph.steps, variant.steps, f"without {block_name}")
        inputs: StepInputs = {
            "rows": LABELS_EDGE,
            "parts": Edge(MAKE_FOLDS, ("parts",)),
            "before": Edge(self._baseline_step),
            "after": Edge(merged_names[self._baseline_step]),
        }
        step_id = StepId(StepKind.COMPARE_SCORES, block_name)
        operation = CompareScores(metric=project.spec.metric)
        return graph.add_metric_step(step_id, "results", operation, inputs)
