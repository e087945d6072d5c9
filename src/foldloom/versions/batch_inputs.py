"""Select the rows and the cutoff of a batch, read its tables, and check that they are not stale."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pyarrow as pa

from foldloom.dataset.population import build_population_rows
from foldloom.errors import DataError, UsageError
from foldloom.inference.batch import BatchReader
from foldloom.inference.saved_model import SavedModel
from foldloom.readers.column_names import find_column
from foldloom.readers.read import TypedTable
from foldloom.readers.sources import TableInput
from foldloom.readers.types import ARROW_TYPES
from foldloom.spec.schema import Source, Spec, Table
from foldloom.tables.calendar import find_next_boundary, get_resolution
from foldloom.tables.join_keys import match_row_indices
from foldloom.tables.main_table import MainTable, compute_cutoffs
from foldloom.tables.preprocessing import drop_column
from foldloom.tables.related_table import RelatedTable
from foldloom.tables.times import TimeArray, TimeKind, parse_time_literal
from foldloom.versions.batch_history import BatchRecord, TableState
from foldloom.versions.cutoffs import format_cutoff, normalize_cutoff
from foldloom.versions.registry import ModelRegistry
from foldloom.versions.staleness import StalenessCheck, TrainingTimes
from foldloom.versions.table_activity import measure_activities
from foldloom.versions.trained_rows import read_training_cutoffs

logger = logging.getLogger("foldloom")


@dataclass(frozen=True)
class BatchInputs:
    """Hold the prepared tables of a batch."""

    main: MainTable
    related: dict[str, RelatedTable]
    cutoff: TimeArray | None  # one element: the latest cutoff of the rows
    has_common_cutoff: bool  # one cutoff was applied to all rows
    is_training_cutoff: bool  # `cutoff` is the fixed one that the model was trained at
    table_states: dict[str, TableState]


class BatchLoader:
    """Prepare one batch for `model`, which is `version` in `registry`.

    `tables` holds the related tables by name, `records` is the batch history, and `now` is the
    wall-clock time.
    """

    def __init__(
        self,
        spec: Spec,
        registry: ModelRegistry,
        version: int,
        model: SavedModel,
        tables: Mapping[str, TableInput],
        records: Sequence[BatchRecord],
        now: datetime,
    ) -> None:
        self._spec = spec
        self._model = model
        self._settings = model.manifest.rows
        self._tables = tables
        self._reader = BatchReader(model.manifest, tables)
        self._records = records
        self._now = now
        self._kind = registry.read_version(version).axis
        self._training = _read_training_times(registry, version)
        names = model.predictor.get_required_tables()
        if spec.population and spec.population.table in model.manifest.tables:
            names = [spec.population.table, *names]
        self._related = {name: self._reader.read_related(name) for name in names}
        self._activities = measure_activities(self._related if self._kind else {}, now)

    def load(self, rows: TableInput | None, cutoff: object) -> BatchInputs:
        """Return the batch of `rows`, or of the spec's population if that is None.

        Without `cutoff`, rows keep their own cutoffs, and otherwise get the end of the data.

        Raises:
            StaleDataError: If a table is stale.
        """
        typed = None if rows is None else self._reader.load_rows(rows)
        is_default = cutoff is None and not self._has_own_cutoffs(typed)
        check = self._make_check(list(self._activities))
        data_cutoff = self._find_data_cutoff(check) if is_default else None
        if data_cutoff is not None:
            cutoff = format_cutoff(data_cutoff, self._settings.timezone)
        text = None if cutoff is None else self._normalize_cutoff(cutoff)
        self._model.check_cutoff(text)
        literal = None if text is None else self._parse_literal(text)
        if typed is None:
            if literal is not None:  # stale data explains an empty population, so it comes first
                self._check_staleness(check, literal, is_default)
            typed = self._build_population(literal, text)
        if literal is not None and self._reader.lacks_cutoff_column(typed):
            typed = self._add_cutoff_column(typed, literal)
        main = self._reader.prepare_rows(
            typed, rows.where if isinstance(rows, Source) else None, text
        )
        batch_cutoff = literal or _find_latest_cutoff(main)
        if rows is not None and batch_cutoff is not None:
            check = self._make_check([n for n in self._activities if not self._is_extract(n, main)])
            checked_cutoff = literal or self._clip_to_wall_clock(batch_cutoff)
            self._check_staleness(check, checked_cutoff, data_cutoff is not None)
        related = self._model.read_required_tables(self._reader, main)
        return BatchInputs(
            main=main,
            related=related,
            cutoff=batch_cutoff,
            has_common_cutoff=literal is not None,
            is_training_cutoff=self._is_training_cutoff(batch_cutoff),
            table_states=check.get_table_states(),
        )

    def _make_check(self, names: Sequence[str]) -> StalenessCheck:
        activities = {name: self._activities[name] for name in names}
        return StalenessCheck(self._spec, activities, self._training, self._records, self._now)

    def _check_staleness(self, check: StalenessCheck, cutoff: TimeArray, is_default: bool) -> None:
        text = format_cutoff(cutoff, self._settings.timezone)
        if is_default and not self._is_training_cutoff(cutoff):
            check.check_default_cutoff(text)
            return
        check.check_cutoff(cutoff, text)
        if is_default:
            check.check_progress(text)

    def _has_own_cutoffs(self, typed: TypedTable | None) -> bool:
        """Return whether the rows `typed` need no cutoff: theirs is a column, or there is none."""
        if typed is None:
            return False
        cutoff = self._settings.cutoff
        is_fixed = cutoff is not None and parse_time_literal(cutoff) is not None
        return not is_fixed and not self._reader.lacks_cutoff_column(typed)

    def _find_data_cutoff(self, check: StalenessCheck) -> TimeArray | None:
        """Return the end of the data as a cutoff, which is never before a fixed training cutoff."""
        name = check.find_clock_table()
        if name is None:
            return None
        last_time = replace(self._activities[name].last_time, zone=self._settings.timezone)
        resolution = "1" if last_time.kind == TimeKind.NUMERIC else "1 day"
        if self._spec.population:
            resolution = get_resolution(self._spec.population.every)
        cutoff = find_next_boundary(last_time, resolution)
        fixed_value = self._get_fixed_cutoff_value()
        if fixed_value is None:
            return cutoff
        if cutoff.values[0] > fixed_value and not check.is_export_at(fixed_value):
            return cutoff
        logger.warning(
            "Using the cutoff of training, %s, because the data has not advanced beyond it.",
            self._settings.cutoff,
        )
        return cutoff.with_values(np.array([fixed_value]))

    def _is_training_cutoff(self, cutoff: TimeArray | None) -> bool:
        return cutoff is not None and bool(cutoff.values[0] == self._get_fixed_cutoff_value())

    def _get_fixed_cutoff_value(self) -> float | None:
        literal = self._parse_literal(self._settings.cutoff or "")
        return None if literal is None else float(literal.values[0])

    def _normalize_cutoff(self, cutoff: object) -> str:
        return normalize_cutoff(cutoff, self._kind, self._settings.timezone or self._spec.timezone)

    def _parse_literal(self, text: str) -> TimeArray | None:
        if parse_time_literal(text) is None:
            return None
        return compute_cutoffs(pa.table({"": [0]}), text, self._settings.dialect, "rows")

    def _build_population(self, cutoff: TimeArray | None, text: str | None) -> TypedTable:
        """Return the entities that are active at `cutoff`, which was parsed from `text`."""
        population = self._spec.population
        assert population is not None
        table = self._related.get(population.table)
        if table is None or self._settings.key != self._spec.key or not self._settings.cutoff:
            raise UsageError(
                "this version was not trained with the key and the table of the spec's population. "
                "Train the spec again, or pass the rows to score with --rows."
            )
        if cutoff is None and text is not None:
            raise UsageError(f'write the cutoff "{text}" as a number or as year-month-day.')
        if cutoff is None:
            raise DataError(f'table "{table.name}" has no rows with a time.')
        rows = build_population_rows(population, table, self._settings, cutoff)
        # The training schema may type the cutoff as a date, which cannot hold a time of day.
        return self._reader.load_rows(drop_column(rows, self._settings.cutoff))

    def _add_cutoff_column(self, typed: TypedTable, cutoff: TimeArray) -> TypedTable:
        """Append `cutoff` to `typed`, with the type of training if that can hold it."""
        schema = self._model.manifest.get_schema("train")
        column = find_column(self._settings.cutoff or "", schema, "train")
        cutoffs = replace(cutoff, zone=self._settings.timezone).take(
            np.zeros(len(typed.table), int)
        )
        values = cutoffs.to_arrow(ARROW_TYPES[schema[column].type])
        return replace(typed, table=typed.table.append_column(column, values))

    def _is_extract(self, name: str, main: MainTable) -> bool:
        """Return whether the caller passed as table `name` only the records of the rows `main`.

        The last record of a few entities says nothing about the feed.
        """
        table = self._related[name]
        link = table.layout.link
        if isinstance(self._tables.get(name), Table) or not link:
            return False
        links = main.evaluate(list(link.values()))
        has_null_links = table.index.offsets[-1] < table.row_count
        indices = match_row_indices(table.index.keys.columns, links)
        return not has_null_links and bool((indices >= 0).all())

    def _clip_to_wall_clock(self, cutoff: TimeArray) -> TimeArray:
        """Return the earlier of `cutoff` and now, since rows can be about scheduled events."""
        if cutoff.kind == TimeKind.NUMERIC:
            return cutoff
        return cutoff.with_values(np.minimum(cutoff.values, int(self._now.timestamp()) * 1e6))


def _find_latest_cutoff(main: MainTable) -> TimeArray | None:
    if main.cutoffs is None or not len(main):
        return None
    return main.cutoffs.take(np.array([main.cutoffs.values.argmax()]))


def _read_training_times(registry: ModelRegistry, version: int) -> TrainingTimes:
    cutoffs = read_training_cutoffs(registry.get_version_directory(version))
    last_cutoff = None if cutoffs is None else float(cutoffs.max())
    versions = registry.read_versions()
    return TrainingTimes(
        last_cutoff, versions[version].table_ends, [v.table_ends for v in versions.values()]
    )
