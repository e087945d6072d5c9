"""Kernels that locate each query's window among the sorted events.

`EventWindows` describes the arrays that they share.
"""

import numpy as np

from foldloom.tables.windows.compilation import compile_kernel
from foldloom.utils.arrays import Array


@compile_kernel
def search_ranges(values: Array, starts: Array, stops: Array, targets: Array) -> Array:
    """Return, for each of `targets`, the first index in its sorted range with no smaller value.

    A NaN among `values` counts as smaller than every target.
    """
    indices = np.empty(len(targets), np.int64)
    for query in range(len(targets)):
        low, high = starts[query], stops[query]
        previous = query - 1
        if query and low == starts[previous] and targets[query] >= targets[previous]:
            # An exponential search from the previous result, which is usually close.
            low = indices[previous] if indices[previous] < high else high
            step = 1
            while low + step <= high and not values[low + step - 1] >= targets[query]:
                low += step
                step *= 2
            high = low + step - 1 if low + step <= high else high
        while low < high:
            middle = (low + high) >> 1
            if values[middle] >= targets[query]:
                high = middle
            else:
                low = middle + 1
        indices[query] = low
    return indices


@compile_kernel
def split_groups(offsets: Array, codes: Array, code_count: int) -> tuple[Array, Array, Array]:
    """Divide each group by its `codes` from 0 up to `code_count`, with a stable counting sort.

    Return the sorted events' positions, the new groups' offsets in them, and their original groups.
    """
    positions = np.empty(len(codes), np.int64)
    new_offsets = np.empty(len(codes) + 1, np.int64)
    original_groups = np.empty(len(codes), np.int64)
    cursors = np.zeros(code_count, np.int64)  # each code's count, and then its next output index
    group_codes = np.empty(code_count, np.int64)
    new_group = new_offsets[0] = 0
    for group in range(len(offsets) - 1):
        distinct_count = 0
        for position in range(offsets[group], offsets[group + 1]):
            code = codes[position]
            if code >= 0:
                if not cursors[code]:
                    group_codes[distinct_count] = code
                    distinct_count += 1
                cursors[code] += 1
        for index in range(distinct_count):
            code = group_codes[index]
            new_offsets[new_group + 1] = new_offsets[new_group] + cursors[code]
            cursors[code] = new_offsets[new_group]
            original_groups[new_group] = group
            new_group += 1
        for position in range(offsets[group], offsets[group + 1]):
            code = codes[position]
            if code >= 0:
                positions[cursors[code]] = position
                cursors[code] += 1
        for index in range(distinct_count):
            cursors[group_codes[index]] = 0
    new_offsets = new_offsets[: new_group + 1]
    return positions[: new_offsets[-1]], new_offsets, original_groups[:new_group]


@compile_kernel
def find_latest_rows(starts: Array, arrivals: Array, arrived: Array, row_limit: int) -> Array:
    """Return, for each query, the position from which at most `row_limit` events are known."""
    lower = np.empty(len(starts), np.int64)
    is_known = np.zeros(len(arrivals), np.bool_)
    group_start = -1
    position = next_arrival = known_count = 0
    for query in range(len(starts)):
        if starts[query] != group_start:
            group_start = position = next_arrival = starts[query]
            known_count = 0
        while next_arrival < arrived[query]:
            is_known[arrivals[next_arrival]] = True
            known_count += arrivals[next_arrival] >= position
            next_arrival += 1
        while known_count > row_limit:
            known_count -= is_known[position]
            position += 1
        lower[query] = position
    return lower


@compile_kernel
def log_window_changes(
    starts: Array, lower: Array, arrivals: Array, arrived: Array, capacity: int
) -> tuple[Array, Array, Array]:
    """Return the fields of the `ChangeLog` of one window, with positions as its items.

    If there are more than `capacity` changes, only the offsets are valid.
    """
    offsets = np.zeros(len(starts) + 1, np.int64)
    positions = np.empty(capacity, np.int32)
    signs = np.empty(capacity, np.int8)
    is_known = np.zeros(len(arrivals), np.bool_)
    group_start = -1
    low = high = next_arrival = change_count = 0
    for query in range(len(starts)):
        new_low = lower[query]
        # Removes the events that expired, which at a new group are all, or adds those that return:
        # a window of months opens earlier on the morning of the 31st than on the night of the 30th.
        sign = -1 if new_low > low else 1
        for position in range(min(low, new_low), min(max(low, new_low), high)):
            if is_known[position]:
                if change_count < capacity:
                    positions[change_count] = position
                    signs[change_count] = sign
                change_count += 1
        low = new_low
        if starts[query] != group_start:
            group_start = next_arrival = starts[query]
        while next_arrival < arrived[query]:
            position = arrivals[next_arrival]
            is_known[position] = True
            high = max(high, position + 1)
            if position >= low:
                if change_count < capacity:
                    positions[change_count] = position
                    signs[change_count] = 1
                change_count += 1
            next_arrival += 1
        offsets[query + 1] = change_count
    return offsets, positions, signs


@compile_kernel
def log_gap_changes(
    days: Array, starts: Array, arrivals: Array, arrived: Array, capacity: int
) -> tuple[Array, Array, Array]:
    """Return the fields of a `ChangeLog` of the positive gaps between consecutive known `days`.

    If there are more than `capacity` changes, only the offsets are valid.
    """
    offsets = np.zeros(len(starts) + 1, np.int64)
    gaps = np.empty(capacity)
    signs = np.empty(capacity, np.int8)
    previous = np.empty(len(days), np.int32)
    following = np.empty(len(days), np.int32)
    current_gaps = np.zeros(len(days))  # from each known event back to the previous known one
    group_start = -1
    high = next_arrival = change_count = 0
    for query in range(len(starts)):
        if starts[query] != group_start:
            for position in range(max(group_start, 0), high):
                if current_gaps[position] > 0:
                    if change_count < capacity:
                        gaps[change_count] = current_gaps[position]
                        signs[change_count] = -1
                    change_count += 1
            group_start = high = next_arrival = starts[query]
            last_query = query
            while last_query + 1 < len(starts) and starts[last_query + 1] == group_start:
                last_query += 1
            for index in range(group_start, arrived[last_query]):
                high = max(high, arrivals[index] + 1)
                current_gaps[arrivals[index]] = -1  # marks the events that will arrive
            linked = -1
            for position in range(group_start, high):
                if current_gaps[position] < 0:
                    current_gaps[position] = 0
                    previous[position] = linked
                    following[position] = -1
                    if linked >= 0:
                        following[linked] = position
                    linked = position
            # Unlinked in reverse order, each event keeps the neighbours that it has on arrival.
            for index in range(arrived[last_query] - 1, group_start - 1, -1):
                before, after = previous[arrivals[index]], following[arrivals[index]]
                if before >= 0:
                    following[before] = after
                if after >= 0:
                    previous[after] = before
        while next_arrival < arrived[query]:
            position = arrivals[next_arrival]
            for earlier, later in (
                (np.int64(previous[position]), position),
                (position, np.int64(following[position])),
            ):
                if earlier < 0 or later < 0:
                    continue
                new_gap = days[later] - days[earlier]
                for gap, sign in ((current_gaps[later], -1), (new_gap, 1)):
                    if gap > 0:
                        if change_count < capacity:
                            gaps[change_count] = gap
                            signs[change_count] = sign
                        change_count += 1
                current_gaps[later] = new_gap
            next_arrival += 1
        offsets[query + 1] = change_count
    return offsets, gaps, signs
