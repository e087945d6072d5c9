"""Select the horizon and the calendar of cutoffs from the events' time span and frequency."""

import math
from dataclasses import dataclass

import numpy as np

from foldloom.dataset.event_labels import EventLabeler
from foldloom.dataset.population import build_population_rows, find_training_cutoffs
from foldloom.errors import DataError
from foldloom.spec.durations import TimeSpan
from foldloom.spec.schema import LabelRule, Population, RowSettings
from foldloom.tables.calendar import find_next_boundary
from foldloom.tables.end_of_data import find_end_of_data, find_start_of_data
from foldloom.tables.main_table import MainTable
from foldloom.tables.related_table import RelatedTable
from foldloom.tables.times import TimeArray, TimeKind
from foldloom.utils.arrays import Array

# In order of preference.
_HORIZONS = ("1 month", "2 weeks", "3 months", "1 week", "6 months", "1 day", "1 year")
_DAYS_PER_MONTH = 365.25 / 12
_PREFERRED_NUMERIC_PERIOD_COUNT = 12
_MIN_CUTOFF_COUNT = 3
_SUFFICIENT_CUTOFF_COUNT = 6
_SUFFICIENT_MINORITY_FRACTION = 0.1
_SUFFICIENT_MINORITY_ROW_COUNT = 2000
# Older cutoffs are used only until there are this many rows.
_SUFFICIENT_ROW_COUNT = 20_000
_MAX_CUTOFF_COUNTS = (24, 120)
_MIN_HORIZONS_PER_ACTIVITY_WINDOW = 3
_GAP_QUANTILE = 0.9
_MIN_LEADING_CUTOFF_SIZE = 0.05  # as a fraction of the median number of rows per cutoff


@dataclass(frozen=True)
class Calendar:
    """Hold a `population` and a `horizon`, with the training `rows` that they give."""

    population: Population
    horizon: str
    rows: MainTable
    cutoffs: TimeArray  # distinct and sorted
    active_fraction: float  # of the rows, those with an event within the horizon

    @property
    def cutoff_count(self) -> int:
        """The number of cutoffs that have rows with complete labels."""
        return len(self.cutoffs.values)

    @property
    def minority_fraction(self) -> float:
        """The fraction of the rows in the rarer of the classes "event" and "no event"."""
        return min(self.active_fraction, 1 - self.active_fraction)

    @property
    def is_sufficient(self) -> bool:
        """Whether there are enough cutoffs, and enough rows in the rarer class."""
        return self.cutoff_count >= _SUFFICIENT_CUTOFF_COUNT and (
            self.minority_fraction >= _SUFFICIENT_MINORITY_FRACTION
            or self.minority_fraction * len(self.rows) >= _SUFFICIENT_MINORITY_ROW_COUNT
        )


