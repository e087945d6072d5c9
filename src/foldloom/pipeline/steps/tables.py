"""Implement the steps that load the input tables and check their links."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from foldloom.engine.operation import Operation, StepContext, StepMetadata
from foldloom.errors import annotate_errors
from foldloom.pipeline.steps.inputs import open_tables
from foldloom.pipeline.steps.metadata import TestTableMetadata
from foldloom.readers.column_schema import dump_schema, parse_schema
from foldloom.readers.read import read_inference_table, read_training_table
from foldloom.spec.dialect import Dialect
from foldloom.spec.schema import RowSettings, Source
from foldloom.tables.inference_rows import InferenceRows, prepare_inference_rows
from foldloom.tables.join_key_checks import JoinSide, validate_join_keys
from foldloom.tables.join_keys import factorize_join_keys
from foldloom.tables.loader import LoadedTable, TableLoader
from foldloom.tables.main_table import MainTable
from foldloom.tables.preprocessing import filter_rows, make_no_match_error
from foldloom.tables.related_table import RelatedTable
from foldloom.utils.files import read_json, write_json


class LoadTrain(Operation):
    """Read the training table, infer its column types and apply its filter."""

    options: Source
    dialect: Dialect
    id_columns: tuple[str, ...]

    def run(self, context: StepContext) -> StepMetadata:
        typed = read_training_table(context.source_files, self.options, "train", self.id_columns)
        table = filter_rows(typed.table, self.options.where, "train", self.dialect)
        write_json(context.output_directory / "types.json", dump_schema(typed.schema))
        write_main_table(table, context.output_directory)
        return StepMetadata(
            summary=format_shape(table.num_rows, table.num_columns),
            notes=typed.notes,
            size_bytes=table.nbytes,
        )


class LoadTest(Operation):
    """Read the test table with the column types of the training table."""

    options: Source
    rows: RowSettings

    def run(self, context: StepContext) -> TestTableMetadata:
        schema = parse_schema(read_json(context.inputs["train"]["types.json"]))
        typed = read_inference_table(
            context.source_files, self.options, "test", schema, self.rows.key
        )
        rows = prepare_inference_rows(typed, "test", self.rows, self.options.where)
        summary = format_shape(*rows.source_table.shape)
        return save_test_rows(rows, context.output_directory, summary, typed.notes)


class LoadTable(Operation):
    """Read and preprocess a related table with `loader`."""

    loader: TableLoader
    # The result of `loader`, if this run needed it to build the graph. It is not in the cache key.
    preloaded: LoadedTable | None = Field(None, exclude=True)

    def run(self, context: StepContext) -> StepMetadata:
        loaded = self.preloaded
        earlier_seconds = 0.0
        if loaded and loaded.directory.is_dir():  # another host of a cluster lacks it
            for path in loaded.directory.iterdir():
                _link_or_copy(path, context.output_directory / path.name)
            earlier_seconds = loaded.seconds
        else:
            loaded = self.loader.load_files(
                context.source_files, open_tables(context), context.output_directory
            )
        return StepMetadata(
            summary=format_shape(loaded.row_count, loaded.column_count),
            notes=loaded.notes,
            size_bytes=loaded.size_bytes,
            seconds=earlier_seconds,
        )


class CheckLinks(Operation):
    """Validate the join keys. Count unmatched child rows, and main rows without children."""

    # Up to this fraction of unmatched rows gets no note. The report has the counts in any case.
    expected_unmatched_fraction: float = 0

    def run(self, context: StepContext) -> StepMetadata:
        main_tables = [
            MainTable.open(path)
            for role in ("rows", "test", "holdout")
            for path in context.inputs.get(role, {}).values()
        ]
        link_counts = []
        for table in open_tables(context).values():
            with annotate_errors(spec_path=("tables", table.name, "link")):
                link_counts.append(_count_matches(table, main_tables))
        write_json(context.output_directory / "links.json", link_counts)
        notes = [
            f'{counts["unmatched"]:,} of {counts["rows"]:,} rows of "{counts["table"]}" '
            "match no main row."
            for counts in link_counts
            if counts["unmatched"] > self.expected_unmatched_fraction * counts["rows"]
        ]
        return StepMetadata(summary=f"{len(link_counts)} tables", notes=notes)


def write_main_table(table: pa.Table, directory: Path) -> None:
    """Write the unprepared main rows `table` to `directory`."""
    text_columns = [field.name for field in table.schema if field.type == pa.string()]
    pq.write_table(
        table,
        directory / "table.parquet",
        compression="lz4",
        use_dictionary=text_columns,
        write_statistics=False,
    )


def save_test_rows(
    rows: InferenceRows, directory: Path, summary: str, notes: list[str]
) -> TestTableMetadata:
    """Write `rows` to `directory`, and return their metadata with `summary` and `notes`."""
    table = rows.source_table
    write_main_table(table, directory)
    rows.main.save(directory / "rows.parquet")
    return TestTableMetadata(
        summary=summary,
        notes=notes,
        size_bytes=table.nbytes,
        row_count=table.num_rows,
        column_names=rows.main.table.column_names,
        column_errors={column: error.message for column, error in rows.column_errors.items()},
    )


def format_shape(row_count: int, column_count: int) -> str:
    """Return the summary of a table with `row_count` rows and `column_count` columns."""
    return f"{row_count:,} rows, {column_count:,} columns"


def _link_or_copy(source: Path, destination: Path) -> None:
    try:
        destination.hardlink_to(source)
    except OSError:  # the file system has no hard links
        shutil.copyfile(source, destination)


def _count_matches(table: RelatedTable, main_tables: list[MainTable]) -> dict[str, Any]:
    """Return the entry of `table` in links.json. `main_tables` starts with the training rows."""
    train = main_tables[0]
    link = table.layout.link
    main_key_names = list(link.values())
    child_keys = table.index.keys.columns
    if not len(table.index):  # an error still needs the example of a row with a null link
        child_keys = table.sample_rows(1).read(link).columns
    source = JoinSide(table.name, list(link), child_keys)
    keys_by_table = [main.evaluate(main_key_names) for main in main_tables]
    for keys in _concatenate_by_type(keys_by_table):
        validate_join_keys(source, JoinSide(train.name, main_key_names, keys), has_all_targets=True)
    is_matched = np.zeros(len(child_keys[0]), bool)
    childless_count = 0
    for main, main_keys in zip(main_tables, keys_by_table, strict=True):
        child_entities, main_entities = factorize_join_keys(child_keys, main_keys)
        has_match = child_entities >= 0
        if main is train and table.row_count and not has_match.any():
            raise make_no_match_error(source, JoinSide(main.name, main_key_names, main_keys))
        is_matched |= has_match
        child_counts = np.bincount(child_entities[has_match], minlength=len(main) + 1)
        childless_count += int(((main_entities < 0) | (child_counts[main_entities] == 0)).sum())
    matched_count = int(np.diff(table.index.offsets)[is_matched[: len(table.index)]].sum())
    return {
        "table": table.name,
        "rows": table.row_count,
        "unmatched": table.row_count - matched_count,
        "childless": childless_count,
    }


def _concatenate_by_type(tables: Sequence[list[pa.ChunkedArray]]) -> list[list[pa.ChunkedArray]]:
    """Concatenate those of `tables`, each a list of columns, whose columns have the same types."""
    groups: dict[pa.Schema, list[pa.Table]] = {}
    for columns in tables:
        table = pa.table(columns, names=[str(index) for index in range(len(columns))])
        groups.setdefault(table.schema, []).append(table)
    return [pa.concat_tables(group).columns for group in groups.values()]
