"""Name a flow run after its spec, its cause and its outcome: "shop, after training, version 3"."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.runtime import flow_run

from foldloom.errors import Mistake
from foldloom.spec.base import as_list
from foldloom.spec.document import read_spec_document

_MAX_PART_CHARACTERS = 60
_SELECTION_PARAMETERS = ("only", "until", "force")


def get_flow_run_name() -> str:
    """Return the initial name of the current flow run. It is the flows' `flow_run_name`."""
    context = FlowRunContext.get()
    run = context.flow_run if context else None
    return build_run_name(get_spec_name(), flow_run.parameters, run)


def build_run_name(spec_name: str, parameters: Mapping[str, Any], run: FlowRun | None) -> str:
    """Return `spec_name`, the cause of `run`, and the steps that its `parameters` select."""
    cause = parameters.get("cause")
    if not cause and run and run.auto_scheduled and run.expected_start_time:
        cause = f"schedule {run.expected_start_time:%Y-%m-%d %H:%M}"
    selections = [
        f"{name} {' + '.join(as_list(parameters[name]))}"
        for name in _SELECTION_PARAMETERS
        if parameters.get(name)
    ]
    return ", ".join([spec_name, *map(_truncate_part, [cause or "manual", *selections])])


def get_spec_name() -> str:
    """Return the name of the spec in the parameters of the current flow run."""
    spec = flow_run.parameters["spec"]
    if isinstance(spec, Mapping):
        return str(spec.get("name") or "spec")
    return read_spec_name(Path(spec))


def read_spec_name(path: Path) -> str:
    """Return the `name` in the spec file at `path`, or the file's stem if it cannot be read."""
    try:
        return str(read_spec_document(path).data.get("name") or path.stem)
    except Mistake:  # the run itself reports the error
        return path.stem


def _truncate_part(part: str) -> str:
    return part if len(part) <= _MAX_PART_CHARACTERS else part[: _MAX_PART_CHARACTERS - 1] + "…"
