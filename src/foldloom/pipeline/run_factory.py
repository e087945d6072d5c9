"""Create the training run for a project and its run options."""

from foldloom.errors import UsageError
from foldloom.pipeline.run_options import RunOptions
from foldloom.pipeline.time_limit import TimeLimitedRun
from foldloom.pipeline.training_run import TrainingRun
from foldloom.project.project import ResolvedProject


def create_training_run(project: ResolvedProject, options: RunOptions) -> TrainingRun:
    """Return the run of `project` with `options`, after checking that it can publish its result.

    The model registry is in a higher layer: `versions.registration.check_registration` checks it.
    """
    run_class = TrainingRun if options.time_limit is None else TimeLimitedRun
    run = run_class(project, options)
    if options.release and not run.is_full_run:
        raise UsageError(
            "--release requires a full run, but --only or --until makes this one partial, so it "
            "would produce no model. Omit either --release or the step selection."
        )
    run.check_output_directory()
    return run
