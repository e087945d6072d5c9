"""Relate the other files to the main table through links, parents and lookups."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from foldloom.draft.dates import find_event_time_columns
from foldloom.draft.files import TableFile
from foldloom.draft.foreign_keys import (
    ForeignKey,
    infer_lookup_key,
    infer_main_table_link,
    infer_parent_link,
)
from foldloom.draft.leakage import find_label_leakage_reason
from foldloom.draft.task_inference import PredictionProblem
from foldloom.tables.times import parse_time_literal


@dataclass(eq=False)
class TableEntry:
    """Describe one table of the draft. With an `exclusion_reason`, it is written as a comment."""

    file: TableFile
    link: ForeignKey | None = None
    parent: "TableEntry | None" = None
    lookups: dict["TableEntry", ForeignKey] = field(default_factory=dict)
    time: str | None = None
    time_reason: str = ""
    static: bool = False
    current_state_columns: list[str] = field(default_factory=list)  # omitted from `file`
    exclusion_reason: str | None = None  # the cause and the remedy

    @property
    def name(self) -> str:
        """The table's name in the spec."""
        return self.file.name

    def build_settings(self, spec_directory: Path) -> dict[str, Any]:
        """Return the table's settings for a spec in `spec_directory`."""
        settings = {
            "parent": self.parent.name if self.parent else None,
            "link": _format_foreign_key(self.link) if self.link else None,
            "lookup": {
                other.name: _format_foreign_key(foreign_key)
                for other, foreign_key in self.lookups.items()
            },
            "time": self.time,
            "static": self.static,
        }
        return self.file.build_source_settings(spec_directory) | {
            key: value for key, value in settings.items() if value
        }

    def get_dependencies(self) -> set["TableEntry"]:
        """Return the entry's parent and lookups, transitively."""
        direct = {*self.lookups, *([self.parent] if self.parent else [])}
        return direct.union(*(entry.get_dependencies() for entry in direct))


def infer_table_entries(files: Sequence[TableFile], problem: PredictionProblem) -> list[TableEntry]:
    """Return an entry for each of `files` but the main tables of `problem`, dependencies first."""
    entries = [TableEntry(file) for file in files if file not in (problem.train, problem.test)]
    for entry in entries:
        entry.link = infer_main_table_link(entry.file, problem, files)
        _exclude_if_leaking(entry, problem)
    connected = [entry for entry in entries if entry.link and not entry.exclusion_reason]
    for entry in connected:  # a breadth-first search: the list grows in the loop
        for other in entries:
            if other is entry or other.exclusion_reason or entry in other.get_dependencies():
                continue
            is_new = other not in connected
            foreign_key = _infer_lookup(entry, other)
            if foreign_key:
                entry.lookups[other] = foreign_key
            elif is_new and entry.link:
                foreign_key = infer_parent_link(other.file, entry.file)
                if foreign_key:
                    other.link = foreign_key
                    other.parent = entry
                    _exclude_if_leaking(other, problem)
            if foreign_key and is_new and not other.exclusion_reason:
                connected.append(other)
    for entry in entries:
        if entry not in connected and not entry.exclusion_reason:
            entry.exclusion_reason = (
                "none of its columns is a foreign key to the main table or to a linked "
                'table. To use it, give it a "link", or name it in a table\'s "lookup".'
            )
    return sort_by_dependencies(entries)


def sort_by_dependencies(entries: Sequence[TableEntry]) -> list[TableEntry]:
    """Return `entries` with each one after its parent and its lookups."""
    return sorted(entries, key=lambda entry: len(entry.get_dependencies()))


def has_mixed_time_zones(problem: PredictionProblem, entries: Sequence[TableEntry]) -> bool:
    """Return whether `problem` and `entries` have times both with and without a zone."""
    tables = [
        problem.train.data,
        *(entry.file.data for entry in entries if not entry.exclusion_reason),
    ]
    time_types = [data[name].type for data in tables for name in find_event_time_columns(data)]
    zone_flags = {getattr(data_type, "tz", None) is not None for data_type in time_types}
    if problem.cutoff and not problem.cutoff_column:
        zone_flags.add(getattr(parse_time_literal(problem.cutoff), "tzinfo", None) is not None)
    return len(zone_flags) > 1


def build_table_settings(
    entries: Sequence[TableEntry], spec_directory: Path
) -> dict[str, dict[str, Any]]:
    """Return the `tables` setting for the included `entries`, for a spec in `spec_directory`."""
    return {
        entry.name: entry.build_settings(spec_directory)
        for entry in entries
        if not entry.exclusion_reason
    }


def _infer_lookup(entry: TableEntry, other: TableEntry) -> ForeignKey | None:
    # A linked table is looked up only if the main table references its primary key.
    if other.link and (other.parent or list(other.link.columns) != [other.file.primary_key]):
        return None
    foreign_key = infer_lookup_key(entry.file, other.file)
    if foreign_key and entry.link and foreign_key.columns.keys() <= entry.link.columns.keys():
        return None  # it would duplicate the link
    return foreign_key


def _exclude_if_leaking(entry: TableEntry, problem: PredictionProblem) -> None:
    if reason := find_label_leakage_reason(entry.file, problem, is_linked=entry.link is not None):
        entry.exclusion_reason = (
            f"it looks like labels or a submission: {reason}. Use it only if all that it holds "
            "is known when a prediction is made."
        )


def _format_foreign_key(foreign_key: ForeignKey) -> str | list[str] | dict[str, str]:
    columns = foreign_key.columns
    if any(source != target for source, target in columns.items()):
        return columns
    return list(columns) if len(columns) > 1 else next(iter(columns))
