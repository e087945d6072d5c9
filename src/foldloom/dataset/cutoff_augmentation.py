"""Augments the training rows with copies at earlier cutoffs."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from foldloom.readers.column_names import match_column
from foldloom.spec.schema import RowSettings
from foldloom.tables.cutoff_override import prepare_with_cutoffs
from foldloom.tables.expressions import get_referenced_columns
from foldloom.tables.join_keys import factorize_rows
from foldloom.tables.main_table import MainTable
from foldloom.tables.times import TimeArray
from foldloom.utils.arrays import Array


def shift_rows(
    data: pa.Table, settings: RowSettings, by: str, constant: Iterable[str]
) -> tuple[MainTable, TimeArray]:
    """Return the rows of `data` as they were `by` earlier, and their original cutoffs.

    Only the key and the columns that `constant` reads keep their values, because any other may have
    been written after the earlier cutoff. Derived columns are computed again from what is left.
    """
    original = MainTable.prepare("train", data, settings)
    assert original.cutoffs is not None
    names = original.table.column_names
    constant_columns = {
        name
        for expression in (*settings.key, *constant)
        for name in get_referenced_columns(expression, names, "train")
    }
    null_table = pa.table([pa.nulls(len(data), field.type) for field in data.schema], data.schema)
    fixed_columns = {name: original.table[name] for name in names if name in constant_columns}
    shifted_cutoffs = original.cutoffs.shift_by(by, -1)
    shifted = prepare_with_cutoffs(null_table, "train", settings, shifted_cutoffs, fixed_columns)
    table = shifted.table.select(names)
    return replace(original, table=table, cutoffs=shifted_cutoffs), original.cutoffs


def find_entities_and_unique_rows(main: MainTable, cutoff: str) -> tuple[Array, Array]:
    """Return each row's entity code, and the first row index of each entity and cutoff.

    An entity is the key of `main` without the column `cutoff`.
    """
    assert main.cutoffs is not None
    entity_columns = [main.table[name] for name in main.key if not match_column(cutoff, [name])]
    entity = factorize_rows(entity_columns or main.keys.columns)
    entity_cutoff_codes = factorize_rows([pa.array(entity), pa.array(main.cutoffs.values)])
    return entity, np.sort(np.unique(entity_cutoff_codes, return_index=True)[1])
