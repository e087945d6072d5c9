"""Provide fixtures that create and read small tables."""

import itertools

import pandas as pd
import pytest

from foldloom.readers.column_schema import parse_schema
from foldloom.readers.dataframes import convert_dataframe_to_arrow
from foldloom.readers.read import read_inference_table, read_table, read_training_table
from foldloom.readers.types import TYPE_NAMES
from foldloom.spec.read_options import ReadOptions


@pytest.fixture
def make_source(tmp_path):
    """Return a function that turns a DataFrame, or the texts of CSV files, into a source."""
    counter = itertools.count()

    def make_source(*contents):
        if isinstance(contents[0], pd.DataFrame):
            return convert_dataframe_to_arrow(contents[0], "t")
        paths = [tmp_path / f"{next(counter)}.csv" for _ in contents]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content, "utf-8")
        return paths

    return make_source


@pytest.fixture
def make_column_source(make_source):
    """Return a function that makes a source with a column `name` beside a constant column.

    A Series becomes a DataFrame, and each list of values becomes a CSV file.
    """

    def make_column_source(*columns, name="x"):
        if isinstance(columns[0], pd.Series):
            return make_source(pd.DataFrame({"n": 1, name: columns[0]}))
        contents = []
        for values in columns:
            rows = "".join(f'1,"{value}"\n' for value in values)
            contents.append(f"n,{name}\n{rows}")
        return make_source(*contents)

    return make_column_source


@pytest.fixture
def read_column(make_column_source):
    """Return a function that reads `values` as column x, and returns its type and values."""

    def read_column(values, training_type=None, **options):
        source = make_column_source(values)
        if training_type is None:
            table = read_table(source, ReadOptions(**options), "t")
        else:
            schema = parse_schema({"x": training_type})
            typed_table = read_inference_table(source, ReadOptions(**options), "t", schema)
            if typed_table.column_errors:
                raise typed_table.column_errors["x"]
            table = typed_table.table
        return TYPE_NAMES[table["x"].type], table["x"].to_pylist()

    return read_column


@pytest.fixture
def read_ids(make_column_source):
    """Return a function that reads one column, by default an id, from one or more files."""

    def read_ids(*columns, name="x", id_columns=("x",), **options):
        source = make_column_source(*columns, name=name)
        typed_table = read_training_table(source, ReadOptions(**options), "t", id_columns)
        return typed_table.table[name].to_pylist()

    return read_ids
