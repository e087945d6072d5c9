"""Define the Prefect flows for feature ablation and hyperparameter tuning."""

import foldloom.flows.runtime.telemetry  # noqa: F401

# isort: split
from foldloom.experiments.ablation import AblationResult, AblationWorkflow
from foldloom.experiments.study import Sampler
from foldloom.experiments.tuning import TuningResult, TuningWorkflow
from foldloom.flows.runtime.artifacts import create_ablation_artifact, create_trials_artifact
from foldloom.flows.runtime.call_context import get_call_context
from foldloom.flows.runtime.parameters import SpecParameter, TableParameters
from foldloom.flows.runtime.submission import TaskSubmitter, define_flow
from foldloom.pipeline.run_options import RunOptions
from foldloom.project.presets import PresetName
from foldloom.tasks.results import publish_result


@define_flow("ablate")
def ablate_flow(
    spec: SpecParameter,
    data: str | None = None,
    preset: PresetName = "standard",
    model: str | None = None,
    blocks: list[str] | None = None,
    dask: str | None = None,
    tables: TableParameters | None = None,
    spec_directory: str | None = None,
) -> AblationResult:
    """Score one model without each feature block in turn.

    Args:
        spec: The absolute path of the YAML spec, or the spec as a mapping.
        data: The base directory of the spec's paths. Default: the spec's directory.
        preset: The preset that supplies the models and the fold count if the spec omits them.
        model: The name of one of the spec's models. Default: a quick LightGBM.
        blocks: Evaluate only these blocks.
        dask: Run the steps on Dask: "local", or the address of a scheduler.
        tables: Replacements for tables of the spec, by name: a path, a URL, the keys of a source,
            or {"snapshot": PATH} for the store's copy of a DataFrame.
        spec_directory: The directory of a spec that is a mapping. Default: the working directory.
    """
    context = get_call_context()
    options = RunOptions(data=data, preset=preset, dask=dask)
    submitter = TaskSubmitter(context)
    with submitter.open_project(spec, spec_directory, tables, options) as project:
        ablation = AblationWorkflow(project, model, blocks or ())
        with submitter.open_scheduler(ablation, dask) as scheduler:
            ablation.prepare_data(scheduler)
            ablation.validate(scheduler.step_results)
            ablation.train(scheduler)
            result = ablation.build_result(scheduler.step_results)
            context.result = result
    create_ablation_artifact(result)
    return result


@define_flow("tune")
def tune_flow(
    spec: SpecParameter,
    model: str,
    data: str | None = None,
    preset: PresetName = "standard",
    sampler: Sampler = "tpe",
    trials: int | None = None,
    time_limit: float | None = None,
    out: str | None = None,
    dask: str | None = None,
    tables: TableParameters | None = None,
    spec_directory: str | None = None,
) -> TuningResult:
    """Search one model's hyperparameters, and write the best ones as a spec.

    Args:
        spec: The absolute path of the YAML spec, or the spec as a mapping.
        model: The name of the model to tune.
        data: The base directory of the spec's paths. Default: the spec's directory.
        preset: The preset that supplies the models and the fold count if the spec omits them.
        sampler: The search algorithm.
        trials: The total number of trials, including those of earlier searches. Default: 30, or
            the whole grid.
        time_limit: Stop after this many seconds.
        out: The path of the tuned spec. Default: NAME.tuned.yaml in the spec's directory.
        dask: Run the steps on Dask: "local", or the address of a scheduler.
        tables: Replacements for tables of the spec, by name: a path, a URL, the keys of a source,
            or {"snapshot": PATH} for the store's copy of a DataFrame.
        spec_directory: The directory of a spec that is a mapping. Default: the working directory.
    """
    context = get_call_context()
    options = RunOptions(
        data=data, preset=preset, time_limit=time_limit, dask=dask, created_at=context.started_at
    )
    submitter = TaskSubmitter(context)
    with submitter.open_project(spec, spec_directory, tables, options) as project:
        tuning = TuningWorkflow(project, model, sampler, trials, options.deadline, out)
        with submitter.open_scheduler(tuning, dask) as scheduler:
            tuning.prepare_data(scheduler)
            tuning.validate(scheduler.step_results)
            tuning.train(scheduler)
            submitter.run_final_task(publish_result, tuning, scheduler.step_results)
            result = tuning.build_result(scheduler.step_results)
            context.result = result
    create_trials_artifact(result)
    return result
