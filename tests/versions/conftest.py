import pytest

from foldloom.engine.executor import StepExecutor
from foldloom.engine.scheduler import run_steps_locally
from foldloom.versions.registration import register_model
from foldloom.versions.registry import ModelRegistry


@pytest.fixture
def registry(shop):
    return ModelRegistry(shop.workspace_directory, "shop")


@pytest.fixture
def train_in_process():
    """Return a function that trains and publishes a workspace, and returns its run and results."""

    def train(workspace, **options):
        run = workspace.prepare_training_run(**options)
        project = run.project
        executor = StepExecutor(
            project.store, project.spec.name, project.spec_directory, in_process=True
        )
        results = run_steps_locally(run.graph.values(), executor)
        run.publish(results)
        return run, results

    return train


@pytest.fixture
def retrain(shop, train_in_process):
    """Return a function that trains the current `shop` with one fast model and registers it."""
    shop.spec["models"] = {"lightgbm": shop.spec["models"]["lightgbm"]}
    shop.spec["folds"] = {"count": 2}
    return lambda: register_model(*train_in_process(shop), in_process=True)
