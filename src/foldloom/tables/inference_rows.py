"""Prepares rows for prediction: the test table, or the input of a saved model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from foldloom.errors import Mistake, iterate_exception_chain
from foldloom.readers.column_names import MissingColumnError, match_column
from foldloom.readers.read import TypedTable
from foldloom.spec.schema import RowSettings
from foldloom.tables.cutoff_override import prepare_at_cutoff
from foldloom.tables.main_table import MainTable
from foldloom.tables.preprocessing import DerivedColumnError, drop_column, filter_rows

# Why each column could not be read or computed. It matters only if the model uses the column.
ColumnErrors = dict[str, Mistake]


@dataclass(frozen=True)
class InferenceRows:
    """Holds the prepared rows, and the errors of the columns that are missing from them."""

    main: MainTable
    source_table: pa.Table  # the same rows without derived columns
    column_errors: ColumnErrors


def prepare_inference_rows(
    typed: TypedTable,
    name: str,
    settings: RowSettings,
    where: str | None = None,
    cutoff: str | None = None,
) -> InferenceRows:
    """Prepare the table `name` for prediction, deriving every column that can be computed.

    Args:
        typed: The table as read, with the errors of its unreadable columns.
        name: The table's name, for error messages.
        settings: The key, cutoff and derived columns.
        where: A row filter.
        cutoff: A cutoff that replaces `settings.cutoff`.
    """
    errors = dict(typed.column_errors)
    with explain_missing_columns({name: errors}):
        data = filter_rows(typed.table, where, name, settings.dialect)
        while True:
            try:
                return InferenceRows(_prepare_main(data, name, settings, cutoff), data, errors)
            except DerivedColumnError as failure:
                failed_column = failure.column
                errors[failed_column] = find_root_cause(failure, {name: errors})
            data = drop_column(data, failed_column)
            derive = {
                column: expression
                for column, expression in settings.derive.items()
                if column != failed_column
            }
            settings = settings.replace(derive=derive)


def _prepare_main(
    data: pa.Table, name: str, settings: RowSettings, cutoff: str | None
) -> MainTable:
    if cutoff is not None:
        return prepare_at_cutoff(data, name, settings, cutoff)
    main = MainTable.prepare(name, data, settings)
    main.validate_unique_key()
    return main


def find_root_cause(error: Mistake, errors: Mapping[str, ColumnErrors]) -> Mistake:
    """Return the entry of `errors`, by table and column, that caused `error`; else `error`."""
    for cause in iterate_exception_chain(error):
        if isinstance(cause, MissingColumnError):
            column_errors = errors.get(cause.table_name, {})
            # SQL parses a missing column `products.price` as a field of the column `products`.
            prefix = f"{cause.token}.".casefold()
            qualified = (name for name in column_errors if name.casefold().startswith(prefix))
            column = match_column(cause.token or "", column_errors) or next(qualified, None)
            if column:
                return column_errors[column]
    return error


@contextmanager
def explain_missing_columns(errors: Mapping[str, ColumnErrors]) -> Iterator[None]:
    """Replace a missing-column error by the entry of `errors` that caused it."""
    try:
        yield
    except Mistake as error:
        raise find_root_cause(error, errors) from None
