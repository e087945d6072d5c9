"""Provide the Python equivalents of the commands that train, plan and export features."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from foldloom.engine.executor import StepExecutor
from foldloom.engine.plan import ExecutionPlan
from foldloom.engine.scheduler import run_steps_locally
from foldloom.errors import UsageError, make_unknown_name_error
from foldloom.experiments.ablation import AblationResult, AblationWorkflow
from foldloom.experiments.study import Sampler
from foldloom.experiments.tuning import TuningResult, TuningWorkflow
from foldloom.flows.runtime.call_context import ProgressCallback
from foldloom.flows.runtime.launch import launch_flow, warn_if_preset_is_unused
from foldloom.flows.runtime.parameters import parse_table_parameters
from foldloom.pipeline.graphs.features import EXPORT_FEATURES, FeatureGraph
from foldloom.pipeline.input_guard import InputGuard
from foldloom.pipeline.preflight import run_preflight
from foldloom.pipeline.result import TrainingResult
from foldloom.pipeline.run_factory import create_training_run
from foldloom.pipeline.run_options import RunOptions
from foldloom.pipeline.training_run import TrainingRun
from foldloom.project.project import ResolvedProject, SpecInput, annotate_spec_errors
from foldloom.readers.sources import TableInput
from foldloom.spec.base import as_list
from foldloom.store.destinations import parse_output_path
from foldloom.utils.files import write_atomically
from foldloom.versions.registration import check_registration

if TYPE_CHECKING:
    import pandas as pd

OptionalPath = str | os.PathLike[str] | None
NamesInput = str | Sequence[str]
TableInputs = Mapping[str, TableInput] | None


def train(
    spec: SpecInput,
    tables: TableInputs = None,
    *,
    data: OptionalPath = None,
    out: OptionalPath = None,
    preset: str = "standard",
    only: NamesInput = (),
    until: str | None = None,
    force: NamesInput = (),
    seeds: int = 1,
    time_limit: float | None = None,
    release: bool = False,
    dask: str | None = None,
    progress: ProgressCallback | None = None,
) -> TrainingResult:
    """Train the models of `spec`, write the output directory and return the result.

    Args:
        spec: The path of a YAML spec, or the spec as a mapping.
        tables: Replacements for tables of the spec, including "train" and "test", by name: a
            path, a URL, a `Source`, a DataFrame or an Arrow table.
        data: The base directory of the spec's paths. Default: the spec's directory.
        out: The output directory. Default: out/ in the spec's directory.
        preset: "fast", "standard" or "best". It supplies the models and the fold count if the
            spec omits them.
        only: Run only these tables, blocks, models or steps, and their dependencies.
        until: Stop after this table, block, model, stage or step.
        force: Compute these tables, blocks, models, stages or steps even if they are cached.
        seeds: Repeat the training with this many seeds, and average the predictions.
        time_limit: Finish within this many seconds, with a blend of the finished models.
        release: Register the model as a version, which becomes current if it passes the gate.
        dask: Run the steps on Dask: "local", or the address of a scheduler.
        progress: Called with the name of each finished step, the number of finished steps and
            the total number of steps.

    Raises:
        Mistake: The spec, the data or an argument is invalid.
        StepFailed: A step raised any other error.
    """
    options = RunOptions(
        data=data,
        out=out,
        preset=preset,
        only=only,
        until=until,
        force=force,
        seeds=seeds,
        time_limit=time_limit,
        release=release,
        dask=dask,
    )

    def create_run(project: ResolvedProject) -> TrainingRun:
        run = create_training_run(project, options)
        check_registration(run)
        return run

    return launch_flow(
        "foldloom.flows.training:train_flow",
        options.to_parameters(),
        spec=spec,
        tables=tables,
        options=options,
        create_workflow=create_run,
        progress=progress,
    )


def ablate(
    spec: SpecInput,
    tables: TableInputs = None,
    *,
    data: OptionalPath = None,
    preset: str = "standard",
    model: str | None = None,
    blocks: NamesInput = (),
    dask: str | None = None,
    progress: ProgressCallback | None = None,
) -> AblationResult:
    """Return the paired change in score when each feature block is removed in turn.

    `spec`, `tables`, `data`, `preset`, `dask` and `progress` are as in `train`.

    Args:
        model: The name of one of the spec's models. Default: a quick LightGBM.
        blocks: Evaluate only these blocks. Default: all blocks.
    """
    options = RunOptions(data=data, preset=preset, dask=dask)
    block_names = list(as_list(blocks))
    parameters = _select_parameters(options, "data", "preset", "dask")
    return launch_flow(
        "foldloom.flows.experiments:ablate_flow",
        parameters | {"model": model, "blocks": block_names},
        spec=spec,
        tables=tables,
        options=options,
        create_workflow=lambda project: AblationWorkflow(project, model, block_names),
        progress=progress,
    )


def tune(
    spec: SpecInput,
    model: str,
    tables: TableInputs = None,
    *,
    data: OptionalPath = None,
    preset: str = "standard",
    sampler: Sampler = "tpe",
    trials: int | None = None,
    time_limit: float | None = None,
    out: OptionalPath = None,
    dask: str | None = None,
    progress: ProgressCallback | None = None,
) -> TuningResult:
    """Search the hyperparameters of `model`, and write the best ones as a spec.

    `spec`, `tables`, `data`, `preset`, `dask` and `progress` are as in `train`.

    Args:
        model: The name of the model to tune.
        sampler: The search algorithm, "tpe" or "grid".
        trials: The total number of trials, including those of earlier searches. Default: 30, or
            the whole grid.
        time_limit: Stop after this many seconds.
        out: The path of the tuned spec. Default: NAME.tuned.yaml in the spec's directory.
    """
    options = RunOptions(data=data, out=out, preset=preset, time_limit=time_limit, dask=dask)
    if sampler not in get_args(Sampler):  # before Prefect's own validation of the parameter
        raise make_unknown_name_error("sampler", sampler, get_args(Sampler))
    parameters = _select_parameters(options, "data", "out", "preset", "time_limit", "dask")
    return launch_flow(
        "foldloom.flows.experiments:tune_flow",
        parameters | {"model": model, "sampler": sampler, "trials": trials},
        spec=spec,
        tables=tables,
        options=options,
        create_workflow=lambda project: TuningWorkflow(
            project, model, sampler, trials, options.deadline, out
        ),
        progress=progress,
    )


def plan(
    spec: SpecInput | None = None,
    tables: TableInputs = None,
    *,
    data: OptionalPath = None,
    preset: str | None = None,
    only: NamesInput = (),
    until: str | None = None,
    force: NamesInput = (),
    seeds: int | None = None,
    deployment: str | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> ExecutionPlan:
    """Return the steps that `train` would compute, with the reasons, and the cached steps.

    It raises the `Mistake` that `train` would raise before training, if that is cheap to detect.
    The other arguments are those of `train`, and override `deployment` and `parameters`.

    Args:
        deployment: Plan a run of this deployment on the configured Prefect server, such as
            "foldloom train/shop-training". It supplies the spec and the defaults.
        parameters: Parameters of the training flow, which override those of `deployment`.
    """
    arguments: dict[str, Any] = {"spec": spec, "data": data, "preset": preset, "seeds": seeds}
    arguments |= {"only": only or None, "until": until, "force": force or None}
    values = _resolve_flow_parameters(deployment, parameters)
    values |= {name: value for name, value in arguments.items() if value is not None}
    if values.get("spec") is None:
        raise UsageError("plan needs a spec or a deployment.")
    option_names = values.keys() & {field.name for field in fields(RunOptions)} - {"release"}
    options = RunOptions(**{name: values[name] for name in option_names})
    spec_directory = values.get("spec_directory")
    project = ResolvedProject.locate(
        values["spec"],
        {**parse_table_parameters(values.get("tables")), **(tables or {})},
        options.data,
        options.preset,
        spec_directory=None if spec_directory is None else Path(spec_directory),
    ).complete()
    warn_if_preset_is_unused(project)
    with annotate_spec_errors(project.document):
        run = TrainingRun(project, options)
        run.check_spec_against_data(run_preflight(project, run.graph))
        return run.build_plan()


def features(
    spec: SpecInput, tables: TableInputs = None, *, data: OptionalPath = None, test: bool = False
) -> "pd.DataFrame":
    """Return the key and the features of the training rows, or of the test rows if `test` is set.

    `spec`, `tables` and `data` are as in `train`.
    """
    import pandas as pd

    project = ResolvedProject.open(spec, tables, data, preset=None)
    return pd.read_parquet(_compute_feature_file(project, test))


def export_features(
    spec: SpecInput,
    out: str | os.PathLike[str],
    tables: TableInputs = None,
    *,
    data: OptionalPath = None,
    test: bool = False,
) -> None:
    """Write the result of `features` to the Parquet file `out`.

    The metadata of each field names its block. The other parameters are those of `features`.
    """
    output_path = parse_output_path(out).resolve()
    if output_path.suffix.lower() != ".parquet":
        raise UsageError(f'features are written as Parquet: end "{out}" with .parquet.')
    project = ResolvedProject.open(spec, tables, data, preset=None)
    guard = InputGuard()
    guard.add_project(project)
    guard.check_output_file(output_path)
    feature_file = _compute_feature_file(project, test)
    with write_atomically(output_path) as temporary_path:
        shutil.copyfile(feature_file, temporary_path)


def _resolve_flow_parameters(
    deployment: str | None, overrides: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Return the parameters of `deployment` with `overrides`. Only these import Prefect."""
    if deployment is None and not overrides:
        return {}
    from foldloom.flows.deploy import run_parameters

    defaults = {} if deployment is None else run_parameters.read_deployment_parameters(deployment)
    return run_parameters.validate_training_parameters({**defaults, **(overrides or {})})


def _select_parameters(options: RunOptions, *names: str) -> dict[str, Any]:
    parameters = options.to_parameters()
    return {name: parameters[name] for name in names}


def _compute_feature_file(project: ResolvedProject, test: bool) -> Path:
    """Compute the features in this process, and return the path of their file in the store."""
    store = project.store
    executor = StepExecutor(store, project.spec.name, project.spec_directory, in_process=True)
    with store.acquire_shared_lock(), annotate_spec_errors(project.document):
        graph = FeatureGraph(project).build_export_graph(test=test)
        step_results = run_steps_locally(graph.values(), executor)
    return store.get_object_path(step_results[EXPORT_FEATURES].artifact.files["features.parquet"])
