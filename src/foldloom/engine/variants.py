"""Merge variants of a graph into one graph in which they share their identical steps."""

from collections.abc import Collection
from dataclasses import replace

from foldloom.engine.step import Graph


def merge_variant(
    graph: Graph, variant: Graph, label: str, shared_names: Collection[str] = ()
) -> dict[str, str]:
    """Add to `graph` the steps of `variant` that differ from it, with `label` as their variant.

    The steps `shared_names` of `graph` replace their namesakes in `variant`, even if they differ.

    Returns:
        The name in `graph` of every step of `variant`, keyed by its name in `variant`.
    """
    merged_names: dict[str, str] = {}
    for step in variant.values():
        if step.name in shared_names:
            merged_names[step.name] = step.name
            continue
        inputs = {
            role: replace(edge, step_name=merged_names[edge.step_name])
            for role, edge in step.inputs.items()
        }
        merged_step = replace(step, inputs=inputs)
        if graph.get(step.name) != merged_step:
            variant_label = ", ".join(filter(None, [step.id.variant, label]))
            merged_step = replace(merged_step, id=replace(step.id, variant=variant_label))
        graph[merged_step.name] = merged_step
        merged_names[step.name] = merged_step.name
    return merged_names
