"""Draft the text of a spec from a directory of data files."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from foldloom.dataset.training_rows import LabelSettings, TrainingRowsBuilder
from foldloom.draft.blocks import expand_automatic_blocks
from foldloom.draft.cutoff import build_cutoff_question
from foldloom.draft.entries import (
    TableEntry,
    build_table_settings,
    has_mixed_time_zones,
    infer_table_entries,
)
from foldloom.draft.files import TableFile, read_table_files
from foldloom.draft.population.event_sources import (
    ChoicePrompt,
    EventSource,
    find_event_sources,
    make_no_events_error,
    select_event_source,
)
from foldloom.draft.population.future_values import convert_later_lookups
from foldloom.draft.population.labelled_files import has_target_column
from foldloom.draft.population.spec import PopulationOptions, draft_population_spec
from foldloom.draft.task_inference import (
    PredictionProblem,
    has_train_or_test_file,
    infer_prediction_problem,
    resolve_train_file,
)
from foldloom.draft.text import (
    Draft,
    render_feature_lines,
    render_header_lines,
    render_summary_lines,
    render_table_lines,
)
from foldloom.draft.time_columns import TimeColumnResolver
from foldloom.errors import DataError, UsageError
from foldloom.features.context import Rows
from foldloom.metrics.registry import find_metric
from foldloom.project.validation import check_spec
from foldloom.spec.schema import Spec
from foldloom.spec.validation import validate_settings
from foldloom.store.destinations import parse_output_path
from foldloom.tables.main_table import MainTable
from foldloom.tables.times import parse_time_literal

PathInput = str | os.PathLike[str]


def draft_spec(
    folder: PathInput,
    *,
    out: PathInput | None = None,
    train: PathInput | None = None,
    target: str | None = None,
    cutoff: str | None = None,
    horizon: str | None = None,
    entity: str | None = None,
    events: str | None = None,
    predict: str | None = None,
    every: str | None = None,
    active_within: str | None = None,
    ask_cutoff: Callable[[str], str] | None = None,
    ask_choice: ChoicePrompt | None = None,
) -> Draft:
    """Draft a spec for the tables in the directory `folder`. Nothing is written.

    `train`, `target` and `cutoff` describe labelled rows. `entity`, `events`, `predict`, `every`
    and `active_within` describe a `population`. Without either kind, the draft has a `population`
    if `folder` has event tables and no labelled file.

    Args:
        folder: The directory of the data files.
        out: The path that the spec will have; its table paths are relative to that directory.
            Default: in `folder`.
        train: The training file. Default: inferred.
        target: The target column or SQL expression. Default: inferred.
        cutoff: A column, a time or "none". Default: inferred.
        horizon: The time from a row's cutoff until its label is available, such as "30 days".
            Default: inferred for a population, else none.
        entity: The column that identifies the entities to predict for. Default: inferred.
        events: The name or file of the table whose rows count as activity. Default: inferred.
        predict: "activity", "churn", "spend" or "count". Default: the rarer of the first two.
        every: The interval between cutoffs. Default: the horizon, at most a month.
        active_within: How recent an entity's last event must be at a cutoff. Default: inferred.
        ask_cutoff: Called with a prompt if related tables have times and no cutoff was passed or
            inferred; returns the cutoff. If it is None, the prompt is raised as a `UsageError`.
        ask_choice: Called with a prompt and the valid answers if `entity` or `events` is
            ambiguous; returns an answer. If it is None, the prompt is raised as a `UsageError`.
    """
    folder = Path(folder)
    name = folder.resolve().name or "spec"
    spec_directory = (folder if out is None else parse_output_path(out).parent).resolve()
    options = PopulationOptions(entity, events, predict, every, active_within)
    labelled_options = {"--train": train, "--target": target, "--cutoff": cutoff}
    labelled_flags = [flag for flag, value in labelled_options.items() if value is not None]
    if labelled_flags and (event_flags := options.list_given_flags()):
        raise UsageError(
            f"{labelled_flags[0]} describes labelled rows, and {event_flags[0]} describes rows "
            "that are built from events. Give one of them."
        )
    files, read_errors = read_table_files(folder)
    sources = [] if labelled_flags else _find_population_sources(files, read_errors, options)
    if sources:
        selection = select_event_source(sources, entity, events, ask_choice)
        return draft_population_spec(
            files,
            read_errors,
            selection,
            options,
            horizon=horizon,
            name=name,
            spec_directory=spec_directory,
        )
    return _draft_labelled_spec(
        files,
        read_errors,
        train_file=None if train is None else resolve_train_file(Path(train), folder, files),
        target=target,
        cutoff=cutoff,
        horizon=horizon,
        ask_cutoff=ask_cutoff,
        name=name,
        spec_directory=spec_directory,
    )


def _find_population_sources(
    files: Sequence[TableFile], read_errors: Mapping[str, str], options: PopulationOptions
) -> list[EventSource]:
    """Return the event sources for a population, or none if the draft is for labelled rows."""
    is_requested = bool(options.list_given_flags())
    if not is_requested and has_train_or_test_file(files, read_errors):
        return []
    sources = find_event_sources(files, options.entity, options.events)
    if is_requested and not sources:
        raise make_no_events_error(files, read_errors, options.entity, options.events)
    return sources if is_requested or (sources and not has_target_column(files, sources)) else []


def _draft_labelled_spec(
    files: Sequence[TableFile],
    read_errors: Mapping[str, str],
    *,
    train_file: TableFile | None,
    target: str | None,
    cutoff: str | None,
    horizon: str | None,
    ask_cutoff: Callable[[str], str] | None,
    name: str,
    spec_directory: Path,
) -> Draft:
    while True:
        problem = infer_prediction_problem(files, read_errors, train_file, target, cutoff)
        entries = infer_table_entries(files, problem)
        if problem.cutoff is not None:
            entries = convert_later_lookups(entries)
        header = _build_header(
            problem, entries, name, spec_directory, None if problem.cutoff is None else horizon
        )
        spec = validate_settings(Spec, header)
        main = _build_training_rows(spec, problem)
        resolver = TimeColumnResolver(main, problem.cutoff_column, spec.timezone)
        related = resolver.resolve_tables(entries)
        question = build_cutoff_question(problem, entries) if cutoff is None else None
        if question is None:
            break
        if ask_cutoff is None:
            raise UsageError(f"{question} Give it with --cutoff.")
        cutoff = ask_cutoff(question)
    if horizon is not None and problem.cutoff is None:
        raise UsageError("--horizon needs a cutoff, and there is none. Name it with --cutoff.")
    tables = build_table_settings(entries, spec_directory)
    spec = validate_settings(Spec, header | {"tables": tables})
    check_spec(spec, find_metric(spec.metric))
    blocks = expand_automatic_blocks(spec, Rows(main, related))
    if not blocks:
        raise DataError(
            f"{problem.train.path.name} has only a key and a target, and no other table could be "
            "linked to it, so there is nothing to make features from.",
        )

    warnings = _collect_warnings(spec)
    lines = render_header_lines(header, problem.inference_reasons, warnings) + render_table_lines(
        entries, read_errors, spec_directory
    )
    summary_lines = _summarize_draft(problem, entries, read_errors) + [
        f"WARNING: {warning}" for warning in warnings
    ]
    text = "\n".join([*lines, *render_feature_lines(blocks), ""])
    return Draft(text, summary_lines)


def _build_header(
    problem: PredictionProblem,
    entries: Sequence[TableEntry],
    name: str,
    spec_directory: Path,
    horizon: str | None,
) -> dict[str, Any]:
    train = problem.train.build_source_settings(spec_directory)
    usable = [*problem.columns, *problem.target_columns]
    if len(usable) < len(problem.train.columns):
        train["columns"] = usable
    header = {
        "name": name,
        "train": train if len(train) > 1 else train["path"],
        "test": _build_test_settings(problem.test.build_source_settings(spec_directory))
        if problem.test
        else None,
        "key": problem.key if len(problem.key) > 1 else problem.key[0],
        "target": problem.target,
        "metric": problem.metric,
        "cutoff": problem.cutoff,
        "horizon": horizon,
        "timezone": "UTC" if has_mixed_time_zones(problem, entries) else None,
    }
    return {key: value for key, value in header.items() if value is not None}


def _build_test_settings(source: dict[str, Any]) -> Any:
    """Return the test table's settings. Its other read options come from the training table."""
    return {key: source[key] for key in ("path", "sheet")} if "sheet" in source else source["path"]


