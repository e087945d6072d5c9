"""Build the part of the graph from the feature blocks to the final out-of-fold predictions."""

from foldloom.dataset.splits.splitters import ALL_ROWS_SPLIT, INNER_SPLIT, format_fold_name
from foldloom.engine.identifiers import GroupedRole, StepId
from foldloom.engine.operation import Operation
from foldloom.engine.step import Edge, Stage, Step, StepInputs
from foldloom.ensemble.graph import format_baseline_name
from foldloom.ensemble.previous_period import PreviousPeriod
from foldloom.pipeline.graphs.features import (
    LABELLED_ROWS_EDGE,
    LABELS_EDGE,
    MAKE_FOLDS,
    FeatureGraph,
)
from foldloom.pipeline.graphs.tables import build_table_inputs
from foldloom.pipeline.identifiers import InputGroup, StepKind
from foldloom.pipeline.steps.baselines import FitBaseline
from foldloom.pipeline.steps.ensemble import (
    BlendModels,
    BuildStackInputs,
    CalibrateModel,
    CorrectPredictions,
)
from foldloom.pipeline.steps.experiments import ScoreFits
from foldloom.pipeline.steps.models import FitModel, SelectIterationCount
from foldloom.plugins.importing import hash_user_code
from foldloom.project.project import ResolvedProject
from foldloom.tables.times import parse_time_literal
from foldloom.utils.cpu import get_cpu_count

_BASELINE_ID = StepId(StepKind.FIT_BASELINE, argument="previous period")
FIT_BASELINE = _BASELINE_ID.name
FOLDS_EDGE = Edge(MAKE_FOLDS, ("fold ",))
SCORING_INPUTS: StepInputs = {"rows": LABELS_EDGE, "folds": FOLDS_EDGE}
# The features of a stack's members. No block of a spec can have a comma in its name.
_STACK_FEATURES_ROLE = GroupedRole(InputGroup.BLOCK, ",members")


