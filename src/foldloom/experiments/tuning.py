"""Search the hyperparameters of one model. Each trial is a variant of the cached graph."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from foldloom.engine.scheduler import Scheduler, StepResults
from foldloom.engine.step import select_ancestors
from foldloom.engine.variants import merge_variant
from foldloom.errors import SpecError, UsageError, make_unknown_name_error
from foldloom.experiments.study import Sampler, Study, Trial
from foldloom.experiments.tuned_spec import check_tuned_spec_path, write_tuned_spec
from foldloom.models.base import Model
from foldloom.pipeline.graphs.models import ModelGraph
from foldloom.pipeline.recording import record_trial
from foldloom.pipeline.steps.metadata import ScoreMetadata
from foldloom.pipeline.workflow import Workflow
from foldloom.project.project import ResolvedProject
from foldloom.spec.search import ParameterRange
from foldloom.store.destinations import parse_output_path
from foldloom.utils.cpu import get_cpu_count
from foldloom.utils.files import try_read_json, write_json
from foldloom.utils.hashing import hash_json

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_TRIAL_COUNT = 30


@dataclass(frozen=True)
class TuningResult:
    """Hold the trials of a search, and the best settings of `model`."""

    metric: str
    model: str
    score_before: float  # with the spec's settings
    score: float  # optimistic, because `settings` were selected on it
    settings: dict[str, Any]  # empty if no trial improved on the spec's settings
    trials: list[Trial]
    resumed: int  # the number of trials that earlier searches had finished
    tuned_spec_path: Path | None  # None if no file was written

    @property
    def rows(self) -> list[dict[str, Any]]:
        """Return one dictionary for each trial, with its scores and settings."""
        return [
            {
                "trial": trial.number,
                "first folds": trial.early_score,
                "score": trial.score,
                "run": trial.run,
                **trial.settings,
            }
            for trial in self.trials
        ]

    @property
    def table(self) -> "pd.DataFrame":
        """Return `rows` as a DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.rows)


