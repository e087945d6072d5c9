"""Render the draft as YAML, with the evidence for each inferred setting as a comment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldloom.draft.entries import TableEntry
from foldloom.spec.yaml_writer import (
    escape_unprintable,
    format_yaml_comment,
    format_yaml_section,
    format_yaml_setting,
)

_DIGIT_DATES_COMMENT = "guess: these digits are dates"


@dataclass(frozen=True)
class Draft:
    """Hold the YAML text of a drafted spec and a summary of it."""

    text: str
    summary_lines: list[str]  # a few lines for the user, warnings last


def render_summary_lines(
    sections: Mapping[str, Sequence[str]],
    entries: Sequence[TableEntry],
    read_errors: Mapping[str, str],
) -> list[str]:
    """Return a line for each of `sections`, by title, and lines for `entries` and `read_errors`."""
    included = [entry for entry in entries if not entry.exclusion_reason]
    table_sections = {
        "Linked": [
            entry.name + (f" (time: {entry.time})" if entry.time else "")
            for entry in included
            if entry.link
        ],
        "Lookups": [entry.name for entry in included if not entry.link],
        "Left out": [
            *(entry.file.path.name for entry in entries if entry.exclusion_reason),
            *read_errors,
        ],
    }
    return [
        escape_unprintable(f"{title + ':':<10}{', '.join(names)}")
        for title, names in {**sections, **table_sections}.items()
        if names
    ]


def render_header_lines(
    header: Mapping[str, Any], reasons: Mapping[str, str], warnings: Sequence[str]
) -> list[str]:
    """Return the lines of `warnings` and the `header` settings, with evidence from `reasons`."""
    comments = {key: f"guess: {reason}" for key, reason in reasons.items()}
    comments["timezone"] = "guess: the zone of the times that have none"
    lines = format_yaml_comment(
        'Drafted by "foldloom init". Check each line that is marked as a guess.'
    )
    for warning in warnings:
        lines += ["#", *format_yaml_comment(f"WARNING: {warning}")]
    lines.append("")
    for key, value in header.items():
        if key in ("train", "test") and isinstance(value, Mapping):
            inline_comments = {
                "types": _DIGIT_DATES_COMMENT,
                "columns": "without those that the test table lacks",
            }
            if key in comments:
                inline_comments["path"] = comments[key]
            lines += format_yaml_section(key, value, inline_comments=inline_comments)
        else:
            lines += format_yaml_setting(key, value, inline_comment=comments.get(key))
    return lines


def render_table_lines(
    entries: Sequence[TableEntry],
    read_errors: Mapping[str, str],
    spec_directory: Path,
    *,
    is_population: bool = False,
) -> list[str]:
    """Return the `tables` section for `entries`, with paths relative to `spec_directory`.

    Excluded entries and `read_errors` become comments. With `is_population`, the main table has no
    file and the draft has no `features`.
    """
    main_name = "the entities" if is_population else "train"
    included = [entry for entry in entries if not entry.exclusion_reason]
    lines = []
    if entries or read_errors:
        lines += ["", "tables:" if included else "# tables:"]
    for entry in included:
        if entry.time_reason and not entry.time:
            lines += format_yaml_comment(f"guess: {entry.time_reason}", "  ")
        lines += _render_entry_lines(entry, spec_directory, main_name)
    if len(included) < len(entries) or read_errors:
        lines.append("")
        advice = "Left out. To include a table, uncomment its entry"
        if not is_population:
            advice += (
                ' and, if it has a link, add a block under "features", such as '
                "NAME: {kind: auto, table: NAME}"
            )
        lines += format_yaml_comment(f"{advice}.", "  ")
    for entry in entries:
        if entry.exclusion_reason:
            lines += [
                "",
                *format_yaml_comment(f"{entry.file.path.name}: {entry.exclusion_reason}", "  "),
            ]
            lines += [
                f"  # {line[2:]}" for line in _render_entry_lines(entry, spec_directory, main_name)
            ]
    for reason in read_errors.values():
        remedy = "Correct the file, or write an entry for it with the settings that it needs."
        lines += ["", *format_yaml_comment(f"{reason.rstrip('.')}. {remedy}", "  ")]
    return lines


def render_feature_lines(blocks: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Return the `features` section for `blocks`, which holds their settings by name."""
    advice = (
        "The blocks that a spec without features would get. When you remove or rename one, do so "
        'in the "reads" of others too. Delete the section to have them chosen at every run.'
    )
    return ["", *format_yaml_comment(advice), *format_yaml_section("features", blocks)]


def _render_entry_lines(entry: TableEntry, spec_directory: Path, main_name: str) -> list[str]:
    settings = entry.build_settings(spec_directory)
    if len(settings) == 1:
        return format_yaml_setting(entry.name, settings, "  ")
    comments = {"types": _DIGIT_DATES_COMMENT, "time": f"guess: {entry.time_reason}"}
    comments["columns"] = (
        f"guess: without {', '.join(entry.current_state_columns)}, whose values today were not "
        "known at earlier cutoffs"
    )
    if entry.link:
        comments["link"] = (
            f"guess: {entry.link.describe_evidence(settings.get('parent', main_name))}"
        )
    lookup_evidence = (
        f"{other.name} {lookup.describe_evidence('it')}" for other, lookup in entry.lookups.items()
    )
    comments["lookup"] = f"guess: {'. '.join(lookup_evidence)}"
    return format_yaml_section(entry.name, settings, "  ", comments)
