"""Test the assembly, the storage and the size limit of the feature matrix."""

import numpy as np
import pytest
from scipy.sparse import csr_matrix

from foldloom.dataset.matrix import Column, Matrix, check_dense_size
from foldloom.errors import SpecError


def make_matrix(row_count, prefix=""):
    random = np.random.default_rng(0)
    exact = random.normal(size=row_count)
    exact[: row_count // 2] = 0.5  # a part with only these rows has no float64 values
    dense = Matrix.of({f"{prefix}x": exact, f"{prefix}y": np.arange(row_count)}, row_count)
    sparse = csr_matrix(random.integers(-9, 3, (row_count, 5)).clip(0).astype(np.float32))
    sparse_columns = [Column(f"{prefix}s{index}") for index in range(5)]
    return Matrix(dense.dense, dense.columns, sparse, sparse_columns, dense.float64)


def test_of_clips_broadcasts_and_keeps_what_float32_rounds():
    values = {"exact": [1, np.nan], "rounded": [0.5, 0.1], "huge": [np.inf, -1e200], "scalar": 0.1}
    matrix = Matrix.of(values, 2)
    expected = np.array([[1, 0.5, 1e30, 0.1], [np.nan, 0.1, -1e30, 0.1]], np.float32)
    np.testing.assert_array_equal(matrix.dense, expected)
    kept = {index: column.tolist() for index, column in matrix.float64.items()}
    assert kept == {1: [0.5, 0.1], 2: [np.inf, -1e200], 3: [0.1, 0.1]}


@pytest.mark.parametrize("row_count", [40, 6000])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_scattered_parts_equal_the_whole_and_uncovered_rows_are_missing(row_count, is_shuffled):
    whole = make_matrix(row_count)
    order = np.random.default_rng(1).permutation(row_count) if is_shuffled else np.arange(row_count)
    *covered, uncovered = np.array_split(order, 5)
    parts = []
    for rows in reversed(covered):
        dense = Matrix.of({"x": whole.float64[0][rows], "y": rows}, len(rows))
        part = Matrix(
            dense.dense, dense.columns, whole.sparse[rows], whole.sparse_columns, dense.float64
        )
        parts.append((rows, part))
    assembled = Matrix.scatter_rows(parts, row_count)
    expected, expected_exact = whole.to_dense().dense.copy(), whole.float64[0].copy()
    expected[uncovered] = expected_exact[uncovered] = np.nan
    np.testing.assert_array_equal(assembled.to_dense().dense, expected)
    np.testing.assert_array_equal(assembled.float64[0], expected_exact)


def test_saved_matrices_open_side_by_side_unless_they_exceed_the_budget(tmp_path, monkeypatch):
    parts = [make_matrix(60_000, prefix) for prefix in "ab"]
    paths = [tmp_path / f"{index}.parquet" for index in range(2)]
    for part, path in zip(parts, paths, strict=True):
        part.save(path)
    opened, expected = Matrix.open_concatenated(paths), Matrix.concat_columns(parts)
    assert opened.names == expected.names
    np.testing.assert_array_equal(opened.to_dense().dense, expected.to_dense().dense)
    monkeypatch.setenv("FOLDLOOM_MEMORY_GB", "0.001")
    assert Matrix.open(paths[0]).width == 7
    with pytest.raises(SpecError, match=r"60,000 rows of 14 features need 1\.7 MB"):
        Matrix.open_concatenated(paths)


def test_the_dense_limit_is_the_memory_budget(monkeypatch):
    monkeypatch.setenv("FOLDLOOM_MEMORY_GB", "16")
    check_dense_size(2**22, 2**10)
    with pytest.raises(SpecError, match=r"need 32\.0 GB, but the memory budget is 16\.0 GB"):
        check_dense_size(2**22, 2**11)
