"""Run an operation on a database or a URL, with retries and without credentials in errors."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from foldloom.errors import DataError, Mistake, StepFailed, set_transient
from foldloom.readers.remote.retry_policy import format_fetch_error, is_retryable
from foldloom.spec.placeholders import PlaceholderResolver
from foldloom.utils import retries

R = TypeVar("R")


def run_remote_operation(
    operation: Callable[[PlaceholderResolver], R], error_prefix: str, *, is_database: bool
) -> R:
    """Call `operation` with a resolver of placeholders, and again after a transient failure.

    Error messages start with `error_prefix`. `is_database` selects the hint for a missing driver.

    Raises:
        DataError: If the failure is permanent.
        StepFailed: If a transient failure persists through all retries.
    """
    attempt = partial(
        _run_with_redacted_errors, operation, PlaceholderResolver(), error_prefix, is_database
    )
    try:
        return retries.retry_transient(attempt)
    except StepFailed as error:
        attempt_count = len(retries.RETRY_DELAYS_SECONDS) + 1
        raise StepFailed(f"{error} Failed after {attempt_count} attempts.") from None


def _run_with_redacted_errors(
    operation: Callable[[PlaceholderResolver], R],
    placeholders: PlaceholderResolver,
    error_prefix: str,
    is_database: bool,
) -> R:
    """Make one attempt, and replace a driver's exception by one that holds no credentials."""
    try:
        return operation(placeholders)
    except Exception as error:
        is_transient = is_retryable(error)
        token = error.token if isinstance(error, Mistake) else None
        reason = placeholders.redact(_describe_error(error, is_database))
    # Raised outside the except block, so that the driver's exception is not even its __context__.
    reason = " ".join(reason.split()).rstrip(".")
    message = f"{error_prefix}: {reason}."
    redacted_error = StepFailed(message) if is_transient else DataError(message, token=token)
    set_transient(redacted_error, is_transient)
    raise redacted_error


def _describe_error(error: Exception, is_database: bool) -> str:
    if not isinstance(error, ImportError):
        return format_fetch_error(error)
    extra = "sql" if is_database else "remote"
    backends = "PostgreSQL" if is_database else "S3 and HTTP"
    return (
        f'{str(error).rstrip(".")}. For {backends}, run `pip install ".[{extra}]"` in a clone of '
        "foldloom; for others, install their own driver"
    )
