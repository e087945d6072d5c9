"""Assembles a matrix from parts that arrive one by one, without holding both the parts and it."""

import mmap
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from foldloom.dataset.sparse import SparseMatrix, build_csr_matrix
from foldloom.utils.arrays import Array

# Each assignment has to regain the GIL from the threads that compute, so short columns are batched.
_MAX_BATCHED_ROWS = 4096
_BATCH_WIDTH = 32
_BAND_COUNT = 16
_MIN_BANDED_ROWS = 4096
_MIN_MAPPED_BYTES = 2**17
_MAX_CHUNK_BYTES = 8 * 2**20


class DenseAssembler:
    """Copies each part into `dense`, a matrix of `row_count` rows and `width` columns.

    Attributes:
        dense: The float32 values. Rows that no part covers are undefined until `finish`.
        float64: The unrounded values of each column that has them in any part, by column index.
    """

    def __init__(self, row_count: int, width: int) -> None:
        self.dense = np.empty((row_count, width), np.float32, order="F")
        self.float64: dict[int, Array] = {}
        self._is_covered = np.zeros(row_count, bool)

    def add_rows(
        self,
        row_indices: Array,
        dense: Array,
        float64: Mapping[int, Array],
        source_rows: Array | None = None,
    ) -> None:
        """Copy `source_rows`, by default all, of `dense` and `float64` to `row_indices`."""
        for index in float64.keys() - self.float64.keys():
            self.float64[index] = np.where(
                self._is_covered, self.dense[:, index], np.float64("nan")
            )
        target_rows = _to_slice_if_consecutive(row_indices)
        selected = slice(None) if source_rows is None else _to_slice_if_consecutive(source_rows)
        batch_width = _BATCH_WIDTH if len(row_indices) <= _MAX_BATCHED_ROWS else 1
        for start in range(0, dense.shape[1], batch_width):
            batch = slice(start, start + batch_width) if batch_width > 1 else start
            self.dense[target_rows, batch] = dense[selected, batch]
        for index, target in self.float64.items():
            source = float64[index] if index in float64 else dense[:, index]
            target[target_rows] = source[selected]
        self._is_covered[row_indices] = True

    def finish(self) -> None:
        """Make the rows that no part covered missing."""
        self.dense[np.flatnonzero(~self._is_covered)] = np.nan


class _SparsePiece(NamedTuple):
    row_indices: Array
    lengths: Array
    values: Array
    indices: Array


class _Band:
    """Holds the `pieces` of some consecutive rows, in chunks of memory that only it uses.

    Memory that held the small arrays of several bands could not return to the system until all of
    them were freed. Large chunks are anonymous mappings, which unlike malloc's return at once.
    """

    def __init__(self) -> None:
        self.pieces: list[_SparsePiece] = []
        self._free_space: Array = np.empty(0, np.uint8)
        self._chunk_bytes = 0

    def add_piece(self, row_indices: Array, rows: SparseMatrix) -> None:
        values, indices = self._copy_array(rows.data), self._copy_array(rows.indices)
        self.pieces.append(_SparsePiece(row_indices, np.diff(rows.indptr), values, indices))

    def _copy_array(self, array: Array) -> Array:
        byte_count = -(-array.nbytes // 8) * 8  # keeps the next array aligned
        if byte_count > len(self._free_space):
            self._chunk_bytes = max(byte_count, min(2 * self._chunk_bytes, _MAX_CHUNK_BYTES))
            self._free_space = _allocate_chunk(self._chunk_bytes)
        copy = self._free_space[: array.nbytes].view(array.dtype)
        copy[:] = array
        self._free_space = self._free_space[byte_count:]
        return copy


class SparseAssembler:
    """Collects the parts of a CSR matrix of `row_count` rows and `width` columns.

    A row's offset is unknown until all parts have arrived. The entries are therefore kept in bands
    of consecutive rows, and `build_matrix` frees each band as soon as it is copied.

    Attributes:
        entry_count: The number of entries so far.
    """

    def __init__(self, row_count: int, width: int) -> None:
        self.entry_count = 0
        self._row_count = row_count
        self._width = width
        band_count = _BAND_COUNT if row_count >= _MIN_BANDED_ROWS else 1
        self._band_bounds = np.arange(band_count + 1) * row_count // band_count
        self._bands = [_Band() for _ in range(band_count)]
        self._dtype = np.dtype(np.float32)

    def add_rows(
        self, row_indices: Array, part: SparseMatrix, source_rows: Array | None = None
    ) -> None:
        """Copy `source_rows` of `part`, by default all, to `row_indices`, which must be new."""
        order = np.argsort(row_indices)
        row_indices = row_indices[order]
        source_rows = order if source_rows is None else source_rows[order]
        self._dtype = np.result_type(self._dtype, part.dtype)
        bounds = np.searchsorted(row_indices, self._band_bounds)
        for band, (start, stop) in zip(self._bands, pairwise(bounds), strict=True):
            if start < stop:
                rows = part[source_rows[start:stop]]
                band.add_piece(row_indices[start:stop], rows)
                self.entry_count += rows.nnz

    def build_matrix(self) -> SparseMatrix:
        """Return the matrix, and free the parts. Rows that no part covered have no entries."""
        offsets = np.zeros(self._row_count + 1, np.int64)
        for row_indices, lengths in (piece[:2] for band in self._bands for piece in band.pieces):
            offsets[row_indices + 1] = lengths
        offsets = offsets.cumsum()
        values = np.empty(self.entry_count, self._dtype)
        indices = np.empty(self.entry_count, np.int32)
        while self._bands:
            _copy_pieces(self._bands.pop().pieces, offsets, values, indices)
        return build_csr_matrix(values, indices, offsets, self._width)


def _allocate_chunk(byte_count: int) -> Array:
    if byte_count < _MIN_MAPPED_BYTES:
        return np.empty(byte_count, np.uint8)
    return np.frombuffer(mmap.mmap(-1, byte_count, access=mmap.ACCESS_COPY), np.uint8)


def _copy_pieces(pieces: list[_SparsePiece], offsets: Array, values: Array, indices: Array) -> None:
    for piece in pieces:
        destinations = _locate_entries(offsets[piece.row_indices], piece.lengths)
        values[destinations] = piece.values
        indices[destinations] = piece.indices


def _to_slice_if_consecutive(indices: Array) -> Array | slice:
    if len(indices) and (np.diff(indices) == 1).all():
        return slice(indices[0], indices[-1] + 1)
    return indices


def _locate_entries(starts: Array, lengths: Array) -> Array | slice:
    """Return the positions of the entries of the ascending rows at `starts`."""
    stops = lengths.cumsum()
    if starts[-1] + lengths[-1] - starts[0] == stops[-1]:
        return slice(starts[0], starts[0] + stops[-1])
    positions = np.repeat(starts - (stops - lengths), lengths)
    positions += np.arange(len(positions))
    return positions
