"""Draft the text of a spec whose rows and labels come from events and a calendar."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from foldloom.draft.entries import (
    TableEntry,
    build_table_settings,
    has_mixed_time_zones,
    infer_table_entries,
)
from foldloom.draft.files import TableFile
from foldloom.draft.names import make_unique_name
from foldloom.draft.population.calendar import Calendar, CalendarSelector
from foldloom.draft.population.event_sources import EventSelection, EventSource
from foldloom.draft.population.future_values import (
    convert_later_lookups,
    drop_current_state_columns,
)
from foldloom.draft.population.questions import Question, build_questions
from foldloom.draft.task_inference import PredictionProblem
from foldloom.draft.text import (
    Draft,
    render_header_lines,
    render_summary_lines,
    render_table_lines,
)
from foldloom.draft.time_columns import TimeColumnResolver
from foldloom.errors import DataError, UsageError
from foldloom.metrics.registry import find_metric
from foldloom.project.validation import check_spec
from foldloom.spec.durations import TimeSpan
from foldloom.spec.schema import RowSettings, Spec, Table
from foldloom.spec.validation import validate_settings
from foldloom.spec.yaml_writer import format_yaml_comment, format_yaml_setting
from foldloom.tables.preprocessing import TablePreprocessor
from foldloom.utils.arrow_columns import decode_dictionary, is_temporal


@dataclass(frozen=True)
class PopulationOptions:
    """Hold the options of `draft_spec` that apply only to events. None means inferred."""

    entity: str | None = None
    events: str | None = None
    predict: str | None = None
    every: str | None = None
    active_within: str | None = None

    def list_given_flags(self) -> list[str]:
        """Return the command-line flags of the options that are set."""
        names = [field.name for field in fields(self) if getattr(self, field.name) is not None]
        return [f"--{name.replace('_', '-')}" for name in names]


def draft_population_spec(
    files: Sequence[TableFile],
    read_errors: Mapping[str, str],
    selection: EventSelection,
    options: PopulationOptions,
    *,
    horizon: str | None,
    name: str,
    spec_directory: Path,
) -> Draft:
    """Draft a spec that predicts the events of `selection`, with features from all of `files`.

    Args:
        files: The tables of the directory.
        read_errors: The error of each unreadable file, by file name.
        selection: The entity and the population's table.
        options: The settings that the user gave.
        horizon: The label window. Default: inferred.
        name: The spec's name.
        spec_directory: The directory to which the paths of the tables are relative.
    """
    source = selection.source
    questions = build_questions(source.file, options.predict)
    problem = _build_problem(source)
    entries = convert_later_lookups(infer_table_entries(files, problem))
    drop_current_state_columns(entries)
    is_dated = is_temporal(source.file.data[source.time_column].type)
    # A numeric cutoff is named after the time column, which identifies it in the other tables.
    cutoff = make_unique_name(
        "as_of" if is_dated else f"as_of_{source.time_column}", [source.entity_column]
    )
    settings = RowSettings(
        key=(source.entity_column, cutoff),
        target=problem.target,
        cutoff=cutoff,
        timezone="UTC" if has_mixed_time_zones(problem, entries) else None,
    )
    calendar = _select_calendar(source, settings, horizon, options)
    resolver = TimeColumnResolver(calendar.rows, cutoff, settings.timezone)
    resolver.resolve_tables(entries)
    [events_entry] = [entry for entry in entries if entry.file is source.file]
    if events_entry.exclusion_reason:
        raise DataError(f"{source.file.path.name}: {events_entry.exclusion_reason}")

    default_name = "churn" if calendar.active_fraction > 1 / 2 else "activity"
    question = questions[options.predict or default_name]
    header: dict[str, Any] = {
        "name": name,
        "population": calendar.population.model_dump(),
        "key": list(settings.key),
        "cutoff": cutoff,
        "horizon": calendar.horizon,
        "timezone": settings.timezone,
        "target": make_unique_name(question.target, settings.key),
        "label": question.label,
        "metric": question.metric,
    }
    header = {key: value for key, value in header.items() if value is not None}
    tables = build_table_settings(entries, spec_directory)
    spec = validate_settings(Spec, header | {"tables": tables})
    check_spec(spec, find_metric(spec.metric))

    reasons = _collect_reasons(selection, calendar, question, options, horizon)
    lines = [
        *render_header_lines(header, reasons, []),
        *_render_alternatives(questions, question),
        *render_table_lines(entries, read_errors, spec_directory, is_population=True),
    ]
    summary_lines = _summarize_draft(source, calendar, question, entries, read_errors)
    return Draft("\n".join([*lines, ""]), summary_lines)


def _build_problem(source: EventSource) -> PredictionProblem:
    """Return a problem whose main table lists the entities of `source`, to infer links to it."""
    column = source.entity_column
    entities = pc.unique(decode_dictionary(source.file.data[column])).drop_null()
    return PredictionProblem(
        train=TableFile("train", Path("train"), pa.table({column: entities}), {}),
        test=None,
        target="target",
        target_columns=[],
        columns=[column],
        metric="roc_auc",
        key=[column],
        cutoff=None,
        inference_reasons={},
        events=source.file,
    )


def _select_calendar(
    source: EventSource, settings: RowSettings, horizon: str | None, options: PopulationOptions
) -> Calendar:
    table = Table(link={source.entity_column: source.entity_column}, time=source.time_column)
    data = source.file.data.select([source.entity_column, source.time_column])
    events = TablePreprocessor(source.file.name, table, {}, settings.dialect).run(data, True)
    return CalendarSelector(events, settings, source.gaps).select(
        _parse_duration(horizon, "--horizon"),
        _parse_duration(options.every, "--every"),
        _parse_duration(options.active_within, "--active-within"),
        needs_both_classes=options.predict not in ("spend", "count"),
    )


def _parse_duration(text: str | None, flag: str) -> str | None:
    if text is None:
        return None
    try:
        span = TimeSpan.parse(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None
    if not span.amount:
        raise UsageError(f'{flag} must be longer than 0, but is "{text}".')
    return str(span)


def _collect_reasons(
    selection: EventSelection,
    calendar: Calendar,
    question: Question,
    options: PopulationOptions,
    horizon: str | None,
) -> dict[str, str]:
    """Return the evidence for each setting that is a guess, by its key."""
    source = selection.source
    population_reasons = [
        selection.table_reason,
        None if options.active_within else source.describe_gaps(),
        f"so far {_describe_rows(calendar)}",
    ]
    reasons = {
        "population": "; ".join(filter(None, population_reasons)),
        "key": selection.entity_reason,
        "horizon": None if horizon else _describe_activity(calendar),
        "label": None if options.predict else f"{question.description}, the rarer outcome",
    }
    return {key: reason for key, reason in reasons.items() if reason}


def _render_alternatives(questions: Mapping[str, Question], selected: Question) -> list[str]:
    lines = format_yaml_comment(
        "For another question, change these three lines, or draft again with --predict:"
    )
    for name, question in questions.items():
        if question is not selected:
            label = " ".join(format_yaml_setting("label", question.label))
            lines += format_yaml_comment(f"{name}: {label} with metric: {question.metric}")
    return [lines[0], *(f"#  {line[1:]}" for line in lines[1:])]


def _summarize_draft(
    source: EventSource,
    calendar: Calendar,
    question: Question,
    entries: Sequence[TableEntry],
    read_errors: Mapping[str, str],
) -> list[str]:
    population = calendar.population
    sections = {
        "Events": [f"{source.file.path.name} (no file has labels; if one has, give --train)"],
        "Entity": [f"{source.entity_column}, if active within {population.active_within}"],
        "Cutoffs": [f"every {population.every}: {_describe_rows(calendar)}"],
        "Target": [
            f"{question.description} within {calendar.horizon} ({question.metric}); "
            f"{_describe_activity(calendar)}"
        ],
    }
    return render_summary_lines(sections, entries, read_errors)


def _describe_rows(calendar: Calendar) -> str:
    first, last = map(calendar.cutoffs.format_value, calendar.cutoffs.values[[0, -1]])
    return f"{len(calendar.rows):,} rows at {calendar.cutoff_count} cutoffs, {first} to {last}"


def _describe_activity(calendar: Calendar) -> str:
    return f"{calendar.active_fraction:.0%} of rows have an event within the horizon"
