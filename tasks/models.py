"""Define the tasks that train the models."""

from foldloom.tasks.execution import StepPayload, StepTaskResult, define_step_task, run_step


@define_step_task
def select_iteration_count(payload: StepPayload) -> StepTaskResult:
    """Select a model's number of rounds or epochs by early stopping on an inner split."""
    return run_step(payload)


@define_step_task
def fit_model(payload: StepPayload) -> StepTaskResult:
    """Fit one model on one fold and predict the validation rows, or refit it on all rows."""
    return run_step(payload)
