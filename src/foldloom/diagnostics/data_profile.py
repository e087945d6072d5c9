"""Profile tables: types, missing values, distributions, correlations and test-set drift."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.dataset.labels import Labels
from foldloom.dataset.matrix import Matrix
from foldloom.diagnostics.drift import build_drift_histograms, detect_drift
from foldloom.features.column_encoding import apply_column_encoding, fit_column_encoding
from foldloom.readers.types import TYPE_NAMES
from foldloom.tables.main_table import MainTable
from foldloom.tables.related_table import RelatedTable
from foldloom.utils.arrays import Array, compute_skewness, sample_row_indices
from foldloom.utils.arrow_columns import (
    ArrowColumn,
    as_numbers,
    as_text,
    decode_dictionary,
    encode_categories,
    get_frequent_categories,
    is_temporal,
    is_text,
)

MAX_PROFILED_COLUMNS = 200  # of each table
_MAX_SAMPLE_ROWS = 20_000
_HISTOGRAM_BIN_COUNT = 16
_MAX_LISTED_ENTRIES = 15


def profile_tables(
    train: MainTable, labels: Labels, test: MainTable | None, tables: list[RelatedTable]
) -> dict[str, Any]:
    """Return the JSON-serializable data profile that the report shows.

    It covers `train` without its shifted rows, its `labels`, the related `tables`, and the drift of
    `test` from `train`.
    """
    original_rows = np.flatnonzero(labels.shift == 0)
    rows = original_rows[sample_row_indices(len(original_rows), _MAX_SAMPLE_ROWS)]
    names = train.table.column_names[:MAX_PROFILED_COLUMNS]
    sample = train.table.select(names).take(rows)
    test_sample = None
    if test is not None and len(test):
        shared = [name for name in names if _is_comparable(name, train, test)]
        test_sample = test.table.select(shared).take(
            sample_row_indices(len(test), _MAX_SAMPLE_ROWS)
        )
    candidates = sample.select([name for name in names if name not in train.reserved_columns])
    profiles = [
        _profile_table("train", len(original_rows), train.table.num_columns, sample, test_sample)
    ]
    for table in tables:
        data = table.sample_rows(_MAX_SAMPLE_ROWS).read(table.columns[:MAX_PROFILED_COLUMNS])
        profiles.append(_profile_table(table.name, table.row_count, len(table.columns), data, None))
    return {
        "target": _profile_target(labels.take(original_rows)),
        "tables": profiles,
        "correlations": _find_top_correlations(candidates),
        "drift": None if test_sample is None else _detect_test_drift(candidates, test_sample),
    }


def _is_comparable(name: str, train: MainTable, test: MainTable) -> bool:
    if name not in test.table.column_names:
        return False
    return is_text(train.table[name].type) == is_text(test.table[name].type)


def _profile_target(labels: Labels) -> dict[str, Any]:
    values = pa.array(labels.values)
    if labels.target.classes:
        values = pa.array(labels.target.class_names).take(values)
    return _profile_column("target", values, None) | {"type": labels.target.task}


def _profile_table(
    name: str, row_count: int, column_count: int, sample: pa.Table, test_sample: pa.Table | None
) -> dict[str, Any]:
    test_columns = (
        dict(zip(test_sample.column_names, test_sample.columns, strict=True)) if test_sample else {}
    )
    columns = [
        _profile_column(column, sample[column], test_columns.get(column))
        for column in sample.column_names
    ]
    return {
        "name": name,
        "rows": row_count,
        "width": column_count,
        "sample": len(sample),
        "columns": columns,
    }


def _profile_column(
    name: str, values: ArrowColumn, test_sample: ArrowColumn | None
) -> dict[str, Any]:
    values = decode_dictionary(values)
    samples = [values] if test_sample is None else [values, test_sample]
    profile = {
        "name": name,
        "type": TYPE_NAMES.get(values.type, str(values.type)),
        "distinct": len(pc.unique(values).drop_null()),
        "missing": values.null_count / max(len(values), 1),
        "skew": None,
        "span": "",
        "bars": [],
    }
    if not profile["distinct"]:
        return profile
    if is_text(values.type) or pa.types.is_boolean(values.type):
        return profile | _profile_categories(samples)
    return profile | _profile_numbers(samples, name)


def _profile_categories(samples: list[ArrowColumn]) -> dict[str, Any]:
    levels = get_frequent_categories(samples[0], _HISTOGRAM_BIN_COUNT)
    counts = [
        np.bincount(encode_categories(sample, levels) + 1, None, len(levels) + 1)
        for sample in samples
    ]
    order = np.argsort(-counts[0][1:], kind="stable")
    fractions = [count[1:][order] / count.sum() for count in counts]
    top_categories = (
        f"{levels[code][:40]} ({fractions[0][rank]:.0%})" for rank, code in enumerate(order[:3])
    )
    return {
        "span": ", ".join(top_categories),
        "bars": [fraction.round(4).tolist() for fraction in fractions],
    }


def _profile_numbers(samples: list[ArrowColumn], name: str) -> dict[str, Any]:
    numbers = [np.clip(as_numbers(sample, name), -1e30, 1e30) for sample in samples]
    present = [values[~np.isnan(values)] for values in numbers]
    low, high = np.quantile(present[0], [0.005, 0.995])
    bars = []
    for values, all_rows in zip(present, numbers, strict=True):
        bin_indices = np.clip(
            (values - low) / ((high - low) or 1) * _HISTOGRAM_BIN_COUNT, 0, _HISTOGRAM_BIN_COUNT - 1
        ).astype(int)
        bars.append(
            (np.bincount(bin_indices, None, _HISTOGRAM_BIN_COUNT) / len(all_rows)).round(4).tolist()
        )
    if is_temporal(samples[0].type):
        bounds = [as_text(pa.array([bound])) for bound in pc.min_max(samples[0]).values()]
        return {"span": " to ".join(bound[0].as_py()[:10] for bound in bounds), "bars": bars}
    span = f"{present[0].min():.6g} to {present[0].max():.6g}"
    return {"span": span, "bars": bars, "skew": compute_skewness(present[0])}


def _find_top_correlations(sample: pa.Table) -> list[tuple[str, str, float]]:
    """Return the column pairs with the largest rank correlation. Nulls get the mean rank."""
    from scipy.stats import rankdata

    names = [field.name for field in sample.schema if not is_text(field.type)]
    if len(names) < 2:
        return []
    sample = sample.take(sample_row_indices(len(sample), _MAX_SAMPLE_ROWS // 4))
    values = np.column_stack([as_numbers(sample[name], name) for name in names])
    ranks: Array = rankdata(values, axis=0, nan_policy="omit")
    with warnings.catch_warnings(action="ignore"):  # a column may be empty or constant
        matrix = np.corrcoef(np.nan_to_num(ranks - np.nanmean(ranks, axis=0)), rowvar=False)
    strength = np.triu(np.abs(np.nan_to_num(matrix)), 1)
    strongest = np.argsort(-strength, axis=None, kind="stable")[:_MAX_LISTED_ENTRIES]
    pairs = zip(*np.unravel_index(strongest, strength.shape), strict=True)
    return [(names[i], names[j], round(float(matrix[i, j]), 3)) for i, j in pairs if strength[i, j]]


def _detect_test_drift(sample: pa.Table, test_sample: pa.Table) -> list[dict[str, Any]]:
    names = [name for name in sample.column_names if name in test_sample.column_names]
    encoding = fit_column_encoding({name: sample[name] for name in names}, ())

    def encode_table(table: pa.Table) -> Matrix:
        return apply_column_encoding(encoding, table.select(names).columns, len(table), None)

    histograms = build_drift_histograms("train", encode_table(sample), np.arange(len(sample)), None)
    drifts = detect_drift(histograms, {"train": encode_table(test_sample)})[:_MAX_LISTED_ENTRIES]
    return [
        {"column": drift.column, "distance": drift.distance, "detail": drift.detail}
        for drift in drifts
    ]
