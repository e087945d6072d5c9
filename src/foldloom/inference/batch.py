"""Read the rows and related tables of one batch for a saved model."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from foldloom.errors import DataError, Mistake, UsageError, suggest_name
from foldloom.inference.manifest import Manifest
from foldloom.inference.table_cache import PreparedTable, TableCache, copy_errors
from foldloom.inference.temporary_tables import create_temporary_table
from foldloom.readers.column_names import find_column, match_column
from foldloom.readers.column_schema import is_frozen
from foldloom.readers.read import TableFiles, TypedTable, read_inference_table
from foldloom.readers.sources import TableInput, open_table_input
from foldloom.readers.streaming import should_stream, spill_inference_table
from foldloom.spec.read_options import ReadOptions
from foldloom.spec.schema import Source, Table
from foldloom.tables.inference_rows import (
    ColumnErrors,
    explain_missing_columns,
    find_root_cause,
    prepare_inference_rows,
)
from foldloom.tables.join_key_checks import JoinSide, validate_join_keys
from foldloom.tables.main_table import MainTable
from foldloom.tables.preprocessing import (
    TablePreprocessor,
    add_derived_columns,
    drop_column,
    filter_rows,
    name_lookup_columns,
)
from foldloom.tables.related_table import RelatedTable
from foldloom.tables.streaming import write_related_table
from foldloom.utils.arrays import Array
from foldloom.utils.retries import retry_transient

logger = logging.getLogger("foldloom")

ROWS_TABLE_NAME = "rows"
_MAX_LOOKUP_ROWS = 1_000  # a larger batch is matched against all entities of a table
_OVERRIDABLE_READ_OPTIONS = ReadOptions.model_fields.keys() - {"columns", "types"}


class BatchReader:
    """Read a batch with the schemas and settings in `manifest`.

    `table_inputs` replaces the training locations of related tables, by name. A column that cannot
    be read is omitted, and its error is recorded in `errors`. `cache` keeps the related tables for
    later batches.
    """

    def __init__(
        self,
        manifest: Manifest,
        table_inputs: Mapping[str, TableInput],
        cache: TableCache | None = None,
    ) -> None:
        for name in table_inputs:
            if name not in manifest.tables:
                raise UsageError(
                    f'the model has no table "{name}". {suggest_name(name, manifest.tables)}'
                )
        self.manifest = manifest
        self.errors: dict[str, ColumnErrors] = defaultdict(dict)  # by table
        # A model without a frozen schema was trained on links that merge 007 and 7.
        self.should_check_links = is_frozen(manifest.get_schema("train"))
        self._table_inputs = table_inputs
        self._has_cutoff = manifest.rows.cutoff is not None
        self._cache = cache
        self._prepared: dict[str, PreparedTable | Mistake] = {}

    def read_rows(self, rows: TableInput, cutoff: str | None) -> MainTable:
        """Read and prepare the `rows` to predict. `cutoff` overrides the training cutoff."""
        where = rows.where if isinstance(rows, Source) else None
        return self.prepare_rows(self.load_rows(rows), where, cutoff)

    def load_rows(self, rows: TableInput) -> TypedTable:
        """Read the `rows` to predict with the types of training, without preparing them."""
        options = _override_read_options(self.manifest.options, rows)
        with open_table_input(rows, ROWS_TABLE_NAME) as files:
            return self._read_table(
                files, options, ROWS_TABLE_NAME, "train", self.manifest.rows.key
            )

    def lacks_cutoff_column(self, typed: TypedTable) -> bool:
        """Return whether the cutoff was a column in training, and the rows `typed` lack it."""
        settings = self.manifest.rows
        if not settings.cutoff or not match_column(settings.cutoff, self.manifest.types["train"]):
            return False
        columns = [*typed.table.column_names, *typed.column_errors, *settings.derive]
        return match_column(settings.cutoff, columns) is None

    def prepare_rows(self, typed: TypedTable, where: str | None, cutoff: str | None) -> MainTable:
        """Prepare the rows of `typed` that satisfy `where`. `cutoff` is as in `read_rows`."""
        settings = self.manifest.rows
        if cutoff is None and self.lacks_cutoff_column(typed):
            raise DataError(
                f'table "{ROWS_TABLE_NAME}" has no column "{settings.cutoff}". Add it, or pass one '
                "cutoff for all rows."
            )
        prepared = prepare_inference_rows(typed, ROWS_TABLE_NAME, settings, where, cutoff)
        self.errors[ROWS_TABLE_NAME] |= prepared.column_errors
        return prepared.main

    def read_related(self, name: str) -> RelatedTable:
        """Return the related table `name`, which is read and prepared on the first call."""
        return self._require_prepared(name).table

    def match_entities(self, main: MainTable, name: str) -> RelatedTable:
        """Validate the join keys between `main` and the related table `name`.

        Return a table that has the rows of the entities of `main`, and possibly no others.
        """
        prepared = self._require_prepared(name)
        table = prepared.table
        link = table.layout.link
        if not link:
            return table
        with explain_missing_columns(self.errors):
            keys = main.evaluate([*link.values()])
        stored_keys = table.index.keys
        if self._cache is not None and len(main) <= _MAX_LOOKUP_ROWS:
            entities = prepared.lookup.find_entities(keys)
            stored_keys = prepared.lookup.get_keys_to_validate(keys, entities)
            table = prepared.lookup.select_entities(entities)
        if self.should_check_links:
            target = JoinSide(ROWS_TABLE_NAME, [*link.values()], keys)
            has_parent = self.manifest.tables[name].parent  # it has its topmost parent's link
            columns = target.columns if has_parent else table.layout.parent_link
            source = JoinSide(name, columns, stored_keys.columns)
            validate_join_keys(source, target, has_all_targets=False)
        return table

    def list_columns(self, name: str) -> list[str]:
        """Return the columns that the related table `name` had in training."""
        table = self.manifest.tables[name]
        columns = list(self.manifest.types[name])
        for other, link in table.lookup.items():
            columns += name_lookup_columns(columns, other, self.list_columns(other), link).values()
        underived = [column for column in columns if not match_column(column, table.derive)]
        return [*underived, *table.derive]

    def _require_prepared(self, name: str) -> PreparedTable:
        prepared = self._get_prepared(name)
        if isinstance(prepared, Mistake):
            raise prepared
        return prepared

    def _get_prepared(self, name: str) -> PreparedTable | Mistake:
        """Return the related table `name`, or the error that prevents reading it."""
        if name not in self._prepared:
            try:
                with explain_missing_columns(self.errors):
                    self._prepared[name] = self._load_related(name)
            except Mistake as error:
                self._prepared[name] = error
        return self._prepared[name]

    def _load_related(self, name: str) -> PreparedTable:
        table = self.manifest.tables[name]
        dependencies = [self._require_prepared(table.parent).version] if table.parent else []
        source = (
            self._table_inputs[name] if name in self._table_inputs else self._get_location(name)
        )
        if self._cache is None:
            return self._prepare_related(name, source)
        dependencies += [
            str(other) if isinstance(other, Mistake) else other.version
            for other in map(self._get_prepared, table.lookup)
        ]
        prepare = partial(self._prepare_related, name)
        prepared = self._cache.get_table(name, source, dependencies, prepare)
        self.errors[name] = copy_errors(prepared.column_errors)
        return prepared

    def _prepare_related(self, name: str, source: TableInput) -> PreparedTable:
        if name not in self._table_inputs:
            location = self.manifest.locations[name]
            logger.warning('Reading table "%s" from %s, as in training.', name, location)
        options = _override_read_options(self.manifest.tables[name], source)
        with open_table_input(source, name) as files:
            if should_stream(files, options):
                stream = partial(self._stream_related, name, source, files, options)
                related = retry_transient(partial(create_temporary_table, stream))
            else:
                typed = self._read_table(files, options, name, name)
                self.errors[name] |= typed.column_errors
                data = self._select_input(typed.table, name, source)
                related = self._create_preprocessor(name).run(data, self._has_cutoff)
        if self._cache is not None and isinstance(related.source, pa.Table):
            # Taking rows from several chunks would copy all of them for each batch.
            related = replace(related, source=related.source.combine_chunks())
        return PreparedTable(related, copy_errors(self.errors[name]))

    def _stream_related(
        self, name: str, source: TableInput, files: Sequence[Path], options: Source, directory: Path
    ) -> RelatedTable:
        """Prepare the table `name` within the memory budget, and write it to `directory`."""
        preprocessor = self._create_preprocessor(name)
        schema = self.manifest.get_schema(name)
        with spill_inference_table(files, options, name, schema, directory=directory) as typed:
            _log_notes(typed)
            self.errors[name] |= typed.column_errors
            batches = (self._select_input(data, name, source) for data in typed.table.to_batches())
            return write_related_table(preprocessor, batches, self._has_cutoff, directory)

    def _create_preprocessor(self, name: str) -> "_BatchPreprocessor":
        table = self.manifest.tables[name]
        others = {
            other: prepared.table
            for other in filter(None, [table.parent, *table.lookup])
            if isinstance(prepared := self._get_prepared(other), PreparedTable)
        }
        return _BatchPreprocessor(self, name, others)

    def _select_input(self, data: pa.Table, name: str, source: TableInput) -> pa.Table:
        """Return the rows of `data` that `source` selects, and the columns of training."""
        # A `Table` from the spec is filtered as it did in training, after lookups and `derive`.
        if isinstance(source, Source) and not isinstance(source, Table):
            data = filter_rows(data, source.where, name, self.manifest.rows.dialect)
        # A new column must not take the name of one that a lookup supplies.
        return data.select([c for c in data.column_names if c in self.manifest.types[name]])

    def _read_table(
        self,
        files: TableFiles,
        options: Source,
        name: str,
        trained_name: str,
        key: Collection[str] = (),
    ) -> TypedTable:
        schema = self.manifest.get_schema(trained_name)
        typed = retry_transient(lambda: read_inference_table(files, options, name, schema, key))
        _log_notes(typed)
        return typed

    def _get_location(self, table: str) -> str:
        if table not in self.manifest.locations:
            raise UsageError(f'table "{table}" was a DataFrame in training, so it must be given.')
        location = self.manifest.locations[table]
        # The manifest is untrusted input: it must not select a host or name a credential.
        is_network_share = re.match(r"[/\\]{2}", location)
        source = Source().replace(path=location)
        if source.needs_fetch or is_network_share or not Path(location).is_absolute():
            raise UsageError(
                f'table "{table}" came from {location} in training. A saved model connects to '
                "nothing by itself, so give the table, or score through the spec."
            )
        return location


def _override_read_options(options: Source, source: TableInput) -> Source:
    """Return `options` with the file format that `source` sets, but not its columns and types."""
    if not isinstance(source, Source):
        return options
    fields = source.model_fields_set & _OVERRIDABLE_READ_OPTIONS
    return options.replace(**{field: getattr(source, field) for field in fields})


def _log_notes(typed: TypedTable) -> None:
    for note in typed.notes:
        logger.warning("%s", note)


class _BatchPreprocessor(TablePreprocessor):
    """Add the computable columns, and skip the checks that apply only to a complete table."""

    def __init__(self, batch: BatchReader, name: str, others: Mapping[str, RelatedTable]) -> None:
        manifest = batch.manifest
        super().__init__(name, manifest.tables[name], others, manifest.rows.dialect)
        self._batch = batch

    def _add_columns(self, data: pa.Table) -> pa.Table:
        batch = self._batch
        columns = list(batch.manifest.types[self.name])
        for other, link in self.table_spec.lookup.items():
            names = name_lookup_columns(columns, other, batch.list_columns(other), link)
            columns += names.values()
            try:
                related = batch.read_related(other)
                data = self._look_up(data, related, link, self._select_readable(related, names))
            except Mistake as error:
                self._record_error(names.values(), error)
        for column, expression in self.table_spec.derive.items():
            try:
                data = add_derived_columns(data, {column: expression}, self.name, self.dialect)
            except Mistake as error:
                self._record_error([column], error)
                data = drop_column(data, column)
        return data

    def _select_readable(self, other: RelatedTable, names: Mapping[str, str]) -> dict[str, str]:
        readable = {}
        for column, name in names.items():
            try:
                readable[find_column(column, other.columns, other.name)] = name
            except Mistake as error:
                self._record_error([name], error)
        return readable

    def _record_error(self, columns: Collection[str], error: Mistake) -> None:
        errors = self._batch.errors
        errors[self.name] |= dict.fromkeys(columns, find_root_cause(error, errors))

    def _check_link(self, source: JoinSide, target: JoinSide, is_matched: Array) -> None:
        if self._batch.should_check_links:
            validate_join_keys(source, target, has_all_targets=False)

    def _require_static(self, data: pa.Table, link: list[str]) -> None:
        """Skip the check: training established that the table needs no time column."""
