"""Test the model registry with version records that have no model files."""

import json

import pytest

from foldloom.cli.versions import list_versions, promote_version
from foldloom.errors import DataError, UsageError
from foldloom.versions.registry import ModelRegistry, ModelVersion


@pytest.fixture
def registry(tmp_path):
    """Return a registry whose only version, 1, passed the gate."""
    registry = ModelRegistry(tmp_path, "shop")
    record = ModelVersion(
        time="2025-01-01T00:00:00+00:00",
        digest="0",
        metric="log_loss",
        score=0.5,
        passed=True,
        reason="",
        problem={},
        axis=None,
        profile=[],
    )
    with registry.acquire_lock(), registry.add_version(record):
        pass
    return registry


@pytest.fixture
def record_path(registry):
    return registry.get_version_directory(1) / "version.json"


def update_record(path, changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_rollback_requires_an_earlier_current_version(registry):
    with pytest.raises(UsageError, match="no earlier version"):
        registry.roll_back()


def test_rollback_rejects_an_unknown_version(registry):
    with pytest.raises(UsageError, match="has no version 3"):
        registry.roll_back(3)


def test_promotion_of_a_refused_version_is_listed_and_rolled_back(registry, tmp_path, capsys):
    refused = registry.read_version(1).model_copy(update={"passed": False, "reason": "worse"})
    with registry.acquire_lock(), registry.add_version(refused):
        pass
    spec = tmp_path / "spec.yaml"
    spec.write_text("{name: shop, key: id, target: y, metric: log_loss}")
    promote_version(spec)
    promote_version(spec, 2)
    list_versions(spec)
    promoted, repeated, first, second, _ = capsys.readouterr().out.splitlines()
    assert promoted == "Version 2 is now the current one."
    assert repeated == "Version 2 is already the current one."
    assert "made current" not in first
    assert second.startswith("*   2")
    assert second.count("refused: worse [made current by foldloom promote at 20") == 1
    assert registry.roll_back() == 1
    with pytest.raises(UsageError, match="has no version 3"):
        registry.promote(3)


def test_rollback_file_of_an_earlier_release_stays_in_effect(registry):
    with registry.acquire_lock(), registry.add_version(registry.read_version(1)):
        pass
    (registry.directory / "rollback.json").write_text('{"format": 1, "history": [1], "newest": 2}')
    assert registry.get_current_version_number() == 1
    assert registry.is_overridden(2)


def test_unknown_record_keys_are_ignored(registry, record_path):
    update_record(record_path, {"added later": 1})
    assert registry.get_current_version_number() == 1


def test_newer_record_format_is_rejected(registry, record_path):
    update_record(record_path, {"format": 2})
    with pytest.raises(DataError, match="Upgrade"):
        registry.get_current_version_number()


def test_corrupt_record_is_rejected(registry, record_path):
    record_path.write_text("{")
    with pytest.raises(DataError, match="damaged"):
        registry.get_current_version_number()


def test_spec_names_map_to_distinct_directories_under_versions(tmp_path):
    names = ("..", "a/b", "a b", "a-b", "../x")
    directories = {ModelRegistry(tmp_path, name).directory for name in names}
    assert len(directories) == len(names)
    assert {directory.resolve().parent for directory in directories} == {tmp_path / "versions"}
