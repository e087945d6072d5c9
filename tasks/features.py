"""Define the tasks that compute features from the loaded tables."""

from foldloom.tasks.execution import StepPayload, StepTaskResult, define_step_task, run_step


@define_step_task
def build_features(payload: StepPayload) -> StepTaskResult:
    """Fit one feature block and compute its features, for all training rows or for one fold."""
    return run_step(payload)


@define_step_task
def build_test_features(payload: StepPayload) -> StepTaskResult:
    """Compute the features of a fitted block for the test rows."""
    return run_step(payload)


@define_step_task
def export_features(payload: StepPayload) -> StepTaskResult:
    """Write the key and the features of all blocks to one Parquet file."""
    return run_step(payload)
