"""The exceptions that foldloom raises, and the helpers that build their messages."""

import difflib
import errno
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

SpecPath = tuple[str | int, ...]

_TRANSIENT_ERRNOS = (
    errno.EAGAIN,
    errno.ECONNABORTED,
    errno.ECONNRESET,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.EIO,
    errno.ENETDOWN,
    errno.ENETRESET,
    errno.ENETUNREACH,
    errno.ENOTCONN,
    errno.ESTALE,
    errno.ETIMEDOUT,
)
_TRANSIENT_ATTRIBUTE = "foldloom_transient"
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
_MAX_LISTED_NAMES = 20


class Mistake(Exception):
    """The base of the errors that the user can correct: in the spec, the data or the arguments.

    Args:
        message: What is wrong, and the remedy.
        spec_path: The keys that lead to the offending setting in the spec.
        token: A word that is written at or below `spec_path`. With `spec_path`, it gives the
            message its line number.
    """

    def __init__(self, message: str, spec_path: SpecPath = (), token: str | None = None) -> None:
        super().__init__(message, spec_path, token)
        self.message = message
        self.spec_path = spec_path
        self.token = token

    def __str__(self) -> str:
        return self.message

    def add_context(
        self, prefix: str = "", spec_path: SpecPath = (), token: str | None = None
    ) -> None:
        """Put `prefix` before the message, and set `spec_path` and `token` where they are unset."""
        self.message = prefix + self.message
        self.spec_path = self.spec_path or spec_path
        self.token = self.token or token
        self.args = (self.message, self.spec_path, self.token)


class SpecError(Mistake):
    """The spec, or code that it names, is invalid."""


class DataError(Mistake):
    """A table, a saved model or a stored record cannot be read or does not fit the spec."""


class UsageError(Mistake):
    """An argument, an output path or the environment does not allow the requested operation."""


class StepFailed(Exception):
    """A step raised an error that is not a `Mistake`. The message names the step and the cause."""


@contextmanager
def annotate_errors(
    prefix: str = "", spec_path: SpecPath = (), token: str | None = None
) -> Iterator[None]:
    """Call `add_context` on any `Mistake` that is raised inside the block. Its type stays."""
    try:
        yield
    except Mistake as error:
        error.add_context(prefix, spec_path, token)
        raise


def iterate_exception_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error`, then its cause or context, recursively. `from None` does not end the chain."""
    visited: set[int] = set()
    while error is not None and id(error) not in visited:
        visited.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def is_transient(error: BaseException | None) -> bool:
    """Return whether `error` was caused by a retryable network or file system failure."""
    for cause in iterate_exception_chain(error):
        override = getattr(cause, _TRANSIENT_ATTRIBUTE, None)
        if override is not None:
            return bool(override)
        if _has_transient_errno(cause):
            return True
    return False


def set_transient(error: BaseException, transient: bool) -> None:
    """Make `is_transient` return `transient` for `error` and for the errors raised from it."""
    vars(error)[_TRANSIENT_ATTRIBUTE] = transient


@contextmanager
def preserve_transience() -> Iterator[None]:
    """Mark a transient error before it leaves the process, because pickling drops its chain."""
    try:
        yield
    except Exception as error:
        if is_transient(error):
            set_transient(error, True)
        raise


def _has_transient_errno(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno in _TRANSIENT_ERRNOS
    # DuckDB's IOException, and some of pyarrow's OSErrors, carry only the errno's message.
    is_io_error = isinstance(error, OSError) or type(error).__name__ == "IOException"
    return is_io_error and any(os.strerror(code) in str(error) for code in _TRANSIENT_ERRNOS)


def format_error(error: BaseException) -> str:
    """Return the type and message of `error`, or a remedy if the disk is full."""
    # Some libraries report only the errno's message, not the errno.
    if (
        os.strerror(errno.ENOSPC) in str(error)
        or getattr(error, "errno", None) in _DISK_FULL_ERRNOS
    ):
        return (
            "the disk is full. Free disk space (see foldloom gc) and run again; finished steps "
            "stay cached."
        )
    return f"{type(error).__name__}: {error}"


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence with the closest match to `name`, or else a list of `valid_names`."""
    by_lower_case = {name.lower(): name for name in valid_names}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    if matches:
        return f'Did you mean "{by_lower_case[matches[0]]}"?'
    return _format_choices(list(by_lower_case.values()))


def make_unknown_name_error(category: str, name: str, valid_names: Collection[str]) -> UsageError:
    """Return the error for an argument `name` that is not among `valid_names`.

    `category` says what was named, such as "model". The message always lists the valid names,
    because a command line, unlike a spec, does not show them.
    """
    hints = dict.fromkeys([suggest_name(name, valid_names), _format_choices(list(valid_names))])
    return UsageError(f'there is no {category} "{name}". {" ".join(hints)}')


def _format_choices(names: list[str]) -> str:
    if not names:
        return "There are none."
    choices = ", ".join(names[:_MAX_LISTED_NAMES])
    if len(names) > _MAX_LISTED_NAMES:
        choices += f" and {len(names) - _MAX_LISTED_NAMES} more"
    return f"Choose from: {choices}."
