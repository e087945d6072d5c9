"""Test ablation studies of feature blocks."""

import numpy as np
import pytest

from foldloom import Mistake
from foldloom.experiments.ablation import AblationWorkflow
from foldloom.pipeline.identifiers import StepKind

pytestmark = pytest.mark.integration


@pytest.fixture
def shop_with_signal(shop):
    """Return the shop with a block that correlates with the target, and a block of noise."""
    rng = np.random.default_rng(0)
    for rows in (shop.tables["train"], shop.tables["test"]):
        rows["noise"] = rng.normal(size=len(rows))
        rows["hint"] = rows.get("churned", 0) + rng.normal(0, 0.6, len(rows))
    shop.spec["features"] |= {
        "customer": {"kind": "columns", "exclude": ["noise", "hint"]},
        "hint": {"kind": "columns", "columns": "hint"},
        "noise": {"kind": "columns", "columns": "noise"},
    }
    return shop


@pytest.mark.parametrize("metric", ["log_loss", "roc_auc"])
def test_informative_block_helps_and_noise_does_not(shop_with_signal, metric):
    shop_with_signal.spec["metric"] = metric
    table = shop_with_signal.execute_without_prefect(
        AblationWorkflow(shop_with_signal.write_and_open_project(), None)
    ).table.set_index("block")
    assert table.index[0] == "hint"
    assert table.loc["hint", "verdict"] == "helps"
    assert table.loc["noise", "verdict"] != "helps"
    assert (table["low"] <= table["change"]).all()


def test_score_change_matches_a_run_without_the_block_and_fits_are_shared(shop_with_signal):
    def compute_uncalibrated_score():
        return shop_with_signal.train().leaderboard.set_index("name").loc["lightgbm", "score"]

    baseline_score = compute_uncalibrated_score()
    result = shop_with_signal.execute_without_prefect(
        AblationWorkflow(shop_with_signal.write_and_open_project(), "lightgbm", ["hint"])
    )
    fit_names = {
        step_id.name for step_id in shop_with_signal.list_computed_step_ids(StepKind.FIT_MODEL)
    }
    assert fit_names == {f"fit lightgbm, fold {n}, without hint" for n in (1, 2, 3)}
    del shop_with_signal.spec["features"]["hint"]
    assert result.score == pytest.approx(baseline_score)
    assert result.block_effects[0].change.value == pytest.approx(
        compute_uncalibrated_score() - baseline_score
    )


def test_unknown_model_lists_the_valid_names(shop):
    with pytest.raises(Mistake, match=r'mean "trees"\? Choose from: lightgbm, trees'):
        AblationWorkflow(shop.write_and_open_project(), "tres")


def test_unknown_block_lists_the_valid_names(shop):
    with pytest.raises(Mistake, match="Choose from: customer, spending, topics, towns"):
        AblationWorkflow(shop.write_and_open_project(), None, ["spendng"])
