"""Compare the sorting helpers with NumPy's general functions."""

import numpy as np
import pytest

from foldloom.utils.sorting import argsort_codes, concat_ranges


@pytest.mark.parametrize("run_length", [1, 9])
@pytest.mark.parametrize(("run_count", "code_count"), [(0, 1), (1, 1), (200, 3), (200, 2**40)])
def test_argsort_codes_is_a_stable_lexicographic_sort(run_count, code_count, run_length):
    random = np.random.default_rng(0)
    lengths = random.integers(1, run_length + 1, run_count)
    keys = [random.integers(size, size=run_count).repeat(lengths) for size in (4, code_count)]
    assert argsort_codes(keys).tolist() == np.lexsort(keys[::-1]).tolist()


@pytest.mark.parametrize(
    ("starts", "lengths", "expected"),
    [([], [], []), ([4], [0], []), ([9, 5, 0, 2, 1], [0, 2, 3, 0, 1], [5, 6, 0, 1, 2, 1])],
)
def test_concat_ranges(starts, lengths, expected):
    assert concat_ranges(np.array(starts, int), np.array(lengths, int)).tolist() == expected
