"""Keep a loaded model's related tables prepared for as long as their inputs are unchanged."""

import copy
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from foldloom.inference.fingerprints import FileFingerprinter, Identity, fingerprint_frame
from foldloom.inference.temporary_tables import is_table_readable
from foldloom.readers.sources import TableInput, as_source, find_files
from foldloom.spec.schema import Source
from foldloom.tables.entity_lookup import EntityLookup
from foldloom.tables.inference_rows import ColumnErrors
from foldloom.tables.related_table import RelatedTable
from foldloom.utils.retries import retry_transient


@dataclass(frozen=True, eq=False)
class PreparedTable:
    """Hold a related `table`, and the errors of the columns that are missing from it."""

    table: RelatedTable
    column_errors: ColumnErrors
    # Equal only for one and the same preparation. Unlike `self`, it keeps no data alive.
    version: object = field(default_factory=object)

    @cached_property
    def lookup(self) -> EntityLookup:
        """Return the hash index of the table's entities."""
        return EntityLookup(self.table)


def copy_errors(errors: ColumnErrors) -> ColumnErrors:
    """Return copies of `errors` without their tracebacks, whose frames refer to whole tables."""
    return {column: copy.copy(error) for column, error in errors.items()}


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    fingerprinter: FileFingerprinter = field(default_factory=FileFingerprinter)
    key: object = None
    prepared: PreparedTable | None = None


class TableCache:
    """Hold, for each table, the latest version from files and the latest from memory.

    It is thread-safe. A copy or a pickle of it is empty.
    """

    def __init__(self) -> None:
        self._slots: dict[tuple[str, bool], _Slot] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return TableCache, ()

    def get_table(
        self,
        name: str,
        table_input: TableInput,
        dependencies: object,
        prepare: Callable[[TableInput], PreparedTable],
    ) -> PreparedTable:
        """Return `prepare(table_input)` for the table `name`, or an earlier call's equal result.

        `dependencies` must be equal only if the other tables that `prepare` reads are the same.
        """
        source = as_source(table_input, name)
        if source is not None and (source.needs_fetch or source.path is None):
            return prepare(table_input)
        slot = self._slots.setdefault((name, source is None), _Slot())
        with slot.lock:
            fingerprint = _fingerprint_input(source or table_input, name, slot.fingerprinter)
            if fingerprint is None:
                return prepare(table_input)
            is_unchanged = slot.key == (fingerprint, dependencies)
            if is_unchanged and slot.prepared and is_table_readable(slot.prepared.table):
                return slot.prepared
            slot.key = slot.prepared = None  # frees the old version before the new one is read
            prepared = prepare(_detach_input(source or table_input))
            # The input may have changed while it was read.
            if _fingerprint_input(source or table_input, name, slot.fingerprinter) == fingerprint:
                slot.key, slot.prepared = (fingerprint, dependencies), prepared
            return prepared


def _fingerprint_input(
    table_input: TableInput, name: str, fingerprinter: FileFingerprinter
) -> object | None:
    """Return a value that changes with `table_input`, or None if there is none."""
    import pandas as pd

    if isinstance(table_input, Source):
        assert table_input.path is not None
        paths = retry_transient(partial(find_files, table_input.path, name))
        contents = fingerprinter.fingerprint_files(paths)
        # Only the options that are set override those of training.
        return contents and (
            type(table_input),
            table_input.model_dump(exclude_unset=True),
            contents,
        )
    if isinstance(table_input, pa.Table):
        return Identity(id(table_input), table_input)
    return fingerprint_frame(table_input) if isinstance(table_input, pd.DataFrame) else None


def _detach_input(table_input: TableInput) -> TableInput:
    """Copy a DataFrame, with which the prepared table would otherwise share mutable memory."""
    import pandas as pd

    if not isinstance(table_input, pd.DataFrame):
        return table_input
    frame = table_input.copy()
    frame.index = frame.index.copy(deep=True)
    return frame
