"""Define the task that splits the training rows for cross-validation."""

from foldloom.tasks.execution import StepPayload, StepTaskResult, define_step_task, run_step


@define_step_task
def make_folds(payload: StepPayload) -> StepTaskResult:
    """Assign the training rows to cross-validation folds."""
    return run_step(payload)
