"""Kernels for the statistics that need a window's whole multiset of values.

Each replays the `offsets`, `items` and `signs` of a `ChangeLog`. `codes` maps an item to an integer
below `code_count`, and a negative code is skipped. All arithmetic is on integers, so a result does
not depend on the queries before it.
"""

import numpy as np

from foldloom.tables.windows.compilation import compile_kernel
from foldloom.utils.arrays import Array


@compile_kernel
def count_distinct_codes(
    offsets: Array, items: Array, signs: Array, codes: Array, code_count: int
) -> Array:
    """Return the number of distinct codes at each query."""
    distinct_counts = np.empty(len(offsets) - 1)
    counts = np.zeros(code_count, np.int32)
    distinct_count = 0
    for query in range(len(distinct_counts)):
        for change in range(offsets[query], offsets[query + 1]):
            code = codes[items[change]]
            if code >= 0:
                distinct_count -= counts[code] > 0
                counts[code] += signs[change]
                distinct_count += counts[code] > 0
        distinct_counts[query] = distinct_count
    return distinct_counts


@compile_kernel
def find_modal_codes(
    offsets: Array, items: Array, signs: Array, codes: Array, code_count: int
) -> Array:
    """Return the most frequent code at each query, or NaN. The latest position wins a tie."""
    modes = np.empty(len(offsets) - 1)
    # A tournament tree. A leaf holds its code's count above its latest position. A window loses
    # its earliest events first, so that position stays valid until the count is zero.
    scores = np.zeros(2 * code_count + 2, np.int64)
    for query in range(len(modes)):
        for change in range(offsets[query], offsets[query + 1]):
            position = np.int64(items[change])
            if codes[position] < 0:
                continue
            node = code_count + codes[position]
            count = (scores[node] >> 32) + signs[change]
            latest = max(scores[node] & 0xFFFFFFFF, position)
            scores[node] = (count << 32) | latest if count else 0
            while node > 1:
                node >>= 1
                best = max(scores[2 * node], scores[2 * node + 1])
                if scores[node] == best:
                    break
                scores[node] = best
        modes[query] = codes[scores[1] & 0xFFFFFFFF] if scores[1] else np.nan
    return modes


@compile_kernel
def select_ordered_codes(
    offsets: Array,
    items: Array,
    signs: Array,
    codes: Array,
    code_count: int,
    fractions: Array,
    shifts: Array,
) -> Array:
    """Return order statistics of the codes, one row for each of `fractions` and `shifts`.

    Among n sorted codes, that is the one at `floor(fraction * (n - 1) + shift)`, or -1 if none is.
    """
    selected = np.empty((len(fractions), len(offsets) - 1), np.int32)
    counts = np.zeros(code_count + 1, np.int32)  # a Fenwick tree
    largest_step = 1
    while 2 * largest_step <= code_count:
        largest_step *= 2
    total = 0
    for query in range(len(offsets) - 1):
        for change in range(offsets[query], offsets[query + 1]):
            node = codes[items[change]] + 1
            if node > 0:
                total += signs[change]
                while node <= code_count:
                    counts[node] += signs[change]
                    node += node & -node
        for index in range(len(fractions)):
            remaining = int(fractions[index] * (total - 1) + shifts[index])
            code = -1
            if 0 <= remaining < total:
                code = 0
                step = largest_step
                while step:
                    if code + step <= code_count and counts[code + step] <= remaining:
                        code += step
                        remaining -= counts[code]
                    step >>= 1
            selected[index, query] = code
    return selected
