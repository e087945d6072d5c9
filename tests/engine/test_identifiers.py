"""Test the display names of steps, which the documentation shows."""

import pytest

from foldloom.engine.identifiers import StepId
from foldloom.pipeline.identifiers import StepKind


@pytest.mark.parametrize(
    ("step_id", "expected_name"),
    [
        (StepId(StepKind.MAKE_FOLDS), "folds"),
        (StepId(StepKind.FIT_MODEL, "xgb", "fold 3"), "fit xgb, fold 3"),
        (StepId(StepKind.CORRECT_PREDICTIONS, argument="threshold"), "correct by threshold"),
        (
            StepId(
                StepKind.COMPUTE_FEATURES,
                "towns",
                "fold 1",
                is_for_test_rows=True,
                variant="seed 2",
            ),
            "features towns, fold 1, test rows, seed 2",
        ),
    ],
)
def test_name_joins_the_fields_that_are_set(step_id, expected_name):
    assert step_id.name == expected_name
