"""The kernel for the statistics that can be merged from summaries of parts of a window.

Each group of events has a segment tree of its own, aligned at its first event, whose nodes are
computed on first use. A window is merged from nodes that lie inside it. No running total is ever
subtracted, so a value outside the window cannot affect the result, however large it is.
"""

import math

import numpy as np

from foldloom.tables.windows.compilation import compile_function, compile_kernel
from foldloom.utils.arrays import Array

SUMMARY_STATISTICS = (
    "count", "sum", "mean", "min", "max", "std", "first", "last", "trend", "decayed_mean",
)  # fmt: skip
MAX_MAGNITUDE = 1e100  # larger values are skipped like missing ones, so that squares are finite

_LEAF_SIZE = 16  # events
# The fields of a summary. Means are relative to the first value, which keeps the deviations of
# large values accurate.
_COUNT, _SUM, _SUM_ERROR, _MIN, _MAX, _FIRST, _LAST, _MEAN, _SQUARES = range(9)
_FIRST_TIME, _MEAN_TIME, _TIME_SQUARES, _PRODUCTS, _LATEST_TIME, _WEIGHT, _WEIGHTED = range(9, 16)
_FIELD_COUNT = 16
# The first rows of the tree hold a window's summary, and those of its incomplete leaves.
_RESULT_ROW, _HEAD_ROW, _TAIL_ROW, _FIRST_NODE_ROW = range(4)


@compile_function
def _summarize_events(
    tree: Array, row: int, values: Array, times: Array, start: int, stop: int, decay: float
) -> None:
    """Write the summary of the events from `start` up to `stop` to `row` of `tree`."""
    while start < stop and not abs(values[start]) < MAX_MAGNITUDE:
        start += 1
    if start == stop:
        tree[row, _COUNT] = 0
        return
    first = last = minimum = maximum = values[start]
    count = total = error = deviations = squares = 0.0
    for position in range(start, stop):
        value = values[position]
        if abs(value) < MAX_MAGNITUDE:
            count += 1
            new_total = total + value
            added = new_total - total
            error += (total - (new_total - added)) + (value - added)
            total = new_total
            minimum = value if value < minimum else minimum
            maximum = value if value > maximum else maximum
            last = value
            deviations += value - first
            squares += (value - first) * (value - first)
    tree[row, _COUNT] = count
    tree[row, _SUM] = total
    tree[row, _SUM_ERROR] = error
    tree[row, _MIN] = minimum
    tree[row, _MAX] = maximum
    tree[row, _FIRST] = first
    tree[row, _LAST] = last
    tree[row, _MEAN] = deviations / count
    tree[row, _SQUARES] = squares - deviations * deviations / count
    if not len(times):
        return
    first_time = latest_time = times[start]
    time_deviations = time_squares = products = weight = weighted = 0.0
    for position in range(start, stop):
        if abs(values[position]) < MAX_MAGNITUDE:
            elapsed = times[position] - first_time
            time_deviations += elapsed
            time_squares += elapsed * elapsed
            products += elapsed * (values[position] - first)
            latest_time = times[position] if times[position] > latest_time else latest_time
    if decay:
        for position in range(start, stop):
            if abs(values[position]) < MAX_MAGNITUDE:
                factor = math.exp((times[position] - latest_time) * decay)
                weight += factor
                weighted += factor * values[position]
    tree[row, _FIRST_TIME] = first_time
    tree[row, _MEAN_TIME] = time_deviations / count
    tree[row, _TIME_SQUARES] = time_squares - time_deviations * time_deviations / count
    tree[row, _PRODUCTS] = products - time_deviations * deviations / count
    tree[row, _LATEST_TIME] = latest_time
    tree[row, _WEIGHT] = weight
    tree[row, _WEIGHTED] = weighted


