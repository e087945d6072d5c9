"""Fixtures and options for all tests."""

import gc
import os
import signal
import threading

import pytest
from support import Workspace

from foldloom.draft.demo.shop import generate_shop_tables
from foldloom.flows.server.settings import disable_telemetry

# A parallel run starts with these files, so that no worker is still in one when the others finish.
_SLOWEST_FILE_NAMES = ("test_replay.py", "test_tutorial.py", "test_serve.py")

# A background job ignores SIGINT, and the processes that tests interrupt would inherit that.
if threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=3, help="number of random kills of a run")


def pytest_collection_modifyitems(items):
    ranks = {name: rank for rank, name in enumerate(_SLOWEST_FILE_NAMES)}
    items.sort(key=lambda item: ranks.get(item.path.name, len(ranks)))


def pytest_collection_finish():
    """Keep the garbage collector from rescanning the imported libraries and the collected tests."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def _isolate_environment(tmp_path_factory):
    """Keep tests away from the developer's Prefect server and artifact store."""
    for name in [name for name in os.environ if name.startswith(("PREFECT_", "FOLDLOOM_"))]:
        del os.environ[name]
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))
    disable_telemetry()


@pytest.fixture
def shop(tmp_path):
    """A small copy of the demo's synthetic shop, with a spec that trains in a second or two."""
    tables = {name: table.to_pandas() for name, table in generate_shop_tables(480).items()}
    spec = {
        "name": "shop",
        "train": "train.csv",
        "test": "test.csv",
        "key": "customer_id",
        "target": "churned",
        "metric": "log_loss",
        "cutoff": "2025-01-01",
        "tables": {
            "products": {"path": "products.csv"},
            "orders": {
                "path": "orders.csv",
                "link": "customer_id",
                "lookup": {"products": "product_id"},
                "time": "date",
            },
            "tickets": {"path": "tickets.csv", "link": "customer_id", "time": "opened"},
        },
        "features": {
            "customer": {"kind": "columns"},
            "spending": {"kind": "aggregate", "table": "orders", "windows": ["120 days", "all"]},
            "topics": {"kind": "pivot", "table": "tickets", "column": "topic"},
            "towns": {"kind": "target", "columns": "town"},
        },
        "models": {
            "lightgbm": {"rounds": 15, "num_leaves": 4, "learning_rate": 0.15},
            "trees": {"kind": "extra_trees", "trees": 10, "blocks": ["customer", "spending"]},
        },
        "folds": {"count": 3},
    }
    return Workspace(tmp_path / "shop", spec, tables)
