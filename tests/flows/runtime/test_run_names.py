"""Test the names of flow runs."""

from datetime import UTC, datetime
from uuid import uuid4

import pytest
from prefect.client.schemas.objects import FlowRun

from foldloom.flows.runtime.run_names import build_run_name


@pytest.mark.parametrize(
    ("parameters", "is_scheduled", "expected"),
    [
        ({}, False, "shop, manual"),
        ({}, True, "shop, schedule 2024-03-04 03:00"),
        ({"cause": "after training"}, False, "shop, after training"),
        ({"only": ["trees", "net"], "force": []}, False, "shop, manual, only trees + net"),
        ({"until": "folds", "force": ["x"]}, False, "shop, manual, until folds, force x"),
        ({"cause": "a" * 100}, False, f"shop, {'a' * 59}…"),
    ],
)
def test_a_run_name_has_the_cause_and_the_selected_steps(parameters, is_scheduled, expected):
    start_time = datetime(2024, 3, 4, 3, tzinfo=UTC)
    run = FlowRun(flow_id=uuid4(), auto_scheduled=is_scheduled, expected_start_time=start_time)
    assert build_run_name("shop", parameters, run) == expected
