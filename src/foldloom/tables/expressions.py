"""Validates users' SQL expressions and evaluates them row by row."""

import copy
import functools
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from foldloom.errors import Mistake, SpecError
from foldloom.readers.column_names import find_column, match_column
from foldloom.spec.dialect import DEFAULT_DIALECT, Dialect
from foldloom.tables.database import FINITE_OR_NULL_MACRO, connect_duckdb

SyntaxNode = dict[str, Any]

# The last argument of each is a divisor.
_DIVISIONS = frozenset({"/", "//", "%", "divide", "mod", "fdiv", "fmod"})
# Each returns NaN or an infinity for some finite arguments.
_PARTIAL_FUNCTIONS = frozenset(
    {"ln", "log", "log2", "log10", "sqrt", "pow", "power", "**", "^", "exp", "gamma", "lgamma"}
    | {"acos", "asin", "acosh", "atanh", "cosh", "sinh", "cot"}
)
_SESSION_STATE_PATTERN = r"\b(?:current_|duckdb_|pragma_)\w+|\b(?:getvariable|in_search_path)\b"
_UNSTABLE_FUNCTIONS_SQL = """
SELECT function_name, macro_definition,
    stability = 'VOLATILE' OR (stability <> 'CONSISTENT' AND len(parameters) = 0)
FROM duckdb_functions() WHERE function_type IN ('scalar', 'macro') AND function_name <> 'error'
"""


_STATISTICS_BY_FUNCTION = {"count_star": "count", "avg": "mean"} | {
    name: name for name in ("count", "sum", "mean", "min", "max")
}


class Aggregate(NamedTuple):
    """Describes a `statistic` of the expression `argument` over the rows that meet `condition`."""

    statistic: str  # count, distinct, sum, mean, min or max
    argument: str | None = None
    condition: str | None = None


def get_referenced_columns(expression: str, columns: Collection[str], table: str) -> list[str]:
    """Return the `columns` that `expression`, a column name or SQL, reads.

    `table` is the table's name, for error messages.
    """
    if (column := match_column(expression, columns)) is not None:
        return [column]
    try:
        names = _get_column_references(expression)
    except Mistake:
        if all(character.isalnum() or character in " _" for character in expression):
            find_column(expression, columns, table)  # more likely a misspelt name than SQL
        raise
    return [find_column(name, columns, table) for name in names]


def evaluate_expressions(
    data: pa.Table, expressions: Sequence[str], table: str, dialect: Dialect = DEFAULT_DIALECT
) -> list[pa.ChunkedArray]:
    """Return the values of `expressions`, each a column name or SQL, for every row of `data`.

    `table` is the table's name, for error messages. `dialect` sets the time zone and the handling
    of undefined arithmetic.
    """
    names = dict.fromkeys(data.column_names)
    columns = [match_column(expression, names) for expression in expressions]
    sql = dict.fromkeys(
        expression
        for column, expression in zip(columns, expressions, strict=True)
        if column is None
    )
    computed = dict(zip(sql, _compute_expressions(data, [*sql], table, dialect), strict=True))
    return [
        computed[expression] if column is None else data[column]
        for column, expression in zip(columns, expressions, strict=True)
    ]


def quote_identifier(name: str) -> str:
    """Return the SQL that refers to the column `name`."""
    return '"' + name.replace('"', '""') + '"'


@functools.cache
def extract_aggregates(expression: str) -> tuple[str, Mapping[str, Aggregate]]:
    """Return `expression` with a column name in place of each aggregate, and those by name."""
    columns = _get_column_references(expression)
    tree = copy.deepcopy(_parse_expression(expression))
    aggregates: dict[str, Aggregate] = {}
    for node in _iterate_nodes(tree):  # it does not descend into the nodes that are replaced
        if node.get("class") == "FUNCTION" and _get_function_name(node) in _STATISTICS_BY_FUNCTION:
            name = f"aggregate_{len(aggregates)}"
            aggregates[name] = _parse_aggregate(node, expression)
            node.clear()
            node.update(_get_root_node(_parse_expression(name)))
    outer_expression = _format_node(_get_root_node(tree))
    bare_columns = [name for name in _get_column_references(outer_expression) if name in columns]
    if bare_columns or not aggregates:
        cause = f'uses "{bare_columns[0]}" outside an' if bare_columns else "has no"
        raise SpecError(
            f'"{expression}" {cause} aggregate. The aggregates are count(), count(x), '
            "count(DISTINCT x), sum(x), mean(x), min(x) and max(x).",
            token=expression,
        )
    return outer_expression, aggregates


