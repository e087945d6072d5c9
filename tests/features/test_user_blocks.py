"""Test user-defined blocks, which a spec names as `module:Class`."""

import shutil

import pandas as pd
import pytest

import foldloom

pytestmark = pytest.mark.integration

BLOCK_SOURCE = """
import numpy as np
from foldloom import Block, Matrix
from custom_helpers import power

class AgeGap(Block):
    scale: float = 1.0

    def fit(self, rows):
        return {"mean": np.mean(rows.numbers("age"))}

    def transform(self, rows, state):
        gap = (rows.numbers("age") - state["mean"]) ** power()
        return Matrix.of({"age gap": gap * self.scale}, len(rows))
"""


@pytest.fixture
def custom_block_shop(shop):
    shop.spec["features"]["gap"] = {"kind": "custom_blocks:AgeGap", "scale": 2}
    shop.write()
    (shop.workspace_directory / "custom_blocks.py").write_text(BLOCK_SOURCE)
    (shop.workspace_directory / "custom_helpers.py").write_text("def power(): return 1")
    return shop


def test_editing_a_module_that_the_block_imports_reruns_the_block(custom_block_shop):
    shop = custom_block_shop
    shop.train()
    assert foldloom.flows.features(shop.spec_yaml_path)["age gap"].min() < 0
    (shop.workspace_directory / "custom_helpers.py").write_text("def power(): return 2")
    assert (
        shop.prepare_training_run().build_plan().reasons["features gap"]
        == "the code of custom_helpers.py changed"
    )
    result = shop.train()
    assert [step for step in result.computed if step.startswith("features")] == ["features gap"]
    assert "fit trees, fold 1" in result.cached
    assert foldloom.flows.features(shop.spec_yaml_path)["age gap"].min() >= 0


def test_saved_model_rejects_a_changed_module_without_importing_it(custom_block_shop):
    shop = custom_block_shop
    shop.spec["models"] = {"lightgbm": shop.spec["models"]["lightgbm"]}
    expected = shop.train().predictions
    arguments = ("predict", "out/model", "--rows", "test.csv", "--out", "p.parquet")
    assert shop.run_cli_command(*arguments).returncode == 0
    pd.testing.assert_frame_equal(pd.read_parquet(shop.workspace_directory / "p.parquet"), expected)
    shutil.copy(shop.workspace_directory / "custom_blocks.py", shop.run_output_directory / "model")
    (shop.workspace_directory / "custom_blocks.py").write_text(
        BLOCK_SOURCE + "\nraise SystemExit('ran')"
    )
    process = shop.run_cli_command(*arguments)
    assert process.returncode == 2
    assert 'needs "custom_blocks.py" as it was in training' in process.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": "custom_block:AgeGap"}, 'cannot import "custom_block"'),
        ({"kind": "custom_blocks:AgeGaps"}, 'Did you mean "AgeGap"?'),
        ({"kind": "custom_blocks:power"}, "must be a subclass of foldloom.Block"),
        ({"kind": "custom_blocks:AgeGap", "scal": 2}, 'Did you mean "scale"?'),
    ],
)
def test_invalid_custom_block_reference_is_reported_with_its_line(
    custom_block_shop, settings, message
):
    custom_block_shop.spec["features"]["gap"] = settings
    with pytest.raises(foldloom.Mistake, match=r"spec\.yaml:\d+: ") as caught:
        custom_block_shop.prepare_training_run()
    assert message in str(caught.value)
