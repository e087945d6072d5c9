"""Pins the stored keys of targets and labels, which saved models and run history depend on."""

from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq

from foldloom.dataset.labels import Labels, Target


def test_target_round_trips_through_its_stored_keys():
    stored = {"task": "binary", "classes": ["ok", "fraud"]}
    assert Target.from_json(stored).to_json() == stored


def test_labels_are_saved_under_their_stored_column_names(tmp_path):
    times = np.arange(3.0)
    labels = Labels.from_values(Target("regression", []), times).with_groups(np.arange(3))
    replace(labels, cutoff=times, available_at=times + 1).save(tmp_path / "labels.parquet")
    expected = ["values", "weights", "entity", "shift", "cutoff", "settled", "group"]
    assert pq.read_schema(tmp_path / "labels.parquet").names == expected