def _parse_aggregate(call: SyntaxNode, expression: str) -> Aggregate:
    name = _get_function_name(call)
    arguments = [_format_node(argument["expression"]) for argument in call["arguments"]]
    if len(arguments) != (name != "count_star"):
        message = f'in "{expression}", {name} takes 1 argument, but has {len(arguments)}.'
        raise SpecError(message, token=expression)
    if call["distinct"] and name != "count":
        message = f'in "{expression}", DISTINCT applies to count only, not to {name}.'
        raise SpecError(message, token=expression)
    return Aggregate(
        "distinct" if call["distinct"] else _STATISTICS_BY_FUNCTION[name],
        arguments[0] if arguments else None,
        _format_node(call["filter"]) if call["filter"] else None,
    )


def _compute_expressions(
    data: pa.Table, expressions: Sequence[str], table: str, dialect: Dialect
) -> list[pa.ChunkedArray]:
    """Compute the SQL `expressions` in one query, since each query costs a millisecond."""
    if len(expressions) > 1:
        with suppress(duckdb.Error):  # separate queries identify the expression that fails
            result = _query_expressions(data, expressions, table, dialect)
            if result.num_rows == data.num_rows and result.num_columns == len(expressions):
                return [
                    _normalize_values(values, expression, data, dialect)
                    for values, expression in zip(result.columns, expressions, strict=True)
                ]
    return [_compute_expression(data, expression, table, dialect) for expression in expressions]


def _query_expressions(
    data: pa.Table, expressions: Sequence[str], table: str, dialect: Dialect
) -> pa.Table:
    referenced = {
        column: None
        for expression in expressions
        for column in get_referenced_columns(expression, data.column_names, table)
    }
    source = data.select(list(referenced) or data.column_names[:1])
    terms = [
        f"({expression}\n)" if dialect.raw_expressions else _compile_expression(expression)
        for expression in expressions
    ]
    # DuckDB accepts an aggregate in SELECT but not in WHERE, so the condition rejects aggregates.
    conditions = " OR ".join(f"({term}) IS NULL" for term in terms)
    with connect_duckdb(source=source) as connection:
        if dialect.zone:
            connection.execute("SET SESSION TimeZone = ?", [dialect.zone])
        query = f"SELECT {', '.join(terms)} FROM source WHERE {conditions} OR true"
        return connection.sql(query).to_arrow_table()


def _compute_expression(
    data: pa.Table, expression: str, table: str, dialect: Dialect
) -> pa.ChunkedArray:
    try:
        values = _query_expressions(data, [expression], table, dialect).column(0)
    except duckdb.Error as error:
        cause = str(error).splitlines()[0]
        if "aggregate" in cause:
            raise _make_expression_error(expression, "aggregates several rows") from None
        message = f'table "{table}": cannot compute "{expression}": {cause}'
        raise SpecError(message, token=expression) from None
    return _normalize_values(values, expression, data, dialect)


def _normalize_values(
    values: pa.ChunkedArray, expression: str, data: pa.Table, dialect: Dialect
) -> pa.ChunkedArray:
    if len(values) != data.num_rows or pa.types.is_nested(values.type):
        raise _make_expression_error(expression, "does not give one value for each row")
    if pa.types.is_decimal(values.type):
        return values.cast(pa.float64(), safe=False)
    if getattr(values.type, "tz", None):
        return values.cast(pa.timestamp("us", "UTC"))
    if pa.types.is_floating(values.type) and not dialect.raw_expressions:
        return pc.if_else(pc.is_nan(values), None, values)
    return values


@functools.cache
def _compile_expression(expression: str) -> str:
    """Return SQL in which an undefined result, such as that of `1/0` or `ln(0)`, is NULL.

    DuckDB would return NaN, which is not NULL and is greater than every number, or an infinity.
    """
    tree = copy.deepcopy(_parse_expression(expression))
    calls = [node for node in _iterate_nodes(tree) if node.get("class") == "FUNCTION"]
    if any(map(_is_unstable, calls)):
        raise _make_expression_error(expression, "would change from run to run")
    calls = [call for call in calls if _get_function_name(call) in _DIVISIONS | _PARTIAL_FUNCTIONS]
    if not calls:
        return f"({expression}\n)"
    for call in calls:
        if _get_function_name(call) in _PARTIAL_FUNCTIONS:
            call.update(_wrap_node(dict(call), f"{FINITE_OR_NULL_MACRO}(x)"))
        elif call["arguments"]:
            divisor = call["arguments"][-1]
            divisor["expression"] = _wrap_node(divisor["expression"], "nullif(x, 0)")
    return _format_node(_get_root_node(tree))


