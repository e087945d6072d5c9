"""Computes a feature matrix by partitions, within the memory budget and whatever they are."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from foldloom.dataset.matrix import (
    DENSE_VALUE_BYTES,
    FLOAT32_INTEGER_LIMIT,
    SPARSE_ENTRY_BYTES,
    Matrix,
    MatrixAssembler,
    check_matrix_size,
)
from foldloom.dataset.precision import drop_unneeded_float64
from foldloom.features.context import Rows
from foldloom.tables.partitions import Partition, WidthFunction, map_partitions
from foldloom.utils.arrays import Array
from foldloom.utils.memory import get_memory_budget

# Returns the features of each query of a partition.
PartitionFunction = Callable[[Partition], Matrix]

_MAX_FLOAT64_CELLS = 2_000_000  # a larger result frees the float64 values that it does not need
_PRECISION_SAMPLE_ROWS = 8192
_SIZE_SAMPLE_PARTITIONS = 8
_PHASE = "computing"


class _PartitionResult(NamedTuple):
    features: Matrix  # of each query
    rounded_indices: frozenset[int] = frozenset()  # the columns whose float64 values were freed
    sample: Matrix | None = None  # the sampled main rows, with all their float64 values


def compute_partitioned_matrix(
    function: PartitionFunction,
    partitions: Sequence[Partition],
    rows: Rows,
    dense_width: int,
    get_sparse_width: WidthFunction,
) -> Matrix:
    """Return the features of `rows`, copying each partition's result into them as it arrives.

    Args:
        function: Computes one partition. It must be picklable.
        partitions: The partitions of `rows`.
        rows: The main rows.
        dense_width: The number of dense columns.
        get_sparse_width: An upper bound of a row's sparse entries.

    Raises:
        SpecError: If a sample of the partitions shows that the sparse entries cannot fit.
    """
    is_large = len(rows) * dense_width > _MAX_FLOAT64_CELLS
    float64_names = rows.float64_columns if is_large else None
    is_sampling = is_large and float64_names is None
    sample_stride = max(len(rows) // _PRECISION_SAMPLE_ROWS, 1) if is_sampling else None
    size_guard = _SparseSizeGuard(partitions, get_sparse_width, len(rows), dense_width)
    partitions = size_guard.partitions
    compute = partial(_compute_partition, function, float64_names, sample_stride)
    compute = partial(_omit_repeated_columns, compute, partitions[0].row_indices[:1].tolist())
    assembler = None
    samples = []
    rounded_indices = []
    results = map_partitions(compute, partitions, rows.threads, _PHASE)
    for partition, result in zip(partitions, results, strict=True):
        assembler = assembler or MatrixAssembler(result.features, len(rows))
        features = replace(
            result.features, columns=assembler.columns, sparse_columns=assembler.sparse_columns
        )
        size_guard.check_result(features)
        assembler.add_rows(partition.row_indices, features, partition.row_queries)
        rounded_indices.append(result.rounded_indices)
        if sample_stride and result.sample is not None:
            is_sampled = _mark_sampled_rows(partition.row_indices, sample_stride)
            sample = replace(result.sample, columns=assembler.columns)
            samples.append((partition.row_indices[is_sampled] // sample_stride, sample))
    assert assembler is not None
    if sample_stride:
        sample = Matrix.scatter_rows(samples, len(rows) // sample_stride + 1)
        kept_indices = _select_float64_columns(assembler, sample)
        stale = [
            partition
            for partition, indices in zip(partitions, rounded_indices, strict=True)
            if indices & kept_indices
        ]
        _restore_float64(assembler, kept_indices, function, stale, rows.threads)
    return assembler.build_matrix()


def _compute_partition(
    function: PartitionFunction,
    float64_names: frozenset[str] | None,
    sample_stride: int | None,
    partition: Partition,
) -> _PartitionResult:
    """Apply `function`, and free the float64 values that are not needed, or probably not."""
    features = function(partition)
    if float64_names is None and sample_stride is None:
        return _PartitionResult(features)
    sample = None
    if sample_stride:
        is_sampled = _mark_sampled_rows(partition.row_indices, sample_stride)
        dense_part = Matrix(features.dense, [], float64=features.float64)
        sample = dense_part.take(partition.row_queries[is_sampled])
    reduced = drop_unneeded_float64(features, float64_names)
    # A view would keep all results of its kernel alive.
    float64 = {index: np.array(values) for index, values in reduced.float64.items()}
    rounded_indices = frozenset(features.float64.keys() - float64.keys())
    return _PartitionResult(replace(features, float64=float64), rounded_indices, sample)


def _omit_repeated_columns(
    compute: Callable[[Partition], _PartitionResult], first_row: list[int], partition: Partition
) -> _PartitionResult:
    """Apply `compute`, and describe the columns only if `partition` starts with `first_row`.

    Sending thousands of columns back from a cluster can take longer than computing them.
    """
    result = compute(partition)
    if partition.row_indices[:1].tolist() == first_row:
        return result
    return result._replace(features=replace(result.features, columns=[], sparse_columns=[]))


def _mark_sampled_rows(row_indices: Array, stride: int) -> Array:
    """Mark one of every `stride` consecutive rows, at a pseudorandom offset."""
    strata, offsets = np.divmod(row_indices, stride)
    return np.asarray(offsets == (strata * 2654435761 % 2**32) * stride >> 32)


def _select_float64_columns(assembler: MatrixAssembler, sample: Matrix) -> frozenset[int]:
    """Return the columns that keep float64 values, by criteria that no partition affects."""
    # Every partition keeps the values of a column in which float32 rounds a large value.
    large_indices = [
        index
        for index, values in assembler.dense.float64.items()
        if _has_large_rounded_value(values, assembler.dense.dense[:, index])
    ]
    return frozenset([*drop_unneeded_float64(sample, None).float64, *large_indices])


def _has_large_rounded_value(values: Array, rounded: Array) -> bool:
    magnitudes = np.abs(values)
    is_large = (magnitudes > FLOAT32_INTEGER_LIMIT) & (magnitudes < 1e30)
    return bool((is_large & (values != rounded)).any())


def _restore_float64(
    assembler: MatrixAssembler,
    kept_indices: frozenset[int],
    function: PartitionFunction,
    stale: Sequence[Partition],
    thread_count: int,
) -> None:
    """Keep float64 values for `kept_indices` alone, recomputing the `stale` partitions' values."""
    dense = assembler.dense
    for index in dense.float64.keys() - kept_indices:
        del dense.float64[index]
    if not stale:
        return
    names = frozenset(assembler.columns[index].name for index in kept_indices)
    compute = partial(_compute_partition, function, names, None)
    results = map_partitions(compute, stale, thread_count, "refining")
    for partition, (features, *_) in zip(stale, results, strict=True):
        dense.add_rows(
            partition.row_indices, features.dense, features.float64, partition.row_queries
        )


