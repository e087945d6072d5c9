"""Define the tasks that produce and publish the saved model, the predictions and the report."""

from typing import Any

from prefect import get_run_logger
from prefect.client.schemas.objects import State
from prefect.states import Completed

from foldloom.engine.scheduler import StepResults
from foldloom.pipeline.registration_result import RegistrationOutcome, RegistrationResult
from foldloom.pipeline.workflow import Workflow
from foldloom.tasks.execution import StepPayload, StepTaskResult, define_step_task, run_step
from foldloom.tasks.policy import add_task_run_tag, define_task
from foldloom.versions.registration import ModelRelease


class WorkflowPayload:
    """Hold the arguments of a final task: a `workflow` and the `step_results` of its graph."""

    def __init__(self, workflow: Workflow[Any], step_results: StepResults) -> None:
        self.workflow = workflow
        self.step_results = step_results


@define_step_task
def assemble_model(payload: StepPayload) -> StepTaskResult:
    """Collect the fitted blocks and models of the final prediction into a saved model."""
    return run_step(payload)


@define_step_task
def predict_test(payload: StepPayload) -> StepTaskResult:
    """Predict the test rows with the saved model."""
    return run_step(payload)


@define_step_task
def score_holdout(payload: StepPayload) -> StepTaskResult:
    """Predict the holdout rows with the saved model, and score the predictions."""
    return run_step(payload)


@define_step_task
def profile_data(payload: StepPayload) -> StepTaskResult:
    """Compute the summary statistics of the tables for the report."""
    return run_step(payload)


@define_step_task
def score_leakage(payload: StepPayload) -> StepTaskResult:
    """Score how well each feature alone predicts the target, to detect data leakage."""
    return run_step(payload)


@define_step_task
def build_report(payload: StepPayload) -> StepTaskResult:
    """Build the leaderboard, the out-of-fold predictions and the HTML report."""
    return run_step(payload)


@define_task(run_name="publish")
def publish_result(payload: WorkflowPayload) -> "State[Any] | None":
    """Write the output directory or the tuned spec. The state is `Cached` if nothing is new."""
    add_task_run_tag("results")
    output_path = payload.workflow.publish(payload.step_results)
    if output_path is None:
        return Completed(name="Cached")
    get_run_logger().info("Wrote %s.", output_path)
    return None


@define_task(run_name="release")
def release_model(
    payload: WorkflowPayload, release: ModelRelease
) -> "RegistrationResult | State[Any]":
    """Apply the gate to `release` and register its model. The state is `Cached` if unchanged."""
    add_task_run_tag("results")
    registration = release.register()
    if registration.is_current:
        get_run_logger().info("%s", registration.reason)
    else:
        get_run_logger().warning("%s", registration.reason)
    if registration.outcome is not RegistrationOutcome.UNCHANGED:
        return registration
    return Completed(name="Cached", data=registration)