def _get_root_node(tree: SyntaxNode) -> SyntaxNode:
    """Return the expression in `tree`, a result of `_parse_expression`."""
    node: SyntaxNode = tree["statements"][0]["node"]["select_list"][0]
    return node


def _format_node(node: SyntaxNode) -> str:
    """Return the SQL of the expression `node`."""
    tree = copy.deepcopy(_parse_expression("x"))
    tree["statements"][0]["node"]["select_list"] = [node]
    with connect_duckdb() as connection:
        rows = connection.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()
    return str(rows[0][0]).removeprefix("SELECT ")


def _wrap_node(node: SyntaxNode, template: str) -> SyntaxNode:
    """Return the function call `template` with `node` as its first argument."""
    call = copy.deepcopy(_get_root_node(_parse_expression(template)))
    call["arguments"][0]["expression"] = node
    return dict(call)


def _is_unstable(call: SyntaxNode) -> bool:
    """Return whether a function call reads the clock, random numbers or the session's state."""
    name = _get_function_name(call)
    if name == "age":  # `age(a)` counts from today; `age(a, b)` and `a.age(b)` do not
        argument_count = len(call["arguments"])
        if call["schema"] not in ("", "main"):  # the receiver of a method call
            argument_count += 1
        return argument_count < 2
    return not call["is_operator"] and name in _get_unstable_functions()


@functools.cache
def _get_unstable_functions() -> frozenset[str]:
    """Return the unstable functions of the installed DuckDB, and the macros that call them."""
    with connect_duckdb() as connection:
        functions = connection.sql(_UNSTABLE_FUNCTIONS_SQL).fetchall()
    unstable = {
        name
        for name, definition, is_unstable in functions
        if is_unstable or re.search(_SESSION_STATE_PATTERN, f"{name} {definition}")
    }
    called_by_macro = [
        (name, set(re.findall(r'(\w+)"?\(', definition)))
        for name, definition, _ in functions
        if definition
    ]
    while callers := {name for name, called in called_by_macro if called & unstable} - unstable:
        unstable |= callers
    return frozenset(unstable)


@functools.cache
def _parse_expression(expression: str) -> SyntaxNode:
    """Return DuckDB's syntax tree of `SELECT (expression)`. Callers must not modify it."""
    with connect_duckdb() as connection:
        query = f"SELECT ({expression}\n)"
        rows = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    tree: SyntaxNode = json.loads(rows[0][0])
    if tree["error"]:
        message = f'"{expression}" is neither a column nor valid SQL: {tree["error_message"]}'
        raise SpecError(message, token=expression)
    select = tree["statements"][0]["node"]
    if (
        len(tree["statements"]) > 1
        or len(select.get("select_list", ())) != 1
        or select["from_table"]["type"] != "EMPTY"
    ):
        raise _make_expression_error(expression, "is more than one expression")
    return tree


@functools.cache
def _get_column_references(expression: str) -> list[str]:
    """Check that an expression reads its own row only, and return the column names in it."""
    names = []
    variables = set()
    for node in _iterate_nodes(_parse_expression(expression)):
        kind = node.get("class")
        if kind in ("SUBQUERY", "WINDOW", "STAR"):
            raise _make_expression_error(
                expression, "reads other rows, which could cause data leakage"
            )
        if kind == "LAMBDA":
            variables |= {
                name
                for part in _iterate_nodes(node["lhs"])
                for name in part.get("column_names", ())
            }
        if kind == "COLUMN_REF":
            names.append(node["column_names"][0])
    return [name for name in names if name not in variables]


def _get_function_name(call: SyntaxNode) -> str:
    return str(call["function_name"]).lower()


def _iterate_nodes(tree: Any) -> Iterator[SyntaxNode]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for child in tree:
            yield from _iterate_nodes(child)


def _make_expression_error(expression: str, reason: str) -> SpecError:
    message = f'"{expression}" {reason}. An expression computes one value from one row.'
    return SpecError(message, token=expression)
