"""Computes labels from the events that follow each row's cutoff."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from foldloom.errors import SpecError, annotate_errors
from foldloom.spec.schema import LabelRule
from foldloom.tables.end_of_data import find_complete_until, find_end_of_data
from foldloom.tables.expressions import Aggregate, evaluate_expressions, extract_aggregates
from foldloom.tables.join_keys import factorize_rows
from foldloom.tables.main_table import MainTable
from foldloom.tables.partition_events import PartitionEvents
from foldloom.tables.partitions import Partition, map_partitions, split_into_partitions
from foldloom.tables.related_table import RelatedTable
from foldloom.tables.times import TimeArray, parse_time_setting
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import as_condition, as_numbers, is_number

_COUNT_STATISTICS = ("count", "distinct")
_FIRST_KNOWN = "first_known"
_LAST_KNOWN = "last_known"


class ComputedLabels(NamedTuple):
    """Holds the result of `EventLabeler.compute_labels`, with one element for each main row."""

    values: Array  # NaN where the label is censored or undefined
    is_censored: Array  # whether the horizon passes the end of the table's records
    has_prior_events: Array  # whether the row's entity has an event before its cutoff
    # When the label's last event became known; -inf if the label has no event.
    last_event_known_at: Array
    is_integer: bool  # whether the rule gives booleans or integers

    @property
    def is_undefined(self) -> Array:
        """Return which labels are complete but have no value, such as the mean of no events."""
        return np.asarray(np.isnan(self.values) & ~self.is_censored)


class EventLabeler:
    """Applies the label `rule` to the events of `table` within `horizon` after each cutoff.

    A label is complete once `table` has all the events of its horizon. With a `tolerance`, it is
    complete unless more than that fraction of the horizon follows the table's last event.
    """

    def __init__(
        self, rule: LabelRule, table: RelatedTable, horizon: str, *, tolerance: float = 0.0
    ) -> None:
        if not table.has_time:
            raise SpecError(
                f'table "{table.name}" needs a "time" to compute labels.', ("label", "table")
            )
        self.rule = rule
        self.event_table = table
        self.horizon = horizon
        self.tolerance = 0.0 if rule.complete_until else tolerance

    @cached_property
    def complete_until(self) -> float:
        """Return the time before which the table has all its events."""
        table = self.event_table
        if self.rule.complete_until is not None:
            with annotate_errors(spec_path=("label", "complete_until")):
                end = parse_time_setting(
                    self.rule.complete_until,
                    "complete_until",
                    table.read_time_range(),
                    table.dialect,
                    table.name,
                )
        elif self.tolerance:
            end = find_end_of_data(table, self.horizon)
            if end.to_wall_clock()[0] % end.unit == 0:  # a date stands for its whole day
                end = end.from_wall_clock(end.to_wall_clock() + end.unit)
        else:
            end = find_complete_until(table, self.horizon)
        return float(np.nan_to_num(end.values[0], nan=-np.inf, neginf=-np.inf))

    def find_censored(self, cutoffs: TimeArray) -> Array:
        """Return whether the horizon after each of `cutoffs` passes `complete_until`."""
        with annotate_errors(spec_path=("horizon",)):
            horizon_ends = cutoffs.shift_by(self.horizon).values
        tolerances = self.tolerance * (horizon_ends - cutoffs.values)
        return np.asarray(horizon_ends - tolerances > self.complete_until)

    def compute_labels(self, main: MainTable) -> ComputedLabels:
        """Return the label of each row of `main`, from the events within its horizon."""
        cutoffs = self._get_cutoffs(main)
        is_censored = self.find_censored(cutoffs)
        labels, totals = self._apply_rule(main, cutoffs, cutoffs.shift_by(self.horizon), False)
        return ComputedLabels(
            values=np.where(is_censored, np.nan, as_numbers(labels, "the label")),
            is_censored=is_censored,
            has_prior_events=totals[_FIRST_KNOWN] < cutoffs.values,
            last_event_known_at=np.fmax(totals[_LAST_KNOWN], -np.inf),
            is_integer=not pa.types.is_floating(labels.type),
        )

    def compute_previous_labels(self, main: MainTable) -> Array:
        """Return the label of each row of `main` over the horizon that ends at its cutoff.

        Only the events of the row's entity that are known before its cutoff are used. An undefined
        label is NaN.
        """
        cutoffs = self._get_cutoffs(main)
        labels, _ = self._apply_rule(main, cutoffs.shift_by(self.horizon, -1), cutoffs, True)
        return as_numbers(labels, "the label")

    def _get_cutoffs(self, main: MainTable) -> TimeArray:
        assert main.cutoffs is not None
        self.event_table.validate_time_kind(main.cutoffs, "the cutoff")
        return main.cutoffs

    def _apply_rule(
        self, main: MainTable, starts: TimeArray, ends: TimeArray, requires_known: bool
    ) -> tuple[pa.ChunkedArray, dict[str, Array]]:
        """Return the label of each row of `main`, and the totals of `_aggregate_partition`.

        The label has the events from `starts` up to `ends`; with `requires_known`, only those that
        are known before `ends`.
        """
        table = self.event_table
        keys = main.evaluate(list(table.layout.link.values()))
        partitions = split_into_partitions(table, keys, ends, window_starts=starts.values)
        with annotate_errors(spec_path=("label",)):
            expression, aggregates = parse_label_rule(self.rule)
            totals = {
                name: np.empty(len(main)) for name in (*aggregates, _FIRST_KNOWN, _LAST_KNOWN)
            }
            aggregate = partial(_aggregate_partition, aggregates, self.rule.where, requires_known)
            results = map_partitions(aggregate, partitions, 1)
            for partition, result in zip(partitions, results, strict=True):
                for name, values in result.items():
                    totals[name][partition.row_indices] = values[partition.row_queries]
            columns = {
                name: pa.array(totals[name], from_pandas=True).cast(
                    pa.int64() if item.statistic in _COUNT_STATISTICS else pa.float64()
                )
                for name, item in aggregates.items()
            }
            [labels] = evaluate_expressions(
                pa.table(columns), [expression], table.name, table.dialect
            )
            if not (is_number(labels.type) or pa.types.is_boolean(labels.type)):
                raise SpecError(
                    f'the label "{self.rule.expression}" must give a number or a boolean, but '
                    f"gives {labels.type}."
                )
        return labels, totals


def parse_label_rule(rule: LabelRule) -> tuple[str, Mapping[str, Aggregate]]:
    """Return the label of `rule` as an expression of named aggregates, and those by name."""
    if rule.expression is not None:
        return extract_aggregates(rule.expression)
    if rule.stat in ("any", "none"):
        return extract_aggregates("count() > 0" if rule.stat == "any" else "count() = 0")
    return "total", {"total": Aggregate(rule.stat, rule.value)}


def _aggregate_partition(
    aggregates: Mapping[str, Aggregate],
    where: str | None,
    requires_known: bool,
    partition: Partition,
) -> dict[str, Array]:
    """Return each of `aggregates` for each query of `partition`, whose cutoffs end the windows.

    Two more results are when the entity's first event, and the window's last, became known.
    """
    events = PartitionEvents(partition)
    has_events = np.diff(events.offsets) > 0
    first_known = np.full(len(has_events), np.inf)
    first_known[has_events] = np.fmin.reduceat(events.known_times, events.offsets[:-1][has_events])
    results = {_FIRST_KNOWN: first_known[partition.entities]}
    if requires_known:
        events = events.select(where)
        windows = events.locate_windows([partition.window_starts])
    else:
        is_counted = ~np.isnan(events.times.values)
        if where:
            is_counted &= as_condition(events.evaluate([where])[0], where)
        events = events.filter(is_counted)
        windows = events.locate_windows([partition.window_starts], events.times.values)
    [results[_LAST_KNOWN]] = windows.aggregate(events.known_times, ["max"])["max"]
    for name, aggregate in aggregates.items():
        values = _read_input(events, aggregate)
        if aggregate.statistic == "distinct":
            [totals] = windows.count_distinct(np.nan_to_num(values, nan=-1))
        else:
            [totals] = windows.aggregate(values, [aggregate.statistic])[aggregate.statistic]
        results[name] = np.nan_to_num(totals) if aggregate.statistic == "sum" else totals
    return results


def _read_input(events: PartitionEvents, aggregate: Aggregate) -> Array:
    """Return the value of each of `events` for `aggregate`, with NaN for those that it skips."""
    if aggregate.argument is None:
        values = np.zeros(events.offsets[-1])
    elif aggregate.statistic in _COUNT_STATISTICS:
        codes = factorize_rows(events.evaluate([aggregate.argument]))
        values = np.where(codes < 0, np.nan, codes)
    else:
        values = as_numbers(events.evaluate([aggregate.argument])[0], aggregate.argument)
    if aggregate.condition is None:
        return values
    is_selected = as_condition(events.evaluate([aggregate.condition])[0], aggregate.condition)
    return np.where(is_selected, values, np.nan)
