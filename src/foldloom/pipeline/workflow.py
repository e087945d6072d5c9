"""Define the phases that training runs, ablations and hyperparameter searches have in common."""

from pathlib import Path
from typing import Generic, TypeVar

from foldloom.engine.executor import StepExecutor, annotate_step_errors
from foldloom.engine.plan import ExecutionPlan, build_execution_plan
from foldloom.engine.scheduler import Scheduler, StepCallback, StepResults, open_local_scheduler
from foldloom.engine.step import Graph, Step
from foldloom.engine.worker_pool import prestart_workers
from foldloom.features.relational.auto import Auto
from foldloom.features.relational.event_block import EventBlock
from foldloom.pipeline.graphs.features import LABEL_ROWS
from foldloom.pipeline.steps.metadata import LabelMetadata
from foldloom.pipeline.steps.models import FitModel
from foldloom.project.project import ResolvedProject
from foldloom.utils.cpu import get_cpu_count
from foldloom.utils.retries import retry_transient

ResultT = TypeVar("ResultT")

_MAX_PRESTARTED_WORKERS = 4
_PRELOADED_MODULES = (FitModel.__module__, "pandas")
_FEATURE_ENGINE_MODULE = "foldloom.tables.windows.preloading"
_PRELOADED_MODULES_BY_WORKER_KIND = {"general": ("sklearn.model_selection",), "torch": ("torch",)}


class Workflow(Generic[ResultT]):
    """Run the `graph` of `project` in phases, computing `forced_steps` even if they are cached.

    An orchestrator calls `prepare_data`, `validate`, `train`, `publish` and `build_result`, in
    that order.
    """

    def __init__(
        self, project: ResolvedProject, graph: Graph, forced_steps: frozenset[str] = frozenset()
    ) -> None:
        self.project = project
        self.graph = graph
        self.executor = StepExecutor(
            project.store, project.spec.name, project.spec_directory, forced_steps=forced_steps
        )

    @property
    def preparation_steps(self) -> list[Step]:
        """Return the steps that detect errors in the spec or data. They finish before any fit."""
        return [step for step in self.graph.values() if step.stage in ("load", "folds", "features")]

    def build_plan(self) -> ExecutionPlan:
        """Return which steps would be computed, and why."""
        return build_execution_plan(
            self.graph, self.project.store, self.project.spec.name, self.executor.forced_steps
        )

    def is_cached(self) -> bool:
        """Return whether the workflow would compute no step."""
        return not self.build_plan().computed

    def prestart_workers(self, kind: str) -> None:
        """Start, in the background, the workers of `kind` that the uncached steps need."""
        steps = [self.graph[name] for name in self.build_plan().computed]
        steps = [step for step in steps if step.worker_kind == kind]
        count = min(len(steps), get_cpu_count(), _MAX_PRESTARTED_WORKERS)
        modules = (*_PRELOADED_MODULES, *_PRELOADED_MODULES_BY_WORKER_KIND.get(kind, ()))
        # The workers that start first get the first steps.
        engine_count = min(count, sum(map(self._uses_feature_engine, steps)))
        prestart_workers(kind, engine_count, (*modules, _FEATURE_ENGINE_MODULE))
        prestart_workers(kind, count, modules)

    def prepare_data(self, scheduler: Scheduler) -> None:
        """Load the tables, make the folds and compute the features on `scheduler`."""
        scheduler.run_steps(self.preparation_steps)

    def validate(self, step_results: StepResults) -> None:
        """Raise the errors that `step_results` shows would occur during or after training."""
        fits = {step.id.component: step for step in self.graph.values() if step.stage == "fit"}
        if not fits:
            return
        labels = step_results[LABEL_ROWS].get_metadata(LabelMetadata)
        self.project.metric.check_labels(labels.min_label)
        for model_name, step in fits.items():
            with annotate_step_errors(step):
                self.project.models[model_name].check_labels(labels.task, labels.min_label)

    def train(self, scheduler: Scheduler) -> None:
        """Run the remaining steps on `scheduler`."""
        scheduler.run_steps(self.graph.values())

    def publish(self, step_results: StepResults) -> Path | None:
        """Write the outputs in `step_results` for the user. Return their path if any changed."""
        return None

    def build_result(self, step_results: StepResults) -> ResultT:
        """Return the result of the workflow, from the `step_results` of its graph."""
        raise NotImplementedError

    def execute_and_publish_locally(self, callback: StepCallback | None = None) -> StepResults:
        """Run the phases up to `publish` without an orchestrator. `callback` gets each result."""
        with open_local_scheduler(self.executor, callback) as scheduler:
            self.prepare_data(scheduler)
            self.validate(scheduler.step_results)
            self.train(scheduler)
        retry_transient(lambda: self.publish(scheduler.step_results))
        return scheduler.step_results

    def execute_locally(self, callback: StepCallback | None = None) -> ResultT:
        """Run all phases without an orchestrator. `callback` gets the result of each step."""
        return self.build_result(self.execute_and_publish_locally(callback))

    def _uses_feature_engine(self, step: Step) -> bool:
        """Return whether `step` aggregates events, for which its worker has to load Numba."""
        if step.name == LABEL_ROWS:
            return self.project.spec.label is not None
        block = self.project.blocks.get(step.id.component) if step.stage == "features" else None
        return isinstance(block, EventBlock | Auto) and block.table is not None
