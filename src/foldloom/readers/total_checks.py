"""Check whether a row holds the sums or the means of other rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from foldloom.readers.spilled_table import SourceColumn, iterate_rows
from foldloom.utils.arrays import Array
from foldloom.utils.arrow_columns import ArrowColumn, as_numbers, is_number

FOOTER_ROWS = 3
_HEAD_SAMPLE_ROWS = 100
_MIN_SUMMARIZED_ROWS = 10  # for a grand total or a mean
_MIN_CONFIRMED_FRACTION = 0.8  # below it, the label is an ordinary category such as "Total loss"
_MAX_SUBTOTAL_LEVELS = 4
_MAX_MAGNITUDE = 1e100  # larger values count as missing, so that sums cannot overflow

# Relative tolerances. A grand total that has a label may be stale, or cover only filtered rows.
_SUBTOTAL_TOLERANCE = 1e-3
_SUBTOTAL_MEAN_TOLERANCE = 1e-2
_GRAND_TOTAL_TOLERANCE = 1e-4
_CANDIDATE_GRAND_TOTAL_TOLERANCE = 0.5
_MEAN_TOLERANCE_IN_STANDARD_DEVIATIONS = 0.01


@dataclass(frozen=True)
class _RangeSums:
    """Hold the sums and the counts of nonzero terms of row ranges, as (column, range) arrays."""

    sums: Array
    term_counts: Array

    def select_ranges(self, indices: Array | slice) -> "_RangeSums":
        return _RangeSums(self.sums[:, indices], self.term_counts[:, indices])

    def compute_differences(self) -> "_RangeSums":
        """Convert cumulative sums to the sums of the blocks between consecutive range ends."""
        return _RangeSums(np.diff(self.sums, prepend=0), np.diff(self.term_counts, prepend=0))

    def match_rows(self, values: Array, min_term_count: int) -> Array:
        """Return a mask of the rows that summarize their range.

        `values` is a (column, row) array with one row for each range, or any number of rows if
        there is one range. A row matches if one column holds a nonzero sum of at least
        `min_term_count` terms, and half of its non-missing columns hold a sum or a mean.
        """
        is_sum = np.isclose(values, self.sums, rtol=_SUBTOTAL_TOLERANCE, atol=0)
        is_mean = np.isclose(
            values * self.term_counts, self.sums, rtol=_SUBTOTAL_MEAN_TOLERANCE, atol=0
        )
        is_mean &= self.term_counts > 0
        is_evidence = is_sum & (self.sums != 0) & (self.term_counts >= min_term_count)
        matching_counts = np.count_nonzero(is_sum | is_mean, axis=0)
        non_missing_counts = np.count_nonzero(~np.isnan(values), axis=0)
        return np.asarray(is_evidence.any(axis=0) & (matching_counts >= non_missing_counts / 2))


class TotalChecker:
    """Compare rows of `table` with the sums and means of its other rows, in its numeric columns."""

    def __init__(self, table: pa.Table) -> None:
        columns = (table[name] for name in table.column_names)
        self._columns = [column for column in columns if is_number(column.type)]
        self._row_count = len(table)

    def confirm_subtotals(self, candidates: Array, min_term_count: int) -> Array:
        """Return the rows of `candidates` that sum the table, or the block above or below them.

        Return no rows unless nearly all candidates do. `candidates` holds sorted row indices. A
        sum counts only if it has `min_term_count` nonzero terms.
        """
        if not 0 < len(candidates) <= self._row_count / 2 or not self._columns:
            return np.empty(0, int)
        values, cumulative = self._accumulate_columns(candidates)
        whole_table = cumulative.select_ranges(slice(-1, None))
        is_confirmed = whole_table.match_rows(values, min_term_count)

        # Each pass delimits the blocks by the candidates that are still unconfirmed, so that a
        # higher-level subtotal spans the blocks of the confirmed ones.
        pending = np.arange(len(candidates))
        for _ in range(_MAX_SUBTOTAL_LEVELS):
            blocks = cumulative.select_ranges(np.append(pending, -1)).compute_differences()
            blocks_above = blocks.select_ranges(slice(None, -1))
            blocks_below = blocks.select_ranges(slice(1, None))
            is_confirmed[pending] |= blocks_above.match_rows(values[:, pending], min_term_count)
            is_confirmed[pending] |= blocks_below.match_rows(values[:, pending], min_term_count)
            pending = np.flatnonzero(~is_confirmed)
        if is_confirmed.mean() < _MIN_CONFIRMED_FRACTION:
            return np.empty(0, int)
        return np.asarray(candidates[is_confirmed])

    def _accumulate_columns(self, candidates: Array) -> tuple[Array, _RangeSums]:
        """Return the values of `candidates`, and the cumulative sums of all other rows.

        The sums are taken at each candidate and at the end of the table.
        """
        shape = (len(self._columns), len(candidates) + 1)
        values = np.empty((len(self._columns), len(candidates)))
        cumulative = _RangeSums(np.empty(shape), np.empty(shape, np.int64))
        for index, column in enumerate(self._columns):
            total, term_count = 0.0, 0
            for start, rows in iterate_rows(column):
                numbers = _to_finite_numbers(rows)
                positions = slice(*np.searchsorted(candidates, [start, start + len(numbers)]))
                offsets = candidates[positions] - start
                values[index, positions] = numbers[offsets]
                terms = np.nan_to_num(numbers)
                terms[offsets] = 0
                sums = np.cumsum(np.append(total, terms))
                term_counts = np.cumsum(np.append(term_count, terms != 0))
                cumulative.sums[index, positions] = sums[offsets]
                cumulative.term_counts[index, positions] = term_counts[offsets]
                total, term_count = sums[-1], term_counts[-1]
            cumulative.sums[index, -1], cumulative.term_counts[index, -1] = total, term_count
        return values, cumulative

    def is_grand_total(self, row: int, excluded_rows: list[int], is_candidate: bool) -> bool:
        """Return whether `row` holds the sum in half of the columns in which it is an outlier.

        Args:
            row: The index of the first row or of a footer row.
            excluded_rows: The other summary rows, which are not summed.
            is_candidate: Whether `row` has a label or an empty id, which widens the tolerance.
        """
        if self._row_count <= _MIN_SUMMARIZED_ROWS or not self._columns:
            return False
        skipped_rows = [row, *excluded_rows]
        sample_rows, sample_values = self._boundary_sample
        row_values = sample_values[:, sample_rows == row][:, 0]

        # The sample rules out ordinary rows without a pass over the table.
        sample_terms = np.nan_to_num(sample_values[:, ~np.isin(sample_rows, skipped_rows)])
        max_terms = np.abs(sample_terms).max(axis=1, initial=0)
        outlier_thresholds = np.maximum(2 * max_terms, np.abs(sample_terms.sum(axis=1)) / 3)
        outlier_columns = np.flatnonzero(np.abs(row_values) > outlier_thresholds)

        tolerance = _CANDIDATE_GRAND_TOTAL_TOLERANCE if is_candidate else _GRAND_TOTAL_TOLERANCE
        match_count = 0
        for index in outlier_columns:
            value = row_values[index]
            totals, term_counts, magnitudes = np.transpose(
                [
                    (terms.sum(), np.count_nonzero(terms), np.abs(terms).max(initial=0))
                    for terms in _iterate_terms(self._columns[index], skipped_rows)
                ]
            )
            if (
                np.isclose(value, totals.sum(), rtol=tolerance, atol=0)
                and term_counts.sum() >= _MIN_SUMMARIZED_ROWS
                and abs(value) > 2 * magnitudes.max()
            ):
                match_count += 1
        return match_count > 0 and match_count >= len(outlier_columns) / 2

    @cached_property
    def _boundary_sample(self) -> tuple[Array, Array]:
        """Return the indices of the first and the footer rows, and their (column, row) values."""
        footer_start = self._row_count - FOOTER_ROWS
        head_end = min(_HEAD_SAMPLE_ROWS, footer_start)
        rows = np.concatenate([np.arange(head_end), np.arange(footer_start, self._row_count)])
        values = []
        for column in self._columns:
            chunks = column.slice(0, head_end).chunks + column.slice(footer_start).chunks
            values.append(_to_finite_numbers(pa.concat_arrays(chunks)))
        return rows, np.array(values)

    def is_mean(self, row: int, excluded_rows: Array) -> bool:
        """Return whether `row` holds the mean of the other rows, apart from `excluded_rows`.

        It must do so in every column in which it has a value and the other rows vary.
        """
        matches = []
        for column in self._columns:
            [value] = _to_finite_numbers(column.slice(int(row), 1))
            skipped_rows = [row, *excluded_rows]
            parts = ((len(terms), terms.sum()) for terms in _iterate_terms(column, skipped_rows))
            count, total = map(sum, zip(*parts, strict=True))
            if np.isnan(value) or count < _MIN_SUMMARIZED_ROWS:
                continue
            mean = total / count
            squares = (
                ((terms - mean) ** 2).sum() for terms in _iterate_terms(column, skipped_rows)
            )
            max_difference = _MEAN_TOLERANCE_IN_STANDARD_DEVIATIONS * np.sqrt(sum(squares) / count)
            if max_difference > 0:
                matches.append(abs(value - mean) < max_difference)
        return bool(matches) and all(matches)


def _iterate_terms(column: SourceColumn, skipped_rows: Sequence[int]) -> Iterator[Array]:
    """Yield the finite numbers of `column` in parts, without those of `skipped_rows`."""
    for start, rows in iterate_rows(column):
        numbers = _to_finite_numbers(rows)
        offsets = np.array(skipped_rows, int) - start
        numbers[offsets[(offsets >= 0) & (offsets < len(numbers))]] = np.nan
        yield numbers[~np.isnan(numbers)]


def _to_finite_numbers(column: ArrowColumn) -> Array:
    """Return `column` as floats, with NaN for missing, infinite and extremely large values."""
    numbers = as_numbers(column, "")
    return np.where(np.abs(numbers) < _MAX_MAGNITUDE, numbers, np.nan)
