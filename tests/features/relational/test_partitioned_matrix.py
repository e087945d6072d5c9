"""Test that features follow the memory budget, and do not depend on their partitions."""

import numpy as np
import pandas as pd
import pytest
from support import make_context

from foldloom.errors import SpecError
from foldloom.features.base import Block
from foldloom.features.execution import finalize_block_fit
from foldloom.features.relational import partitioned_matrix
from foldloom.features.relational.child_table import ChildTable
from foldloom.features.relational.pivot import Pivot
from foldloom.pipeline.graphs.features import FeatureGraph
from foldloom.tables import partitions


def make_rows(entity_count, threads=1, **columns):
    event_count = len(next(iter(columns.values())))
    events = pd.DataFrame({"id": np.arange(event_count) % entity_count, **columns})
    main = pd.DataFrame({"id": np.random.default_rng(0).permutation(entity_count)})
    return make_context(main, {"events": (events, {"link": "id"})}, threads=threads)


def set_partition_cost(monkeypatch, cost):
    for name in ("_MIN_PARTITION_COST", "_MAX_PARTITION_COST"):
        monkeypatch.setattr(partitions, name, cost)


@pytest.mark.parametrize("cost", [1, 20, 10_000])
def test_float64_columns_do_not_depend_on_the_partitions(cost, monkeypatch):
    monkeypatch.setattr(partitioned_matrix, "_MAX_FLOAT64_CELLS", 0)
    set_partition_cost(monkeypatch, cost)
    ordinary = np.random.default_rng(0).normal(size=60)
    close = 1000 + np.arange(60) * 1e-5  # float32 merges these, which one entity does not show
    outlier = np.append(ordinary[1:], 2.0**30 + 1)
    rows = make_rows(60, threads=2, ordinary=ordinary, close=close, outlier=outlier)
    settings = {"columns": ["ordinary", "close", "outlier"], "stats": "max", "rows": []}
    block = Block.build({"kind": "aggregate", "table": "events", **settings})
    _, features = finalize_block_fit(*block.fit_transform(rows))
    entities = rows.numbers("id").astype(int)
    expected = [ordinary.astype(np.float32), close, outlier]
    for index, values in enumerate(expected):
        np.testing.assert_array_equal(features.get_values(index), values[entities])


def test_partitions_shrink_with_the_budget_and_with_wider_rows(monkeypatch):
    monkeypatch.setattr(partitions, "_MIN_PARTITION_COST", 10)
    narrow = make_rows(500, x=np.ones(2000))
    wide = make_rows(500, **{f"x{index}": np.ones(2000) for index in range(40)})
    counts = []
    for rows, byte_count in [(narrow, 1e9), (narrow, 1e5), (wide, 1e5)]:
        monkeypatch.setattr(partitions, "get_working_memory", lambda limit=byte_count: limit)
        parts = ChildTable(rows, "events").split()
        assert max(part.peak_bytes for part in parts) < 1.1 * byte_count
        counts.append(len(parts))
    assert 1 == counts[0] < counts[1] < counts[2]


@pytest.mark.parametrize("codes_per_entity", [1, 20])
def test_a_sparse_matrix_is_refused_by_a_sample_only_if_it_cannot_fit(
    codes_per_entity, monkeypatch
):
    positions = np.arange(20_000)
    rows = make_rows(1000, code=(positions + positions // 1000 % codes_per_entity) % 20)
    windows = [f"{count} rows" for count in range(20, 30)]
    settings = {"table": "events", "column": "code", "sparse": True, "windows": windows}
    block = Block.build({"kind": "pivot", **settings})
    state = block.fit(rows)
    set_partition_cost(monkeypatch, 2500)
    monkeypatch.setenv("FOLDLOOM_MEMORY_GB", "0.001")
    query_counts = []
    transform_partition = Pivot.transform_partition

    def count_queries(self, events, state):
        query_counts.append(events.query_count)
        return transform_partition(self, events, state)

    monkeypatch.setattr(Pivot, "transform_partition", count_queries)
    if codes_per_entity == 1:
        assert block.transform(rows, state).sparse.nnz == 10_000
        assert sum(query_counts) == 1000
        return
    with pytest.raises(SpecError, match=r"about 200,000 stored values, need 1\.5 MB"):
        block.transform(rows, state)
    assert sum(query_counts) < 500


def test_blocks_that_cannot_fit_together_are_refused_before_either_is_computed(shop, monkeypatch):
    def build_first_operation():
        graph = FeatureGraph(shop.write_and_open_project()).build_export_graph(test=False)
        return graph["features first"].operation

    block = {"kind": "ranked", "table": "tickets", "column": "topic", "count": 600}
    shop.spec["features"] = {"first": block}
    del shop.spec["models"]
    alone = build_first_operation()
    shop.spec["features"]["second"] = block | {"table": "orders", "column": "product_id"}
    combined = build_first_operation()
    assert combined.model_dump() == alone.model_dump()  # the cache key
    monkeypatch.setenv("FOLDLOOM_MEMORY_GB", "1")
    alone.check_combined_size(300_000)
    with pytest.raises(SpecError, match=r"300,000 rows of 1,200 dense features.* need 1\.3 GB"):
        combined.check_combined_size(300_000)
