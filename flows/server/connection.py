"""Connect to a Prefect server, and distinguish API errors from the errors of a run."""

import ipaddress
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from foldloom.errors import Mistake, StepFailed, UsageError, iterate_exception_chain

_CHECK_TIMEOUT_SECONDS = 15


@contextmanager
def bypass_proxy(api_url: str) -> Iterator[None]:
    """Add the host of `api_url` to `no_proxy` if it is loopback.

    Prefect's clients obey `http_proxy` even for loopback, and only the environment stops them.
    """
    from urllib.request import getproxies

    host = urlsplit(api_url).hostname or ""
    proxies = getproxies()
    exempt_hosts = proxies.pop("no", "")
    if not proxies or exempt_hosts == "*" or not _is_loopback(host):
        yield
        return
    previous_value = os.environ.get("no_proxy")
    os.environ["no_proxy"] = f"{exempt_hosts},{host}".lstrip(",")
    try:
        yield
    finally:
        if previous_value is None:
            del os.environ["no_proxy"]
        else:
            os.environ["no_proxy"] = previous_value


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host == "localhost"


def require_reachable(api_url: str) -> None:
    """Raise `UsageError` unless the server at `api_url` responds and accepts the credentials."""
    import httpx
    from prefect.client.orchestration import get_client
    from prefect.settings import temporary_settings

    remedy = "Start it, or unset PREFECT_API_URL to run without one."
    try:
        with (
            temporary_settings(
                {"api.request_timeout": _CHECK_TIMEOUT_SECONDS, "client.max_retries": 1}
            ),
            get_client(sync_client=True) as client,
        ):
            client.api_version()  # unlike the health check, it needs the credentials
    except httpx.HTTPStatusError as error:
        raise UsageError(describe_server_error(error, api_url)) from None
    except httpx.TimeoutException:
        cause = f"no response within {_CHECK_TIMEOUT_SECONDS} s"
        raise UsageError(
            f"cannot reach the Prefect server at {api_url}: {cause}. {remedy}"
        ) from None
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise UsageError(
            f"cannot reach the Prefect server at {api_url}: {error}. {remedy}"
        ) from None


def find_server_error(error: BaseException) -> Exception | None:
    """Return the failed API request that caused `error`, or None if the run itself failed."""
    import httpx

    for cause in iterate_exception_chain(error):
        if isinstance(cause, Mistake | StepFailed):
            break
        if isinstance(cause, httpx.HTTPError):
            return cause
        if isinstance(cause, ExceptionGroup):
            return next(filter(None, map(find_server_error, cause.exceptions)), None)
    return None


def describe_server_error(error: Exception, api_url: str) -> str:
    """Return a message for the failed request `error` to `api_url`, with a remedy if any."""
    import httpx
    from prefect.settings import get_current_settings

    server = f"the Prefect server at {api_url}"
    if not isinstance(error, httpx.HTTPStatusError):
        return f"{server} stopped answering: {str(error).rstrip('.') or type(error).__name__}."
    response = error.response
    settings = get_current_settings().api
    if response.status_code not in (401, 403):
        return f"{server} answered HTTP {response.status_code} {response.reason_phrase}."
    if settings.key and not settings.auth_string:
        return f"{server} rejected PREFECT_API_KEY."
    problem = "rejected the password" if settings.auth_string else "needs a password"
    return (
        f"{server} {problem}. Set PREFECT_API_AUTH_STRING to the server's; `foldloom serve` prints "
        "the line that does so."
    )
