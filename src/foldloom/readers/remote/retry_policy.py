"""Classify and describe the errors of database drivers and remote file systems.

This extends `errors.is_transient` with HTTP statuses and with drivers' exceptions and messages.
`utils.retries` has the retry loop and its schedule.
"""

import re
from collections.abc import Iterator
from http import HTTPStatus

from foldloom.errors import is_transient, iterate_exception_chain

# Exceptions of aiohttp, botocore and httpx, by name so that no driver has to be imported.
_TRANSIENT_CLASS_NAMES = {
    "ClientPayloadError",
    "ConnectionClosedError",
    "EndpointConnectionError",
    "NetworkError",
    "ServerDisconnectedError",
    "TimeoutException",
}
_TRANSIENT_MESSAGE_PATTERN = re.compile(
    r"connection (refused|reset)|timed out|timeout expired|closed the connection|lost connection"
    r"|terminating connection|system is (starting up|shutting down)|database is locked"
    r"|too many (clients|connections)|temporary failure in name resolution",
    re.IGNORECASE,
)
_AUTHENTICATION_FAILURE_PATTERN = re.compile(
    r"authentication failed|access denied|no password", re.IGNORECASE
)
_TRANSIENT_CLIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def is_retryable(error: BaseException) -> bool:
    """Return whether a fetch that failed with `error` may succeed if it is repeated."""
    status = _find_http_status(error)
    if status is not None:
        return status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _TRANSIENT_CLIENT_STATUSES
    causes = list(_iterate_explicit_causes(error))
    messages = " ".join(_get_driver_message(cause) for cause in causes)
    # A host with two addresses may refuse the connection on one and the password on the other.
    if _AUTHENTICATION_FAILURE_PATTERN.search(messages):
        return False
    if is_transient(error) or _TRANSIENT_MESSAGE_PATTERN.search(messages):
        return True
    return any(_is_connection_failure(cause) for cause in causes)


def format_fetch_error(error: BaseException) -> str:
    """Return the driver's message for `error`. It may contain credentials."""
    # fsspec reports every failed HTTP request as a missing file, with the real error as its cause.
    if isinstance(error, FileNotFoundError):
        is_not_found = _find_http_status(error) in (None, HTTPStatus.NOT_FOUND)
        if is_not_found and not is_retryable(error):
            return "there is no such file"
        error = error.__cause__ or error
    if hasattr(error, "request_info"):  # aiohttp adds the URL, which a redirect may have signed
        return f"HTTP {_get_http_status(error)} {getattr(error, 'message', '')}"
    return _get_driver_message(error) or type(error).__name__


def _is_connection_failure(error: BaseException) -> bool:
    if isinstance(error, ConnectionError | TimeoutError):
        return True
    return any(base.__name__ in _TRANSIENT_CLASS_NAMES for base in type(error).__mro__)


def _get_driver_message(error: BaseException) -> str:
    # SQLAlchemy's wrapper appends the statement and a link to its documentation.
    return str(getattr(error, "orig", None) or error)


def _iterate_explicit_causes(error: BaseException) -> Iterator[BaseException]:
    """Yield `error` and its causes, but no `__context__`, which may be an unrelated request's."""
    for cause in iterate_exception_chain(error):
        yield cause
        if cause.__cause__ is None:
            return


def _find_http_status(error: BaseException) -> int | None:
    for cause in _iterate_explicit_causes(error):
        if status := _get_http_status(cause):
            return status
    return None


def _get_http_status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "status", None) or getattr(response, "status_code", None)
    return status if isinstance(status, int) else None
