"""Chooses default folds whose validation rows are as new to a model as the test rows are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.dataset.splits.splitters import split_into_periods
from foldloom.dataset.splits.strategy import FoldStrategy, Grouping, merge_groups, to_sortable_times
from foldloom.readers.column_names import has_id_name, match_column, split_name_words
from foldloom.spec.schema import Spec
from foldloom.tables.column_roles import infer_column_role
from foldloom.tables.join_keys import factorize_join_keys, factorize_rows
from foldloom.tables.main_table import MainTable
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import (
    ArrowColumn,
    as_text,
    decode_dictionary,
    is_number,
    is_temporal,
    is_text,
)

_TIME_WORDS = frozenset(
    {"t", "ts", "dt", "time", "timestamp", "epoch", "date", "day", "week", "month", "quarter"}
    | {"year", "season", "period", "step"}
)
_MIN_TEST_ROWS_FOR_UNNAMED_TIME = 10
_MIN_FORWARD_ROWS = 20
_FORWARD_PERIOD_COUNT = 6
_MIN_ENTITY_COUNT = 10  # without a test table, fewer values are categories rather than entities
_MAX_CATEGORY_COUNT = 50
_MAX_GROUP_SHARE = 0.7
_MAX_COPIES_PER_ROW = 20
_MIN_GROUPS_WITHOUT_REFIT = 5
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SIGNIFICANCE_LEVEL = 1e-5  # each of hundreds of columns is tested


@dataclass(frozen=True)
class _Candidate:
    """Names columns whose values may identify entities that the test rows do not share."""

    columns: tuple[str, ...]
    description: str
    is_presumed_new: bool = False  # unless the test rows show otherwise
    is_identifier: bool = False


def choose_fold_strategy(spec: Spec, train: MainTable, test: MainTable | None) -> FoldStrategy:
    """Return the default folds for `train`, given the `test` rows if the spec has any."""
    test = test if test is not None and len(test) else None
    times = train.cutoffs.values if train.cutoffs else None
    time_column = None
    reasons = []
    if times is not None and np.ptp(times) > 0:
        reasons.append("go forward in time, because the training rows have several cutoffs")
    elif test and not spec.shift and (time_column := _find_time_column(train, test)):
        times = to_sortable_times(train.table[time_column])
        reasons.append(f'go forward along "{time_column}", because the test rows are later')
    else:
        times = None
    groupings: list[Grouping] = []
    groups = np.arange(len(train))
    if spec.folds.column:
        reasons.append(f"keep rows with the same {_quote_columns(spec.folds.column)} together")
    else:
        for candidate in _list_candidates(spec, train, test):
            accepted = _evaluate_candidate(candidate, train, test, groups, times)
            if accepted is not None:
                grouping, groups = accepted
                groupings.append(grouping)
                reasons.append(_explain_grouping(candidate, grouping, test is not None))
        if times is None and not groupings and _has_unshared_shifts(spec, train, test):
            groupings.append(Grouping(columns=train.key))
            reasons.append("keep each row and its shifted rows together, as new rows have none")
    if not reasons:
        evidence = "the test rows have no later period and few new entities"
        if test is None:
            evidence = "no repeating entity and no duplicates were found"
        reasons.append(f"are stratified, because {evidence}")
    return FoldStrategy(
        time_column=time_column,
        groupings=tuple(groupings),
        needs_refit=time_column is not None or groups.max() + 1 < _MIN_GROUPS_WITHOUT_REFIT,
        reason=f"Folds {', and '.join(reasons)}.",
    )


def _find_time_column(train: MainTable, test: MainTable) -> str | None:
    """Return the column in which the test rows follow the training rows, preferring dates."""
    ranks = {}
    for name in _get_shared_columns(train, test):
        train_values = decode_dictionary(train.table[name])
        test_values = decode_dictionary(test.table[name])
        if not _may_be_time(name, train_values, len(test)):
            continue
        if is_text(train_values.type):
            all_times = to_sortable_times(
                pa.chunked_array([*train_values.chunks, *as_text(test_values).chunks])
            )
            train_times = all_times[: len(train_values)]
            test_times = all_times[len(train_values) :]
        elif is_text(test_values.type):
            continue
        else:
            train_times = to_sortable_times(train_values)
            test_times = to_sortable_times(test_values)
        train_times = train_times[np.isfinite(train_times)]
        test_times = test_times[np.isfinite(test_times)]
        if (
            len(train_times) >= len(train) / 2
            and len(test_times)
            and _is_later(test_times, train_times)
        ):
            ranks[name] = (
                is_temporal(train_values.type),
                _has_time_name(name),
                len(np.unique(train_times)),
            )
    return max(ranks, key=ranks.__getitem__, default=None)


def _may_be_time(name: str, values: pa.ChunkedArray, test_row_count: int) -> bool:
    if is_temporal(values.type):
        return True
    if is_text(values.type):
        starts_with_year = pc.match_substring_regex(values, r"^(19|20)\d\d\D")
        return bool(pc.all(starts_with_year).as_py())
    if not is_number(values.type):
        return False
    # A row number or an id that continues to increase in the test table is not a time.
    return _has_time_name(name) or (
        test_row_count >= _MIN_TEST_ROWS_FOR_UNNAMED_TIME
        and infer_column_role(name, values) == "measure"
    )


def _has_time_name(name: str) -> bool:
    return not _TIME_WORDS.isdisjoint(split_name_words(name))


def _is_later(test_times: Array, train_times: Array) -> bool:
    """Return whether the test period follows a training period that can itself be divided."""
    end = np.quantile(train_times, 0.98, method="higher")
    divisible_rows = min((train_times > train_times.min()).sum(), (train_times < end).sum())
    return bool(
        divisible_rows >= max(_MIN_FORWARD_ROWS, 0.1 * len(train_times))
        and (test_times >= end).mean() >= 0.75
        and (test_times > end).mean() >= 0.4
    )


def _list_candidates(spec: Spec, train: MainTable, test: MainTable | None) -> Iterator[_Candidate]:
    """Yield links, then duplicates, then single columns. Coarser ones come first in each."""
    shared = _get_shared_columns(train, test)
    links: dict[tuple[str, ...], str] = {}
    for name, table in spec.tables.items():
        columns = [match_column(column, shared) for column in table.link.values()]
        if columns and all(columns) and not table.parent:
            links.setdefault(tuple(sorted(filter(None, columns))), name)

    def count_values(columns: Sequence[str]) -> int:
        return int(factorize_rows(train.table.select(columns).columns).max()) + 1

    for link in sorted(links, key=count_values):
        description = f'rows with the same {_quote_columns(link)} (the link of "{links[link]}")'
        is_entity = count_values(link) >= _MIN_ENTITY_COUNT
        yield _Candidate(link, description, is_presumed_new=is_entity, is_identifier=True)
    value_counts = {name: count_values([name]) for name in shared}
    content_columns = tuple(
        name
        for name in shared
        if name not in train.reserved_columns
        and (name,) not in links
        and (
            value_counts[name] < len(train) or infer_column_role(name, train.table[name]) != "label"
        )
    )
    may_repeat = content_columns and all(
        value_counts[name] < len(train) for name in content_columns
    )
    if may_repeat and _has_duplicates(train.table.select(content_columns)):
        yield _Candidate(content_columns, "duplicated rows", is_presumed_new=True)
    if not test:
        return
    for name in sorted(shared, key=value_counts.__getitem__):
        if (name,) not in links and 1 < value_counts[name] < len(train):
            is_identifier = name in train.key or has_id_name(name)
            yield _Candidate((name,), f'rows with the same "{name}"', is_identifier=is_identifier)


def _has_duplicates(table: pa.Table) -> bool:
    """Return whether rows repeat far more often than their columns' values make them by chance."""
    columns = [factorize_rows([column]) for column in table.columns]

    def count_copies(columns: list[Array]) -> int:
        hashes = np.zeros(len(table), np.uint64)
        for codes in columns:
            hashes = (hashes ^ hashes >> 32) * _HASH_MULTIPLIER + codes.astype(np.uint64)
        return len(table) - len(pc.unique(pa.array(hashes)))

    copy_count = count_copies(columns)
    if not copy_count or (len(table) - copy_count) * _MAX_COPIES_PER_ROW < len(table):
        return False
    random = np.random.default_rng(0)
    chance_copy_count = count_copies([random.permutation(codes) for codes in columns])
    return bool(
        copy_count > max(2 * chance_copy_count + 3 * chance_copy_count**0.5, 0.005 * len(table))
    )


