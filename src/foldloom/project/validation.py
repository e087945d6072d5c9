"""Validates the references and constraints between parts of a spec, without reading data."""

from collections.abc import Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from foldloom.errors import (
    SpecError,
    SpecPath,
    annotate_errors,
    suggest_name,
)
from foldloom.features.base import Block
from foldloom.metrics.builtin import Metric
from foldloom.models.base import Model
from foldloom.readers.column_names import match_column
from foldloom.spec.schema import LabelRule, Population, Source, Spec, Stacking, Table
from foldloom.tables.expressions import extract_aggregates
from foldloom.tables.times import parse_time_literal

STACKS_SPEC_PATH = ("ensemble", "stacks")


def check_spec(spec: Spec, metric: Metric) -> None:
    """Raise a `SpecError` if the keys of `spec` contradict each other or `metric`."""
    if spec.task and spec.task not in metric.tasks:
        raise SpecError(f'the metric "{spec.metric}" does not suit a {spec.task} task.', ("task",))
    tasks = (spec.task,) if spec.task else metric.tasks
    if spec.positive_class is not None and "binary" not in tasks:
        raise SpecError("positive_class applies to binary targets only.", ("positive_class",))
    if spec.target in spec.key:
        raise SpecError(f'"{spec.target}" cannot be both the target and part of the key.', ("key",))
    _check_tables(spec)
    _check_labels(spec)
    if spec.folds.kind in ("group", "given") and not spec.folds.column:
        raise SpecError(f'{spec.folds.kind} folds need a "column".', ("folds", "kind"))
    if spec.folds.kind in ("stratified", "shifted") and spec.folds.column:
        raise SpecError(f'{spec.folds.kind} folds take no "column".', ("folds", "column"))
    _check_ensemble(spec, "regression" in metric.tasks)
    check_scoring(spec)
    if spec.submission and not spec.has_test_rows:
        raise SpecError('a "submission" needs a "test" table.', ("submission",))


def check_scoring(spec: Spec) -> None:
    """Raise a `SpecError` if `spec.scoring` names a table that is absent or has no time."""
    if isinstance(spec.scoring.stale_after, dict):
        _check_tables(spec)  # scoring checks nothing else of the spec
        timed_tables = [name for name in spec.tables if _has_time(spec, name)]
        _validate_known_names(
            spec.scoring.stale_after, timed_tables, "table with a time", ("scoring", "stale_after")
        )


def check_blocks(spec: Spec, blocks: Mapping[str, Block]) -> None:
    """Raise a `SpecError` if `blocks` have invalid references or read past `spec.cutoff`."""
    for name, block in blocks.items():
        spec_path = ("features", name)
        _validate_name(name, spec_path)
        _validate_known_names(block.reads, blocks, "block", spec_path)
        _validate_linked_tables(block.tables_used(), spec, spec_path)
        remedy = None if spec.cutoff is None else block.get_lookahead_error()
        if remedy:
            raise SpecError(
                f'block "{name}" looks at later rows, which a spec with a cutoff forbids. {remedy}',
                spec_path,
            )
    sort_blocks(blocks)
    if all(block.intermediate for block in blocks.values()):
        raise SpecError("every block is intermediate, so models have no features.", ("features",))


def check_models(
    spec: Spec,
    blocks: Mapping[str, Block],
    models: Mapping[str, Model],
    stack_models: Mapping[str, Model],
    stacks: Mapping[str, Stacking],
) -> None:
    """Raise a `SpecError` for an invalid model name, or a reference to an unknown name.

    Args:
        spec: The spec whose `ensemble`, `search` and `tuned` keys refer to models.
        blocks: The blocks that the models may read.
        models: The base models.
        stack_models: The model of each stack.
        stacks: The members of each stack.
    """
    for section, section_models in ((("models",), models), (STACKS_SPEC_PATH, stack_models)):
        for name, model in section_models.items():
            _validate_name(name, (*section, name))
            _validate_known_names(model.blocks or (), blocks, "block", (*section, name))
            if name in ("blend", "average") or (section_models is stack_models and name in models):
                raise SpecError(
                    f'the name "{name}" is reserved or already in use.', (*section, name)
                )
    all_names = [*models, *stacks]
    for name, stacking in stacks.items():
        _validate_known_names(stacking.of, all_names, "model", (*STACKS_SPEC_PATH, name))
    _validate_known_names(spec.ensemble.members, all_names, "model", ("ensemble", "members"))
    _validate_known_names(spec.search, models, "model", ("search",))
    _validate_known_names(spec.tuned, all_names, "model", ("tuned",))
    blended = spec.ensemble.members or all_names
    _validate_known_names(
        spec.ensemble.weights, blended, "member of the blend", ("ensemble", "weights")
    )


