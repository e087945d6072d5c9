"""Iterates over batches of rows: in equal sizes, with lookahead, or ahead of the consumer."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

ItemT = TypeVar("ItemT")


def resize_batches(batches: Iterable[pa.Table], row_count: int) -> Iterator[pa.Table]:
    """Yield the rows of `batches` in tables of `row_count` rows, and then the remaining rows."""
    remainder = None
    for batch in batches:
        remainder = batch if remainder is None else pa.concat_tables([remainder, batch])
        while len(remainder) > row_count:
            yield remainder.slice(0, row_count)
            remainder = remainder.slice(row_count)
    if remainder is not None:
        yield remainder


def mark_last_item(items: Iterable[ItemT]) -> Iterator[tuple[ItemT, bool]]:
    """Yield each of `items`, and whether it is the last."""
    pending: list[ItemT] = []
    for item in items:
        pending.append(item)
        if len(pending) > 1:
            yield pending.pop(0), False
    if pending:
        yield pending.pop(), True


def prefetch_items(items: Iterable[ItemT]) -> Generator[ItemT, None, None]:
    """Yield `items`, none of which is None, while another thread computes the next one.

    Closing the generator waits for that thread.
    """
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, iterator, None)
        while (item := future.result()) is not None:
            future = pool.submit(next, iterator, None)
            yield item
