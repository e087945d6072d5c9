"""Calibrators, blends and corrections on synthetic predictions."""

import numpy as np
import pytest
from support import make_labels

from foldloom.dataset.splits.splitters import Split, make_cross_fitting_splits
from foldloom.ensemble.blend import Blend, GeometricBlend, build_candidate_blends
from foldloom.ensemble.calibration import (
    IsotonicCalibrator,
    LinearCalibrator,
    SigmoidCalibrator,
    TemperatureCalibrator,
    can_overfit_calibration,
)
from foldloom.ensemble.combiner import cross_fit_combiner, select_combiner
from foldloom.ensemble.corrections import StepCorrection
from foldloom.ensemble.oof import OutOfFoldIndex
from foldloom.metrics.builtin import METRICS
from foldloom.spec.schema import Correction
from foldloom.utils.arrays import apply_softmax

LOG_LOSS = METRICS["log_loss"]


def make_calibrated_classes(count=20_000, classes=3, seed=0):
    random = np.random.default_rng(seed)
    probabilities = apply_softmax(random.normal(0, 1.5, (count, classes)))
    return probabilities, make_labels(
        (random.random((count, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    )


def make_oof_index(labels):
    return OutOfFoldIndex.from_folds(labels, make_cross_fitting_splits(labels, 5, seed=0))


def test_temperature_undoes_overconfidence():
    probabilities, labels = make_calibrated_classes()
    parameters = TemperatureCalibrator().fit(
        [apply_softmax(2 * np.log(probabilities))], labels, LOG_LOSS
    )
    assert parameters["exponent"] == pytest.approx(0.5, abs=0.02)


def test_sigmoid_undoes_a_bias_toward_one_class():
    probabilities, labels = make_calibrated_classes()
    biased = apply_softmax(0.7 * np.log(probabilities) + [1, 0, 0])
    calibrated = SigmoidCalibrator.apply(
        [biased], SigmoidCalibrator().fit([biased], labels, LOG_LOSS)
    )
    assert LOG_LOSS.score(labels, biased) > LOG_LOSS.score(labels, probabilities) + 0.08
    assert LOG_LOSS.score(labels, calibrated) < LOG_LOSS.score(labels, probabilities) + 0.005


@pytest.mark.parametrize("calibrator", [TemperatureCalibrator(), SigmoidCalibrator()])
def test_calibration_never_reverses_a_binary_ranking(calibrator):
    probabilities, labels = make_calibrated_classes(2000, classes=2)
    reversed_probabilities = probabilities[:, ::-1]
    result = calibrator.apply(
        [reversed_probabilities], calibrator.fit([reversed_probabilities], labels, LOG_LOSS)
    )
    assert (np.diff(result[np.argsort(reversed_probabilities[:, 1]), 1]) >= 0).all()


def test_the_blend_type_follows_how_the_labels_were_generated():
    random = np.random.default_rng(0)
    members = [apply_softmax(random.normal(0, 1.5, (8000, 3))) for _ in range(2)]

    def select_parameters(probabilities):
        labels = make_labels((random.random((8000, 1)) > probabilities.cumsum(axis=1)).sum(axis=1))
        candidates = build_candidate_blends(["a", "b"], [0, 0], "multiclass")
        return select_combiner(
            candidates, members, make_oof_index(labels), LOG_LOSS
        ).fitted_parameters

    product = apply_softmax(np.log(members[0] * members[1]))
    parameters = select_parameters(product)
    assert parameters["exponent"] == pytest.approx(2, abs=0.1)
    np.testing.assert_allclose(Blend.apply(members, parameters), product, atol=0.03)
    assert "exponent" not in select_parameters(np.mean(members, axis=0))


def test_fixed_weights_exclude_the_geometric_blend():
    assert GeometricBlend not in map(type, build_candidate_blends(["a", "b"], [0.3, 0], "binary"))


def test_linear_calibration_recovers_slope_and_offset():
    predictions = np.random.default_rng(0).normal(1e6, 1e4, (500, 1))
    parameters = LinearCalibrator().fit(
        [predictions], make_labels(1.2 * predictions[:, 0] - 3000), METRICS["rmse"]
    )
    assert parameters == pytest.approx({"slope": 1.2, "offset": -3000}, rel=1e-3)


def test_linear_calibration_keeps_counts_positive():
    predictions = np.random.default_rng(0).uniform(0.01, 5, (500, 1))
    labels = make_labels(np.maximum(2 * predictions[:, 0] - 2, 0))
    parameters = LinearCalibrator().fit([predictions], labels, METRICS["poisson_deviance"])
    assert parameters == pytest.approx(
        {"slope": labels.values.mean() / predictions.mean(), "offset": 0}, rel=1e-3
    )


@pytest.mark.parametrize("families", ["abc", "aab"])
@pytest.mark.parametrize("metric", ["rmse", "mae"])
def test_blend_finds_the_mixture_that_made_the_labels(families, metric):
    members = list(np.random.default_rng(0).normal(size=(3, 5000, 1)))
    labels = make_labels((0.7 * members[0] + 0.3 * members[1])[:, 0])
    assert Blend(list(families)).fit(members, labels, METRICS[metric])["weights"] == pytest.approx(
        [0.7, 0.3, 0], abs=0.01
    )


def test_a_folds_labels_do_not_affect_its_calibrated_predictions():
    probabilities, labels = make_calibrated_classes(1000)
    oof_index = make_oof_index(labels)
    fold = oof_index.folds[0].validation
    changed = labels.values.copy()
    changed[fold] = 0
    results = [
        cross_fit_combiner(
            SigmoidCalibrator(),
            [probabilities],
            OutOfFoldIndex.from_folds(candidate_labels, oof_index.folds),
            LOG_LOSS,
        )
        for candidate_labels in (labels, make_labels(changed))
    ]
    np.testing.assert_array_equal(results[0][fold], results[1][fold])
    assert not np.allclose(*results)


def test_a_calibrator_that_gains_only_in_sample_is_not_selected():
    probabilities, labels = make_calibrated_classes(150, seed=1)
    in_sample = SigmoidCalibrator.apply(
        [probabilities], SigmoidCalibrator().fit([probabilities], labels, LOG_LOSS)
    )
    assert LOG_LOSS.score(labels, in_sample) < LOG_LOSS.score(labels, probabilities)
    selection = select_combiner(
        [SigmoidCalibrator()], [probabilities], make_oof_index(labels), LOG_LOSS
    )
    assert (selection.combiner_name, selection.member_index) == (None, 0)


def test_forward_folds_are_calibrated_from_earlier_folds_only():
    probabilities, labels = make_calibrated_classes(400)
    oof_index = OutOfFoldIndex.from_folds(
        labels,
        [Split(np.arange(start), np.arange(start, start + 100)) for start in (100, 200, 300)],
    )
    sharp = apply_softmax(3 * np.log(probabilities[100:]))
    result = cross_fit_combiner(TemperatureCalibrator(), [sharp], oof_index, LOG_LOSS)
    np.testing.assert_array_equal(result[:100], sharp[:100])
    parameters = TemperatureCalibrator().fit(
        [sharp[:100]], labels.take(np.arange(100, 200)), LOG_LOSS
    )
    np.testing.assert_allclose(
        result[100:200], TemperatureCalibrator.apply([sharp[100:200]], parameters)
    )


def test_a_calibrator_fitted_on_a_sample_keeps_a_rare_class_at_its_rate():
    random = np.random.default_rng(0)
    probability = random.beta(1, 500, 100_000)
    labels = make_labels((random.random(100_000) < probability).astype(int))
    too_high = np.column_stack([1 - 9 * probability, 9 * probability])
    selection = select_combiner([SigmoidCalibrator()], [too_high], make_oof_index(labels), LOG_LOSS)
    calibrated = SigmoidCalibrator.apply([too_high], selection.fitted_parameters)
    assert calibrated[:, 1].mean() == pytest.approx(labels.values.mean(), rel=0.02)


def test_temperature_does_not_sharpen_without_bound_on_a_few_correct_rows():
    labels = make_labels(np.arange(60) % 2)
    parameters = TemperatureCalibrator().fit([0.1 + 0.8 * labels.as_columns()], labels, LOG_LOSS)
    assert 1 < parameters["exponent"] < 1.5


def test_isotonic_calibration_follows_a_curve_and_keeps_the_ranking():
    random = np.random.default_rng(0)
    predictions = random.random(20_000)
    labels = make_labels((random.random(20_000) < predictions**3) * 1)
    members = [np.column_stack([1 - predictions, predictions])]
    calibrated = IsotonicCalibrator.apply(
        members, IsotonicCalibrator().fit(members, labels, LOG_LOSS)
    )[:, 1]
    assert np.abs(calibrated - predictions**3).mean() < 0.02
    assert (np.diff(calibrated[np.argsort(predictions)]) > 0).all()


def test_weights_that_are_not_fixed_are_fitted():
    members = list(np.random.default_rng(0).normal(size=(3, 2000, 1)))
    labels = make_labels((0.75 * members[0] + 0.25 * members[1])[:, 0])
    assert Blend(list("abc"), fixed_weights=[0, 0, 1 / 3]).fit(members, labels, METRICS["mae"])[
        "weights"
    ] == pytest.approx([0.5, 1 / 6, 1 / 3], abs=0.01)


@pytest.mark.parametrize("kind", ["clusters", "threshold"])
def test_a_correction_removes_the_bias_of_large_predictions_up_to_max_add(kind):
    random = np.random.default_rng(0)
    predictions = random.uniform(0, 1000, (5000, 1))
    labels = make_labels(
        predictions[:, 0]
        + 50 * (predictions[:, 0] > 900)
        - 20 * (predictions[:, 0] < 100)
        + random.normal(0, 5, 5000)
    )
    new_predictions = np.array([[50.0], [500], [990], [5000]])
    for max_add, added in ((None, 50), (30, 30)):
        parameters = StepCorrection(Correction(kind=kind, above=800, max_add=max_add)).fit(
            [predictions], labels, METRICS["mae"]
        )
        np.testing.assert_allclose(
            (StepCorrection.apply([new_predictions], parameters) - new_predictions)[:, 0],
            [0, 0, added, added],
            atol=1.5,
        )


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.arange(1999.0), True),
        (np.arange(2000.0), False),
        (np.repeat([0, 1], [5000, 99]), True),
        (np.repeat([0, 1], [5000, 100]), False),
    ],
)
def test_calibration_can_overfit_few_rows_or_a_rare_class(values, expected):
    assert can_overfit_calibration(make_labels(values)) == expected
