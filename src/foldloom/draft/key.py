"""Infer the key columns of the main tables."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from foldloom.draft.files import TableFile
from foldloom.errors import DataError
from foldloom.readers.column_names import find_column, has_id_name
from foldloom.tables.column_roles import infer_column_role

_MAX_KEY_CANDIDATES = 6


def _iterate_candidate_keys(
    train: TableFile, columns: Sequence[str], dates: Sequence[str]
) -> Iterator[list[str]]:
    """Yield candidate keys, the most likely first."""
    usable = [name for name in columns if train.can_link(name) and name not in dates]
    ids = [name for name in usable if has_id_name(name)][:_MAX_KEY_CANDIDATES]
    # An amount can be unique by chance, so other columns must come first or look like ids.
    others = [
        name
        for name in usable
        if name not in ids
        and (name == columns[0] or infer_column_role(name, train.data[name]) != "measure")
    ]
    for names in (ids, ids + others[:_MAX_KEY_CANDIDATES]):
        for size in (1, 2):
            for date_columns in ([], *([date] for date in dates)):
                yield from (
                    [*combination, *date_columns] for combination in combinations(names, size)
                )
    for size in (0, 1, 2):
        yield from ([*usable[:size], date] for date in dates)


def infer_key_columns(
    main_files: Sequence[TableFile], columns: Sequence[str], dates: Sequence[str]
) -> list[str]:
    """Return the first combination of `columns` and `dates` that is unique in all `main_files`."""
    for key in _iterate_candidate_keys(main_files[0], columns, dates):
        if all(_is_unique_key(key, file) for file in main_files):
            return key
    file_names = " and ".join(file.path.name for file in main_files)
    raise DataError(
        f"{file_names}: found no key. No id column, alone or with a date or a second id, is "
        "non-null and unique in every row. Add a column of row numbers, or remove duplicate rows."
    )


def _is_unique_key(columns: Sequence[str], file: TableFile) -> bool:
    return file.is_unique_key([find_column(name, file.columns, file.name) for name in columns])
