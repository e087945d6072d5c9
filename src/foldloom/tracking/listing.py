"""List the run history as a table."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from foldloom.tables.expressions import evaluate_expressions
from foldloom.tracking.records import RunHistory, RunRecord
from foldloom.utils.arrow_columns import as_condition

_SUMMARY_SCHEMA = pa.schema(
    {
        "run": pa.int64(),
        "kind": pa.string(),
        "time": pa.string(),
        "name": pa.string(),
        "metric": pa.string(),
        "score": pa.float64(),
        "fold_scores": pa.list_(pa.float64()),
        "holdout": pa.float64(),
        "tuned": pa.bool_(),
        "seconds": pa.float64(),
        "seeds": pa.int64(),
    }
)


def build_history_table(
    history: RunHistory,
    name: str | None = None,
    *,
    include_trials: bool = False,
    where: str | None = None,
    last: int | None = None,
) -> pa.Table:
    """Return one row per run of `history`, oldest first, with its scores and configuration.

    `name` selects the runs of one spec, and `include_trials` adds tuning trials. `where` is a SQL
    filter on the result, and `last` limits it to that many of the newest rows.
    """
    records = [
        (number, record)
        for number, record in history.iterate_newest_first()
        if name in (None, record.name) and (include_trials or record.kind == "run")
    ]
    records.reverse()
    summaries = [_summarize_run(number, record) for number, record in records]
    table = pa.Table.from_pylist(summaries, _SUMMARY_SCHEMA)
    table = table.set_column(2, "time", table["time"].cast(pa.timestamp("s", "UTC")))
    configurations = [dict(flatten_run_configuration(record)) for _, record in records]
    paths = {
        path: None
        for configuration in configurations
        for path in configuration
        if path not in _SUMMARY_SCHEMA.names
    }
    table = pa.table(
        [
            *table.columns,
            *(
                _build_column([configuration.get(path) for configuration in configurations])
                for path in paths
            ),
        ],
        [*table.column_names, *paths],
    )
    if where and records:
        table = table.filter(as_condition(evaluate_expressions(table, [where], "runs")[0], where))
    return table if last is None else table.slice(max(0, table.num_rows - last))


def flatten_run_configuration(record: RunRecord) -> Iterator[tuple[str, Any]]:
    """Yield the settings, input digests and versions of `record`, by dotted path."""
    inputs = {table: " ".join(digests) for table, digests in record.inputs.items()}
    environment = {"inputs": inputs, "code": record.code, "versions": record.versions}
    return _flatten_mapping("", record.spec | environment | {"seeds": record.seeds})


def _summarize_run(number: int, record: RunRecord) -> dict[str, Any]:
    return {
        "run": number,
        "kind": record.kind,
        "time": record.time,
        "name": record.name,
        "metric": record.metric,
        "score": record.score,
        "fold_scores": record.fold_scores,
        "holdout": record.holdout,
        "tuned": record.tuned,
        "seconds": record.seconds,
        "seeds": record.seeds,
    }


def _flatten_mapping(prefix: str, values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten_mapping(f"{prefix}{key}.", value)
        elif value is not None and value != []:
            yield prefix + key, value


def _build_column(values: list[Any]) -> pa.Array:
    value_types = {type(value) for value in values if value is not None}
    if value_types in ({str}, {bool}) or value_types <= {int, float}:
        return pa.array(values)
    return pa.array([None if value is None else json.dumps(value) for value in values])
