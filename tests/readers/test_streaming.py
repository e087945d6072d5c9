"""Compare reading in batches with reading in memory."""

from datetime import datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from foldloom.errors import DataError
from foldloom.readers import code_parsing, excel, spilled_inference
from foldloom.readers.read import read_inference_table, read_training_table
from foldloom.readers.streaming import should_stream, spill_inference_table, spill_training_table
from foldloom.spec.read_options import ReadOptions

ROW_COUNT = 300
INTEGERS = [str(number) for number in range(1, ROW_COUNT + 1)]
TIMES = [datetime(2024, 1, 1) + timedelta(minutes=37 * index) for index in range(ROW_COUNT)]
AMBIGUOUS_TIMES = [f"{time:%d/%m/%Y %H:%M}" for time in TIMES]


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    """Read 100 rows at a time, and convert each batch on its own."""
    monkeypatch.setenv("FOLDLOOM_MEMORY_GB", "0.00001")
    monkeypatch.setattr(spilled_inference, "_MIN_GROUP_VALUE_COUNT", 1)


@pytest.fixture
def read_both_ways(tmp_path):
    """Return a function that asserts that both readers agree, and returns their result."""
    directory = tmp_path / "spill"
    directory.mkdir()

    def describe_result(typed, table):
        errors = {name: str(error) for name, error in typed.column_errors.items()}
        return table, typed.schema, typed.notes, errors

    def read_both_ways(files, id_columns=(), schema=None, **settings):
        arguments = (files, ReadOptions(**settings), "t", schema or id_columns)
        read, spill = (read_training_table, spill_training_table)
        if schema:
            read, spill = (read_inference_table, spill_inference_table)
        try:
            typed = read(*arguments)
            expected = describe_result(typed, typed.table)
        except DataError as error:
            typed = expected = str(error)
        try:
            with spill(*arguments, directory=directory) as spilled:
                batches = list(spilled.table.to_batches())
                assert len(batches) > len(files)
                actual = describe_result(spilled, pa.concat_tables(batches))
        except DataError as error:
            actual = str(error)
        assert actual == expected
        assert not list(directory.iterdir())
        return typed

    return read_both_ways


@pytest.mark.parametrize(
    ("values", "expected_type"),
    [
        ([*INTEGERS, "2.5"], "number"),
        ([*INTEGERS, "007"], "text"),
        ([*INTEGERS, "A17"], "text"),
        ([*INTEGERS, *(f"word {text}" for text in INTEGERS)], "text"),
        ([*INTEGERS, "9" * 25], "text"),
        ([*[""] * ROW_COUNT, "true"], "boolean"),
        ([""] * ROW_COUNT, "text"),
        ([*(f"1,{text:0>3}" for text in INTEGERS), "2,5"], "number"),
        ([*(f"${text}" for text in INTEGERS), "($1,200.50)"], "number"),
        ([*AMBIGUOUS_TIMES, "01/13/2024 10:00"], "timestamp"),
        ([*(f"{time:%Y-%m-%d}" for time in TIMES), "2024-02-01 10:30"], "timestamp"),
    ],
)
def test_a_late_value_determines_the_type(
    make_column_source, read_both_ways, values, expected_type
):
    assert read_both_ways(make_column_source(values)).schema["x"].type == expected_type


@pytest.mark.parametrize(
    ("values", "settings", "expected_message"),
    [
        ([*INTEGERS, "unknown"], {}, 'row 301: column "x" has "unknown", but 300 of its 301'),
        (["unknown", *INTEGERS], {}, 'row 1: column "x" has "unknown", but 300 of its 301'),
        ([*INTEGERS, "2.5"], {"types": {"x": "integer"}}, 'row 301: column "x" has "2.5"'),
        (AMBIGUOUS_TIMES, {}, "whether the day or the month comes first"),
        ([*map(str, TIMES), "2024-03-01 10:00:00Z"], {}, 'row 1: column "x" has "2024-01-01'),
        ([*(f"${text}" for text in INTEGERS), "5 EUR"], {}, 'row 301: column "x" has "5 EUR"'),
    ],
)
def test_an_error_names_the_row_in_the_file(
    make_column_source, read_both_ways, values, settings, expected_message
):
    assert expected_message in read_both_ways(make_column_source(values), **settings)


def test_a_file_in_another_notation_is_reported(make_column_source, read_both_ways):
    points = [f"{number}.5" for number in range(6_000)]
    commas = [f"{number},5" for number in range(101)]
    message = read_both_ways(make_column_source(points, commas))
    assert 'row 1: column "x" has "0,5", but 6,000 of its 6,101 values are numbers' in message


