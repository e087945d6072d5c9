"""Define the tasks that combine the models' out-of-fold predictions."""

from foldloom.tasks.execution import StepPayload, StepTaskResult, define_step_task, run_step


@define_step_task
def calibrate_model(payload: StepPayload) -> StepTaskResult:
    """Collect a model's out-of-fold predictions, and calibrate them if that improves the score."""
    return run_step(payload)


@define_step_task
def stack_models(payload: StepPayload) -> StepTaskResult:
    """Turn the members' out-of-fold predictions into the features of a stack.

    `fit_model` then trains the stack's meta-learner on them.
    """
    return run_step(payload)


@define_step_task
def fit_baseline(payload: StepPayload) -> StepTaskResult:
    """Predict each row from its entity's label in the period before its cutoff."""
    return run_step(payload)


@define_step_task
def blend_models(payload: StepPayload) -> StepTaskResult:
    """Select the members and the weights of the blend."""
    return run_step(payload)


@define_step_task
def correct_predictions(payload: StepPayload) -> StepTaskResult:
    """Fit the spec's corrections, and apply them to the final predictions."""
    return run_step(payload)


@define_step_task
def average_seeds(payload: StepPayload) -> StepTaskResult:
    """Average the final predictions of several seeds."""
    return run_step(payload)
