"""Rank the models, calibrated models, baselines and blends of an ensemble by their scores."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import stdev
from typing import Any

from foldloom.ensemble.graph import BASELINE_KIND, EnsembleGraph
from foldloom.metrics.builtin import Metric


@dataclass(frozen=True)
class _NodeIdentifier:
    """Hold the parts of a node's stored name: `<model>[, calibrated][, seed <number>]`."""

    model: str
    is_additional_seed: bool

    @classmethod
    def parse(cls, name: str) -> "_NodeIdentifier":
        model, *qualifiers = name.split(", ")  # a model's name cannot contain a comma
        return cls(model, any(qualifier.startswith("seed ") for qualifier in qualifiers))


def build_leaderboard(
    ensemble: EnsembleGraph,
    fit_seconds: Mapping[str, float],
    metric: Metric,
    tuned: Collection[str] = (),
) -> list[dict[str, Any]]:
    """Return a row per node of `ensemble`: the final prediction, then best to worst by `metric`.

    An additional seed has a row only for its final prediction. `fit_seconds` is by model. The
    scores of the `tuned` models, and of the nodes that use them, are marked as optimistic.
    """
    blend = ensemble.nodes.get("blend")
    average = ensemble.nodes.get("average")
    weights = dict.fromkeys(blend.members, 0.0) | blend.weights if blend else {}
    rows: list[dict[str, Any]] = []
    optimistic = set(tuned)
    for name, node in ensemble.nodes.items():
        identifier = _NodeIdentifier.parse(name)
        is_tuned = identifier.model in tuned and node.kind != BASELINE_KIND
        if is_tuned or optimistic.intersection(node.weights):
            optimistic.add(name)
        if average and identifier.is_additional_seed and name not in average.members:
            continue
        scores = [score for score in node.fold_scores if score is not None]
        remarks = [node.remark] if node.remark else []
        if name in optimistic:
            remarks.append("optimistic: tuned on these rows")
        rows.append(
            {
                "name": name,
                "kind": node.kind,
                "score": node.score,
                "fold_std": stdev(scores) if len(scores) > 1 else None,
                "fold_scores": node.fold_scores,
                "fit_seconds": round(fit_seconds[name], 2) if name in fit_seconds else None,
                "weight": weights.get(name),
                "remark": "; ".join(remarks),
            }
        )
    rows.sort(key=lambda row: (row["name"] != ensemble.result, metric.sign * row["score"]))
    return rows