@compile_function
def _append_summary(
    tree: Array, row: int | np.int64, later: int, has_times: bool, decay: float
) -> None:
    """Merge into `row` of `tree` the row `later`, whose events follow its own."""
    own_count, later_count = tree[row, _COUNT], tree[later, _COUNT]
    if not later_count:
        return
    if not own_count:
        for field in range(_FIELD_COUNT):
            tree[row, field] = tree[later, field]
        return
    share = later_count / (own_count + later_count)
    total = tree[row, _SUM] + tree[later, _SUM]
    added = total - tree[row, _SUM]
    error = (tree[row, _SUM] - (total - added)) + (tree[later, _SUM] - added)
    shift = (tree[later, _FIRST] - tree[row, _FIRST]) + (tree[later, _MEAN] - tree[row, _MEAN])
    tree[row, _COUNT] += later_count
    tree[row, _SUM] = total
    tree[row, _SUM_ERROR] += tree[later, _SUM_ERROR] + error
    if tree[later, _MIN] < tree[row, _MIN]:
        tree[row, _MIN] = tree[later, _MIN]
    if tree[later, _MAX] > tree[row, _MAX]:
        tree[row, _MAX] = tree[later, _MAX]
    tree[row, _LAST] = tree[later, _LAST]
    tree[row, _MEAN] += shift * share
    tree[row, _SQUARES] += tree[later, _SQUARES] + shift * shift * own_count * share
    if not has_times:
        return
    elapsed = tree[later, _FIRST_TIME] - tree[row, _FIRST_TIME]
    elapsed += tree[later, _MEAN_TIME] - tree[row, _MEAN_TIME]
    tree[row, _MEAN_TIME] += elapsed * share
    tree[row, _TIME_SQUARES] += tree[later, _TIME_SQUARES] + elapsed * elapsed * own_count * share
    tree[row, _PRODUCTS] += tree[later, _PRODUCTS] + elapsed * shift * own_count * share
    if decay:
        gap = tree[later, _LATEST_TIME] - tree[row, _LATEST_TIME]
        factor = math.exp(-abs(gap) * decay)
        own_factor, later_factor = (factor, 1.0) if gap > 0 else (1.0, factor)
        if gap > 0:
            tree[row, _LATEST_TIME] = tree[later, _LATEST_TIME]
        tree[row, _WEIGHT] = tree[row, _WEIGHT] * own_factor + tree[later, _WEIGHT] * later_factor
        tree[row, _WEIGHTED] = (
            tree[row, _WEIGHTED] * own_factor + tree[later, _WEIGHTED] * later_factor
        )


