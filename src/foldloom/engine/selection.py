"""Select part of a graph, for `--only`, `--until` and `--force`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from foldloom.engine.step import Graph, Stage, Step, select_ancestors
from foldloom.errors import make_unknown_name_error

_STAGES: tuple[Stage, ...] = get_args(Stage)


@dataclass(frozen=True)
class StepSelection:
    """Select steps by the names of tables, blocks, models, stages or steps."""

    only: Sequence[str] = ()
    until: str | None = None
    force: Sequence[str] = ()

    def select_subgraph(self, graph: Graph) -> Graph:
        """Return the steps of `graph` that `until` and `only` select, with their dependencies."""
        if self.until:
            last_steps = _find_steps(graph, self.until)
            stage_index = min(_STAGES.index(step.stage) for step in last_steps)
            earlier_steps = [step for step in graph.values() if step.stage in _STAGES[:stage_index]]
            graph = select_ancestors(graph, [step.name for step in earlier_steps + last_steps])
        if self.only:
            graph = select_ancestors(graph, _find_step_names(graph, self.only))
        return graph

    def get_forced_steps(self, graph: Graph) -> frozenset[str]:
        """Return the names of the steps of `graph` that `force` selects."""
        return _find_step_names(graph, self.force)


def _find_step_names(graph: Graph, names: Sequence[str]) -> frozenset[str]:
    return frozenset(step.name for name in names for step in _find_steps(graph, name))


def _find_steps(graph: Graph, name: str) -> list[Step]:
    """Return the steps that `name` selects. A component's name takes precedence over a stage's."""
    steps = graph.values()
    matches = [step for step in steps if name in (step.name, step.id.base_name, step.id.component)]
    if not matches:
        matches = [step for step in steps if step.stage == name]
    if matches:
        return matches
    components = [step.id.component for step in reversed(steps) if step.id.component]
    other_steps = [step.name for step in steps if not step.id.component]
    valid_names = dict.fromkeys([*components, *_STAGES, *other_steps])
    raise make_unknown_name_error("table, block, model, stage or step", name, valid_names)
