"""Find the time of a batch's data, and fail if one of its tables is stale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from foldloom.errors import DataError, annotate_errors
from foldloom.spec.schema import Spec
from foldloom.spec.scoring import NEVER_STALE
from foldloom.tables.times import TimeArray, TimeKind
from foldloom.versions.batch_history import BatchRecord, TableState
from foldloom.versions.deliveries import extend_limit_to_deliveries
from foldloom.versions.table_activity import TableActivity

TableEnds = Mapping[str, float]


@dataclass(frozen=True)
class StaleTable:
    """Describe a stale table. The fields are those of the event's payload."""

    table: str
    last_time: str
    limit: str
    reason: str


class StaleDataError(DataError):
    """Report that `tables` have no recent records for a batch at `cutoff`."""

    tables: list[StaleTable]
    cutoff: str


@dataclass(frozen=True)
class TrainingTimes:
    """Hold what the model registry knows about the times of training."""

    last_cutoff: float | None  # of the scoring version's training rows
    table_ends: TableEnds  # in its training; empty for a version of foldloom 0.3.0
    earlier_table_ends: Sequence[TableEnds] = ()  # of all versions, oldest first


class StalenessCheck:
    """Judge the `activities` of a batch's tables at the wall-clock time `now`.

    `records` is the batch history, and `spec` has the population, the label and the limits.
    """

    def __init__(
        self,
        spec: Spec,
        activities: Mapping[str, TableActivity],
        training: TrainingTimes,
        records: Sequence[BatchRecord],
        now: datetime,
    ) -> None:
        self._spec = spec
        self._activities = activities
        self._training = training
        self._records = sorted(records, key=lambda record: record.scored_at)
        self._now = now
        self._live_names = [name for name in activities if not self._has_ended(name)]
        future_dated_names = self._find_future_dated_tables()
        self._feed_names = [name for name in self._live_names if name not in future_dated_names]

    def find_clock_table(self) -> str | None:
        """Return the name of the table whose end is the default cutoff, if there is one.

        It is the population's table, or else the largest that is neither finished nor future-dated.
        """
        if self._spec.population:
            name = self._spec.population.table
            return name if name in self._activities else None
        checked_names = [name for name in self._feed_names if self._get_limit(name)]
        return self._find_largest_table(checked_names or self._feed_names or self._live_names)

    def get_table_states(self) -> dict[str, TableState]:
        """Return the state of each table, for the batch's record."""
        return {
            name: TableState(
                last_time=self._format_last_time(name),
                end=self._get_end(name),
                unchanged_since=self._find_unchanged_since(name),
                is_live=name in self._live_names,
            )
            for name in self._activities
        }

    def check_cutoff(self, cutoff: TimeArray, cutoff_text: str) -> None:
        """Raise `StaleDataError` if `cutoff`, shown as `cutoff_text`, is long after a table."""
        reason = f"the cutoff is {cutoff_text}"
        self._raise_if_stale(self._find_overdue_tables(cutoff.values[0], reason), cutoff_text)

    def check_default_cutoff(self, cutoff_text: str) -> None:
        """Raise `StaleDataError` if a table stalled while others went on, or if all stalled.

        `cutoff_text` is the cutoff that was derived from the end of the data.
        """
        self._raise_if_stale(self._find_stalled_tables(), cutoff_text)
        self.check_progress(cutoff_text)

    def check_progress(self, cutoff_text: str) -> None:
        """Raise `StaleDataError` if `cutoff_text` was scored before, too long ago for a table."""
        if any(record.cutoff == cutoff_text for record in self._records):
            self._raise_if_stale(self._find_unchanged_tables(), cutoff_text)

    def is_export_at(self, cutoff: float) -> bool:
        """Return whether the data is still that of training, with some tables cut at `cutoff`.

        Other tables go on to cover the labels' period. They do not show that the former stalled.
        """
        names = [stale.table for stale in self._find_stalled_tables()]
        ends = self._training.table_ends or next(iter(self._list_batch_ends()), {})
        return (
            bool(names)
            and all(self._get_end(name) <= self._compute_deadline(name, cutoff) for name in names)
            and all(self._get_end(name) == ends[name] for name in self._feed_names if name in ends)
        )

    def _find_stalled_tables(self) -> list[StaleTable]:
        """Return the tables that ended long before another one."""
        clock_name = self.find_clock_table()
        if clock_name is None:
            return []
        # One regular gap is subtracted, because a sparse table's last record may be scheduled.
        reached_times = {
            name: self._get_end(name) - self._activities[name].regular_gap
            for name in self._feed_names
            if self._activities[name].limit
        }
        reached_times[clock_name] = self._get_end(clock_name)
        latest_name = max(reached_times, key=reached_times.__getitem__)
        reason = f'"{latest_name}" continues until {self._format_last_time(latest_name)}'
        return self._find_overdue_tables(reached_times[latest_name], reason)

    def _find_overdue_tables(self, time: float, reason: str) -> list[StaleTable]:
        """Return the tables that are stale at `time`, on the time axis of the data."""
        stale_tables = []
        for name in self._live_names:
            limit = self._get_limit(name)
            deadline = self._compute_deadline(name, self._get_end(name))
            if limit and time > deadline + self._get_lag_in_training(name):
                stale_tables.append(StaleTable(name, self._format_last_time(name), limit, reason))
        return stale_tables

    def _find_unchanged_tables(self) -> list[StaleTable]:
        """Return the tables whose ends have not moved within their limits, by the wall clock."""
        stale_tables = []
        for name in self._feed_names:
            limit = self._get_limit(name)
            if limit is None or self._activities[name].end.kind == TimeKind.NUMERIC:
                continue
            if self._spec.scoring.get_staleness_limit(name) is None:
                limit = self._extend_to_next_delivery(name, limit)
            since = self._find_unchanged_since(name)
            start = TimeArray(np.array([since.timestamp() * 1e6]), TimeKind.AWARE)
            if self._now.timestamp() * 1e6 > start.shift_by(limit).values[0]:
                reason = f"it has not advanced since the scoring run of {since:%Y-%m-%d %H:%M} UTC"
                stale_tables.append(StaleTable(name, self._format_last_time(name), limit, reason))
        return stale_tables

    def _extend_to_next_delivery(self, name: str, limit: str) -> str:
        """Return `limit`, or a longer one if the table `name` can be between two deliveries."""
        last_run = max(
            (record.scored_at for record in self._records if name in record.tables),
            default=self._now,
        )
        return extend_limit_to_deliveries(
            limit,
            [ends[name] for ends in self._list_batch_ends() if name in ends],
            self._now - last_run,
            self._spec.population.every if self._spec.population else None,
        )

    def _raise_if_stale(self, stale_tables: list[StaleTable], cutoff_text: str) -> None:
        if not stale_tables:
            return
        sentences = [
            f'table "{stale.table}" is stale: its last time is {stale.last_time}, but '
            f"{stale.reason} (the limit is {stale.limit})."
            for stale in stale_tables
        ]
        error = StaleDataError(
            " ".join([sentences[0], *("T" + sentence[1:] for sentence in sentences[1:])])
            + " Update the data, pass a --cutoff that it covers, or set scoring.stale_after."
        )
        error.tables = stale_tables
        error.cutoff = cutoff_text
        raise error

    def _get_limit(self, name: str) -> str | None:
        """Return the duration after which the table `name` is stale, or None if it never is."""
        activity = self._activities[name]
        limit = self._spec.scoring.get_staleness_limit(name) or activity.limit
        return None if limit == NEVER_STALE or activity.has_future_rows else limit

    def _compute_deadline(self, name: str, end: float) -> float:
        """Return the time after which the table `name` is stale if its records stop at `end`."""
        activity = self._activities[name]
        deadline = activity.end.with_values(np.array([end]))
        for delay in activity.delays:
            deadline = deadline.shift_by(delay)
        with annotate_errors(f'scoring.stale_after of "{name}": '):
            return float(deadline.shift_by(self._get_limit(name) or activity.limit).values[0])

    def _get_lag_in_training(self, name: str) -> float:
        """Return how long before the last training cutoff `name` ended, if it was stale then.

        The model was trained with that lag. A limit for this table in the spec overrides it.
        """
        limits = self._spec.scoring.stale_after
        last_cutoff = self._training.last_cutoff
        if last_cutoff is None or (isinstance(limits, dict) and name in limits):
            return 0.0
        end = self._training.table_ends.get(name, self._get_end(name))
        if last_cutoff <= self._compute_deadline(name, end):
            return 0.0
        # Retraining during a stall does not excuse a table that was scored while it was live.
        states = [record.tables[name] for record in self._records if name in record.tables]
        if any(state.is_live and state.end == end for state in states):
            return 0.0
        return last_cutoff - end

    def _has_ended(self, name: str) -> bool:
        """Return whether the table `name` ended long before training, and has not moved since."""
        end = self._get_end(name)
        is_unmoved = self._training.table_ends.get(name, end) == end
        return is_unmoved and self._get_lag_in_training(name) > 0

    def _find_future_dated_tables(self) -> set[str]:
        """Return the tables that were ahead of the main event table when first seen with it."""
        names = {name for name, activity in self._activities.items() if activity.has_future_rows}
        observations = [
            *self._training.earlier_table_ends,
            *self._list_batch_ends(),
            {name: self._get_end(name) for name in self._activities},
        ]
        rule = self._spec.population or self._spec.label
        reference = rule.table if rule else None
        if not any(reference in ends for ends in observations):
            reference = self._find_largest_table([n for n in self._live_names if n not in names])
        if reference is None:
            return names
        for name in self._live_names:
            leads = [e[name] - e[reference] for e in observations if {name, reference} <= e.keys()]
            if leads and leads[0] > self._get_lead_tolerance(reference, name):
                names.add(name)
        return names

    def _get_lead_tolerance(self, reference: str, name: str) -> float:
        """Return how far after `reference` the table `name` can end without being future-dated."""
        activity = self._activities.get(reference, self._activities[name])
        return max(activity.regular_gap, activity.end.unit)

    def _list_batch_ends(self) -> list[TableEnds]:
        """Return the tables' ends at each batch, in the order of scoring."""
        return [
            {name: state.end for name, state in record.tables.items()} for record in self._records
        ]

    def _find_largest_table(self, names: Sequence[str]) -> str | None:
        return max(names, key=lambda name: self._activities[name].row_count, default=None)

    def _find_unchanged_since(self, name: str) -> datetime:
        states = [record.tables[name] for record in self._records if name in record.tables]
        times = [state.unchanged_since for state in states if state.end == self._get_end(name)]
        return min(times, default=self._now)

    def _get_end(self, name: str) -> float:
        return float(self._activities[name].end.values[0])

    def _format_last_time(self, name: str) -> str:
        last_time = self._activities[name].last_time
        return last_time.format_value(last_time.values[0])
