"""Sorts rows by integer codes, and converts numbers to such codes."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.utils.arrays import Array

_MIN_MEAN_RUN_LENGTH = 4


def argsort_codes(keys: Sequence[Array]) -> Array:
    """Return the indices that stably sort rows by the non-negative integer `keys`, in that order.

    Long runs of equal rows, such as the items of one order, are sorted as single rows.
    """
    is_run_start = mark_run_starts(keys)
    if np.count_nonzero(is_run_start) * _MIN_MEAN_RUN_LENGTH >= len(is_run_start):
        return _argsort_packed(keys)
    starts = np.flatnonzero(is_run_start)
    order = _argsort_packed([key[starts] for key in keys])
    return concat_ranges(starts[order], np.diff(starts, append=len(is_run_start))[order])


def _argsort_packed(keys: Sequence[Array]) -> Array:
    """Sort `keys` packed with the row index, as NumPy sorts values far faster than indices."""
    row_count = len(keys[0])
    index_bits = row_count.bit_length()
    pending = [(key, int(key.max(initial=0)).bit_length()) for key in keys]
    order = None
    while pending:
        packed = np.arange(row_count, dtype=np.uint64)
        used_bits = index_bits
        while pending and (used_bits == index_bits or used_bits + pending[-1][1] <= 64):
            key, bits = pending.pop()
            shifted = (key if order is None else key[order]).astype(np.uint64)
            shifted <<= np.uint64(used_bits)
            packed |= shifted
            used_bits += bits
        packed.sort()
        packed &= np.uint64(2**index_bits - 1)
        order = packed.view(np.int64) if order is None else order[packed.view(np.int64)]
    assert order is not None
    return order


def rank_values(values: Array) -> tuple[Array, Array]:
    """Return the dense rank of each of `values`, -1 for NaN, and the distinct values in order."""
    encoded = pc.dictionary_encode(pa.array(values))
    distinct, ranks = np.unique(encoded.dictionary.to_numpy(), return_inverse=True)
    if len(distinct) and np.isnan(distinct[-1]):
        distinct = distinct[:-1]
        ranks[ranks == len(distinct)] = -1
    return ranks.astype(np.int32)[encoded.indices.to_numpy()], distinct


def is_sorted(keys: Sequence[Array]) -> bool:
    """Return whether the rows are in ascending order of `keys`, which hold no NaN."""
    is_tied: Array = np.ones(max(len(keys[0]) - 1, 0), bool)
    for key in keys:
        if (is_tied & (key[1:] < key[:-1])).any():
            return False
        is_tied &= key[1:] == key[:-1]
    return True


def mark_run_starts(keys: Sequence[Array]) -> Array:
    """Return a mask of the rows that differ from the previous row in any of `keys`."""
    is_start = np.zeros(len(keys[0]), bool)
    is_start[:1] = True
    for key in keys:
        is_start[1:] |= key[1:] != key[:-1]
    return is_start


def concat_ranges(starts: Array, lengths: Array) -> Array:
    """Return the integers of each range that begins at one of `starts`, concatenated."""
    if not lengths.all():
        starts, lengths = starts[lengths > 0], lengths[lengths > 0]
    # A running sum of the steps between the integers needs no second array of their size.
    steps = np.ones(lengths.sum(), np.int64)
    steps[:1] = starts[:1]
    steps[lengths[:-1].cumsum()] = starts[1:] - (starts[:-1] + lengths[:-1] - 1)
    return steps.cumsum(out=steps)