def sort_stacks(stacks: Mapping[str, Stacking]) -> list[str]:
    """Return the names of `stacks`, each after the stacks that are its members."""
    dependencies = {
        name: [member for member in stacking.of if member in stacks]
        for name, stacking in stacks.items()
    }
    return sort_topologically(dependencies, STACKS_SPEC_PATH)


def sort_tables(tables: Mapping[str, Table]) -> list[str]:
    """Return the names of `tables`, each after its parent and the tables that it looks up."""
    return sort_topologically(
        {name: get_table_dependencies(table) for name, table in tables.items()}, ("tables",)
    )


def get_table_dependencies(table: Table) -> list[str]:
    """Return the names of the tables that `table` looks up, and that of its parent."""
    return [*table.lookup, *([table.parent] if table.parent else [])]


def sort_blocks(blocks: Mapping[str, Block]) -> list[str]:
    """Return the names of `blocks`, each after the blocks that it reads."""
    return sort_topologically({name: block.reads for name, block in blocks.items()}, ("features",))


def sort_topologically(dependencies: Mapping[str, Iterable[str]], section: SpecPath) -> list[str]:
    """Return the names in `dependencies` in dependency order.

    A cycle raises a `SpecError` that refers to the spec's `section`.
    """
    try:
        return list(TopologicalSorter(dependencies).static_order())
    except CycleError as error:
        cycle = error.args[1]
        raise SpecError(
            f"{section[-1]} have a dependency cycle: {' -> '.join(cycle)}.",
            (*section, cycle[0]),
        ) from None


def _check_tables(spec: Spec) -> None:
    for name, table in spec.tables.items():
        _validate_known_names(table.lookup, spec.tables, "table", ("tables", name, "lookup"))
    for name, table in spec.tables.items():
        _check_table(spec, name, table)
    sort_tables(spec.tables)


def _check_table(spec: Spec, name: str, table: Table) -> None:
    spec_path = ("tables", name)
    _validate_name(name, spec_path)
    if name in ("train", "test"):
        raise SpecError(f'"{name}" is the name of a main table; rename this table.', spec_path)
    _validate_linked_tables([table.parent] if table.parent else [], spec, (*spec_path, "parent"))
    if not table.link and not any(name in other.lookup for other in spec.tables.values()):
        raise SpecError(f'table "{name}" has no "link", and no table looks it up.', spec_path)
    if table.parent and not table.link:
        raise SpecError(f'table "{name}" needs a "link" to its parent.', spec_path)
    if table.delay and not (table.time or table.known_at or table.parent):
        raise SpecError('a "delay" needs a "time".', (*spec_path, "delay"))
    if spec.cutoff is None:
        return
    for other_name in table.lookup:
        other = spec.tables[other_name]
        has_same_column = table.time in (other.time, f"{other_name}.{other.time}")
        has_same_time = has_same_column and other.delay in (None, table.delay)
        if other.known_at or (other.time and not has_same_time):
            raise SpecError(
                f'a lookup ignores cutoffs, but "{other_name}" has its own time. '
                f'Make it the time of "{name}" too, or give "{other_name}" a "parent".',
                (*spec_path, "lookup"),
            )


def _check_ensemble(spec: Spec, is_regression: bool) -> None:
    ensemble = spec.ensemble
    if ensemble.calibrate in (("temperature", "sigmoid") if is_regression else ("linear",)):
        message = f'"{ensemble.calibrate}" calibration does not suit the metric "{spec.metric}".'
        raise SpecError(message, ("ensemble", "calibrate"))
    if ensemble.correct and not is_regression:
        raise SpecError("corrections are for numeric targets.", ("ensemble", "correct"))
    if len({correction.kind for correction in ensemble.correct}) < len(ensemble.correct):
        raise SpecError("give each kind of correction once.", ("ensemble", "correct"))
    if sum(ensemble.weights.values()) > 1:
        raise SpecError("fixed weights must add up to at most 1.", ("ensemble", "weights"))
    if ensemble.stacks and spec.folds.kind == "shifted":
        raise SpecError(
            "a stack needs several folds, but shifted folds are a single split.", STACKS_SPEC_PATH
        )


