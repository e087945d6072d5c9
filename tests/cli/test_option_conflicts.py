"""An option that would have no effect is rejected."""

import pytest
from typer.testing import CliRunner

from foldloom import Mistake, flows
from foldloom.cli.main import app


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run spec.yaml --release --only trees", "--release requires a full run"),
        ("run spec.yaml --release --until features", "--release requires a full run"),
        ("plan spec.yaml --json --draw dot", "--json and --draw"),
        ("runs diff 1 2 --out runs.parquet", "--out is for the list of runs"),
        ("runs diff 1 2 --last 1", "--last is for the list of runs"),
        ("runs diff 1 2 --trials", "--trials is for the list of runs"),
        ("demo --tables-only --preset fast", "--preset has no effect"),
        ("predict m --rows r.csv --out p.csv --table a=x --table a=y", 'gives "a" twice'),
    ],
)
def test_conflicting_options_are_rejected_before_loading_data(shop, monkeypatch, command, message):
    monkeypatch.chdir(shop.write().parent)
    with pytest.raises(Mistake, match=message):
        CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert not (shop.workspace_directory / ".foldloom" / "objects").exists()


def test_tune_rejects_a_trial_count_below_one(shop):
    with pytest.raises(Mistake, match="trials must be at least 1, not 0"):
        flows.tune(shop.write(), "lightgbm", trials=0)


def test_runs_rejects_last_below_one(shop):
    with pytest.raises(Mistake, match="last must be at least 1, not -1"):
        flows.runs(shop.write(), last=-1)


@pytest.mark.integration
def test_a_preset_that_the_spec_overrides_is_reported(shop, caplog):
    flows.plan(shop.write(), preset="best", until="load")
    assert 'The preset "best" has no effect' in caplog.text
