"""Measures the size of a dataset, from which a preset derives its models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foldloom.dataset.population import build_population_rows, find_training_cutoffs
from foldloom.dataset.splits.cross_validation import count_forward_periods
from foldloom.dataset.splits.holdout import split_holdout
from foldloom.dataset.training_rows import LabelSettings, TrainingRowsBuilder
from foldloom.errors import Mistake, annotate_errors
from foldloom.metrics.builtin import Metric
from foldloom.project.table_loading import RelatedTableSources
from foldloom.readers.id_columns import get_id_columns
from foldloom.spec.schema import Spec
from foldloom.store.artifact_store import ArtifactStore
from foldloom.utils.hashing import hash_json, hash_library_code

# The typical feature counts of a table. The actual count is known only after the features are
# built, and must not be used: a feature edit would then change the folds and the other models too.
_FEATURES_PER_EVENT_TABLE = 70
_FEATURES_PER_STATIC_TABLE = 20


@dataclass(frozen=True)
class DatasetProfile:
    """Describes the size and the problem type of a dataset."""

    row_count: int  # training rows, shifted rows included
    feature_count: int  # an estimate
    output_count: int  # trees in each boosting iteration
    has_multiple_cutoffs: bool
    is_regression: bool = False
    forward_period_count: int = 0  # the cutoffs of a population that forward folds can validate on


def compute_dataset_profile(
    spec: Spec, metric: Metric, files: Mapping[Path, str], store: ArtifactStore
) -> DatasetProfile:
    """Return the profile of the training table of `spec`, whose problem type `metric` implies.

    `files` maps the table's files to their digests. The counts are cached in `store`, so the same
    contents are read only once.
    """
    options = spec.train.replace(path=None).model_dump(mode="json")
    read_settings = [options, spec.dialect.model_dump(mode="json"), get_id_columns(spec, "train")]
    key_inputs = [[*files.values()], read_settings, spec.target, spec.cutoff]
    counts = _get_cached_counts(store, key_inputs, lambda: _compute_counts(spec, [*files]))
    return _build_profile(spec, metric, counts)


def compute_population_profile(
    spec: Spec, metric: Metric, sources: RelatedTableSources, store: ArtifactStore
) -> DatasetProfile:
    """Return the profile of the training rows that `spec.population` builds from `sources`.

    `metric` and `store` are as in `compute_dataset_profile`.
    """
    assert spec.population and spec.label
    settings = LabelSettings.from_spec(spec, metric.tasks)
    key_inputs = [
        [sources.hash_table(name) for name in (spec.population.table, spec.label.table)],
        settings.model_dump(mode="json"),
        spec.model_dump(mode="json", include={"population", "holdout"}),
    ]
    counts = _get_cached_counts(
        store, key_inputs, lambda: _compute_population_counts(spec, settings, sources, store)
    )
    return _build_profile(spec, metric, counts)


def _get_cached_counts(
    store: ArtifactStore, key_inputs: list[Any], compute_counts: Callable[[], dict[str, int]]
) -> dict[str, int]:
    key = hash_json(["shape", hash_library_code(), *key_inputs])
    with store.acquire_shared_lock():
        record = store.find_artifact(key) or store.write_record(key, {}, compute_counts())
    return record.info


def _build_profile(spec: Spec, metric: Metric, counts: Mapping[str, int]) -> DatasetProfile:
    related_feature_count = sum(
        _FEATURES_PER_EVENT_TABLE if table.time or table.parent else _FEATURES_PER_STATIC_TABLE
        for table in spec.tables.values()
        if table.link
    )
    is_regression = "regression" in metric.tasks
    return DatasetProfile(
        row_count=counts["rows"] * (1 + len(spec.shift.by if spec.shift else ())),
        feature_count=counts["columns"] + related_feature_count,
        output_count=counts["labels"] if counts["labels"] > 2 and not is_regression else 1,
        has_multiple_cutoffs=counts["cutoffs"] > 1,
        is_regression=is_regression,
        forward_period_count=counts.get("forward_periods", 0),
    )


def _compute_counts(spec: Spec, files: list[Path]) -> dict[str, int]:
    import pyarrow.compute as pc

    from foldloom.readers.read import read_training_table
    from foldloom.tables.expressions import evaluate_expressions
    from foldloom.tables.preprocessing import filter_rows

    with annotate_errors(spec_path=("train",)):
        typed = read_training_table(files, spec.train, "train", get_id_columns(spec, "train"))
        data = filter_rows(typed.table, spec.train.where, "train", spec.dialect)

    def count_distinct(expression: str | None) -> int:
        if not expression:
            return 0
        try:
            [values] = evaluate_expressions(data, [expression], "train", spec.dialect)
        except Mistake:  # the column is derived later, or the step that needs it reports the error
            return 0
        return len(pc.unique(values).drop_null())

    return {
        "rows": data.num_rows,
        "columns": data.num_columns,
        "labels": count_distinct(spec.target),
        "cutoffs": count_distinct(spec.cutoff),
    }


def _compute_population_counts(
    spec: Spec, settings: LabelSettings, sources: RelatedTableSources, store: ArtifactStore
) -> dict[str, int]:
    assert spec.population and spec.label
    events = sources.preload_table(spec.population.table, store)
    builder = TrainingRowsBuilder(settings, sources.preload_table(spec.label.table, store))
    assert builder.event_labeler is not None
    with annotate_errors(spec_path=("population",)):
        cutoffs = find_training_cutoffs(spec.population, events, builder.event_labeler)
        rows = build_population_rows(spec.population, events, settings.rows, cutoffs)
    main, labels = builder.build(rows, None)
    if spec.holdout:
        labels = labels.take(
            split_holdout(spec.holdout, spec.folds.grouping, main, labels)[0].train
        )
    return {
        "rows": len(labels),
        "columns": main.table.num_columns,
        "labels": len(np.unique(labels.values)),
        "cutoffs": len(np.unique(main.cutoffs.values)) if main.cutoffs else 0,
        "forward_periods": count_forward_periods(labels),
    }
