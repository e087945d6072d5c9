"""Builds the rows of a population: one for each cutoff and each entity that is active at it."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.dataset.event_labels import EventLabeler
from foldloom.errors import DataError, annotate_errors
from foldloom.readers.column_names import find_column, match_column
from foldloom.spec.durations import TimeSpan
from foldloom.spec.schema import Population, RowSettings
from foldloom.tables.calendar import find_next_boundary, generate_cutoffs, get_resolution
from foldloom.tables.end_of_data import find_end_of_data, find_start_of_data
from foldloom.tables.join_keys import factorize_rows
from foldloom.tables.related_table import KNOWN_TIME_COLUMN, RelatedTable
from foldloom.tables.times import TimeArray, TimeKind, parse_time_setting
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import decode_dictionary
from foldloom.utils.sorting import concat_ranges

MAX_POPULATION_ROWS = 20_000_000


def find_scoring_cutoff(population: Population, table: RelatedTable) -> TimeArray:
    """Return the default cutoff for scoring, as one element. `table` is that of `population`.

    It is the first boundary of the calendar's resolution after the last regular event: the next
    local midnight where `population.every` is a day or longer.
    """
    _require_events(table)
    with annotate_errors(spec_path=("population", "every")):
        end = find_end_of_data(table)
        end.measure_duration(population.every)  # raises if the unit does not suit
        return find_next_boundary(end, get_resolution(population.every))


def find_training_cutoffs(
    population: Population, table: RelatedTable, labeler: EventLabeler
) -> TimeArray:
    """Return the cutoffs of `population` for which `labeler` has complete labels.

    `table` is the table of `population`.
    """
    end = find_scoring_cutoff(population, table)
    label_table = labeler.event_table
    _require_events(label_table)
    label_table.validate_time_kind(end, f'the time of "{table.name}"')
    if population.start is None:
        # Before the label's table begins, every entity would seem to have no event.
        first_time = max(map(find_start_of_data, (table, label_table)), key=lambda t: t.values[0])
        start = find_next_boundary(first_time, population.every)
    else:
        with annotate_errors(spec_path=("population", "start")):
            start = parse_time_setting(population.start, "start", end, table.dialect, table.name)
    cutoffs = generate_cutoffs(start, population.every, end.values[0])
    cutoffs = cutoffs.take(~labeler.find_censored(cutoffs))
    if not len(cutoffs.values):
        first_cutoff = start.format_value(start.values[0])
        if start.values[0] > end.values[0]:
            cause = f'"{table.name}" ends before it, at {end.format_value(end.values[0])}'
        else:
            label_end = start.format_value(start.shift_by(labeler.horizon).values[0])
            cause = (
                f"its label needs the events until {label_end} (the horizon is {labeler.horizon}), "
                f'but "{label_table.name}" is complete only until '
                f"{start.format_value(labeler.complete_until)}"
            )
        raise DataError(
            f"no cutoff has complete labels yet. The first cutoff is {first_cutoff}, and {cause}. "
            'Add data, or use an earlier "start" or a shorter "horizon".',
            ("population",),
        )
    return cutoffs


def build_population_rows(
    population: Population, table: RelatedTable, settings: RowSettings, cutoffs: TimeArray
) -> pa.Table:
    """Return the key columns of the entities that are active at each of `cutoffs`.

    An entity is active if it has an event that is known before the cutoff, with a time within
    `population.active_within` before it. Rows are sorted by cutoff, then by entity.

    Args:
        population: The population's settings.
        table: The table of `population`.
        settings: The key, the name of the cutoff column, and the time zone.
        cutoffs: Sorted, distinct times, which need not be on the population's calendar.

    Raises:
        DataError: If no entity is active at any cutoff, or there would be too many rows.
    """
    assert settings.cutoff is not None
    _require_events(table)
    table.validate_time_kind(cutoffs, "the cutoff")
    entities, entity_codes = _factorize_entities(table, settings)
    cutoff_count = len(cutoffs.values)
    starts, stops = _find_active_ranges(population, table, entity_codes, cutoffs)
    pair_codes = _expand_ranges(starts, stops, cutoff_count)
    if not len(pair_codes):
        raise _make_no_entity_error(population, table, cutoffs)
    entity_indices, cutoff_indices = np.divmod(pair_codes, cutoff_count)
    order = np.argsort(cutoff_indices, kind="stable")
    cutoff_column = _build_cutoff_column(cutoffs, population.every, settings.timezone)
    rows = entities.take(entity_indices[order]).append_column(
        find_column(settings.cutoff, settings.key, "key"), cutoff_column.take(cutoff_indices[order])
    )
    return rows.select(settings.key)


def _require_events(table: RelatedTable) -> None:
    if not table.has_time or all(
        np.isnan(batch.read_times().values).all() for batch in table.iterate_batches()
    ):
        raise DataError(f'table "{table.name}" has no rows with a time.', ("tables", table.name))


def _find_active_ranges(
    population: Population, table: RelatedTable, entity_codes: Array, cutoffs: TimeArray
) -> tuple[Array, Array]:
    """Return the starts and stops of disjoint ranges of the active pairs of an entity and a cutoff.

    A pair is the entity's code in `entity_codes` times the number of `cutoffs`, plus the index of
    the cutoff.
    """
    cutoff_count = len(cutoffs.values)
    with annotate_errors(spec_path=("population", "active_within")):
        window_starts = np.maximum.accumulate(cutoffs.shift_by(population.active_within, -1).values)
    row_offsets = np.append(table.index.offsets, table.row_count)
    entity_codes = np.append(entity_codes, -1)  # for the rows with a null link
    ranges = []
    first_row = 0
    for batch in table.iterate_batches():
        last_row = first_row + batch.row_count
        codes = np.repeat(entity_codes, np.diff(row_offsets.clip(first_row, last_row)))
        first_row = last_row
        # Each event makes its entity active at the cutoffs with indices in [first, stop).
        first = np.searchsorted(cutoffs.values, batch.read_times(KNOWN_TIME_COLUMN).values, "right")
        stop = np.full(len(first), cutoff_count)
        if population.active_within:
            stop = np.searchsorted(window_starts, batch.read_times().values, side="right")
        is_used = (codes >= 0) & (first < stop)
        offsets = codes[is_used] * cutoff_count
        ranges.append(_merge_ranges(offsets + first[is_used], offsets + stop[is_used]))
    return _merge_ranges(*map(np.concatenate, zip(*ranges, strict=True)))


def _merge_ranges(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Return the union of the ranges [`starts`, `stops`) as sorted, disjoint ranges."""
    # Sorting the bounds independently preserves the union.
    starts, stops = np.sort(starts), np.sort(stops)
    is_first = np.ones(len(starts), bool)
    is_first[1:] = starts[1:] > stops[:-1]
    return starts[is_first], stops[np.roll(is_first, -1)]


