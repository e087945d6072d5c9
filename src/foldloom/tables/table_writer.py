"""Writes the rows of a related table to a Parquet file from which partitions are read."""

import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from foldloom.utils.arrow_columns import decode_dictionary
from foldloom.utils.batches import resize_batches

ROW_GROUP_SIZE = 65_536  # the fewest rows that a partition can read
MAX_SHARED_DICTIONARY_SIZE = ROW_GROUP_SIZE // 16
_MIN_BYTES_FOR_COMPRESSION = 250_000_000


def write_table_file(
    path: Path,
    batches: Iterable[pa.Table],
    schema: pa.Schema,
    nullable_columns: Collection[str],
    size_bytes: int,
    layout: Mapping[str, Any],
) -> None:
    """Write `batches` to `path`.

    Args:
        path: The Parquet file to create.
        batches: The rows, in order.
        schema: The columns. A batch may have plain text in place of a dictionary.
        nullable_columns: The columns that contain a null.
        size_bytes: The total size of `batches` in memory.
        layout: The JSON object to store in the file's metadata.
    """
    # Columns without nulls, and without compression, are written three times as fast.
    fields = [field.with_nullable(field.name in nullable_columns) for field in schema]
    schema = pa.schema(fields, {"foldloom": json.dumps(layout)})
    with pq.ParquetWriter(
        path,
        schema,
        compression="lz4" if size_bytes > _MIN_BYTES_FOR_COMPRESSION else "none",
        use_dictionary=[field.name for field in fields if pa.types.is_dictionary(field.type)],
        write_statistics=False,
        write_batch_size=ROW_GROUP_SIZE,
        max_rows_per_page=ROW_GROUP_SIZE,
    ) as writer:
        for group in resize_batches(batches, ROW_GROUP_SIZE):
            columns = [
                compact_dictionary(values)
                if values.type == field.type
                else values.combine_chunks().dictionary_encode()
                for field, values in zip(fields, group.columns, strict=True)
            ]
            writer.write_table(pa.Table.from_arrays(columns, schema=schema))


def compact_dictionary(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Give `values` one dictionary, without the unused values that each row group would repeat."""
    if not pa.types.is_dictionary(values.type):
        return values
    if sum(len(chunk.dictionary) for chunk in values.chunks) <= MAX_SHARED_DICTIONARY_SIZE:
        return values.unify_dictionaries()
    return decode_dictionary(values).combine_chunks().dictionary_encode().cast(values.type)