class TuningWorkflow(Workflow[TuningResult]):
    """Search the settings of a model, and write the best as a spec.

    Args:
        project: The project whose folds and features are used.
        model_name: The base model of `project` to tune.
        sampler: How settings are chosen.
        trials: The total number of trials, including those of earlier searches. Default:
            `DEFAULT_TRIAL_COUNT`, or no limit with a grid or a `deadline`.
        deadline: The value of `time.monotonic()` at which running trials are cancelled.
        out: The path of the tuned spec. Default: NAME.tuned.yaml in the spec's directory.
    """

    def __init__(
        self,
        project: ResolvedProject,
        model_name: str,
        sampler: Sampler = "tpe",
        trials: int | None = None,
        deadline: float | None = None,
        out: str | os.PathLike[str] | None = None,
    ) -> None:
        if model_name not in project.base_models:
            raise make_unknown_name_error("model", model_name, project.base_models)
        if sampler not in get_args(Sampler):
            raise make_unknown_name_error("sampler", sampler, get_args(Sampler))
        if trials is not None and trials < 1:
            raise UsageError(f"trials must be at least 1, not {trials}.")
        self._original_project = project
        self._model_name = model_name
        self._sampler = sampler
        self._deadline = deadline
        self._output_path = None if out is None else parse_output_path(out)
        check_tuned_spec_path(project, self._output_path)

        graph = ModelGraph(project.replace_models({model_name: project.models[model_name]}))
        self._baseline_step = graph.add_model_score(model_name)
        super().__init__(graph.project, select_ancestors(graph.steps, [self._baseline_step]))

        self._space = self._resolve_search_space()
        self._study = Study(self._space, sampler, project.metric.greater_is_better, project.seed)
        default_count = DEFAULT_TRIAL_COUNT if deadline is None and sampler != "grid" else math.inf
        self._max_trial_count = min(trials or default_count, self._study.max_trial_count)
        fold_count = len(graph.fold_names)
        self._pruning_fold_count = math.ceil(fold_count / 3) if fold_count > 1 else None
        self._trials: list[Trial] = []
        self._resumed_count = 0
        self._tuned_spec_path: Path | None = None

    def is_cached(self) -> bool:
        """Return False, because the steps of the trials are not known in advance."""
        return False

    def train(self, scheduler: Scheduler) -> None:
        """Score the spec's settings on `scheduler`, then run the trials that the journal lacks."""
        scheduler.run_steps(self.graph.values())
        journal_path = self._get_journal_path(scheduler.step_results)
        self._trials = [Trial.from_json(entry) for entry in try_read_json(journal_path) or ()]
        self._resumed_count = len(self._trials)
        # With a single trial at a time, cores would idle during its early stopping.
        max_batch_size = max(2, get_cpu_count() // 2)
        while len(self._trials) < self._max_trial_count:
            batch_size = int(min(self._max_trial_count - len(self._trials), max_batch_size))
            batch = self._study.propose_trials(self._trials, batch_size)
            if not self._evaluate_trials(batch, scheduler):
                break
            self._trials += batch
            write_json(journal_path, [trial.to_json() for trial in self._trials])

    def publish(self, step_results: StepResults) -> Path | None:
        """Write the tuned spec if a trial improved on the baseline in `step_results`."""
        if best_trial := self._find_best_trial(step_results):
            self._tuned_spec_path = write_tuned_spec(
                self._original_project, self._model_name, best_trial.settings, self._output_path
            )
        return self._tuned_spec_path

    def build_result(self, step_results: StepResults) -> TuningResult:
        """Return the trials, and the best of them or else the baseline in `step_results`."""
        baseline_score = _get_score(step_results, self._baseline_step)
        best = self._find_best_trial(step_results)
        return TuningResult(
            metric=self.project.spec.metric,
            model=self._model_name,
            score_before=baseline_score,
            score=best.score if best and best.score is not None else baseline_score,
            settings=best.settings if best else {},
            trials=self._trials,
            resumed=self._resumed_count,
            tuned_spec_path=self._tuned_spec_path,
        )

    def _evaluate_trials(self, trials: list[Trial], scheduler: Scheduler) -> bool:
        """Set the scores of `trials`. Return whether they finished before the deadline."""
        step_results = scheduler.step_results
        if self._pruning_fold_count:
            step_names = [self._add_trial(trial, self._pruning_fold_count) for trial in trials]
            if not self._run_until_deadline(step_names, scheduler):
                return False
            for trial, step_name in zip(trials, step_names, strict=True):
                score = _get_score(step_results, step_name)
                trial.early_score = None if math.isnan(score) else score
        unpruned = [trial for trial in trials if not self._study.should_prune(trial, self._trials)]
        step_names = [self._add_trial(trial, None) for trial in unpruned]
        if not self._run_until_deadline(step_names, scheduler):
            return False
        for trial, step_name in zip(unpruned, step_names, strict=True):
            trial.score = _get_score(step_results, step_name)
            project = self._build_trial_project(trial.settings)
            trial.run = record_trial(project, self.graph, step_results, step_name)
        return True

    def _run_until_deadline(self, step_names: list[str], scheduler: Scheduler) -> bool:
        steps = select_ancestors(self.graph, step_names).values()
        deadline = self._deadline
        return scheduler.run_steps(steps, None if deadline is None else lambda: deadline)

    def _add_trial(self, trial: Trial, fold_count: int | None) -> str:
        """Add the steps of `trial` on the first `fold_count` folds. Return its score's name."""
        variant = ModelGraph(self._build_trial_project(trial.settings))
        step_name = variant.add_model_score(self._model_name, fold_count)
        steps = select_ancestors(variant.steps, [step_name])
        merged_names = merge_variant(self.graph, steps, f"trial {trial.number}")
        return merged_names[step_name]

    def _build_trial_project(self, settings: Mapping[str, Any]) -> ResolvedProject:
        model = self.project.models[self._model_name]
        trial_model = Model.build(
            model.merge_settings(model.dump_settings(), settings),
            self.project.spec_directory,
            ("search", self._model_name),
        )
        return self.project.replace_models({self._model_name: trial_model})

    def _resolve_search_space(self) -> dict[str, ParameterRange]:
        """Return the spec's search space, or else the model's default, after validating it."""
        space = self.project.spec.search.get(self._model_name)
        space = space or self.project.models[self._model_name].search_space()
        if not space:
            raise SpecError(
                f'model "{self._model_name}" has no default search space. '
                'Define its ranges under "search".'
            )
        for name in ("kind", "blocks"):
            if name in space:
                raise SpecError(f'"{name}" cannot be tuned.', ("search", self._model_name, name))
        test_values = {
            name: values.choices or (values.low, values.high) for name, values in space.items()
        }
        # A setting can depend on another searched one, or be its alias, so all of them are set.
        base_settings = {name: values[0] for name, values in test_values.items()}
        for name, values in test_values.items():
            for value in values:
                self._build_trial_project(base_settings | {name: value})
        return space

    def _get_journal_path(self, step_results: StepResults) -> Path:
        """Return the file of finished trials, keyed by data, features, folds, model and space."""
        fit_names = [step.name for step in self.graph.values() if step.stage == "fit"]
        keys = [step_results[name].artifact.key for name in (*fit_names, self._baseline_step)]
        space = {name: values.model_dump(mode="json") for name, values in self._space.items()}
        digest = hash_json([keys, space, self._sampler])
        return self.project.store.root_directory / "tuning" / f"{digest}.json"

    def _find_best_trial(self, step_results: StepResults) -> Trial | None:
        """Return the best trial, or None if none is better than the baseline."""
        sign = self.project.metric.sign
        best_trial = None
        best_loss = sign * _get_score(step_results, self._baseline_step)
        for trial in self._trials:
            if trial.score is not None and sign * trial.score < best_loss:
                best_trial = trial
                best_loss = sign * trial.score
        return best_trial


def _get_score(step_results: StepResults, step_name: str) -> float:
    return step_results[step_name].get_metadata(ScoreMetadata).score
