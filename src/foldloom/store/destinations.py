"""Check that an output path is local and writable."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from foldloom.errors import UsageError

# `Path` collapses "s3://bucket" to "s3:/bucket" and "memory://" to "memory:". A scheme has at least
# two characters, which excludes Windows drives. fsspec chains schemes with "::".
_URL_SCHEME = re.compile(r"[A-Za-z][\w+.-]+(::[\w+.-]+)*:([/\\]|$)")
_ACCESS_ERRNOS = (errno.EACCES, errno.EPERM, errno.EROFS)


def parse_output_path(value: str | os.PathLike[str], parameter: str = "--out") -> Path:
    """Return `value` as an absolute local path with `~` expanded.

    Raise a `UsageError` that names `parameter` if `value` is a URL.
    """
    if scheme := _URL_SCHEME.match(os.fspath(value)):
        # Only the scheme is shown, because the rest of a URL can hold a credential.
        raise UsageError(
            f'{parameter} must be a local path, but is a URL ("{scheme[0].rstrip("/")}//..."). '
            "Write to a local path, then copy the output."
        )
    return Path(value).expanduser().absolute()


def require_writable_directory(directory: Path, remedy: str) -> None:
    """Raise `UsageError`, ending in `remedy`, unless files can be created in `directory`.

    Nothing is created: for a missing `directory`, its nearest existing ancestor is checked.
    """
    ancestor = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    if not os.path.isdir(ancestor):  # noqa: PTH112 - Path.is_dir raises PermissionError
        raise UsageError(f"cannot write to {directory}: {ancestor} is not a directory. {remedy}")
    if not os.access(ancestor, os.W_OK | os.X_OK):
        subject = "it" if ancestor == directory else ancestor
        raise UsageError(f"cannot write to {directory}: {subject} is read-only. {remedy}")


def require_writable_file(path: Path) -> None:
    """Raise `UsageError` unless the file `path`, passed as `--out`, can be created or replaced."""
    require_writable_directory(path.parent, "Give another path with --out.")
    if path.is_dir():
        raise UsageError(f"--out must be a file, but {path} is a directory.")


@contextmanager
def translate_access_errors(directory: Path, remedy: str) -> Iterator[None]:
    """Raise a permission error below `directory` as a `UsageError` that ends in `remedy`."""
    try:
        yield
    except OSError as error:
        if error.errno not in _ACCESS_ERRNOS:
            raise
        path = error.filename or directory
        raise UsageError(f"cannot write to {path}: {error.strerror}. {remedy}") from None
