"""Test that total rows, and no other rows, are dropped with a note."""

import numpy as np
import pandas as pd
import pytest

from foldloom.readers.read import read_inference_table, read_training_table
from foldloom.spec.read_options import ReadOptions

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "id": range(1, 25),
        "region": np.repeat(["North", "South", "East", "West"], 6),
        "day": "2024-02-13",
        "amount": RNG.uniform(10, 200, 24).round(2),
        "count": RNG.integers(1, 4, 24),
    }
)


def sum_rows(rows, **cells):
    return pd.DataFrame([{"amount": rows["amount"].sum(), "count": rows["count"].sum(), **cells}])


def add_subtotals(rows, **cells):
    frames = []
    for _, group in rows.groupby("region", sort=False):
        frames += [group, sum_rows(group, **cells)]
    return frames


@pytest.fixture
def read_frames(make_source):
    def read_frames(*frames):
        rows = pd.concat([ROWS[:0].astype(object), *(frame.astype(object) for frame in frames)])
        source = make_source(rows.to_csv(index=False))
        return read_training_table(source, ReadOptions(), "t", ["id"])

    return read_frames


@pytest.mark.parametrize(
    "frames",
    [
        *([ROWS, sum_rows(ROWS, id=label)] for label in ("Total", "Gesamtsumme:", "合计", "Kokku")),
        [ROWS, sum_rows(ROWS)],
        [ROWS, sum_rows(ROWS, day="TOTAL")],
        [ROWS, sum_rows(ROWS, id=300, region="Итого")],
        [ROWS, sum_rows(ROWS, id="Total", count=ROWS["count"].mean())],
        [ROWS, sum_rows(ROWS[2:], id="Total")],
        [sum_rows(ROWS, id="Total"), ROWS],
        [ROWS, sum_rows(ROWS, id="Sum"), sum_rows(ROWS[["amount", "count"]] / 24, id="Average")],
        add_subtotals(ROWS),
        [*add_subtotals(ROWS, id="Subtotal"), sum_rows(ROWS, id="Grand Total")],
        [
            *add_subtotals(ROWS[:12], region="Region total"),
            sum_rows(ROWS[:12]),
            *add_subtotals(ROWS[12:], region="Region total"),
            sum_rows(ROWS[12:]),
            sum_rows(ROWS),
        ],
    ],
)
def test_total_rows_are_dropped(read_frames, frames):
    actual = read_frames(*frames)
    expected = read_frames(ROWS)
    assert actual.table.equals(expected.table)
    assert actual.schema == expected.schema
    assert len(actual.notes) == 1
    assert expected.notes == []


def test_the_note_names_the_row(read_frames):
    assert read_frames(ROWS[:1], sum_rows(ROWS[:1], id="Total")).notes == [
        'Row 2 ("Total") of "t" is a total of other rows and is left out.'
    ]


@pytest.mark.parametrize(
    "rows",
    [
        ROWS.assign(region=[*ROWS["region"][:-1], "Total"]),
        ROWS.assign(region=["Total", *ROWS["region"][1:]]),
        ROWS.assign(region=["Claim", "Claim", "Total loss"] * 8),
        ROWS.assign(region="Total loss", amount=[*ROWS["amount"][:-1], 2000]),
        ROWS.assign(amount=[*ROWS["amount"][:-1], 1e6]),
        ROWS.assign(id=[*ROWS["id"][:-1], None]),
        ROWS[:3].assign(amount=[1, 2, 3], count=[1, 1, 2]),
    ],
)
def test_ordinary_rows_are_not_dropped(read_frames, rows):
    assert read_frames(rows).table.num_rows == len(rows)


def test_each_file_may_have_a_total_row(make_source):
    source = make_source("id,x\n1,2\n2,3\nTotal,5\n", "id,x\n3,4\n4,5\n,9\n")
    table = read_training_table(source, ReadOptions(), "t", ["id"]).table
    assert table.to_pydict() == {"id": [1, 2, 3, 4], "x": [2, 3, 4, 5]}


@pytest.fixture
def claims_schema(read_frames):
    """Return the schema of a table in which "Total loss" is an ordinary category."""
    return read_frames(ROWS.assign(region=["Claim", "Claim", "Total loss"] * 8)).schema


def test_inference_keeps_rows_with_a_training_category(claims_schema, make_source):
    source = make_source("id,region,count\n1,Claim,1\n2,Claim,1\n3,Total loss,2\n")
    assert read_inference_table(source, ReadOptions(), "t", claims_schema).table.num_rows == 3


def test_inference_drops_total_rows(claims_schema, make_source):
    source = make_source("id,region,count\n1,Claim,1\n2,Claim,1\nTotal,,2\n")
    table = read_inference_table(source, ReadOptions(), "t", claims_schema).table
    assert table["id"].to_pylist() == [1, 2]
