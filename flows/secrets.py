"""Resolve `${secret:NAME}` from Prefect Secret blocks. Importing this registers the reader."""

import json

from foldloom.errors import UsageError
from foldloom.flows.server.connection import bypass_proxy, require_reachable
from foldloom.flows.server.settings import disable_telemetry, get_configured_api_url
from foldloom.spec.placeholders import set_secret_reader


def read_secret(name: str) -> str:
    """Return the value of the Secret block `name` on the configured server, as text."""
    placeholder = f"${{secret:{name}}}"
    api_url = get_configured_api_url()
    if api_url is None:
        message = f'the secret "{name}" needs a Prefect server. Set PREFECT_API_URL.'
        raise UsageError(message, token=placeholder)
    disable_telemetry()
    from prefect.blocks.system import Secret
    from prefect.exceptions import ObjectNotFound

    try:
        with bypass_proxy(api_url):
            require_reachable(api_url)
            block = Secret.load(name, _sync=True)  # type: ignore[call-arg]
    except ValueError as error:
        if not isinstance(error.__cause__, ObjectNotFound):
            raise
        message = f'the Prefect server has no Secret block "{name}".'
        raise UsageError(message, token=placeholder) from None
    value = block.get()  # type: ignore[union-attr]
    return value if isinstance(value, str) else json.dumps(value)


set_secret_reader(read_secret)
