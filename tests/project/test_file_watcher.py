"""Change detection for `foldloom serve --watch`."""

import queue
import threading

import pytest

from foldloom.project.file_watcher import FileWatcher

DEBOUNCE_SECONDS = 0.2

pytestmark = pytest.mark.integration


@pytest.fixture
def changes(shop):
    shop.spec["tables"]["tickets"]["path"] = "tickets*.csv"
    shop.spec["features"]["custom"] = {"kind": "watched_blocks:Custom"}
    shop.write()
    (shop.workspace_directory / "watched_blocks.py").write_text("")
    watcher = FileWatcher(shop.spec_yaml_path, None, DEBOUNCE_SECONDS)
    stop = threading.Event()
    changed_names = queue.Queue()

    def collect_changes():
        for paths in watcher.watch_changes(stop):
            changed_names.put([path.name for path in paths])

    thread = threading.Thread(target=collect_changes)
    thread.start()
    yield changed_names
    stop.set()
    thread.join()


def test_changes_to_the_spec_a_module_and_a_glob_are_detected(shop, changes):
    for name, text in (
        ("spec.yaml", "broken: ["),
        ("watched_blocks.py", "x = 1"),
        ("tickets2.csv", "a"),
    ):
        (shop.workspace_directory / name).write_text(text)
        assert changes.get(timeout=30) == [name]


def test_only_closed_files_with_changed_contents_are_reported(shop, changes):
    shop.write()
    (shop.workspace_directory / "unrelated.csv").write_text("a")
    with (shop.workspace_directory / "orders.csv").open("a") as export:
        export.write("1,1,2024")
        export.flush()
        with pytest.raises(queue.Empty):
            changes.get(timeout=8 * DEBOUNCE_SECONDS)
        export.write("-01-01,5\n")
    assert changes.get(timeout=30) == ["orders.csv"]