def _factorize_entities(table: RelatedTable, settings: RowSettings) -> tuple[pa.Table, Array]:
    """Return the sorted entities of `table`, and the position there of each one in its index."""
    link_columns = table.index.keys
    columns = {
        key: link_columns[column]
        for key in settings.key
        for column, main_column in table.layout.link.items()
        if match_column(main_column, [key])
    }
    codes = factorize_rows(list(columns.values()))
    row_indices = np.full(codes.max(initial=-1) + 2, -1)  # of any key of each code
    row_indices[codes] = np.arange(len(codes))
    used_codes = np.flatnonzero(row_indices[:-1] >= 0)
    entities = pa.table(
        {
            key: decode_dictionary(values.take(row_indices[used_codes]))
            for key, values in columns.items()
        }
    )
    order = pc.sort_indices(entities, [(key, "ascending") for key in columns]).to_numpy()
    ranks = np.full(len(row_indices), -1, np.int64)
    ranks[used_codes[order]] = np.arange(len(order))
    return entities.take(order), ranks[codes]


def _expand_ranges(starts: Array, stops: Array, cutoff_count: int) -> Array:
    """Return the integers in the sorted, disjoint ranges [`starts`, `stops`)."""
    lengths = stops - starts
    row_count = int(lengths.sum())
    if row_count > MAX_POPULATION_ROWS:
        raise DataError(
            f"the population would have {row_count:,} rows at {cutoff_count:,} cutoffs; the limit "
            f'is {MAX_POPULATION_ROWS:,}. Use a longer "every", a later "start" or a shorter '
            '"active_within".',
            ("population",),
        )
    return concat_ranges(starts, lengths)


def _build_cutoff_column(cutoffs: TimeArray, every: str, timezone: str | None) -> pa.Array:
    """Return `cutoffs` as integers or dates if possible, and otherwise as floats or timestamps."""
    span = TimeSpan.parse(every)
    if cutoffs.kind == TimeKind.NUMERIC:
        preferred_type = pa.float64() if span.amount % 1 else pa.int64()
    elif span.is_calendar_based:
        preferred_type = pa.date32()
    else:  # a local time is ambiguous when daylight saving ends
        preferred_type = pa.timestamp("us", "UTC")
    return replace(cutoffs, zone=timezone).to_arrow(preferred_type)


def _make_no_entity_error(
    population: Population, table: RelatedTable, cutoffs: TimeArray
) -> DataError:
    first, last = (cutoffs.format_value(value) for value in cutoffs.values[[0, -1]])
    period = first if first == last else f"any cutoff from {first} to {last}"
    window = f"within {population.active_within} " if population.active_within else ""
    start, end = (
        cutoffs.format_value(time.values[0])
        for time in (find_start_of_data(table), find_end_of_data(table))
    )
    return DataError(
        f'no entity is active at {period}: "{table.name}" has no known event {window}before it. '
        f"Its events are from {start} to {end}.",
        ("population",),
    )