class CalendarSelector:
    """Evaluate calendars on the events of `table`, with the functions that a run uses.

    `settings` name the key and the cutoff. `gaps` are the days between an entity's active days.
    """

    def __init__(self, table: RelatedTable, settings: RowSettings, gaps: Array) -> None:
        self.table = table
        self.settings = settings
        self.long_gap = float(np.quantile(gaps, _GAP_QUANTILE))
        self.start = find_start_of_data(table)
        self.end = find_end_of_data(table)
        self.time_span = float(self.end.values[0] - self.start.values[0]) / self.start.unit

    def select(
        self,
        horizon: str | None,
        every: str | None,
        active_within: str | None,
        *,
        needs_both_classes: bool,
    ) -> Calendar:
        """Return the best calendar with the given `horizon`, `every` and `active_within`.

        Each of them that is None is inferred.
        """
        calendars = []
        for candidate in [horizon] if horizon else self._list_horizons():
            calendar = self._evaluate(candidate, every, active_within)
            if calendar is None:
                continue
            if calendar.is_sufficient:
                return calendar
            calendars.append(calendar)
        if not calendars:
            raise self._make_short_history_error(horizon, every)
        if not needs_both_classes:
            return max(calendars, key=_count_useful_cutoffs)
        best = max(calendars, key=lambda item: _count_useful_cutoffs(item) * item.minority_fraction)
        if not best.minority_fraction:
            raise DataError(
                f"{'every' if best.active_fraction else 'no'} active entity has an event in "
                f'"{self.table.name}" within {best.horizon} after each cutoff, so the label has '
                "one class. Give another --horizon, or --predict count."
            )
        return best

    def _list_horizons(self) -> list[str]:
        if self.start.kind != TimeKind.NUMERIC:
            return list(_HORIZONS)
        length = max(self.time_span / _PREFERRED_NUMERIC_PERIOD_COUNT, 1)
        lengths = (float(f"{max(length * factor, 1):.1g}") for factor in (1, 0.5, 2, 0.2, 0.05))
        return list(dict.fromkeys(str(TimeSpan(length, "")) for length in lengths))

    def _evaluate(
        self, horizon: str, every: str | None, active_within: str | None
    ) -> Calendar | None:
        """Return the calendar of these settings, or None if it has too few complete cutoffs."""
        self.start.measure_duration(horizon)  # raises if its unit does not suit the times
        every = every or _select_interval(horizon)
        active_within = active_within or self._select_activity_window(horizon)
        # The first cutoff has (nearly) a whole activity window before it, as later ones have.
        first = self.start.shift_by(active_within)
        first = first.with_values(first.values - 0.1 * _measure_days(every) * first.unit)
        first = find_next_boundary(first, every)
        labeler = EventLabeler(LabelRule(table=self.table.name), self.table, horizon)
        if labeler.find_censored(first)[0]:
            return None
        population = Population(
            table=self.table.name,
            every=every,
            start=first.format_value(first.values[0]),
            active_within=active_within,
        )
        rows = self._build_rows(population, find_training_cutoffs(population, self.table, labeler))
        assert rows.cutoffs is not None
        cutoffs = rows.cutoffs.with_values(np.unique(rows.cutoffs.values))
        if len(cutoffs.values) < _MIN_CUTOFF_COUNT:
            return None
        population = population.replace(start=cutoffs.format_value(cutoffs.values[0]))
        active_fraction = float(labeler.compute_labels(rows).values.mean())
        return Calendar(population, horizon, rows, cutoffs, active_fraction)

    def _build_rows(self, population: Population, cutoffs: TimeArray) -> MainTable:
        """Return the rows at the latest of `cutoffs`, without leading cutoffs that have few."""
        for max_count in _MAX_CUTOFF_COUNTS:
            latest = cutoffs.with_values(cutoffs.values[-max_count:])
            data = build_population_rows(population, self.table, self.settings, latest)
            if len(data) >= _SUFFICIENT_ROW_COUNT or len(cutoffs.values) <= max_count:
                break
        rows = MainTable.prepare("train", data, self.settings)
        assert rows.cutoffs is not None
        values, row_counts = np.unique(rows.cutoffs.values, return_counts=True)
        first_index = int(np.argmax(row_counts >= _MIN_LEADING_CUTOFF_SIZE * np.median(row_counts)))
        later_row_counts = np.cumsum(row_counts[::-1])[::-1]
        needed_index = int(np.count_nonzero(later_row_counts >= _SUFFICIENT_ROW_COUNT)) - 1
        first_index = max(first_index, min(needed_index, len(values) - _MAX_CUTOFF_COUNTS[0]))
        return rows.take(np.flatnonzero(rows.cutoffs.values >= values[first_index]))

    def _select_activity_window(self, horizon: str) -> str:
        """Return a multiple of `horizon` that covers most gaps, up to a third of the time span."""
        length = _measure_days(horizon)
        multiple = max(_MIN_HORIZONS_PER_ACTIVITY_WINDOW, math.ceil(self.long_gap / length))
        multiple = max(min(multiple, int(self.time_span / 3 / length)), 1)
        span = TimeSpan.parse(horizon)
        return str(TimeSpan(multiple * span.amount, span.unit))

    def _make_short_history_error(self, horizon: str | None, every: str | None) -> DataError:
        first, last = (time.format_value(time.values[0]) for time in (self.start, self.end))
        setting = f" with a horizon of {horizon}" if horizon else ""
        setting += f" and a cutoff every {every}" if every else ""
        return DataError(
            f'"{self.table.name}" has events from {first} to {last}, which{setting} gives fewer '
            f"than {_MIN_CUTOFF_COUNT} cutoffs with complete labels. Add earlier events, or give "
            "a shorter --horizon, --every or --active-within."
        )


def _count_useful_cutoffs(calendar: Calendar) -> int:
    return min(calendar.cutoff_count, _SUFFICIENT_CUTOFF_COUNT)


def _select_interval(horizon: str) -> str:
    """Return `horizon`, or 1 month if it is about that long or longer."""
    is_long = TimeSpan.parse(horizon).unit and _measure_days(horizon) >= 30
    return "1 month" if is_long else horizon


def _measure_days(duration: str) -> float:
    """Return the mean length of `duration` in days, or its amount if it has no unit."""
    span = TimeSpan.parse(duration)
    return span.months * _DAYS_PER_MONTH + span.seconds / 86_400 if span.unit else span.amount
