"""Conclude a flow run: set its final state, tag and name, and emit the events of its outcome.

A flow returns the value of one `conclude_*` function. That is a Prefect state, which Prefect
unwraps, so the flow's caller receives the result itself.
"""

from collections.abc import Mapping
from dataclasses import asdict
from enum import StrEnum
from typing import TYPE_CHECKING, Any, TypeVar, cast

from prefect.client.orchestration import get_client
from prefect.context import FlowRunContext
from prefect.states import Completed, Failed

from foldloom.flows.runtime.artifacts import create_notice_once
from foldloom.flows.runtime.events import RETRAIN_LABEL, EventName, emit_spec_event
from foldloom.flows.runtime.training_artifacts import create_training_artifacts

if TYPE_CHECKING:
    from foldloom.engine.scheduler import StepResults
    from foldloom.pipeline.registration_result import RegistrationResult
    from foldloom.pipeline.result import TrainingResult

R = TypeVar("R")
Payload = Mapping[str, Any]


class RunOutcome(StrEnum):
    """The tag of a finished flow run. Capitalized, it is the name of the final state."""

    PROMOTED = "promoted"
    REFUSED = "refused"
    UNCHANGED = "unchanged"
    PARTIAL = "partial"
    STALE = "stale"
    DEGRADED = "degraded"


# The UI draws every completed state as a green check mark, so these also mark the run's name.
_WARNING_OUTCOMES = (RunOutcome.REFUSED, RunOutcome.DEGRADED)
_GATE_EVENTS = {
    RunOutcome.PROMOTED: EventName.MODEL_PROMOTED,
    RunOutcome.REFUSED: EventName.MODEL_REFUSED,
}


def conclude_training(
    result: "TrainingResult",
    step_results: "StepResults",
    registration: "RegistrationResult | None",
) -> "TrainingResult":
    """Create the artifacts of a training run, and conclude it with `result`.

    Args:
        result: The flow's result.
        step_results: The results of all steps of the run, including those of the gate.
        registration: The gate's decision, or None if the run released no model.
    """
    create_training_artifacts(result, step_results, registration)
    if result.out is None:
        message = "Only a part of the graph ran, so nothing was published or released."
        return _conclude_run(result, RunOutcome.PARTIAL, message)
    if registration is None:
        return result
    outcome = RunOutcome(registration.outcome.value)
    payload = asdict(registration) | {
        "current_version": registration.current_version,
        "report": result.out / "report.html",
    }
    state = _conclude_run(result, outcome, registration.reason, f"version {registration.version}")
    if outcome in _GATE_EVENTS:
        emit_spec_event(_GATE_EVENTS[outcome], registration.reason, payload)
    emit_spec_event(EventName.MODEL_RELEASED, registration.reason, payload)
    return state


def conclude_scoring(
    result: R,
    message: str,
    *,
    version: int,
    cutoff: str | None,
    payload: Payload,
    is_unchanged: bool = False,
) -> R:
    """Conclude a scoring run with `result`, and emit the event that triggers monitoring.

    Args:
        result: The flow's result.
        message: The message of the state and the event.
        version: The model version that scored the batch.
        cutoff: The batch's cutoff as displayed, or None if its rows have no common cutoff.
        payload: Further entries of the event's payload.
        is_unchanged: Whether the batch equals the one that is stored for its cutoff.
    """
    name_suffix = f"cutoff {cutoff}, version {version}" if cutoff else f"version {version}"
    outcome = RunOutcome.UNCHANGED if is_unchanged else None
    state = _conclude_run(result, outcome, message, name_suffix)
    emit_spec_event(
        EventName.BATCH_SCORED, message, {**payload, "version": version, "cutoff": cutoff}
    )
    return state


def conclude_stale(error: Exception, *, cutoff: str | None, payload: Payload) -> Any:
    """Fail a run in the state `Stale`. The flow's caller receives `error` as an exception.

    `cutoff` and `payload` are as in `conclude_scoring`.
    """
    _update_run(RunOutcome.STALE, cutoff and f"cutoff {cutoff}")
    emit_spec_event(EventName.DATA_STALE, str(error), {**payload, "cutoff": cutoff})
    return Failed(name=RunOutcome.STALE.capitalize(), message=str(error), data=error)


def conclude_monitoring(result: R, message: str) -> R:
    """Conclude a monitoring run that found no degradation with `result` and `message`."""
    return _conclude_run(result, None, message)


def conclude_degraded(
    result: R, message: str, *, version: int, cutoff: str, payload: Payload, retrain: bool = False
) -> R:
    """Conclude a monitoring run with `result`, in the state `Degraded`.

    The other parameters are passed to `emit_degradation_once`.
    """
    name_suffix = f"cutoff {cutoff}, version {version}"
    state = _conclude_run(result, RunOutcome.DEGRADED, message, name_suffix)
    emit_degradation_once(message, version=version, cutoff=cutoff, payload=payload, retrain=retrain)
    return state


def emit_degradation_once(
    message: str, *, version: int, cutoff: str, payload: Payload, retrain: bool = False
) -> None:
    """Emit the degradation event, unless this server has had it for the batch of `cutoff`.

    A retraining that the event triggers leads to scoring and monitoring again, and must not
    trigger itself. `retrain` is the spec's `monitor.retrain`. The other parameters are as in
    `conclude_scoring`.
    """
    if create_notice_once("degradation", f"The batch of cutoff {cutoff} is degraded.", message):
        full_payload = {**payload, "version": version, "cutoff": cutoff}
        labels = {RETRAIN_LABEL: str(retrain).lower()}
        emit_spec_event(EventName.MODEL_DEGRADED, message, full_payload, labels)


def _conclude_run(
    result: R, outcome: RunOutcome | None, message: str, name_suffix: str | None = None
) -> R:
    _update_run(outcome, name_suffix)
    state_name = outcome.capitalize() if outcome else "Completed"
    return cast(R, Completed(name=state_name, message=message, data=result))


def _update_run(outcome: RunOutcome | None, name_suffix: str | None) -> None:
    """Tag the current flow run with `outcome`, and append `name_suffix` to its name."""
    context = FlowRunContext.get()
    assert context is not None
    assert context.flow_run is not None
    run = context.flow_run
    if name_suffix:
        run.name = f"{run.name}, {name_suffix}"
    if outcome in _WARNING_OUTCOMES:
        run.name = f"{run.name} ⚠ {outcome.upper()}"
    # A run that is retried from the UI still has the tag of its previous outcome.
    run.tags = [tag for tag in run.tags if tag not in set(RunOutcome)]
    if outcome:
        run.tags.append(outcome.value)
    with get_client(sync_client=True) as client:
        client.update_flow_run(run.id, name=run.name, tags=run.tags)
