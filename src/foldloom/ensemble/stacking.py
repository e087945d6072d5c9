"""The members' predictions as a stack's features, and the selection of members."""

from collections.abc import Mapping

import numpy as np

from foldloom.dataset.labels import Labels, Target
from foldloom.dataset.matrix import Column, Matrix
from foldloom.metrics.losses import Loss, compute_loss_and_gradient
from foldloom.spec.schema import MemberSelection
from foldloom.utils.arrays import Array, assign_quantile_bins

_MIN_PROBABILITY = 1e-6
_DECILE_COUNT = 10


def build_stack_features(members: Mapping[str, Array], target: Target) -> Matrix:
    """Return the predictions of `members` as features.

    Probabilities become log odds. For a binary `target`, only the positive class has a column.
    """
    columns: dict[Column, Array] = {}
    for name, values in members.items():
        if target.task != "regression":
            clipped = np.clip(values, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
            values = np.log(clipped / (1 - clipped))[:, target.outcome_columns]
        columns |= {
            Column(f"{name} {index}", is_prediction=True): column
            for index, column in enumerate(values.T)
        }
    return Matrix.of(columns, len(next(iter(members.values()))))


def select_members(
    members: Mapping[str, Array], labels: Labels, loss: Loss, selection: MemberSelection
) -> list[str]:
    """Return the names of the `members` that `selection` keeps, judged by `loss` on `labels`.

    The best member ranks first, then those that are best in some decile or class, then the rest by
    loss. A member that is nearly collinear with a selected one is skipped.
    """

    def compute_losses(rows: Array) -> list[float]:
        subset = labels.take(rows)
        return [
            compute_loss_and_gradient(loss, subset, values[rows])[0] for values in members.values()
        ]

    strata = labels.values
    if labels.target.task == "regression":
        strata = assign_quantile_bins(strata, _DECILE_COUNT)
    overall_losses = np.array(compute_losses(np.arange(len(labels))))
    winners = [
        int(np.argmin(compute_losses(np.flatnonzero(strata == stratum))))
        for stratum in np.unique(strata)
    ]
    win_counts = np.bincount(winners, minlength=len(members))
    with np.errstate(all="ignore"):  # a constant member correlates with nothing
        correlation = np.atleast_2d(
            np.corrcoef([(values - values.mean(axis=0)).ravel() for values in members.values()])
        )
    selected: list[int] = []
    for member in np.lexsort((overall_losses, -win_counts, overall_losses > overall_losses.min())):
        if not (correlation[member, selected] > selection.max_correlation).any():
            selected.append(int(member))
    names = list(members)
    return [names[member] for member in sorted(selected[: selection.keep])]