def _check_labels(spec: Spec) -> None:
    dependencies = {"horizon": "cutoff", "label": "horizon", "shift": "label"}
    for setting, required in dependencies.items():
        if getattr(spec, setting) is not None and getattr(spec, required) is None:
            raise SpecError(f'"{setting}" needs "{required}" too.', (setting,))
    if spec.folds.kind == "shifted" and spec.shift is None:
        raise SpecError('shifted folds need a "shift".', ("folds", "kind"))
    if spec.label:
        _validate_linked_tables([spec.label.table], spec, ("label", "table"))
        _check_label_rule(spec.label)
    if spec.population:
        _check_population(spec, spec.population)


def _check_label_rule(rule: LabelRule) -> None:
    if rule.expression is not None:
        if rule.value is not None or rule.stat != "any":
            raise SpecError('give either "expression", or "stat" and "value".', ("label",))
        with annotate_errors(spec_path=("label", "expression")):
            extract_aggregates(rule.expression)
    elif rule.stat in ("any", "none", "count"):
        if rule.value is not None:
            raise SpecError(
                f'"stat: {rule.stat}" takes no "value". The stats of a value are sum, mean, min, '
                "max and distinct.",
                ("label",),
            )
    elif rule.value is None:
        raise SpecError(f'"stat: {rule.stat}" and "value" go together.', ("label",))


def _check_population(spec: Spec, population: Population) -> None:
    is_set = {"train": spec.train != Source(), "test": spec.test, "shift": spec.shift}
    for setting in filter(is_set.get, is_set):
        raise SpecError(
            f'"population" builds the rows at every cutoff, so the spec cannot have "{setting}" '
            "too. Remove one of them.",
            (setting,),
        )
    for setting in ("cutoff", "horizon", "label"):
        if getattr(spec, setting) is None:
            raise SpecError(f'"population" needs "{setting}" too.', ("population",))
    _validate_linked_tables([population.table], spec, ("population", "table"))
    if not _has_time(spec, population.table):
        raise SpecError(
            f'table "{population.table}" needs a "time" to show when an entity is active.',
            ("population", "table"),
        )
    assert spec.cutoff is not None
    if parse_time_literal(spec.cutoff) is not None:
        raise SpecError(
            f'with "population", "cutoff" names the column for the cutoffs, such as as_of, but is '
            f'"{spec.cutoff}". The first cutoff is population.start.',
            ("cutoff",),
        )
    table = spec.tables[population.table]
    while table.parent:
        table = spec.tables[table.parent]
    expected_key = [*dict.fromkeys(table.link.values()), spec.cutoff]
    if sorted(map(str.casefold, spec.key)) != sorted(map(str.casefold, expected_key)):
        raise SpecError(
            f'with "population", the key is the link of "{population.table}" and the cutoff '
            f"column: [{', '.join(expected_key)}], but it is [{', '.join(spec.key)}].",
            ("key",),
        )
    for name in spec.derive:
        if match_column(name, [*spec.key, spec.target]):
            raise SpecError(
                f'"population" and "label" compute "{name}", so it cannot be derived.', ("derive",)
            )


def _has_time(spec: Spec, name: str) -> bool:
    """Return whether the table `name` of `spec` has a time: its own, or that of an ancestor."""
    table = spec.tables[name]
    return bool(table.time or table.known_at or (table.parent and _has_time(spec, table.parent)))


def _validate_known_names(
    names: Iterable[str], valid_names: Collection[str], noun: str, spec_path: SpecPath
) -> None:
    for name in names:
        if name not in valid_names:
            raise SpecError(
                f'there is no {noun} "{name}". {suggest_name(name, valid_names)}', spec_path, name
            )


def _validate_linked_tables(names: Collection[str], spec: Spec, spec_path: SpecPath) -> None:
    _validate_known_names(names, spec.tables, "table", spec_path)
    for name in names:
        if not spec.tables[name].link:
            raise SpecError(f'table "{name}" has no "link" to the main table.', spec_path, name)


def _validate_name(name: str, spec_path: SpecPath) -> None:
    if not name or "," in name or "/" in name:
        raise SpecError(
            f'the name "{name}" must not be empty or contain a comma or a slash.', spec_path
        )
