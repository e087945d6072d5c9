"""Record a scored batch in the batch history."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace

import pyarrow as pa

from foldloom.errors import Mistake
from foldloom.spec.schema import Spec
from foldloom.tables.expressions import get_referenced_columns
from foldloom.tables.join_keys import match_row_indices
from foldloom.tables.main_table import MainTable
from foldloom.utils.arrow_columns import decode_dictionary
from foldloom.versions.batch_history import BatchHistory, BatchRecord, BatchRows


def build_batch_rows(spec: Spec, main: MainTable, predictions: pa.Table) -> BatchRows:
    """Return `predictions` with the columns of `main` that the key, links and weight refer to."""
    links = [table.link for table in spec.tables.values() if not table.parent]
    expressions = [expression for link in links for expression in link.values()]
    names = list(main.key)
    for expression in [*expressions, *filter(None, [spec.weight])]:
        with suppress(Mistake):  # the rows need only the columns that the model uses
            names += get_referenced_columns(expression, main.table.column_names, main.name)
    columns = pa.table({name: decode_dictionary(main.table[name]) for name in names})
    return BatchRows(replace(main, table=columns), predictions)


def write_and_record(
    write_scores: Callable[[], None], history: BatchHistory, record: BatchRecord, rows: BatchRows
) -> bool:
    """Call `write_scores`, then store `record` and `rows`. Return whether `history` had them."""
    is_writable = history.check_writable("The batch is not recorded for monitoring.")
    # One lock covers both writes, so that concurrent runs leave them in agreement.
    with history.acquire_lock() if is_writable else nullcontext():
        stored = history.find_record(record.name)
        is_unchanged = (
            stored is not None
            and stored.row_count == record.row_count
            and _contains_predictions(history.read_rows(stored), rows)
        )
        # The time of scoring identifies a batch without a cutoff, so a rerun must not move it.
        is_redundant = is_unchanged and record.cutoff is None
        if record.is_ad_hoc and not is_unchanged:
            own_record = history.find_record(record.model_copy(update={"key_digest": None}).name)
            if own_record and _contains_predictions(history.read_rows(own_record), rows):
                is_unchanged = is_redundant = True
        write_scores()
        if is_writable and not is_redundant:
            history.write_batch(record, rows)
    return is_unchanged


def _contains_predictions(stored: BatchRows, new: BatchRows) -> bool:
    """Return whether `stored` has every key of `new`, with the same predictions."""
    indices = match_row_indices(new.main.keys.columns, stored.main.keys.columns)
    return bool((indices >= 0).all() and stored.predictions.take(indices).equals(new.predictions))
