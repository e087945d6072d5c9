"""Derive from the memory budget how much of a table is read at once."""

from foldloom.errors import DataError
from foldloom.utils.memory import MEMORY_VARIABLE, format_bytes, get_memory_budget

# Loading in memory takes about five times the size of the table.
_IN_MEMORY_FRACTION = 1 / 16
_MAX_IN_MEMORY_BYTES = 2**29
_BATCH_FRACTION = 1 / 48
_MAX_BATCH_BYTES = 2**27
_MIN_ROW_BYTES = 64  # the codes and sort keys of a row, however few columns it has
_MIN_BATCH_ROWS = 100
_MIN_REFUSED_BYTES = 2**28  # the libraries alone take more, whatever the budget is


def get_max_in_memory_bytes() -> float:
    """Return the size above which a related table is loaded in batches."""
    return min(get_memory_budget() * _IN_MEMORY_FRACTION, _MAX_IN_MEMORY_BYTES)


def get_batch_row_count(row_bytes: float) -> int:
    """Return the number of rows in a batch, if a row takes `row_bytes` in memory."""
    batch_bytes = min(get_memory_budget() * _BATCH_FRACTION, _MAX_BATCH_BYTES)
    return max(int(batch_bytes / max(row_bytes, _MIN_ROW_BYTES)), _MIN_BATCH_ROWS)


def fits_in_memory(byte_count: float) -> bool:
    """Return whether the memory budget admits `byte_count` bytes."""
    return byte_count <= _MIN_REFUSED_BYTES or byte_count <= get_memory_budget()


def require_memory(byte_count: float, subject: str, remedy: str) -> None:
    """Raise a `DataError` with `remedy` if the `byte_count` of `subject` exceeds the budget."""
    if not fits_in_memory(byte_count):
        raise DataError(
            f"{subject} needs about {format_bytes(byte_count)} of memory, but the budget is "
            f"{format_bytes(get_memory_budget())}. {remedy}, or raise {MEMORY_VARIABLE}."
        )
