"""Preprocesses, sorts and writes a related table that is larger than memory."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from foldloom.readers.memory_limits import get_batch_row_count
from foldloom.readers.streaming import create_spill_directory
from foldloom.tables.entity_encoder import EntityEncoder
from foldloom.tables.external_sort import ExternalSorter
from foldloom.tables.preprocessing import TablePreprocessor, TextTimeError
from foldloom.tables.related_table import (
    INDEX_FILE_NAME,
    TABLE_FILE_NAME,
    RelatedTable,
    TableLayout,
    append_file_rows,
)
from foldloom.tables.table_writer import write_table_file
from foldloom.utils.batches import mark_last_item, prefetch_items, resize_batches
from foldloom.utils.progress import report_progress


def write_related_table(
    preprocessor: TablePreprocessor,
    batches: Iterable[pa.Table],
    has_cutoff: bool,
    directory: Path,
    *,
    row_count: int | None = None,
) -> RelatedTable:
    """Write the table that `preprocessor.run` would return for all `batches`, and open it.

    Args:
        preprocessor: A preprocessor that has not run.
        batches: The typed rows, in at least one table.
        has_cutoff: As in `TablePreprocessor.run`.
        directory: The location of the table's files and, until the function returns, of others.
        row_count: The number of rows in `batches`, for progress reports.
    """
    batches = iter(batches)
    first_batch = next(batches)
    row_bytes = first_batch.nbytes / max(len(first_batch), 1) + preprocessor.estimate_added_bytes()
    batch_row_count = get_batch_row_count(row_bytes)
    batches = resize_batches(chain([first_batch], batches), batch_row_count)
    del first_batch
    encoder = EntityEncoder(preprocessor.name)
    with create_spill_directory(directory) as spill_directory:
        sorter = ExternalSorter(spill_directory, batch_row_count)
        written_row_count = 0
        with closing(prefetch_items(_prepare_batches(preprocessor, batches, has_cutoff))) as items:
            for index, (layout, rows) in enumerate(items):
                if row_count:
                    report_progress("preprocessing", index * batch_row_count, row_count)
                data = append_file_rows(rows, layout, written_row_count)
                written_row_count += len(data)
                if layout.link:
                    entities = encoder.encode_rows(data.select(list(layout.link)))
                else:
                    entities = np.zeros(len(data), np.int32)
                sorter.add_batch(data, entities, layout)
        del rows, data
        if layout.link:
            entity_index = encoder.build_index()
            entity_index.save(directory / INDEX_FILE_NAME)
            layout = layout.with_index(entity_index)
        write_table_file(
            directory / TABLE_FILE_NAME,
            sorter.iterate_sorted(layout),
            sorter.get_schema(),
            sorter.nullable_columns,
            sorter.size_bytes,
            layout.to_json(),
        )
    pa.default_memory_pool().release_unused()  # the steps that follow may run in other processes
    return RelatedTable.open_directory(preprocessor.name, directory)


def _prepare_batches(
    preprocessor: TablePreprocessor, batches: Iterable[pa.Table], has_cutoff: bool
) -> Iterator[tuple[TableLayout, pa.Table]]:
    deferred_error = None
    for batch, is_last in mark_last_item(batches):
        try:
            yield preprocessor.prepare_batch(batch, has_cutoff, is_last)
        except TextTimeError as error:  # a later batch may name the value that made it text
            deferred_error = deferred_error or error
    if deferred_error:
        raise deferred_error
