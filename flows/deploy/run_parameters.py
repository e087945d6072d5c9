"""Resolve the parameters that a run of a training deployment would have, for `plan`."""

import foldloom.flows.runtime.telemetry  # noqa: F401

# isort: split
import inspect
from collections.abc import Mapping
from typing import Any

from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowFilter
from prefect.exceptions import ParameterTypeError

from foldloom.errors import UsageError, make_unknown_name_error
from foldloom.flows.server.connection import (
    bypass_proxy,
    describe_server_error,
    find_server_error,
    require_reachable,
)
from foldloom.flows.server.settings import get_configured_api_url
from foldloom.flows.training import train_flow


def read_deployment_parameters(deployment_name: str) -> dict[str, Any]:
    """Return the parameters of a training deployment, named with or without "foldloom train/"."""
    api_url = get_configured_api_url()
    if api_url is None:
        raise UsageError(
            f'the deployment "{deployment_name}" needs a Prefect server. Set PREFECT_API_URL, as '
            "`foldloom serve` prints it."
        )
    flow_filter = FlowFilter.model_validate({"name": {"any_": [train_flow.name]}})
    with bypass_proxy(api_url):
        require_reachable(api_url)
        try:
            with get_client(sync_client=True) as client:
                deployments = client.read_deployments(flow_filter=flow_filter)
        except Exception as error:
            if server_error := find_server_error(error):
                raise UsageError(describe_server_error(server_error, api_url)) from error
            raise
    full_names = [f"{train_flow.name}/{deployment.name}" for deployment in deployments]
    for deployment, full_name in zip(deployments, full_names, strict=True):
        if deployment_name in (deployment.name, full_name):
            return deployment.parameters
    if not deployments:
        raise UsageError(f'the Prefect server has no deployment of the flow "{train_flow.name}".')
    raise make_unknown_name_error("training deployment", deployment_name, full_names)


def validate_training_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return `parameters` as the training flow would receive them, or raise `UsageError`."""
    known_names = list(inspect.signature(train_flow.fn).parameters)
    for name in parameters:
        if name not in known_names:
            raise make_unknown_name_error("parameter", name, known_names)
    try:
        # The caller's spec may be a path object, or a mapping of settings objects.
        validated = train_flow.validate_parameters({**parameters, "spec": ""})
    except ParameterTypeError as error:
        problems = "; ".join(line.strip(" -") for line in str(error).splitlines()[1:])
        raise UsageError(f"invalid parameter {problems}.") from None
    return {name: validated[name] for name in parameters if name != "spec"} | {
        "spec": parameters.get("spec")
    }
