"""Define the Prefect flow that trains the models of a spec."""

import foldloom.flows.runtime.telemetry  # noqa: F401

# isort: split
from dataclasses import replace

from foldloom.flows.runtime.call_context import get_call_context
from foldloom.flows.runtime.outcomes import conclude_training
from foldloom.flows.runtime.parameters import SpecParameter, TableParameters
from foldloom.flows.runtime.submission import TaskSubmitter, define_flow
from foldloom.pipeline.result import TrainingResult
from foldloom.pipeline.run_factory import create_training_run
from foldloom.pipeline.run_options import RunOptions
from foldloom.project.presets import PresetName
from foldloom.tasks.results import publish_result, release_model
from foldloom.versions.registration import ModelRelease, check_registration


@define_flow("train")
def train_flow(
    spec: SpecParameter,
    data: str | None = None,
    out: str | None = None,
    preset: PresetName = "standard",
    only: list[str] | None = None,
    until: str | None = None,
    force: list[str] | None = None,
    seeds: int = 1,
    time_limit: float | None = None,
    release: bool = False,
    dask: str | None = None,
    tables: TableParameters | None = None,
    spec_directory: str | None = None,
    cause: str | None = None,
) -> TrainingResult:
    """Build features, train the models fold by fold, calibrate and blend them.

    Args:
        spec: The absolute path of the YAML spec, or the spec as a mapping.
        data: The base directory of the spec's paths. Default: the spec's directory.
        out: The output directory. Default: out/ in the spec's directory.
        preset: The preset that supplies the models and the fold count if the spec omits them.
        only: Run only these tables, blocks, models or steps, and their dependencies.
        until: Stop after this table, block, model, stage or step.
        force: Compute these tables, blocks, models, stages or steps even if they are cached.
        seeds: Repeat the training with this many seeds, and average the predictions.
        time_limit: Finish within this many seconds, with a blend of the finished models.
        release: Register the model as a version, which becomes current if it passes the spec's
            gate. A partial run releases nothing.
        dask: Run the steps on Dask: "local", or the address of a scheduler.
        tables: Replacements for tables of the spec, by name: a path, a URL, the keys of a source,
            or {"snapshot": PATH} for the store's copy of a DataFrame.
        spec_directory: The directory of a spec that is a mapping. Default: the working directory.
        cause: What started the run. It is shown in the run's name.
    """
    context = get_call_context()
    options = RunOptions(
        data=data,
        out=out,
        preset=preset,
        only=only,
        until=until,
        force=force,
        seeds=seeds,
        time_limit=time_limit,
        dask=dask,
        created_at=context.started_at,
    )
    submitter = TaskSubmitter(context)

    # Fetch the remote tables, and compile the spec to a graph.
    with submitter.open_project(spec, spec_directory, tables, options) as project:
        run = create_training_run(project, options)
        run.options = replace(options, release=release and run.is_full_run)
        check_registration(run)

        with submitter.open_scheduler(run, dask) as scheduler:
            # Load the tables, make the folds and build the features.
            run.prepare_data(scheduler)
            run.validate(scheduler.step_results)

            # Fit, calibrate, stack and blend; then predict the test rows and build the report.
            run.train(scheduler)
            result = run.build_result(scheduler.step_results)

            # Write the output directory.
            if run.is_full_run:
                submitter.run_final_task(publish_result, run, scheduler.step_results)

            # Train the current version's settings if they differ, compare, and register the model.
            if run.options.release:
                model_release = ModelRelease(run, scheduler.step_results)
                compared_steps = model_release.prepare_comparison(scheduler)
                registration = submitter.run_final_task(
                    release_model,
                    run,
                    scheduler.step_results,
                    compared_steps,
                    release=model_release,
                )
                notes = [*result.notes, registration.reason]
                result = replace(result, notes=notes, registration=registration)
            context.result = result

    return conclude_training(result, scheduler.step_results, result.registration)
