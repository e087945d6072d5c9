"""The graph that turns the models' predictions into the final one, with each node's score."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from foldloom.utils.files import read_json, write_json

BASELINE_KIND = "baseline"


@dataclass
class EnsembleNode:
    """A model, a stack, a baseline or a combiner of `members`, with its out-of-fold scores."""

    kind: str  # "model", "stack", `BASELINE_KIND`, or the name of a combiner
    score: float
    fold_scores: list[float | None]
    members: list[str] = field(default_factory=list)
    learned: dict[str, Any] | None = None
    remark: str = ""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "EnsembleNode":
        """Return the node that `to_json` wrote as `stored`."""
        return cls(
            kind=stored["kind"],
            score=stored["score"],
            fold_scores=stored["fold_scores"],
            members=stored["members"],
            learned=stored["learned"],
            remark=stored["remark"],
        )

    def to_json(self) -> dict[str, Any]:
        """Return the node with the keys of a saved model's manifest."""
        return {
            "kind": self.kind,
            "score": self.score,
            "fold_scores": self.fold_scores,
            "members": self.members,
            "learned": self.learned,
            "remark": self.remark,
        }

    @property
    def weights(self) -> dict[str, float]:
        """The weight of each member whose weight is not 0."""
        weights = (self.learned or {}).get("weights", [1.0] * len(self.members))
        return {
            member: weight for member, weight in zip(self.members, weights, strict=True) if weight
        }


@dataclass(frozen=True)
class EnsembleGraph:
    """Nodes in topological order, of which the one named `result` is the output."""

    result: str
    nodes: dict[str, EnsembleNode]  # each after its members

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "EnsembleGraph":
        """Return the graph that `to_json` wrote as `stored`."""
        nodes = {name: EnsembleNode.from_json(node) for name, node in stored["nodes"].items()}
        return cls(stored["result"], nodes)

    def to_json(self) -> dict[str, Any]:
        """Return the graph with the keys of a saved model's manifest."""
        nodes = {name: node.to_json() for name, node in self.nodes.items()}
        return {"result": self.result, "nodes": nodes}

    @classmethod
    def open(cls, path: Path) -> "EnsembleGraph":
        """Read the graph from the JSON file `path`."""
        return cls.from_json(read_json(path))

    @classmethod
    def merge(cls, graphs: Sequence["EnsembleGraph"]) -> "EnsembleGraph":
        """Return the union of `graphs`. The last one decides the output and any shared node."""
        nodes = {name: node for graph in graphs for name, node in graph.nodes.items()}
        return cls(graphs[-1].result if graphs else "", nodes)

    def save(self, path: Path) -> None:
        """Write the graph to the JSON file `path`."""
        write_json(path, self.to_json())

    def with_output_node(self, name: str, node: EnsembleNode) -> "EnsembleGraph":
        """Return a copy whose output is the new `node`, named `name`."""
        return EnsembleGraph(name, {**self.nodes, name: node})

    def add_name_suffix(self, suffix: str) -> "EnsembleGraph":
        """Return a copy in which every node's name ends with `suffix`."""
        nodes = {
            name + suffix: replace(node, members=[member + suffix for member in node.members])
            for name, node in self.nodes.items()
        }
        return EnsembleGraph(self.result + suffix, nodes)

    def compute_effective_weights(self) -> dict[str, float]:
        """Return each node's weight in the output. A stack's members have equal weights."""
        weights = {self.result: 1.0}
        for name, node in reversed(self.nodes.items()):
            if name not in weights:
                continue
            for member, weight in node.weights.items():
                contribution = weights[name] * weight / sum(node.weights.values())
                weights[member] = weights.get(member, 0.0) + contribution
        return weights

    def prune_unused_nodes(self) -> "EnsembleGraph":
        """Return a copy without the nodes that have no weight in the output."""
        used = self.compute_effective_weights()
        return EnsembleGraph(
            self.result, {name: node for name, node in self.nodes.items() if name in used}
        )


def format_baseline_name(name: str, model_names: Collection[str]) -> str:
    """Return `name`, qualified if it is among `model_names`, which cannot contain a comma."""
    return f"{name}, {BASELINE_KIND}" if name in model_names else name
