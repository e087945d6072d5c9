"""Test the compilation and the search of the point-in-time engine."""

import runpy

import numpy as np

from foldloom.tables.windows.compilation import compile_kernel
from foldloom.tables.windows.range_kernels import search_ranges


def test_search_ranges_matches_searchsorted_for_queries_in_any_order():
    random = np.random.default_rng(0)
    values = np.append([np.nan] * 3, np.sort(random.integers(50, size=200)))
    starts = np.sort(random.choice([0, 60], 500))
    stops = starts + random.integers(140, size=500)
    targets = np.arange(500.0) % 55 - random.integers(3, size=500)
    expected = [
        start + np.searchsorted(np.nan_to_num(values[start:stop], nan=-np.inf), target)
        for start, stop, target in zip(starts, stops, targets, strict=True)
    ]
    assert search_ranges(values, starts, stops, targets).tolist() == expected


def test_kernel_runs_where_no_cache_directory_can_be_created(tmp_path, monkeypatch):
    (tmp_path / "kernel.py").write_text("def get_first(values):\n    return values[0]\n")
    (tmp_path / "__pycache__").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "__pycache__"))
    kernel = compile_kernel(runpy.run_path(str(tmp_path / "kernel.py"))["get_first"])
    assert kernel(np.array([3.0])) == 3