class ModelGraph(FeatureGraph):
    """Extend the feature graph of `project` with models, stacks and the blend."""

    def __init__(self, project: ResolvedProject) -> None:
        super().__init__(project)
        fold_count = self.spec.folds.count or 0
        self.fold_names = [format_fold_name(number) for number in range(1, fold_count + 1)]

    @property
    def previous_period(self) -> PreviousPeriod | None:
        """Return the settings of the baseline, which only a spec with event labels has."""
        spec = self.spec
        if spec.label is None or spec.horizon is None:
            return None
        return PreviousPeriod(rule=spec.label, horizon=spec.horizon)

    @property
    def may_blend_baseline(self) -> bool:
        """Return whether there is a baseline, and the spec fixes no members or weights."""
        ensemble = self.spec.ensemble
        return self.previous_period is not None and not (ensemble.members or ensemble.weights)

    def get_final_splits(self, model_name: str) -> list[str]:
        """Return the splits whose fits of `model_name` are averaged to predict new rows."""
        if model_name in self.project.stacks or self._should_refit():
            return [ALL_ROWS_SPLIT]
        return self.fold_names

    def add_ensemble(self) -> str:
        """Add all models, their blend and its corrections. Return the name of the last step."""
        project = self.project
        ensemble = self.spec.ensemble
        # These come first in the graph, because every fit waits for its model's iteration count.
        for name in project.base_models:
            self._add_iteration_count_inputs(name)
        for name in project.models:
            self._add_model(name)
        members = ensemble.members or tuple(project.models)
        blend_inputs = SCORING_INPUTS | _build_member_inputs(members)
        if self.previous_period:
            baseline_step = self._add_baseline(self.previous_period)
            if self.may_blend_baseline:
                blend_inputs["baseline"] = Edge(baseline_step, ("oof", "ensemble"))
        families = {name: self._get_family(name) for name in members}
        final_step = self.add_metric_step(
            StepId(StepKind.BLEND_MODELS),
            "ensemble",
            BlendModels(families=families, fixed=ensemble.weights, metric=self.spec.metric),
            blend_inputs,
        )
        for correction in ensemble.correct:
            inputs = dict(SCORING_INPUTS)
            inputs[GroupedRole(InputGroup.MEMBER, "blend")] = Edge(final_step)
            final_step = self.add_metric_step(
                StepId(StepKind.CORRECT_PREDICTIONS, argument=correction.kind),
                "ensemble",
                CorrectPredictions(correction=correction, metric=self.spec.metric),
                inputs,
            )
        return final_step

    def add_model_score(self, model_name: str, fold_count: int | None = None) -> str:
        """Add the fits of `model_name` and their uncalibrated score, and return its step's name.

        `fold_count` limits them to the first folds.
        """
        subset = f"{fold_count} of the folds" if fold_count else ""
        inputs: StepInputs = {"rows": LABELS_EDGE}
        inputs |= self._add_fit_inputs(model_name, self.fold_names[:fold_count])
        step_id = StepId(StepKind.SCORE_FITS, model_name, subset)
        return self.add_metric_step(step_id, "ensemble", ScoreFits(metric=self.spec.metric), inputs)

    def add_metric_step(
        self,
        step_id: StepId,
        stage: Stage,
        operation: Operation,
        inputs: StepInputs,
        thread_count: int = 1,
    ) -> str:
        """Add a step that calls the metric, and return its name. The arguments are `Step`'s.

        If the metric is the user's, its code becomes part of the cache key.
        """
        metric = self.spec.metric
        user_code = hash_user_code(metric, self.project.spec_directory) if ":" in metric else {}
        return self.add_step(
            Step(
                step_id,
                stage,
                operation,
                inputs,
                user_code=user_code,
                spec_path=("metric",),
                thread_count=thread_count,
            )
        )

    def _should_refit(self) -> bool:
        """Return whether new rows are predicted by a fit on all rows instead of the folds' fits."""
        spec = self.spec
        if spec.ensemble.predict_with != "auto":
            return spec.ensemble.predict_with == "refit"
        # No forward or shifted fold trains on the latest rows.
        has_per_row_cutoff = spec.cutoff is not None and parse_time_literal(spec.cutoff) is None
        return (
            spec.folds.kind in ("forward", "shifted")
            or (spec.folds.kind == "auto" and has_per_row_cutoff)
            or self.fold_strategy.needs_refit
        )

    def _get_family(self, model_name: str) -> str:
        if not self.spec.ensemble.by_family or model_name in self.project.stacks:
            return f"just {model_name}"
        model = self.project.models[model_name]
        return model.family or model.kind

    def _add_baseline(self, previous_period: PreviousPeriod) -> str:
        operation = FitBaseline(
            node_name=format_baseline_name(_BASELINE_ID.argument, self.project.models),
            previous_period=previous_period,
            metric=self.spec.metric,
        )
        inputs: StepInputs = {"rows": LABELLED_ROWS_EDGE, "folds": FOLDS_EDGE}
        inputs |= build_table_inputs([previous_period.rule.table])
        return self.add_metric_step(_BASELINE_ID, "ensemble", operation, inputs)

    def _add_model(self, name: str) -> None:
        """Add the fits of the model `name`, and the step that calibrates their predictions."""
        inputs = dict(SCORING_INPUTS)
        if stacking := self.project.stacks.get(name):
            inputs |= _build_member_inputs(stacking.of)
            stack_step = self.add_metric_step(
                StepId(StepKind.BUILD_STACK_INPUTS, name),
                "ensemble",
                BuildStackInputs(select=stacking.select, metric=self.spec.metric),
                dict(inputs),
            )
            inputs["stacked"] = Edge(stack_step, ("members",))
        self._add_fit_inputs(name, self.get_final_splits(name))
        inputs |= self._add_fit_inputs(name, self.fold_names)
        operation = CalibrateModel(
            model=name, metric=self.spec.metric, method=self.spec.ensemble.calibrate
        )
        self.add_metric_step(StepId(StepKind.CALIBRATE_MODEL, name), "ensemble", operation, inputs)

    def _add_fit_inputs(self, model_name: str, splits: list[str]) -> StepInputs:
        """Add the fits of `model_name` on `splits`, and return the inputs for their predictions."""
        iteration_count_inputs = self._add_iteration_count_inputs(model_name)
        all_splits = [ALL_ROWS_SPLIT, *self.fold_names]
        inputs: StepInputs = {}
        for split in splits:
            step_name = self._add_training_step(
                StepId(StepKind.FIT_MODEL, model_name, split),
                FitModel,
                split,
                seed_offset=all_splits.index(split),
                extra_inputs=iteration_count_inputs,
            )
            inputs[GroupedRole(InputGroup.FIT, split)] = Edge(step_name, ("predictions",))
        return inputs

    def _add_iteration_count_inputs(self, model_name: str) -> StepInputs:
        """Add the early-stopping step of `model_name`, if it needs one, and return its input."""
        if not self.project.models[model_name].needs_rounds():
            return {}
        step_name = self._add_training_step(
            StepId(StepKind.SELECT_ITERATION_COUNT, model_name),
            SelectIterationCount,
            INNER_SPLIT,
            seed_offset=0,
            extra_inputs={},
        )
        return {"rounds": Edge(step_name)}

    def _add_training_step(
        self,
        step_id: StepId,
        operation_class: type[SelectIterationCount | FitModel],
        split: str,
        seed_offset: int,
        extra_inputs: StepInputs,
    ) -> str:
        project = self.project
        name = step_id.component
        model = project.models[name]
        inputs: StepInputs = {"rows": LABELS_EDGE, "split": self.add_split_edge(split)}
        inputs |= extra_inputs
        if name in project.stacks:
            stack_step = StepId(StepKind.BUILD_STACK_INPUTS, name).name
            inputs["split"] = Edge(stack_step, (f"split {split}.",))
            inputs[_STACK_FEATURES_ROLE] = Edge(stack_step, (f"features {split}.",))
        inputs |= self.add_feature_inputs(project.get_model_blocks(name), split)
        settings = model.replace(blocks=None, family=None).dump_settings()  # neither affects a fit
        seed = (project.seed * 1_000_003 + model.seed * 1009 + seed_offset) % 2**31
        return self.add_step(
            Step(
                step_id,
                "fit",
                operation_class(model=settings, loss=project.metric.loss, seed=seed),
                inputs,
                libraries=model.libraries,
                user_code=model.hash_referenced_code(project.spec_directory),
                spec_path=project.get_model_spec_path(name),
                worker_kind=model.worker_kind,
                # Depends only on the spec and the CPU count, so that fits are reproducible.
                thread_count=max(1, get_cpu_count() // len(self.fold_names)),
            )
        )


def get_calibration_step_name(model_name: str) -> str:
    """Return the name of the step that outputs the out-of-fold predictions of `model_name`."""
    return StepId(StepKind.CALIBRATE_MODEL, model_name).name


def _build_member_inputs(model_names: tuple[str, ...]) -> StepInputs:
    return {
        GroupedRole(InputGroup.MEMBER, name): Edge(
            get_calibration_step_name(name), ("oof", "ensemble")
        )
        for name in model_names
    }
