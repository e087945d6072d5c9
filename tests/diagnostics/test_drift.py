"""Test drift detection on synthetic feature matrices."""

import numpy as np
import pytest
from scipy import sparse

from foldloom import Column, Matrix
from foldloom.diagnostics.drift import build_drift_histograms, detect_drift


def find_drifted_columns(training, batch, cutoffs=None):
    histograms = build_drift_histograms("block", training, np.arange(len(training)), cutoffs)
    return [drift.column for drift in detect_drift(histograms, {"block": batch})]


@pytest.mark.parametrize("row_count", [3, 20, 100, 3000])
def test_sampling_noise_is_not_reported_as_drift(row_count):
    generator = np.random.default_rng(row_count)
    training, batch = (
        Matrix.of(
            {f"x{index}": generator.poisson(index / 10, count) for index in range(300)}, count
        )
        for count in (500, row_count)
    )
    assert find_drifted_columns(training, batch) == []


def test_unseen_identifiers_and_functions_of_the_cutoff_are_not_drift():
    cutoffs = np.repeat(np.arange(10.0), 50)
    name = Column("name", [str(number) for number in range(500)])
    training = {name: np.arange(500), Column("year"): cutoffs, Column("flag"): np.ones(500)}
    batch = dict(zip(training, np.tile([[np.nan], [11], [0]], 500), strict=True))
    assert find_drifted_columns(Matrix.of(training, 500), Matrix.of(batch, 500), cutoffs) == [
        "flag"
    ]


@pytest.mark.integration
def test_only_the_densest_sparse_columns_are_profiled():
    columns = [Column(f"code {index}", absent_is_zero=True) for index in range(100_000)]

    def make_sparse_matrix(dense_index):
        column_indices = [*range(1000), *[dense_index] * 1000]
        values = sparse.csr_matrix((np.ones(2000), (np.tile(np.arange(1000), 2), column_indices)))
        values.resize(1000, len(columns))
        return Matrix(np.empty((1000, 0), np.float32), [], values, columns)

    assert (
        len(build_drift_histograms("block", make_sparse_matrix(99_999), np.arange(1000), None))
        == 100
    )
    assert find_drifted_columns(make_sparse_matrix(99_999), make_sparse_matrix(5000)) == [
        "code 99999"
    ]


def test_features_of_the_cutoff_get_no_histogram():
    columns = {"weekday of the cutoff": np.ones(50), "passed the cutoff": np.arange(50) % 2}
    histograms = build_drift_histograms("block", Matrix.of(columns, 50), np.arange(50), np.ones(50))
    assert [histogram.column for histogram in histograms] == ["passed the cutoff"]
