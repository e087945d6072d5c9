"""Checks the specs under data/."""

import runpy
from pathlib import Path

import pytest
from support import Workspace, create_empty_tables

from foldloom.dataset.matrix import Matrix
from foldloom.pipeline.graphs.training import build_training_graph
from foldloom.project.project import ResolvedProject
from foldloom.spec.document import read_spec_document

RECIPES = Path(__file__).parents[2] / "data"


@pytest.mark.parametrize(
    "path", sorted(RECIPES.glob("*/*.yaml")), ids=lambda path: path.parent.name
)
def test_each_recipe_compiles_to_a_graph(path, tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDLOOM_HOME", str(tmp_path))
    spec = read_spec_document(path).data
    assert "blend" in build_training_graph(
        ResolvedProject.open(path, create_empty_tables(spec, tmp_path))
    )


@pytest.mark.integration
def test_datathon_recipe_trains_on_synthetic_files(tmp_path):
    runpy.run_path(str(RECIPES / "datathon/synthetic.py"))["write_synthetic"](tmp_path, share=0.004)
    spec = read_spec_document(RECIPES / "datathon/spec.yaml").data
    spec["models"] = {
        "xgboost": {"rounds": 10, "learning_rate": 0.3},
        "lightgbm": {"rounds": 10, "learning_rate": 0.3},
    }
    spec["folds"] = {"count": 2}
    workspace = Workspace(tmp_path, spec, {})
    result = workspace.train()
    history = Matrix.open(workspace.get_step_file_path("features history", "features.parquet"))
    assert (history.dense.shape[1], history.sparse.shape) == (0, (1117 + 2233, 716 * 20))
    assert result.leaderboard.query("kind != 'baseline'")["score"].min() > 0.55
    assert len(result.predictions) == 1116
