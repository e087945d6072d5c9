"""Locate the tables of a spec, after applying the caller's overrides."""

import functools
import os
import shutil
import weakref
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias
from uuid import uuid4

from foldloom.errors import DataError, SpecPath, UsageError, annotate_errors, suggest_name
from foldloom.readers.sources import (
    TableInput,
    as_source,
    get_source_files,
    resolve_source_path,
    to_arrow_table,
)
from foldloom.spec.schema import Source, Spec
from foldloom.store.artifact_store import ArtifactStore
from foldloom.tables.loader import LoadedTable
from foldloom.utils.hashing import hash_file


@dataclass(frozen=True)
class TableSnapshot:
    """Refer to the Parquet file in the artifact store that holds a copy of a DataFrame."""

    path: Path


TableOverrides: TypeAlias = Mapping[str, "TableInput | TableSnapshot"]


@dataclass(frozen=True)
class RemoteTable:
    """Describe a table that must be fetched from a database or a URL before it is read."""

    name: str
    source: Source
    spec_path: SpecPath  # empty if the caller overrode the table


@dataclass
class LocatedTables:
    """Hold the result of `locate_tables`. Both dictionaries are keyed by table name."""

    files: dict[str, tuple[Path, ...]] = field(default_factory=dict)  # empty for a remote table
    sources: dict[str, Source] = field(default_factory=dict)  # without the in-memory tables
    remote_tables: list[RemoteTable] = field(default_factory=list)


class InputCache:
    """Memoize the expensive reads of inputs, for a caller that opens one project repeatedly.

    Entries never expire, so an instance must not outlive one run.
    """

    def __init__(self) -> None:
        self.get_file_digest: Callable[[Path], str] = functools.cache(hash_file)
        # A store verifies the checksum of each of its files once.
        self.get_store: Callable[[Path], ArtifactStore] = functools.cache(ArtifactStore)
        self._fetched_files: dict[Hashable, tuple[Path, ...]] = {}
        self.preloaded_tables: dict[str, LoadedTable] = {}  # by a digest of settings and files

    def create_directory(self, store: ArtifactStore) -> Path:
        """Return a new scratch directory in `store`, which is removed with this cache.

        Garbage collection removes it too, unless the caller holds the shared lock of `store`.
        """
        directory = store.root_directory / "scratch" / uuid4().hex
        directory.mkdir(parents=True)
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        return directory

    def fetch_table(self, table: RemoteTable, store: ArtifactStore) -> tuple[Path, ...]:
        """Return the files of `table` in `store`, and fetch them on the first call."""
        source = table.source
        key = (table.name, source.location, source.query, store.root_directory)
        if key not in self._fetched_files:
            with annotate_errors(spec_path=table.spec_path):
                self._fetched_files[key] = get_source_files(source, table.name, store)
        return self._fetched_files[key]


def resolve_spec_defaults(spec: Spec, overrides: TableOverrides) -> Spec:
    """Return `spec` with its implied settings, and with those of each `Source` in `overrides`."""
    test = spec.test
    if test is None and "test" in overrides and not spec.population:
        test = Source()
    if test is not None:
        # The test table inherits its read options from the training table, except these.
        test_keys = {"where", "sheet", *test.model_fields_set}
        test_settings = {key: getattr(test, key) for key in test_keys}
        test = spec.train.replace(**test_settings).replace_location(test)
    fold_count = 1 if spec.folds.kind == "shifted" else spec.folds.count
    related_tables = {
        name: table.replace(parent=None) if table.parent in ("train", "test") else table
        for name, table in spec.tables.items()
    }
    spec = spec.replace(
        test=test, tables=related_tables, folds=spec.folds.replace(count=fold_count)
    )

    def apply_override(name: str, entry: Source) -> Source:
        override = overrides.get(name)
        if not isinstance(override, Source):
            return entry
        source = resolve_source_path(override, Path.cwd())
        explicit_keys = source.model_fields_set & Source.model_fields.keys()
        return entry.replace(**{key: getattr(source, key) for key in explicit_keys})

    return _map_table_entries(spec, apply_override)


def strip_remote_options(spec: Spec) -> Spec:
    """Return `spec` without databases, queries and storage options."""
    return _map_table_entries(
        spec, lambda _, entry: entry.replace_location(Source(path=entry.path))
    )


def _map_table_entries(spec: Spec, transform: Callable[[str, Source], Source]) -> Spec:
    return spec.replace(
        train=transform("train", spec.train),
        test=None if spec.test is None else transform("test", spec.test),
        tables={name: transform(name, table) for name, table in spec.tables.items()},
    )


def locate_tables(
    spec: Spec, overrides: TableOverrides, data_directory: Path, store: ArtifactStore
) -> LocatedTables:
    """Find the files of each local table, and list the remote tables without fetching them.

    Args:
        spec: The spec that declares the tables.
        overrides: Replacements by table name. Relative paths start at the working directory.
        data_directory: The base directory of the relative paths in `spec`.
        store: The store to which in-memory tables are written.
    """
    entries: dict[str, Source] = {} if spec.population else {"train": spec.train}
    if spec.test is not None:
        entries["test"] = spec.test
    entries.update(spec.tables)
    for name in overrides:
        if name not in entries:
            raise UsageError(f'the spec has no table "{name}". {suggest_name(name, entries)}')

    located = LocatedTables()
    for name, entry in entries.items():
        override = overrides.get(name)
        spec_path: SpecPath = ()
        if isinstance(override, TableSnapshot):
            located.files[name] = (_require_snapshot(override, name),)
            continue
        if override is None:
            spec_path = ("tables", name) if name in spec.tables else (name,)
            source = resolve_source_path(entry, data_directory)
        elif override_source := as_source(override, name):
            source = entry.replace_location(override_source)
        else:
            located.files[name] = (_write_snapshot(override, name, store),)
            continue
        located.sources[name] = source
        if source.needs_fetch:
            located.files[name] = ()
            located.remote_tables.append(RemoteTable(name, source, spec_path))
        else:
            with annotate_errors(spec_path=spec_path):
                located.files[name] = get_source_files(source, name, store)
    return located


def _write_snapshot(table: TableInput, name: str, store: ArtifactStore) -> Path:
    import pyarrow.parquet as pq

    with store.lock_key(f"snapshot-{os.getpid()}-{id(table)}") as scratch_directory:
        path = scratch_directory / "table.parquet"
        pq.write_table(to_arrow_table(table, name), path, compression="lz4")
        return store.get_object_path(store.add_file(path))


def _require_snapshot(snapshot: TableSnapshot, name: str) -> Path:
    if not snapshot.path.is_file():
        raise DataError(
            f'table "{name}": the snapshot {snapshot.path} does not exist. foldloom gc removes '
            "unused snapshots; pass the DataFrame again."
        )
    return snapshot.path
