"""Determine which columns of a spec's tables are identifiers."""

from foldloom.readers.column_names import match_column
from foldloom.spec.schema import Spec


def get_id_columns(spec: Spec, table_name: str) -> tuple[str, ...]:
    """Return the sorted names of the key, link and lookup columns of a table of `spec`.

    `table_name` is "train" or the name of a related table. Time columns are excluded, because they
    remain quantities within a key. A name may be that of a derived column.
    """
    if table_name == "train":
        names = list(spec.key)
        for table in spec.tables.values():
            if not table.parent:
                names.extend(table.link.values())
        time_settings = [spec.cutoff]
    else:
        table = spec.tables[table_name]
        names = list(table.link)
        for lookup_columns in table.lookup.values():
            names.extend(lookup_columns)
        for other_table in spec.tables.values():
            if other_table.parent == table_name:
                names.extend(other_table.link.values())
            if table_name in other_table.lookup:
                names.extend(other_table.lookup[table_name].values())
                names.extend(other_table.link)  # the lookup may supply the link column
        time_settings = [table.time, table.known_at]
    time_columns = [name for name in time_settings if name]
    return tuple(sorted({name for name in names if not match_column(name, time_columns)}))