def test_new_ids_that_collide_in_different_batches_stay_text(make_column_source, read_both_ways):
    schema = read_training_table(make_column_source(INTEGERS), ReadOptions(), "t", ["x"]).schema
    typed = read_both_ways(make_column_source([*INTEGERS, "0150"]), schema=schema)
    assert typed.table["x"].to_pylist() == [*INTEGERS, "0150"]


def test_total_rows_are_dropped_from_each_file(make_source, read_both_ways):
    body = "id,amount\n" + "".join(f"{text},{text}\n" for text in INTEGERS)
    files = make_source(f"{body}Total,45150\nAverage,150.5\n", body)
    typed = read_both_ways(files, id_columns=["id"])
    assert typed.table["id"].to_pylist() == 2 * list(range(1, ROW_COUNT + 1))
    assert typed.notes[0].startswith('Rows 301, 302 ("Total") of "t", file 1,')


def test_codes_regain_their_zeros_and_record_their_format(
    make_column_source, read_both_ways, monkeypatch
):
    monkeypatch.setattr(code_parsing, "MAX_LISTED_CODES", 5)
    padded = [text.zfill(4) for text in INTEGERS]
    typed = read_both_ways(make_column_source(padded, INTEGERS))
    assert typed.table["x"].to_pylist() == 2 * padded
    assert typed.schema["x"].codes.width == 4
    typed = read_both_ways(make_column_source([*INTEGERS, "0250"]))
    assert typed.schema["x"].codes.codes == ("0250", "250")


@pytest.mark.parametrize(
    ("header", "last_row"),
    [
        ("a,,b,", "1,late,2,"),
        ("a,,b,", "1,,2,late"),
        ("a,,b,", ",,,"),
        ("a,c,b,", '1,"two\nlines",2,'),
        ("a,c,b,", '1,"unclosed,2,'),
    ],
)
def test_the_last_line_of_a_csv_file_is_read_as_in_memory(
    make_source, read_both_ways, header, last_row
):
    rows = [f"{text},,{text}," for text in INTEGERS]
    assert read_both_ways(make_source("\n".join([header, *rows, last_row, ""])))


def test_parquet_files_are_converted_to_common_types(tmp_path, read_both_ways):
    numbers = list(range(ROW_COUNT))
    first = {"a": numbers, "b": numbers, "c": [*map(Decimal, numbers[1:]), Decimal(10**25)]}
    second = {"A": [0.5] * ROW_COUNT, "b": INTEGERS, "c": [None] * ROW_COUNT}
    files = [tmp_path / "1.parquet", tmp_path / "2.parquet"]
    for columns, path in zip((first, second), files, strict=True):
        pq.write_table(pa.table(columns), path)
    assert should_stream(files, ReadOptions())
    assert read_both_ways(files).table.schema.types == [pa.float64(), pa.int64(), pa.string()]


def test_selecting_parquet_columns_keeps_rows_that_have_other_values(tmp_path, read_both_ways):
    path = tmp_path / "t.parquet"
    columns = {"a": [1, None, None] * 100, "b": [1, 2, None] * 100, "c": ["x", " ", " "] * 100}
    pq.write_table(pa.table(columns), path)
    assert len(read_both_ways([path], columns=["a", "c"]).table) == 200


def test_a_frozen_schema_applies_to_every_batch(make_source, read_both_ways):
    training = make_source("code,share,count,day\n0007,5%,1,13/01/2024\n0008,50%,2,14/01/2024\n")
    schema = read_training_table(training, ReadOptions(), "t", ["code"]).schema
    rows = "".join(f"{text},{int(text) > 200:d},{text},02/03/2024\n" for text in INTEGERS)
    typed = read_both_ways(make_source(f"code,share,count,day\n{rows}1,0,2.5,\n"), schema=schema)
    assert typed.table.slice(0, 1).to_pylist() == [
        {"code": "0001", "count": 1.0, "day": datetime(2024, 3, 2).date()}
    ]
    assert "it held percentages of at most 50%" in str(typed.column_errors["share"])


def test_a_sheet_that_exceeds_the_budget_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "t.xlsx"
    pa.table({"a": [1, 2, 3]}).to_pandas().to_excel(path, index=False)
    monkeypatch.setattr(excel, "_WORKING_BYTES_PER_CELL", 2**30)
    with pytest.raises(DataError, match=r"4 rows .* needs about 4\.0 GB .* CSV or Parquet"):
        read_training_table([path], ReadOptions(), "t")
