"""Determine which steps a run would compute, and explain each cache miss."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from foldloom.engine.step import Graph, Step
from foldloom.engine.visualization import GraphSyntax, render_graph
from foldloom.store.artifact_store import ArtifactRef, ArtifactStore
from foldloom.utils.hashing import hash_json

CORRUPT_RESULT_REASON = "its stored result is missing or damaged"
FORCED_REASON = "it is forced"
_MAX_REASONS_PER_STEP = 10
_MAX_LISTED_NAMES = 2
_MAX_VALUE_LENGTH = 60


@dataclass(frozen=True)
class ExecutionPlan:
    """List the steps that a run would compute, and those that it would read from the cache.

    A step that is planned only because of an upstream step is still a cache hit if that step
    reproduces its previous output.
    """

    reasons: dict[str, str]  # keyed by the name of each step to compute
    cached: list[str]
    graph: Graph = field(repr=False)

    @property
    def computed(self) -> list[str]:
        """Return the names of the steps to compute."""
        return list(self.reasons)

    def render(self, language: GraphSyntax = "mermaid") -> str:
        """Return the graph in `language`, with the steps to compute highlighted."""
        return render_graph(self.graph, self.computed, language)


def build_execution_plan(
    graph: Graph, store: ArtifactStore, spec_name: str, forced_steps: frozenset[str]
) -> ExecutionPlan:
    """Look up the steps of `graph` in `store`, without computing any.

    Cache misses are explained relative to the last run of the spec `spec_name`. The steps named
    in `forced_steps` are planned even if they are cached.
    """
    artifacts: dict[str, ArtifactRef] = {}
    reasons = {}
    cached = []
    for step in graph.values():
        key_inputs = step.get_cache_key_inputs(artifacts)
        key = hash_json(key_inputs)
        pending_names = [name for name in step.upstream_names if name not in artifacts]
        artifact = None if pending_names else store.read_record(key)
        if artifact is None:
            previous_key_inputs = store.load_key_inputs(spec_name, step.name)
            reasons[step.name] = explain_cache_miss(
                step, key_inputs, previous_key_inputs, pending_names
            )
            continue
        artifacts[step.name] = artifact
        if step.name in forced_steps:
            reasons[step.name] = FORCED_REASON
        elif store.find_artifact(key):
            cached.append(step.name)
        else:
            reasons[step.name] = CORRUPT_RESULT_REASON
    return ExecutionPlan(reasons, cached, graph)


def explain_cache_miss(
    step: Step, current: dict[str, Any], previous: Any, pending_names: Sequence[str] = ()
) -> str:
    """Return the reason why `step` must be computed.

    Args:
        step: The step that is not cached.
        current: The inputs of its cache key.
        previous: Those of its last run. Anything but a dictionary counts as no previous run.
        pending_names: The upstream steps whose results are not known yet.
    """
    if not isinstance(previous, dict):
        return "it has not run before"
    reasons = list(_describe_setting_changes(previous.get("settings"), current["settings"], ""))
    if previous.get("sources") != current["sources"]:
        reasons.append(f"{_format_names([path.name for path in step.source_digests])} changed")
    for module in _find_changed_keys(previous.get("code", {}), current["code"]):
        reasons.append(f"the code of {module} changed")
    for library in _find_changed_keys(previous.get("libraries", {}), current["libraries"]):
        reasons.append(f"{library} is now version {current['libraries'][library]}")
    previous_inputs = previous.get("inputs", {})
    if changed_roles := _find_changed_keys(previous_inputs, current["inputs"]):
        upstream_by_role = {str(role): edge.step_name for role, edge in step.inputs.items()}
        changed_steps = [upstream_by_role[role] for role in changed_roles]
        reasons.append(f"the result of {_format_names(changed_steps)} changed")
    if pending_names:
        reasons.append(f"it depends on {_format_names(pending_names)}")
    if not reasons and list(previous_inputs) != list(current["inputs"]):
        reasons.append("it has other inputs")
    if len(reasons) > _MAX_REASONS_PER_STEP:
        listed = reasons[: _MAX_REASONS_PER_STEP - 1]
        reasons = [*listed, f"and {len(reasons) - len(listed)} more changes"]
    return "; ".join(reasons) or CORRUPT_RESULT_REASON


def _find_changed_keys(previous: dict[str, Any], current: dict[str, Any]) -> list[str]:
    return [key for key, value in current.items() if previous.get(key) != value]


def _describe_setting_changes(previous: Any, current: Any, setting: str) -> Iterator[str]:
    if isinstance(previous, dict) and isinstance(current, dict) and previous != current:
        for key in previous | current:
            yield from _describe_setting_changes(previous.get(key), current.get(key), key)
    elif json.dumps(previous) != json.dumps(current):
        yield f"{setting} changed from {_format_value(previous)} to {_format_value(current)}"


def _format_value(value: Any) -> str:
    text = "nothing" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[: _MAX_VALUE_LENGTH - 3]}..."


def _format_names(names: Sequence[str]) -> str:
    distinct_names = list(dict.fromkeys(names))
    text = ", ".join(f'"{name}"' for name in distinct_names[:_MAX_LISTED_NAMES])
    omitted_count = len(distinct_names) - _MAX_LISTED_NAMES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text