class _SparseSizeGuard:
    """Refuses a matrix whose sparse entries exceed the memory budget, as early as that is known.

    Attributes:
        partitions: The partitions in the order in which `check_result` expects their results. If
            the matrix might not fit, an evenly spaced sample comes first.
    """

    def __init__(
        self,
        partitions: Sequence[Partition],
        get_sparse_width: WidthFunction,
        row_count: int,
        dense_width: int,
    ) -> None:
        self._row_count = row_count
        self._dense_bytes = row_count * dense_width * DENSE_VALUE_BYTES
        self._budget = get_memory_budget()
        bounds = np.array([_bound_entries(item, get_sparse_width) for item in partitions])
        self._is_safe = self._count_bytes(bounds.sum()) <= self._budget
        stride = 1 if self._is_safe else max(len(partitions) // _SIZE_SAMPLE_PARTITIONS, 1)
        order = np.argsort(np.arange(len(partitions)) % stride, kind="stable")
        self.partitions = [partitions[index] for index in order]
        self._bounds = bounds[order]
        self._entry_counts: list[int] = []

    def check_result(self, features: Matrix) -> None:
        """Raise a `SpecError` if the next partition's `features` show that all cannot fit."""
        if self._is_safe or features.sparse is None:
            return
        partition = self.partitions[len(self._entry_counts)]
        self._entry_counts.append(np.diff(features.sparse.indptr)[partition.row_queries].sum())
        counts = np.array(self._entry_counts)
        bounds, pending_bounds = np.split(self._bounds, [len(counts)])
        # The pending partitions are assumed to be as sparse as the sparsest one of the sample.
        min_density = (counts[bounds > 0] / bounds[bounds > 0]).min(initial=1)
        if len(counts) < _SIZE_SAMPLE_PARTITIONS:
            min_density = 0
        if self._count_bytes(counts.sum() + min_density * pending_bounds.sum()) > self._budget:
            expected_count = counts.sum() * self._bounds.sum() / max(bounds.sum(), 1)
            check_matrix_size(
                self._row_count,
                features.width,
                self._count_bytes(expected_count),
                kind=f"sparse features, with about {expected_count:,.0f} stored values,",
            )

    def _count_bytes(self, entry_count: float) -> float:
        return self._dense_bytes + entry_count * SPARSE_ENTRY_BYTES


def _bound_entries(partition: Partition, get_width: WidthFunction) -> float:
    """Return an upper bound of the sparse entries of the main rows of `partition`."""
    widths = get_width(np.diff(partition.offsets))
    if isinstance(widths, int):
        return float(widths * len(partition.row_indices))
    return float(widths[partition.entities[partition.row_queries]].sum())
