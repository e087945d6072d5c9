"""Test which files garbage collection removes from the artifact store."""

import os
import pickle
import subprocess
import sys
import time

import pytest
from support import read_output_files

from foldloom import Mistake
from foldloom.project.project import ResolvedProject
from foldloom.store.artifact_store import ArtifactStore
from foldloom.store.garbage_collection import GarbageCollectionResult, collect_garbage
from foldloom.utils.hashing import hash_json

PAUSING_RUN_SCRIPT = """
import sys
from foldloom.engine.executor import StepExecutor
from foldloom.engine.scheduler import run_steps_locally
from foldloom.pipeline.graphs.training import build_training_graph
from foldloom.project.project import ResolvedProject

project = ResolvedProject.open(sys.argv[1])
graph = build_training_graph(project)
executor = StepExecutor(project.store, "shop", project.spec_directory, in_process=True)
with project.store.acquire_shared_lock():
    print("started", flush=True)
    input()
    results = run_steps_locally(graph.values(), executor)
    computed = [result for result in results.values() if result.cache_miss_reason]
    print(len(computed), "computed", flush=True)
    with project.store.lock_key("a step") as scratch_directory:
        (scratch_directory / "partial").write_text("written")
        print("computing", flush=True)
        input()
"""


def store_step_result(store, text, spec_name=None):
    """Store `text` as a step's result, the latest of `spec_name` if any. Return its key."""
    key_inputs = {"text": text}
    key = hash_json(key_inputs)
    with store.lock_key(text) as scratch_directory:
        path = scratch_directory / "file.txt"
        path.write_text(text)
        store.write_record(key, {"file": store.add_file(path)}, {})
    if spec_name:
        store.save_key_inputs(spec_name, "step", key_inputs)
    return key


def backdate_files(store, days):
    for path in store.root_directory.rglob("*"):
        timestamp = path.stat().st_mtime - days * 86_400
        os.utime(path, (timestamp, timestamp))


@pytest.mark.integration
def test_only_artifacts_that_the_latest_run_did_not_use_are_removed(shop):
    shop.train()
    obsolete_artifact = shop.last_step_results["fit trees, fold 1"].artifact
    del shop.spec["models"]["trees"]
    shop.train()
    shop.store.prune_key_inputs("shop", shop.last_step_results)
    collect_garbage(shop.store)
    original_files = read_output_files(shop.store.root_directory)
    assert shop.store.read_record(obsolete_artifact.key)

    dry_run_result = collect_garbage(shop.store, older_than_days=0, dry_run=True)
    assert shop.run_cli_command(
        "gc", "spec.yaml", "--dry-run", "--older-than", 0
    ).stdout.startswith("Would")
    assert read_output_files(shop.store.root_directory) == original_files
    assert collect_garbage(shop.store, older_than_days=0) == dry_run_result
    removed_names = original_files.keys() - read_output_files(shop.store.root_directory).keys()
    assert dry_run_result == GarbageCollectionResult(
        len(removed_names), sum(len(original_files[name]) for name in removed_names)
    )
    assert not shop.store.read_record(obsolete_artifact.key)
    assert not shop.store.get_object_path(obsolete_artifact.files["predictions.parquet"]).exists()
    assert shop.train().computed == []


@pytest.mark.integration
def test_shared_lock_of_another_process_blocks_collection_until_it_exits(shop):
    shop.train()
    shop.store.prune_key_inputs("shop", [])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", PAUSING_RUN_SCRIPT, shop.spec_yaml_path], **pipes
    ) as process:
        try:
            assert process.stdout.readline() == "started\n"
            assert collect_garbage(shop.store, older_than_days=0) == GarbageCollectionResult(
                is_store_in_use=True
            )
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "0 computed\n"
            assert process.stdout.readline() == "computing\n"
        finally:
            process.kill()
    assert list(shop.store.root_directory.glob("scratch/*/*/partial"))
    assert not collect_garbage(shop.store).is_store_in_use
    for directory in ("scratch", "locks", "users"):
        assert {path.name for path in (shop.store.root_directory / directory).iterdir()} <= {
            "entrance"
        }


def test_recently_used_results_and_latest_results_of_other_specs_are_retained(tmp_path):
    store = ArtifactStore(tmp_path)
    keys = [
        store_step_result(store, "old"),
        store_step_result(store, "reused"),
        store_step_result(store, "shared", "another spec"),
    ]
    backdate_files(store, 8)
    store.find_artifact(keys[1])
    collect_garbage(store)
    assert [bool(ArtifactStore(tmp_path).find_artifact(key)) for key in keys] == [False, True, True]


@pytest.mark.integration
def test_unreferenced_snapshot_is_retained_for_a_grace_period(shop):
    project = ResolvedProject.open(shop.write(), {"orders": shop.tables["orders"]})
    collect_garbage(project.store, older_than_days=0)
    assert project.table_files["orders"][0].exists()
    backdate_files(project.store, 2)
    collect_garbage(project.store, older_than_days=0)
    assert not project.table_files["orders"][0].exists()


def test_missing_store_is_not_created(tmp_path):
    store = ArtifactStore(tmp_path / "home")
    assert collect_garbage(store) == GarbageCollectionResult()
    assert not store.root_directory.exists()


def test_only_files_of_the_store_are_removed(tmp_path):
    store = ArtifactStore(tmp_path / "home")
    record_path = next(store.root_directory.glob(f"steps/*/{store_step_result(store, 'old')}.json"))
    record_path.with_name(f".{'0' * 32}.tmp").write_text("half")
    user_files = [
        "notes.txt",
        "objects/ab/cat.png",
        "scratch/idea/a.txt",
        "locks/door",
        "steps/a.json",
    ]
    for name in user_files:
        (store.root_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (store.root_directory / name).write_text("mine")
    time.sleep(0.01)
    collect_garbage(store, older_than_days=0)
    assert read_output_files(store.root_directory).keys() - {"users/entrance"} == set(user_files)


def test_negative_age_is_rejected(tmp_path):
    with pytest.raises(Mistake, match="0 days or more"):
        collect_garbage(ArtifactStore(tmp_path), older_than_days=-1)


def test_locked_store_can_be_pickled_and_locked_again(tmp_path):
    store = ArtifactStore(tmp_path)
    with store.acquire_shared_lock():
        with pickle.loads(pickle.dumps(store)).acquire_shared_lock():
            pass
        assert collect_garbage(store).is_store_in_use
    assert not collect_garbage(store).is_store_in_use
