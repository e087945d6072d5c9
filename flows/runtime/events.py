"""Emit foldloom's Prefect events, which trigger deployments and users' automations."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from prefect.events import emit_event
from pydantic_core import to_jsonable_python

from foldloom.flows.runtime.names import build_artifact_key
from foldloom.flows.runtime.run_names import get_spec_name

RETRAIN_LABEL = "foldloom.retrain"  # "true" in a degradation event if the spec asks for retraining


class EventName(StrEnum):
    """The names of the events.

    Deployments are triggered by these, not by Prefect's state events: the server delays those by
    minutes for a run that was scheduled only shortly before.
    """

    MODEL_RELEASED = "foldloom.model.released"  # after every decision of the gate
    MODEL_PROMOTED = "foldloom.model.promoted"
    MODEL_REFUSED = "foldloom.model.refused"
    MODEL_DEGRADED = "foldloom.model.degraded"
    DATA_STALE = "foldloom.data.stale"
    BATCH_SCORED = "foldloom.batch.scored"


def build_resource_id(spec_name: str) -> str:
    """Return the id of the resource of all events about the spec `spec_name`."""
    return f"foldloom.spec.{build_artifact_key(spec_name)}"


def emit_spec_event(
    name: EventName,
    message: str,
    payload: Mapping[str, Any],
    labels: Mapping[str, str] | None = None,
) -> None:
    """Emit the event `name` for the current run's spec, with `spec` and `message` in `payload`.

    `labels` are added to the event's resource, where a trigger can match them.
    """
    spec_name = get_spec_name()
    resource = {
        "prefect.resource.id": build_resource_id(spec_name),
        "prefect.resource.name": spec_name,
        **(labels or {}),
    }
    full_payload = {**payload, "spec": spec_name, "message": message}
    emit_event(
        name.value,
        resource,
        payload=to_jsonable_python(full_payload, inf_nan_mode="null", fallback=str),
    )
