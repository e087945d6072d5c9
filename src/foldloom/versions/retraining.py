"""Train the settings of a model version on the rows and folds of a candidate."""

from dataclasses import dataclass, replace
from typing import Any

from foldloom.engine.plan import build_execution_plan
from foldloom.engine.scheduler import Scheduler
from foldloom.engine.step import Graph, select_ancestors
from foldloom.engine.variants import merge_variant
from foldloom.errors import DataError, UsageError
from foldloom.pipeline.graphs.features import LABEL_ROWS, MAKE_FOLDS
from foldloom.pipeline.graphs.training import build_training_graph, get_final_step_name
from foldloom.pipeline.identifiers import StepKind
from foldloom.pipeline.training_run import TrainingRun
from foldloom.plugins.importing import is_user_code_unchanged
from foldloom.project.inputs import TableSnapshot
from foldloom.project.project import ResolvedProject
from foldloom.versions.settings import SHARED_KEYS, TrainingSettings, dump_table_options

# The keys, other than `train`, that the step `LABEL_ROWS` reads and that can differ.
_ROW_KEYS = ("derive", "weight", "shift")


@dataclass(frozen=True)
class RetrainedSteps:
    """Name the steps that output the rows and the final predictions of retrained settings."""

    label_step: str
    final_step: str


def retrain_settings(
    run: TrainingRun,
    candidate: TrainingSettings,
    settings: TrainingSettings,
    scheduler: Scheduler,
    label: str,
) -> RetrainedSteps:
    """Run on `scheduler` the steps that give the out-of-fold predictions of `settings`.

    Args:
        run: The finished run, whose data, folds and metric are used.
        candidate: The settings of `run`.
        settings: The settings to train.
        scheduler: A scheduler that has the results of `run`.
        label: The suffix of the names of the steps that differ from those of `run`.

    Raises:
        Mistake: `settings` do not apply to the data or the modules, or the time limit expired.
        StepFailed: A step failed for another reason.
    """
    if run.project.spec.folds.kind == "shifted":  # `shift` then defines the scored rows
        settings = settings.model_copy(
            update={"spec": settings.spec | {"shift": candidate.spec["shift"]}}
        )
    variant = build_training_graph(_build_project(run, settings), settings.seeds)
    final_step = get_final_step_name(variant)
    variant = select_ancestors(variant, [final_step])
    shared_names = _list_shared_row_steps(run.graph, candidate, settings)

    def run_variant_step(name: str) -> str:
        graph = dict(run.graph)
        merged_names = merge_variant(graph, variant, label, shared_names)
        _use_candidate_label_tables(graph, merged_names[LABEL_ROWS])
        _run_within_time_limit(run, select_ancestors(graph, [merged_names[name]]), scheduler)
        return merged_names[name]

    label_step = run_variant_step(LABEL_ROWS)
    labels = {
        scheduler.step_results[name].artifact.files["labels.parquet"]
        for name in (label_step, LABEL_ROWS)
    }
    if len(labels) == 1:  # folds are row indices, so they apply only to the same rows
        shared_names.add(MAKE_FOLDS)
    return RetrainedSteps(label_step, run_variant_step(final_step))


def _list_shared_row_steps(
    graph: Graph, candidate: TrainingSettings, settings: TrainingSettings
) -> set[str]:
    """Return the steps of the candidate's `graph` that supply rows and labels to `settings` too."""
    if settings.spec.get("train") != candidate.spec.get("train"):
        return set()
    names = {
        step.name
        for step in select_ancestors(graph, [LABEL_ROWS]).values()
        if step.id.kind is not StepKind.LOAD_TABLE
    }
    if any(settings.spec.get(key) != candidate.spec.get(key) for key in _ROW_KEYS):
        names.remove(LABEL_ROWS)
    return names


def _use_candidate_label_tables(graph: Graph, label_step: str) -> None:
    """Make `label_step` compute its labels from the events that the candidate's labels use."""
    table_inputs = {
        role: edge
        for role, edge in graph[LABEL_ROWS].inputs.items()
        if graph[edge.step_name].id.kind is StepKind.LOAD_TABLE
    }
    step = graph[label_step]
    graph[label_step] = replace(step, inputs={**step.inputs, **table_inputs})


def _run_within_time_limit(run: TrainingRun, graph: Graph, scheduler: Scheduler) -> None:
    """Run `graph`. The time limit of `run` applies only if a step has to be computed."""
    deadline = run.options.deadline
    project = run.project
    if deadline is None or not (
        build_execution_plan(graph, project.store, project.spec.name, frozenset()).computed
    ):
        scheduler.run_steps(graph.values())
    elif not scheduler.run_steps(graph.values(), lambda: deadline):
        raise UsageError("the time limit expired")


def _build_project(run: TrainingRun, settings: TrainingSettings) -> ResolvedProject:
    """Return the project with `settings` and with the table files of `run`."""
    candidate = run.project
    for module, digest in settings.user_code.items():
        if not is_user_code_unchanged(module, digest, candidate.spec_directory):
            raise DataError(f"{module} was changed or removed")
    document = _build_spec_document(candidate, settings)
    shared_files = {
        name: files
        for name, files in candidate.table_files.items()
        if files and (name in ("train", "test") or name in document["tables"])
    }
    project = ResolvedProject.locate(
        document,
        {name: TableSnapshot(files[0]) for name, files in shared_files.items()},
        run.options.data,
        settings.preset,
        spec_directory=candidate.spec_directory,
        input_cache=candidate.input_cache,
    )
    project = replace(project, table_files=project.table_files | shared_files).complete()
    folds = project.spec.folds.replace(count=candidate.spec.folds.count)
    project = replace(project, spec=project.spec.replace(folds=folds))
    if not settings.unfinished_models:
        return project
    finished_models = {
        name: model
        for name, model in project.models.items()
        if name not in settings.unfinished_models
    }
    return project.replace_models(finished_models or {"stand-in": project.build_quick_model()})


def _build_spec_document(candidate: ResolvedProject, settings: TrainingSettings) -> dict[str, Any]:
    """Return a spec with `settings`, and with the rows, folds and metric of `candidate`."""
    spec = candidate.spec
    document = {key: value for key, value in candidate.document.data.items() if key in SHARED_KEYS}
    document |= settings.spec
    document["tables"] = {
        name: options | settings.locations.get(name, {})
        for name, options in settings.spec.get("tables", {}).items()
    }
    if spec.train.where is not None:
        document["train"] = document.get("train", {}) | {"where": spec.train.where}
    if spec.population and spec.population.table not in document["tables"]:
        name = spec.population.table
        document["tables"][name] = dump_table_options(spec.tables[name])
    document["folds"] = spec.folds.model_dump(exclude={"count"}, exclude_defaults=True)
    if document.get("seed", 0) != spec.seed:
        document["folds"].setdefault("seed", spec.seed)
    return document