def _build_training_rows(spec: Spec, problem: PredictionProblem) -> MainTable:
    tasks = find_metric(spec.metric).tasks
    label_settings = LabelSettings(rows=spec.row_settings, tasks=tasks, horizon=spec.horizon)
    data = problem.train.data.select([*problem.columns, *dict.fromkeys(problem.target_columns)])
    return TrainingRowsBuilder(label_settings, None).build(data, None)[0]


def _collect_warnings(spec: Spec) -> list[str]:
    if spec.cutoff and parse_time_literal(spec.cutoff) is None and spec.horizon is None:
        return [
            "there is no horizon, so each label counts as available right after its cutoff. If it "
            'becomes available later, add a line such as "horizon: 30 days".'
        ]
    return []


def _summarize_draft(
    problem: PredictionProblem, entries: Sequence[TableEntry], read_errors: Mapping[str, str]
) -> list[str]:
    sections = {
        "Train": [f"{problem.train.path.name} ({len(problem.train.data):,} rows)"],
        "Test": [problem.test.path.name] if problem.test else [],
        "Key": problem.key,
        "Target": [f"{problem.target} ({problem.metric})"],
        "Cutoff": [problem.cutoff] if problem.cutoff else [],
    }
    return render_summary_lines(sections, entries, read_errors)
