"""Find the event tables of a directory, and select the entity and the table of its activity."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from foldloom.draft.dates import find_event_time_columns, find_numeric_time_columns
from foldloom.draft.files import TableFile
from foldloom.draft.leakage import find_output_file_reason
from foldloom.draft.names import tokenize_name
from foldloom.draft.population.amounts import find_amount_expression
from foldloom.errors import DataError, UsageError
from foldloom.readers.column_names import has_id_name
from foldloom.spec.dialect import DEFAULT_DIALECT
from foldloom.spec.yaml_writer import escape_unprintable
from foldloom.tables.join_keys import factorize_rows
from foldloom.tables.times import to_time_array
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import is_temporal, is_text

# Called with a question and its valid answers; returns one of them.
ChoicePrompt = Callable[[str, Sequence[str]], str]

_ACTOR_WORDS = frozenset(
    "account buyer client company cust customer device donor driver email employee guest "  # noqa: SIM905
    "household learner member merchant org organisation organization patient person player "
    "seller shopper student subscriber tenant user visitor".split()
)
_IDENTIFIER_WORDS = {"code", "hash", "id", "key", "name", "no", "nr", "number", "unique", "uuid"}
_MIN_ENTITY_COUNT = 10
_MIN_ENTITY_COUNT_WITHOUT_ID_NAME = 50  # fewer distinct values are a category
_MIN_RECURRING_FRACTION = 0.05
_MIN_DOMINANCE_RATIO = 2


@dataclass(frozen=True, eq=False)
class EventSource:
    """Describe the rows of `file` as events of `entity_column` at `time_column`."""

    file: TableFile
    entity_column: str
    time_column: str
    entity_count: int
    active_day_count: int  # distinct pairs of an entity and a day
    gaps: Array  # days between an entity's consecutive active days
    recurring_count: int  # entities that have several active days

    @classmethod
    def measure(cls, file: TableFile, entity_column: str, time_column: str) -> "EventSource":
        """Compute the statistics of the events in `file`. A numeric time counts as days."""
        entities = factorize_rows([file.data[entity_column]])
        days = read_day_numbers(file, time_column)
        pairs = pa.table({"entity": entities, "day": days}).filter(
            (entities >= 0) & np.isfinite(days)
        )
        pairs = pairs.group_by(["entity", "day"]).aggregate([])
        pairs = pairs.sort_by([("entity", "ascending"), ("day", "ascending")])
        entities, days = pairs["entity"].to_numpy(), pairs["day"].to_numpy()
        day_counts = np.bincount(entities)
        return cls(
            file,
            entity_column,
            time_column,
            entity_count=int(np.count_nonzero(day_counts)),
            active_day_count=len(pairs),
            gaps=np.diff(days)[np.diff(entities) == 0],
            recurring_count=int(np.count_nonzero(day_counts > 1)),
        )

    def describe_gaps(self) -> str:
        """Return the median and the 90th percentile of `gaps` as text."""
        median, long_gap = np.quantile(self.gaps, [0.5, 0.9], method="higher")
        unit = " days" if is_temporal(self.file.data[self.time_column].type) else ""
        return (
            f"the median gap between events is {median:.0f}{unit}, and 90% are up to {long_gap:.0f}"
        )

    @property
    def is_plausible(self) -> bool:
        """Whether the column has many values that recur on later days, unlike an order number."""
        is_named = has_id_name(self.entity_column) or _has_actor_name(self.entity_column)
        min_count = _MIN_ENTITY_COUNT if is_named else _MIN_ENTITY_COUNT_WITHOUT_ID_NAME
        return (
            self.entity_count >= min_count
            and self.recurring_count >= _MIN_RECURRING_FRACTION * self.entity_count
        )


@dataclass(frozen=True)
class EventSelection:
    """Hold the selected `source`, and the evidence for each part of it that is a guess."""

    source: EventSource
    entity_reason: str | None
    table_reason: str | None


def read_day_numbers(file: TableFile, time_column: str) -> Array:
    """Return the whole days since 1970, or the whole numeric times, of `time_column` in `file`."""
    times = to_time_array(file.data[time_column], DEFAULT_DIALECT, time_column)
    return np.asarray(np.floor(times.values / times.unit))


def find_event_sources(
    files: Sequence[TableFile], entity: str | None = None, events: str | None = None
) -> list[EventSource]:
    """Return the plausible event sources in `files`, or all that `entity` and `events` name."""
    if events is None:
        files = [file for file in files if not find_output_file_reason(file)]
    else:
        files = [_resolve_events_file(events, files)]
    time_columns = {file: find_event_time_columns(file.data) for file in files}
    if not any(time_columns.values()):
        time_columns = {file: find_numeric_time_columns(file.data, None) for file in files}
    sources = [
        EventSource.measure(file, column, names[0])
        for file, names in time_columns.items()
        if names
        for column in _iterate_entity_columns(file, entity)
        if column != names[0]
    ]
    if entity is None:
        return [source for source in sources if source.is_plausible]
    return [source for source in sources if source.recurring_count]


def select_event_source(
    sources: Sequence[EventSource], entity: str | None, events: str | None, ask: ChoicePrompt | None
) -> EventSelection:
    """Select one of `sources`, which `find_event_sources` found for `entity` and `events`.

    An ambiguous choice is put to `ask`, or raised as a `UsageError` if `ask` is None.
    """
    by_entity: dict[str, list[EventSource]] = {}
    for source in sorted(sources, key=lambda source: -source.active_day_count):
        by_entity.setdefault(_normalize_name(source.entity_column), []).append(source)
    groups = {group[0].entity_column: group for group in by_entity.values()}
    name, entity_reason = (next(iter(groups)), None) if entity else _select_entity(groups, ask)
    source, table_reason = _select_table(groups[name], ask)
    return EventSelection(source, entity_reason, None if events else table_reason)


def make_no_events_error(
    files: Sequence[TableFile],
    read_errors: Mapping[str, str],
    entity: str | None,
    events: str | None,
) -> DataError:
    """Return the error for `files` in which `entity` and `events` match no event source.

    It repeats `read_errors`, since an unreadable file may hold the events.
    """
    tables = f'"{events}" has no' if events else "no table has a"
    column = f'a column "{entity}"' if entity else "an id column"
    candidates = [
        f"{source.entity_column} of {source.file.name}" for source in find_event_sources(files)
    ]
    remedy = (
        f"For --entity and --events, choose from: {', '.join(candidates)}."
        if candidates
        else "For labelled rows, give --train and --target instead."
    )
    return DataError(
        escape_unprintable(
            f"found no events: {tables} time column together with {column} whose values recur on "
            f"later days. {' '.join([remedy, *read_errors.values()])}"
        )
    )


def _iterate_entity_columns(file: TableFile, entity: str | None) -> Iterator[str]:
    for column in filter(file.can_link, file.columns):
        if entity is not None:
            if _normalize_name(column) == _normalize_name(entity):
                yield column
        elif has_id_name(column) or _has_actor_name(column) or is_text(file.data[column].type):
            yield column


def _resolve_events_file(events: str, files: Sequence[TableFile]) -> TableFile:
    for file in files:
        if file.name.casefold() == events.casefold() or file.path.name == Path(events).name:
            return file
    names = ", ".join(file.name for file in files)
    raise UsageError(f'--events: there is no table "{events}". Choose from: {names}.')


def _select_entity(
    groups: Mapping[str, Sequence[EventSource]], ask: ChoicePrompt | None
) -> tuple[str, str | None]:
    actors = list(filter(_has_actor_name, groups))
    names = list(groups)
    if len(actors) == 1:
        others = ", ".join(name for name in names if name not in actors)
        return actors[0], "by its name" + (f"; not {others}" if others else "")
    if len(names) == 1 and tokenize_name(names[0])[-1:] == ["id"]:
        return names[0], "the only id that recurs"
    descriptions = {
        name: f"{groups[name][0].entity_count:,} in {groups[name][0].file.name}"
        for name in dict.fromkeys([*actors, *names])
    }
    question = "which column identifies the entities to predict for"
    return _request_choice(question, "--entity", descriptions, ask), None


def _select_table(
    sources: Sequence[EventSource], ask: ChoicePrompt | None
) -> tuple[EventSource, str | None]:
    """Select one of `sources`, which are sorted by descending `active_day_count`."""
    if len(sources) == 1:
        return sources[0], f"only {sources[0].file.name} has events of the entity"
    with_amounts = [source for source in sources if find_amount_expression(source.file)]
    first, *others = with_amounts or sources
    if all(
        first.active_day_count >= _MIN_DOMINANCE_RATIO * other.active_day_count for other in others
    ):
        evidence = "has amounts of money" if with_amounts else "has by far the most activity"
        other_names = ", ".join(source.file.name for source in sources if source is not first)
        return first, f"{first.file.name} {evidence}, unlike {other_names}"
    by_name = {source.file.name: source for source in sources}
    descriptions = {name: f"{len(source.file.data):,} rows" for name, source in by_name.items()}
    question = f'which table\'s events count as activity of "{first.entity_column}"'
    return by_name[_request_choice(question, "--events", descriptions, ask)], None


def _request_choice(
    question: str, option: str, descriptions: Mapping[str, str], ask: ChoicePrompt | None
) -> str:
    """Return the key of `descriptions` that `ask` selects; without `ask`, demand `option`."""
    choices = ", ".join(f"{name} ({description})" for name, description in descriptions.items())
    message = escape_unprintable(f"cannot tell {question}. Choose from: {choices}.")
    if ask is None:
        raise UsageError(
            f"{message} Name it with {option}. For labelled rows, give --train and --target "
            "instead."
        )
    answer = ask(f"C{message[1:]}", list(descriptions))
    if answer not in descriptions:
        raise UsageError(f'"{answer}" is not valid for {option}. Choose from: {choices}.')
    return answer


def _has_actor_name(column: str) -> bool:
    words = [word for word in tokenize_name(column) if word not in _IDENTIFIER_WORDS]
    if not words or (len(words) > 1 and not has_id_name(column)):
        return False
    return words[-1].removesuffix("id") in _ACTOR_WORDS


def _normalize_name(column: str) -> str:
    return "".join(tokenize_name(column)) or column
