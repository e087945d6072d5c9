"""Convert a spilled column to its type, with the result that converting it whole would give.

The values are converted in groups that fit in memory. Each group is preceded by the witnesses: a
few values that alone lead to the decisions made so far, such as one with a decimal point or a date
with the day first. If a group changes the decisions, the values that cause that join the
witnesses, and the column is converted again. Decisions that no single group can make, such as
by majority, get their evidence from a sample that follows each group.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.errors import DataError
from foldloom.readers.code_parsing import collect_codes, infer_code_format, select_colliding_codes
from foldloom.readers.column_schema import ColumnSchema
from foldloom.readers.parse_failures import ParseCounts, ParsedType
from foldloom.readers.parsing_utils import ValueParseError
from foldloom.readers.source_files import SourceConversion
from foldloom.readers.spilled_table import SpilledChunk, SpilledColumn, iterate_rows, iterate_values
from foldloom.readers.type_inference import ColumnTypeResolver, find_max_magnitude
from foldloom.utils.arrays import Array

# A group is as large as the largest chunk, or has these limits if they are higher.
_MIN_GROUP_VALUE_COUNT = 250_000
_MIN_GROUP_BYTES = 2**23
_HEAD_WITNESS_COUNT = 128  # some decisions read only the first values of a column
_MAX_UNDIVIDED_WITNESSES = 8
_MAX_PASS_COUNT = 12


@dataclass(frozen=True)
class _Conversion:
    """Hold the result of converting the witnesses and one group."""

    decisions: Hashable
    resolver: ColumnTypeResolver
    values: pa.ChunkedArray | None = None  # None after an error
    error: ValueParseError | None = None


@dataclass
class _PassResult:
    """Collect the results of one pass over the groups."""

    last_conversion: _Conversion | None = None
    chunks: list[SpilledChunk] = field(default_factory=list)
    parse_counts: dict[ParsedType, ParseCounts] = field(default_factory=dict)
    magnitudes: list[float] = field(default_factory=list)
    notations: set[Hashable] = field(default_factory=set)


class SpilledColumnResolver:
    """Convert the `chunks` of one column, which `source` brings to their common type.

    `create_resolver` returns a new resolver of the column on each call.
    """

    def __init__(
        self,
        chunks: Sequence[SpilledChunk],
        source: SourceConversion,
        create_resolver: Callable[[], ColumnTypeResolver],
    ) -> None:
        self._chunks = chunks
        self._groups = _group_chunks(chunks)
        self._source = source
        self._create_resolver = create_resolver
        self._witnesses = pa.array([], source.type)
        self._sample = self._witnesses
        self._decisions: Hashable = None

    def resolve_column(self) -> tuple[SpilledColumn, ColumnSchema | None]:
        """Return the converted column and, during training, its schema."""
        resolver = self._create_resolver()
        may_merge_ids = resolver.is_id and resolver.training_schema is not None
        if may_merge_ids and self._source.type == pa.string() and len(self._groups) > 1:
            self._sample = self._find_colliding_ids()
        result = self._repeat_passes()
        if result.parse_counts and len(result.notations) > 1:  # each group had its own majority
            self._sample = self._sample_values()
            result = self._repeat_passes()
        conversion = result.last_conversion
        assert conversion is not None
        if conversion.error:
            raise conversion.error
        column = SpilledColumn(result.chunks)
        resolver = conversion.resolver
        resolver.parse_counts = result.parse_counts
        resolver.validate_counts(rows for _, rows in iterate_rows(column))
        if resolver.training_schema:
            return column, None
        resolver.distinct_texts = None  # those of the last group only
        schema = resolver.get_schema(conversion.values)
        if schema.type == "number":
            magnitude = (
                None if np.inf in result.magnitudes else max(result.magnitudes, default=None)
            )
            schema = schema.replace(numbers=schema.numbers.replace(max_magnitude=magnitude))
        if schema.type == "text":
            codes = collect_codes(lambda: iterate_values(column))
            schema = schema.replace(codes=infer_code_format(codes, resolver.is_id))
        return column, schema

    def read_unconverted_column(self) -> SpilledColumn:
        """Return the column in the common type of its files."""
        chunks: list[SpilledChunk] = []
        for group in self._groups:
            chunks += _replace_values(group, self._read_group(group))
        return SpilledColumn(chunks)

    def _find_colliding_ids(self) -> pa.Array:
        """Return the ids, such as 7 and 007, that would merge if they were converted to numbers."""
        codes = collect_codes(
            lambda: (pc.utf8_trim_whitespace(self._read_group(group)) for group in self._groups)
        )
        return select_colliding_codes(codes)

    def _sample_values(self) -> pa.Array:
        """Return evenly spaced values of the column, enough to outnumber any group."""
        counts = [sum(chunk.values.length for chunk in group) for group in self._groups]
        step = max(sum(counts) // (2 * max(counts)), 1)
        groups = map(self._read_group, self._groups)
        parts = [values.take(np.arange(0, len(values), step)).combine_chunks() for values in groups]
        return pa.concat_arrays(parts)

    def _repeat_passes(self) -> _PassResult:
        for _ in range(_MAX_PASS_COUNT):
            if result := self._run_pass():
                return result
        raise DataError(
            f'the type of column "{self._create_resolver().name}" cannot be inferred, because its '
            "formats vary between parts of the table. Declare it under `types`."
        )

    def _run_pass(self) -> _PassResult | None:
        """Convert all groups. Return None if a group changed the decisions of an earlier one."""
        result = _PassResult()
        is_consistent = True
        for group in self._groups:
            values = self._read_group(group)
            conversion = self._convert_values(self._witnesses, values, group)
            witness_count = len(self._witnesses)
            if conversion.decisions != self._decisions and len(self._groups) > 1:
                is_consistent = is_consistent and group is self._groups[0]
                self._add_witnesses(values, conversion.decisions)
            result.last_conversion = conversion
            if is_consistent and conversion.values is not None:
                _record_group(
                    result,
                    group,
                    conversion.values.slice(witness_count, len(values)),
                    conversion.resolver,
                )
        return result if is_consistent else None

    def _read_group(self, group: Sequence[SpilledChunk]) -> pa.ChunkedArray:
        columns = (self._source.convert(pa.chunked_array([chunk.values.read()])) for chunk in group)
        arrays = [array for column in columns for array in column.chunks]
        return pa.chunked_array(arrays, self._source.type)

    def _convert_values(
        self, witnesses: pa.Array, values: pa.ChunkedArray, group: Sequence[SpilledChunk] = ()
    ) -> _Conversion:
        """Convert `witnesses` and `values`, whose rows are counted if they are those of `group`."""

        def count_rows() -> Array:
            counts = [chunk.count_rows() for chunk in group] or [np.ones(len(values), np.int64)]
            return np.pad(np.concatenate(counts), (len(witnesses), len(self._sample)))

        resolver = self._create_resolver()
        resolver.count_rows = count_rows
        column = pa.chunked_array([pa.concat_arrays([witnesses, *values.chunks, self._sample])])
        try:
            column = resolver.convert_column(column, self._source.is_untyped)
        except ValueParseError as error:
            return _Conversion((error.value, error.reason), resolver, error=error)
        return _Conversion(resolver.get_decisions(column), resolver, column)

    def _add_witnesses(self, values: pa.ChunkedArray, decisions: Hashable) -> None:
        """Add those of `values` that lead the witnesses to `decisions`."""
        self._decisions = decisions
        candidates = values.combine_chunks()
        if not len(self._witnesses):
            self._witnesses = candidates.unique()[:_HEAD_WITNESS_COUNT]
            if self._leads_to_decisions(self._witnesses, candidates[:0]):
                return
        selected = self._select_witnesses(self._witnesses, candidates)
        self._witnesses = pa.concat_arrays([self._witnesses, selected])

    def _select_witnesses(self, context: pa.Array, candidates: pa.Array) -> pa.Array:
        """Return few `candidates` that lead `context` to the decisions, as all of them do."""
        if len(candidates) <= _MAX_UNDIVIDED_WITNESSES:
            return candidates
        first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        for half in (first, second):
            if self._leads_to_decisions(context, half):
                return self._select_witnesses(context, half)
        second = self._select_witnesses(pa.concat_arrays([context, first]), second)
        first = self._select_witnesses(pa.concat_arrays([context, second]), first)
        return pa.concat_arrays([first, second])

    def _leads_to_decisions(self, context: pa.Array, values: pa.Array) -> bool:
        conversion = self._convert_values(context, pa.chunked_array([values]))
        return conversion.decisions == self._decisions


def _group_chunks(chunks: Sequence[SpilledChunk]) -> list[list[SpilledChunk]]:
    """Divide `chunks` into groups. A column with few distinct values has only one."""
    max_count = max(_MIN_GROUP_VALUE_COUNT, *map(len, chunks))
    max_bytes = max(_MIN_GROUP_BYTES, *(chunk.values.size_bytes for chunk in chunks))
    groups: list[list[SpilledChunk]] = []
    value_count = byte_count = 0
    for chunk in chunks:
        value_count += chunk.values.length
        byte_count += chunk.values.size_bytes
        if not groups or value_count > max_count or byte_count > max_bytes:
            groups.append([])
            value_count, byte_count = chunk.values.length, chunk.values.size_bytes
        groups[-1].append(chunk)
    return groups


def _record_group(
    result: _PassResult,
    group: Sequence[SpilledChunk],
    values: pa.ChunkedArray,
    resolver: ColumnTypeResolver,
) -> None:
    result.chunks += _replace_values(group, values)
    result.notations.add(resolver.get_notation())
    for parsed_type, counts in resolver.parse_counts.items():
        earlier_counts = result.parse_counts.get(parsed_type)
        result.parse_counts[parsed_type] = (
            earlier_counts.merge(counts) if earlier_counts else counts
        )
    if values.type == pa.float64() and values.null_count < len(values):
        result.magnitudes.append(find_max_magnitude(values))


def _replace_values(
    group: Sequence[SpilledChunk], values: pa.ChunkedArray
) -> Iterator[SpilledChunk]:
    """Yield the chunks of `group` with their parts of `values`. An unchanged one is not written."""
    offsets = accumulate((chunk.values.length for chunk in group), initial=0)
    for chunk, offset in zip(group, offsets, strict=False):
        part = values.slice(offset, chunk.values.length).combine_chunks()
        is_unchanged = part.type == chunk.values.type and part.equals(chunk.values.read())
        yield chunk if is_unchanged else chunk.replace_values(chunk.values.path, part)