def _evaluate_candidate(
    candidate: _Candidate,
    train: MainTable,
    test: MainTable | None,
    groups: Array,
    times: Array | None,
) -> tuple[Grouping, Array] | None:
    """Return a grouping, and `groups` merged with it, if validation would share too much."""
    is_forward = times is not None
    if is_forward and not (test and candidate.is_identifier):
        return None
    grouping = Grouping(columns=candidate.columns)
    columns = grouping.select_values(train)
    test_columns = (
        grouping.select_values(test) if test else [column.slice(0, 0) for column in columns]
    )
    test_codes, codes = factorize_join_keys(test_columns, columns)
    validation_share = _compute_validation_share(codes, groups, times)
    if is_forward:
        max_share = 0.5
    elif candidate.is_presumed_new:
        max_share = 0.0
    else:
        max_share = 0.2
    if validation_share <= max_share:
        return None
    if test:
        if not candidate.is_identifier and _is_source_indicator(codes, test_columns):
            return None
        is_present = np.logical_and.reduce(
            [column.is_valid().to_numpy() for column in test_columns]
        )
        seen_count = int((test_codes >= 0).sum())
        test_count = int(is_present.sum())
        ratio = seen_count / max(test_count, 1) / validation_share
        if not test_count or ratio > (0.25 if is_forward else 0.75):
            return None
        needs_evidence = is_forward or not candidate.is_presumed_new
        if needs_evidence and not _is_significantly_fewer(seen_count, test_count, validation_share):
            return None
        grouping = grouping.replace(partial=bool(ratio > 0.25))
    elif not candidate.is_presumed_new:
        return None
    merged = merge_groups(groups, codes, grouping.partial)
    if np.bincount(merged).max() > _MAX_GROUP_SHARE * len(merged):
        return None
    return grouping, merged


