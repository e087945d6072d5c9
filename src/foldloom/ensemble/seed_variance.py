"""The variance of the score over several seeds."""

from collections.abc import Sequence

import numpy as np

from foldloom.ensemble.graph import EnsembleGraph
from foldloom.metrics.builtin import Metric


def describe_seed_variance(graphs: Sequence[EnsembleGraph], metric: Metric) -> list[str]:
    """Return notes that compare the seeds' scores with the best single model.

    `graphs` has one ensemble for each seed.
    """
    scores = np.array([graph.nodes[graph.result].score for graph in graphs])
    model_scores = {
        name: float(np.mean([graph.nodes[name].score for graph in graphs]))
        for name, node in graphs[0].nodes.items()
        if node.kind == "model"
    }
    best_model = min(model_scores, key=lambda name: metric.sign * model_scores[name])
    lower, upper = np.quantile(metric.sign * scores, [0.25, 0.75])
    is_outlier = metric.sign * model_scores[best_model] > upper + 1.5 * (
        upper - lower
    )  # Tukey's fence
    comparison = "worse than" if is_outlier else "no worse than"
    return [
        f"Over {len(scores)} seeds, {metric.name} has a mean of {scores.mean():.5g} and a "
        f"standard deviation of {scores.std(ddof=1):.2g}.",
        f"The best single model, {best_model}, has a mean of {model_scores[best_model]:.5g}, "
        f"which is {comparison} chance among the seeds explains.",
    ]
