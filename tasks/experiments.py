"""Define the tasks that score the variants of an ablation and the trials of a tuning."""

from foldloom.tasks.execution import StepPayload, StepTaskResult, define_step_task, run_step


@define_step_task
def score_fits(payload: StepPayload) -> StepTaskResult:
    """Score the out-of-fold predictions of one model's folds."""
    return run_step(payload)


@define_step_task
def compare_scores(payload: StepPayload) -> StepTaskResult:
    """Compute the paired difference in score between two variants, with a confidence interval."""
    return run_step(payload)
