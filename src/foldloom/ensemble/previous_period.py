"""The naive baseline for event labels: a fitted mapping of each row's previous label."""

from collections.abc import Mapping

import numpy as np

from foldloom.dataset.event_labels import EventLabeler
from foldloom.dataset.labels import Labels
from foldloom.ensemble.combiner import FittedParameters
from foldloom.ensemble.oof import MIN_FIT_ROWS
from foldloom.ensemble.prior import compute_optimal_constant
from foldloom.metrics.losses import Loss, compute_loss_and_gradient, get_deviance_power
from foldloom.spec.base import Settings
from foldloom.spec.schema import LabelRule
from foldloom.tables.main_table import MainTable
from foldloom.tables.related_table import RelatedTable
from foldloom.utils.arrays import Array, sample_row_indices

_MAX_BINS = 10
_MAX_FIT_ROWS = 30_000
# A deviance is infinite at a prediction of 0. As a fraction of the mean label.
_MIN_RELATIVE_MEAN = 1e-3
# Below 1, because a table's first event falls a little after the start of its records.
_MIN_WINDOW_COVERAGE = 0.9


class PreviousPeriod(Settings):
    """Specify the label rule, and the length of its window, that the baseline applies."""

    rule: LabelRule
    horizon: str

    def compute_labels(self, main: MainTable, tables: Mapping[str, RelatedTable]) -> Array:
        """Return the label of the window before each cutoff of `main`, or NaN where undefined."""
        labeler = EventLabeler(self.rule, tables[self.rule.table], self.horizon)
        return labeler.compute_previous_labels(main)

    def find_recorded_windows(self, main: MainTable, tables: Mapping[str, RelatedTable]) -> Array:
        """Return a mask of the rows of `main` whose window starts within the table's records."""
        assert main.cutoffs is not None
        first_time = tables[self.rule.table].read_time_range().values[0]
        cutoffs = main.cutoffs.values
        window_lengths = cutoffs - main.cutoffs.shift_by(self.horizon, -1).values
        return np.asarray(cutoffs - first_time >= _MIN_WINDOW_COVERAGE * window_lengths)


def fit_label_mapping(previous: Array, labels: Labels, loss: Loss) -> FittedParameters:
    """Return the mapping from the `previous` labels to predictions of `labels` under `loss`."""
    if labels.target.classes:
        return _fit_class_frequencies(previous, labels)
    return _fit_affine_mapping(previous, labels, loss)


def apply_label_mapping(previous: Array, parameters: FittedParameters) -> Array:
    """Return the predictions that the result of `fit_label_mapping` gives for `previous`."""
    if "probabilities" in parameters:
        bins = _assign_bins(previous, parameters["edges"])
        return np.asarray(np.array(parameters["probabilities"])[bins])
    is_defined = np.isfinite(previous)
    values = parameters["scale"] * np.where(is_defined, previous, 0) + parameters["offset"]
    if parameters["at_zero"] is not None:
        values[previous == 0] = parameters["at_zero"]
    values[~is_defined] = parameters["at_missing"]
    return np.asarray(np.maximum(values, parameters["minimum"])[:, None])


def describe_label_mapping(parameters: FittedParameters) -> str:
    """Return the leaderboard's remark on the result of `fit_label_mapping`."""
    if "probabilities" in parameters:
        return "baseline: class frequencies by previous label"
    sign = "-" if parameters["offset"] < 0 else "+"
    offset = abs(parameters["offset"])
    return f"baseline: {parameters['scale']:.3g} * previous label {sign} {offset:.3g}"


def _fit_class_frequencies(previous: Array, labels: Labels) -> FittedParameters:
    """Return the class frequencies in each bin of `previous`, with one added row of the prior."""
    defined = previous[np.isfinite(previous)]
    edges = np.unique(defined)
    if len(edges) > _MAX_BINS:
        quantiles = np.arange(1, _MAX_BINS + 1) / _MAX_BINS
        edges = np.unique(np.quantile(defined, quantiles, method="inverted_cdf"))
    inner_edges = edges[:-1].tolist()
    prior_row = compute_optimal_constant(labels, "log") * labels.weights.mean()
    totals = np.tile(prior_row, (len(inner_edges) + 2, 1))
    np.add.at(totals, (_assign_bins(previous, inner_edges), labels.values), labels.weights)
    probabilities = totals / totals.sum(axis=1, keepdims=True)
    return {"edges": inner_edges, "probabilities": probabilities.tolist()}


def _assign_bins(previous: Array, edges: list[float]) -> Array:
    """Return each value's bin, which includes its upper edge. Undefined values get the last."""
    return np.where(np.isfinite(previous), np.searchsorted(edges, previous), len(edges) + 1)


def _fit_affine_mapping(previous: Array, labels: Labels, loss: Loss) -> FittedParameters:
    """Return a scale and an offset, and constants for a previous label that is 0 or undefined.

    A previous label of 0 usually means an inactive entity, which the trend of the active ones
    does not describe.
    """

    def fit_constant(is_selected: Array) -> float | None:
        if is_selected.sum() < MIN_FIT_ROWS:
            return None
        return float(compute_optimal_constant(labels.take(np.flatnonzero(is_selected)), loss)[0])

    prior = float(compute_optimal_constant(labels, loss)[0])
    minimum = float(labels.values.min())
    if get_deviance_power(loss) is not None:
        minimum = max(minimum, _MIN_RELATIVE_MEAN * prior)
    is_defined = np.isfinite(previous)
    at_zero = fit_constant(previous == 0)
    at_missing = fit_constant(~is_defined)
    rows = np.flatnonzero(is_defined if at_zero is None else is_defined & (previous != 0))
    rows = rows[sample_row_indices(len(rows), _MAX_FIT_ROWS)]
    scale, offset = 0.0, prior
    if len(rows):
        scale, offset = _fit_scale_and_offset(previous[rows], labels.take(rows), loss, minimum)
    return {
        "scale": scale,
        "offset": offset,
        "minimum": minimum,
        "at_zero": at_zero,
        "at_missing": prior if at_missing is None else at_missing,
    }


def _fit_scale_and_offset(
    previous: Array, labels: Labels, loss: Loss, minimum: float
) -> tuple[float, float]:
    """Minimise `loss` of `max(scale * previous + offset, minimum)`, which is not smooth."""
    from scipy.optimize import minimize

    # The search runs on standardised values, and starts from the best constant.
    previous_centre = float(np.median(previous))
    previous_spread = float(np.abs(previous - previous_centre).mean()) or np.inf
    label_centre = float(compute_optimal_constant(labels, loss)[0])
    label_spread = float(np.abs(labels.values - label_centre).mean())

    def to_parameters(point: Array) -> tuple[float, float]:
        scale = float(point[0] * label_spread / previous_spread)
        return scale, float(label_centre + point[1] * label_spread - scale * previous_centre)

    def compute_loss(point: Array) -> float:
        scale, offset = to_parameters(point)
        predictions = np.maximum(scale * previous + offset, minimum)[:, None]
        return compute_loss_and_gradient(loss, labels, predictions)[0]

    options = {"initial_simplex": [[0, 0], [1, 0], [0.5, 0.5]], "xatol": 1e-4, "fatol": np.inf}
    return to_parameters(minimize(compute_loss, [0, 0], method="Nelder-Mead", options=options).x)
