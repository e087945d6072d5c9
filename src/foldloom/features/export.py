"""Export features as an Arrow table: the key columns, then each block's columns."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from foldloom.dataset.matrix import Matrix


def build_feature_table(
    keys: pa.Table, blocks: Mapping[str, Matrix], labels: Mapping[str, pa.Array]
) -> pa.Table:
    """Return a table of `keys`, the features of `blocks` (by block name), and the `labels` columns.

    Each field's metadata names its block. A block's sparse columns become one map column.
    """
    columns = dict(zip(keys.column_names, keys.columns, strict=True))
    fields = list(keys.schema)
    for block, features in blocks.items():
        arrays = features.to_arrow_arrays()
        if features.sparse is not None:
            names = pa.array([column.name for column in features.sparse_columns])
            entries = pa.DictionaryArray.from_arrays(features.sparse.indices, names)
            arrays[block] = pa.MapArray.from_arrays(
                features.sparse.indptr.astype(np.int32), entries, features.sparse.data
            )
        for name, values in arrays.items():
            unique_name = f"{name} [{block}]" if name in columns or name in labels else name
            columns[unique_name] = values
            fields.append(pa.field(unique_name, values.type, metadata={"block": block}))
    fields += [pa.field(name, values.type) for name, values in labels.items()]
    return pa.Table.from_arrays([*columns.values(), *labels.values()], schema=pa.schema(fields))
