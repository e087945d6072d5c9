"""Finish a training run within a time limit, with a blend of the models that have finished."""

from dataclasses import replace

from foldloom.engine.scheduler import Scheduler, StepResults
from foldloom.engine.step import Graph, select_ancestors
from foldloom.pipeline.graphs.features import LABEL_ROWS
from foldloom.pipeline.graphs.models import FIT_BASELINE, get_calibration_step_name
from foldloom.pipeline.graphs.tables import get_test_step_name
from foldloom.pipeline.graphs.training import (
    BUILD_REPORT,
    PROFILE_DATA,
    SCORE_LEAKAGE,
    build_training_graph,
)
from foldloom.pipeline.identifiers import StepKind
from foldloom.pipeline.steps.metadata import FitMetadata, LabelMetadata, TestTableMetadata
from foldloom.pipeline.training_run import TrainingRun
from foldloom.project.project import ResolvedProject
from foldloom.utils.cpu import get_cpu_count

_FALLBACK_MODEL_NAME = "stand-in"
# For restarting the workers, the report, publishing, and Prefect's last records.
_FINALIZATION_SECONDS = 4.0


class TimeLimitedRun(TrainingRun):
    """Train the models in the spec's order until `options.deadline`. Cancelled fits are lost."""

    def train(self, scheduler: Scheduler) -> None:
        """Run on `scheduler` the fits that finish in time, then the steps that follow them."""
        deadline = self.options.deadline
        assert deadline is not None
        step_results = scheduler.step_results
        self._load_cached_steps(scheduler)
        fallback_project = self.project.replace_models(
            {_FALLBACK_MODEL_NAME: self.project.build_quick_model()}
        )
        # These steps ignore the deadline, so that every run produces a model and a report.
        required_names = [PROFILE_DATA, SCORE_LEAKAGE]
        if not self._list_finished_models(step_results):
            required_names.append(get_calibration_step_name(_FALLBACK_MODEL_NAME))
        fallback_graph = build_training_graph(fallback_project)
        required_steps = select_ancestors(fallback_graph, required_names)
        required_steps |= select_ancestors(self.graph, [FIT_BASELINE])  # if the spec has one
        scheduler.run_steps(required_steps.values())
        scheduler.run_steps(
            self._sort_steps_by_model().values(),
            lambda: deadline - self._estimate_finalization_seconds(step_results),
        )
        self._drop_unfinished_models(step_results, fallback_project)
        scheduler.run_steps(self.graph.values())

    def _load_cached_steps(self, scheduler: Scheduler) -> None:
        for name in self.build_plan().cached:
            step = self.graph[name]
            if scheduler.step_results.keys() >= set(step.upstream_names):
                scheduler.run_steps([step])

    def _drop_unfinished_models(
        self, step_results: StepResults, fallback_project: ResolvedProject
    ) -> None:
        """Rebuild the project and the graph with only the finished models, or the fallback."""
        models = self.project.models
        finished_models = {name: models[name] for name in self._list_finished_models(step_results)}
        unfinished_names = [name for name in models if name not in finished_models]
        if not unfinished_names:
            return
        self.unfinished_models = unfinished_names
        note = f"Time ran out before these models had finished: {', '.join(unfinished_names)}."
        if finished_models:
            self.project = self.project.replace_models(finished_models)
        else:
            self.project = fallback_project
            note += " A quick LightGBM stands in for them."
        self.notes.append(note)
        self.graph = build_training_graph(self.project)
        report_step = self.graph[BUILD_REPORT]
        operation = report_step.operation.replace(notes=tuple(self.notes))
        self.graph[BUILD_REPORT] = replace(report_step, operation=operation)

    def _sort_steps_by_model(self) -> Graph:
        """Return the steps of the first model with their dependencies, then the next model's."""
        steps: Graph = {}
        for name in self._list_models():
            steps |= select_ancestors(self.graph, self._list_model_steps(name))
        return steps

    def _list_models(self) -> list[str]:
        return [
            name for name in self.project.models if get_calibration_step_name(name) in self.graph
        ]

    def _list_model_steps(self, model_name: str) -> list[str]:
        return [
            step.name
            for step in self.graph.values()
            if step.id.component == model_name and step.stage in ("fit", "ensemble")
        ]

    def _list_finished_models(self, step_results: StepResults) -> list[str]:
        """Return the models whose steps, and whose members if they are stacks, have finished."""
        finished_names: list[str] = []
        for name in self._list_models():
            members = self.project.stacks[name].of if name in self.project.stacks else ()
            has_all_results = step_results.keys() >= set(self._list_model_steps(name))
            if has_all_results and set(members) <= set(finished_names):
                finished_names.append(name)
        return finished_names

    def _estimate_finalization_seconds(self, step_results: StepResults) -> float:
        """Estimate the duration of blending and predicting from the timings in `step_results`."""
        labels = step_results[LABEL_ROWS].get_metadata(LabelMetadata)
        predicted_row_count = labels.holdout_row_count
        test_step = get_test_step_name(self.project.spec)
        if test_step in step_results:
            predicted_row_count += step_results[test_step].get_metadata(TestTableMetadata).row_count
        seconds_per_row = 0.0
        blend_seconds = 0.0
        for name, step in self.graph.items():
            if name not in step_results:
                continue
            result = step_results[name]
            if step.stage == "features":
                seconds_per_row += result.metadata.seconds / labels.row_count
            elif step.id.kind is StepKind.FIT_MODEL:
                seconds_per_row += result.get_metadata(FitMetadata).seconds_per_prediction
            elif step.stage == "ensemble":
                blend_seconds = max(blend_seconds, result.metadata.seconds)
        prediction_seconds = predicted_row_count * seconds_per_row / get_cpu_count()
        return _FINALIZATION_SECONDS + blend_seconds + prediction_seconds