@compile_kernel
def summarize_windows(
    values: Array,
    times: Array,
    decay: float,
    statistic_codes: Array,
    starts: Array,
    lower: Array,
    upper: Array,
    update_starts: Array,
    update_stops: Array,
    update_positions: Array,
    update_values: Array,
) -> Array:
    """Return statistics of `values`, indexed by statistic, window and query.

    Args:
        values: One for each event. NaN is skipped.
        times: One for each event, or none if no statistic needs them.
        decay: The rate of `decayed_mean`, per unit of `times`.
        statistic_codes: Indices into `SUMMARY_STATISTICS`.
        starts: As in `EventWindows`.
        lower: As in `EventWindows`.
        upper: As in `EventWindows`.
        update_starts: For each query, the first update that precedes it. Empty without updates.
        update_stops: For each query, the end of the updates that precede it.
        update_positions: The event whose value each update replaces.
        update_values: The new value of each update.
    """
    results = np.empty((len(statistic_codes), len(lower), len(starts)))
    has_times = len(times) > 0
    has_updates = len(update_starts) > 0
    current = np.empty(len(values) if has_updates else 0)
    for position in range(len(current)):
        current[position] = values[position]
    source = current if has_updates else values
    longest = 0
    for query in range(len(starts)):
        longest = max(longest, upper[query] - starts[query])
    # The node of `size` leaves from `leaf` on has the number 2 * leaf + size - 1.
    node_count = 2 * (longest // _LEAF_SIZE)
    tree = np.empty((_FIRST_NODE_ROW + node_count, _FIELD_COUNT))
    # For each node, the group for which it is valid: the position of its first event, plus 1.
    valid_groups = np.zeros(node_count, np.int64)
    for query in range(len(starts)):
        start = starts[query]
        group = start + 1
        is_unchanged = query > 0 and start == starts[query - 1] and upper[query] == upper[query - 1]
        if has_updates:
            for update in range(update_starts[query], update_stops[query]):
                is_unchanged = False
                current[update_positions[update]] = update_values[update]
                leaf = (update_positions[update] - start) // _LEAF_SIZE
                size = 1
                node = 2 * leaf
                while node < node_count and valid_groups[node] == group:
                    valid_groups[node] = 0
                    size *= 2
                    node = 2 * (leaf & -size) + size - 1
        has_tail = False  # the windows of a query end alike, and share their last leaf's summary
        for window in range(len(lower)):
            position, stop = lower[window, query], upper[query]
            if is_unchanged and position == lower[window, query - 1]:
                for index in range(len(statistic_codes)):
                    results[index, window, query] = results[index, window, query - 1]
                continue
            tree[_RESULT_ROW, _COUNT] = 0
            while position < stop:
                first_leaf, offset = divmod(position - start, _LEAF_SIZE)
                if offset or position + _LEAF_SIZE > stop:
                    part_stop = min(position - offset + _LEAF_SIZE, stop)
                    row = _HEAD_ROW if offset else _TAIL_ROW
                    if offset or not has_tail:
                        _summarize_events(tree, row, source, times, position, part_stop, decay)
                    has_tail |= not offset
                else:
                    size = 1
                    while not first_leaf & size and position + 2 * size * _LEAF_SIZE <= stop:
                        size *= 2
                    part_stop = position + size * _LEAF_SIZE
                    target = 2 * first_leaf + size - 1
                    leaf = first_leaf
                    while valid_groups[target] != group:  # a depth-first traversal
                        node = 2 * leaf + size - 1
                        row = _FIRST_NODE_ROW + node
                        half = size // 2
                        if size == 1:
                            low = start + leaf * _LEAF_SIZE
                            _summarize_events(
                                tree, row, source, times, low, low + _LEAF_SIZE, decay
                            )
                        elif valid_groups[node - half] != group:
                            size = half
                            continue
                        elif valid_groups[node + half] != group:
                            size = half
                            leaf += half
                            continue
                        else:
                            tree[row, _COUNT] = 0
                            _append_summary(tree, row, row - half, has_times, decay)
                            _append_summary(tree, row, row + half, has_times, decay)
                        valid_groups[node] = group
                        size *= 2
                        leaf &= -size
                    row = _FIRST_NODE_ROW + target
                # With a plain constant, Numba would compile the function a second time.
                _append_summary(tree, np.int64(_RESULT_ROW), row, has_times, decay)
                position = part_stop
            for index in range(len(statistic_codes)):
                results[index, window, query] = _compute_statistic(tree, statistic_codes[index])
    return results


@compile_function
def _compute_statistic(tree: Array, code: int) -> float:
    """Return the statistic `SUMMARY_STATISTICS[code]` of the result row of `tree`."""
    row = _RESULT_ROW
    count = tree[row, _COUNT]
    value = np.nan
    if code == 0:
        value = count
    elif not count:
        pass
    elif code == 1:
        value = tree[row, _SUM] + tree[row, _SUM_ERROR]
    elif code == 2:
        value = (tree[row, _SUM] + tree[row, _SUM_ERROR]) / count
    elif code == 3:
        value = tree[row, _MIN]
    elif code == 4:
        value = tree[row, _MAX]
    elif code == 5 and count > 1:
        value = math.sqrt(tree[row, _SQUARES] / (count - 1))
    elif code == 6:
        value = tree[row, _FIRST]
    elif code == 7:
        value = tree[row, _LAST]
    elif code == 8 and tree[row, _TIME_SQUARES] > 0:
        value = tree[row, _PRODUCTS] / tree[row, _TIME_SQUARES]
    elif code == 9:
        value = tree[row, _WEIGHTED] / tree[row, _WEIGHT]
    return value
