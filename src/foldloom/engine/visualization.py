"""Render a graph in Mermaid or Graphviz syntax. All splits and variants of a step form one node."""

import json
from collections import defaultdict
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import Literal, NamedTuple

from foldloom.engine.step import Graph, Step

GraphSyntax = Literal["mermaid", "dot"]

_COMPUTED_COLOUR = "#ffd98e"
_CACHED_COLOUR = "#e4e7eb"


class _Node(NamedTuple):
    label: str
    colour: str


def render_graph(graph: Graph, computed_names: list[str], syntax: GraphSyntax) -> str:
    """Return `graph` in `syntax`, highlighting the nodes that contain one of `computed_names`."""
    step_names: dict[str, list[str]] = defaultdict(list)
    parents: dict[str, set[str]] = defaultdict(set)
    for step in graph.values():
        node_name = _get_node_name(step)
        step_names[node_name].append(step.name)
        parents[node_name] |= {_get_node_name(graph[name]) for name in step.upstream_names}
        parents[node_name].discard(node_name)

    nodes = []
    for node_name, names in step_names.items():
        label = f"{node_name} ({len(names)})" if len(names) > 1 else node_name
        is_cached = set(names).isdisjoint(computed_names)
        nodes.append(_Node(label, _CACHED_COLOUR if is_cached else _COMPUTED_COLOUR))
    indices = {node_name: index for index, node_name in enumerate(step_names)}
    edges = sorted(
        (indices[parent], indices[child])
        for child, direct_parents in _compute_transitive_reduction(parents).items()
        for parent in direct_parents
    )
    return _render_dot(nodes, edges) if syntax == "dot" else _render_mermaid(nodes, edges)


def _get_node_name(step: Step) -> str:
    return replace(step.id, split="", variant="").name


def _compute_transitive_reduction(parents: dict[str, set[str]]) -> dict[str, set[str]]:
    """Return `parents` without the edges that a longer path implies."""
    ancestors: dict[str, set[str]] = {}
    for node in TopologicalSorter(parents).static_order():
        ancestors[node] = parents[node].union(*(ancestors[parent] for parent in parents[node]))
    return {
        node: node_parents.difference(*(ancestors[parent] for parent in node_parents))
        for node, node_parents in parents.items()
    }


def _render_dot(nodes: list[_Node], edges: list[tuple[int, int]]) -> str:
    lines = ["digraph {", "rankdir=LR; node [shape=box, style=filled]"]
    for index, node in enumerate(nodes):
        label = json.dumps(node.label, ensure_ascii=False)
        lines.append(f'n{index} [label={label}, fillcolor="{node.colour}"]')
    lines += [f"n{source} -> n{target}" for source, target in edges]
    return "\n  ".join(lines) + "\n}"


def _render_mermaid(nodes: list[_Node], edges: list[tuple[int, int]]) -> str:
    lines = ["flowchart LR"]
    for index, node in enumerate(nodes):
        label = _escape_mermaid(node.label)
        lines.append(f'n{index}["{label}"]; style n{index} fill:{node.colour},color:#000')
    lines += [f"n{source} --> n{target}" for source, target in edges]
    return "\n  ".join(lines)


def _escape_mermaid(text: str) -> str:
    return "".join(
        character if character.isalnum() or character in " ()_-," else f"#{ord(character)};"
        for character in text
    )