def _is_source_indicator(codes: Array, test_columns: Sequence[ArrowColumn]) -> bool:
    """Return whether a low-cardinality column is constant in the test rows, like a source flag."""
    return bool(codes.max() < _MAX_CATEGORY_COUNT and factorize_rows(test_columns).max() < 1)


def _compute_validation_share(codes: Array, groups: Array, times: Array | None) -> float:
    """Return the share of validation rows whose value their fold's training rows would have."""
    is_present = codes >= 0
    if times is not None:
        is_present &= np.isfinite(times)
    codes = codes[is_present]
    partitions = groups[is_present]
    if not len(codes):
        return 0.0
    if times is not None:
        for number, rows in enumerate(split_into_periods(times[is_present], _FORWARD_PERIOD_COUNT)):
            partitions[rows] = number
    first_partitions = np.full(codes.max() + 1, partitions.max())
    np.minimum.at(first_partitions, codes, partitions)
    is_seen = partitions > first_partitions[codes]
    if times is not None:
        return float(is_seen.sum() / ((partitions > 0).sum() + 1))
    return float((np.bincount(codes, is_seen) > 0)[codes].sum() / (len(codes) + 1))


def _is_significantly_fewer(seen_count: int, test_count: int, expected_share: float) -> bool:
    from scipy.special import bdtr

    return bool(bdtr(seen_count, test_count, expected_share) < _SIGNIFICANCE_LEVEL)


def _has_unshared_shifts(spec: Spec, train: MainTable, test: MainTable | None) -> bool:
    """Return whether training has shifted rows of its own entities, but none of the test's."""
    if spec.shift is None or (test and spec.shift.entities == "train+test"):
        return False
    entity_columns = [name for name in train.key if not match_column(spec.cutoff or "", [name])]
    if test is None or not entity_columns:
        return True
    test_codes = factorize_join_keys(test.evaluate(entity_columns), train.evaluate(entity_columns))[
        0
    ]
    return bool((test_codes >= 0).mean() < 0.5)


def _explain_grouping(candidate: _Candidate, grouping: Grouping, has_test: bool) -> str:
    if grouping.partial:
        return f"keep half of the {candidate.description} together, as many test rows are new"
    reason = "the test rows are new" if has_test else "new rows may not share them"
    return f"keep {candidate.description} together, because {reason}"


def _get_shared_columns(train: MainTable, test: MainTable | None) -> list[str]:
    names = train.table.column_names
    return [name for name in names if test is None or name in test.table.column_names]


def _quote_columns(columns: Sequence[str]) -> str:
    return " and ".join(f'"{column}"' for column in columns)
