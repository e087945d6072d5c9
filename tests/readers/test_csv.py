"""Test that CSV files give the expected table, or an error with a remedy."""

import gzip
from datetime import date

import pyarrow as pa
import pytest
from pydantic import ValidationError

from foldloom.errors import DataError
from foldloom.readers.read import read_table
from foldloom.spec.read_options import ReadOptions

CLEAN_CSV = 'id,name,price,day\n1,Zoë,1234.5,2024-02-13\n2,"Lee, J",0.25,2024-03-04\n'
EXPECTED_TABLE = pa.table(
    {
        "id": [1, 2],
        "name": ["Zoë", "Lee, J"],
        "price": [1234.5, 0.25],
        "day": [date(2024, 2, 13), date(2024, 3, 4)],
    }
)


@pytest.fixture
def read_file(tmp_path):
    def read_file(content, file_name="t.csv", **options):
        path = tmp_path / file_name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table([path], ReadOptions(**options), "t")

    return read_file


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV,
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace("\n", "\r\n", 1),
        CLEAN_CSV.replace("\n", "\n\n,,,\n  \n"),
        CLEAN_CSV.replace("\n", ",\n"),
        CLEAN_CSV.replace("ë", "e\u0308"),
        CLEAN_CSV.replace("1234.5", '"$1,234.50"').replace("0.25", "$.25"),
        "Prices\nExported by,Ann\n\n" + CLEAN_CSV,
        '"Two\nlines"\n' + CLEAN_CSV,
        'id , name,price ,day\n1, Zoë ,1234.5 ,2024/02/13\n2, "Lee, J", 0.25,2024/3/4',
        "id\tname\tprice\tday\n1\tZoë\t1234.5\t13 Feb 2024\n2\tLee, J\t0.25\t4 Mar 2024\n",
        "sep=;\nid;name;price;day\n1;Zoë;1.234,5;13.02.2024\n2;Lee, J;0,25;04.03.2024\n",
    ],
)
def test_formatting_variants_give_the_same_table(read_file, content):
    assert read_file(content).equals(EXPECTED_TABLE, check_metadata=True)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a;b\n1,5;2,5\n", {"a": [1.5], "b": [2.5]}),
        ("a;b, EUR\n1;2,5\n", {"a": [1], "b, EUR": [2.5]}),
        ("a;b\n1,234;2,5\n", {"a": [1.234], "b": [2.5]}),
        ("a\n1,5\n2\n", {"a": [1.5, 2.0]}),
        ("a,b\n1,x|y|z\n2,p|q|r\n", {"a": [1, 2], "b": ["x|y|z", "p|q|r"]}),
        ("a,b,c\n1,2\n3\n", {"a": [1, 3], "b": [2, None], "c": [None, None]}),
        ("a,b\n#x,'y'\n", {"a": ["#x"], "b": ["'y'"]}),
        ('a,b\r\n1,"x\r\n""y"""\r\n', {"a": [1], "b": ['x\n"y"']}),
        (",a\n0,x\n", {"unnamed_1": [0], "a": ["x"]}),
        ("a,b\n", {"a": [], "b": []}),
    ],
)
def test_separator_and_header_are_detected(read_file, content, expected):
    assert read_file(content).to_pydict() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a, A\n1,2\n", 'more than one column named "A"'),
        ("a,b\n1,2\n3,4,5\n6,7\n", '"5" past its last column'),
        ("a,b\n" + "1,2\n" * 300 + "3,4,5\n", "line 302 has more values"),
        ("a,b\nx,y,z\nu,v,w\n", "`separator`, or `skip`"),
        ('a,b\n1,"x\n2,y\n', "quote that is not closed"),
        ('a,b\n1,"x\ny"\n2,"z\n3,w\n', "quote that is not closed"),
        ("a;b\n1.234;x\n", r'row 1: column "a" has "1.234".*`thousands'),
        (CLEAN_CSV.encode("cp1252"), "`encoding`"),
        (b"a,b\n" + b"1,x\n" * 40_000 + b"2,\xe9\n", "`encoding`"),
        (CLEAN_CSV.encode("utf-16-le"), "`encoding`"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_errors_name_the_file(read_file, content, message):
    with pytest.raises(DataError, match=rf"t\.csv.*{message}"):
        read_file(content)


@pytest.mark.integration
def test_large_file_with_a_late_quote_is_read_in_order(read_file):
    rows = "".join(f"{index},x\n" for index in range(300_000))
    table = read_file("a,b\n" + rows + '300000,"y,z"\n')
    assert table["a"].to_pylist() == list(range(300_001))
    assert table["b"][-1].as_py() == "y,z"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_option(read_file, encoding):
    assert read_file(CLEAN_CSV.encode(encoding), encoding=encoding) == EXPECTED_TABLE


def test_skip_option(read_file):
    assert read_file("x,y,z,w\n" + CLEAN_CSV, skip=1) == EXPECTED_TABLE


def test_separator_option(read_file):
    assert read_file("a:b\n1:2\n", separator=":").to_pydict() == {"a": [1], "b": [2]}


def test_columns_option_does_not_change_the_rows(read_file):
    assert read_file("a,b\n1,\n2,3\n", columns="B").to_pydict() == {"b": [None, 3]}


def test_unknown_column_in_types_gets_a_suggestion(read_file):
    with pytest.raises(DataError, match='Did you mean "price"'):
        read_file(CLEAN_CSV, types={"prize": "number"})


@pytest.mark.parametrize(
    "options",
    [{"separator": ";;"}, {"encoding": "x"}, {"skip": -1}, {"decimal": ",", "thousands": ","}],
)
def test_invalid_options_are_rejected(options):
    with pytest.raises(ValidationError):
        ReadOptions(**options)


def test_gzip_file_with_uppercase_suffix_is_read(read_file):
    assert read_file(gzip.compress(CLEAN_CSV.encode()), "T.CSV.GZ") == EXPECTED_TABLE


def test_zstd_file_is_read(read_file):
    content = pa.compress(CLEAN_CSV.encode(), "zstd", asbytes=True)
    assert read_file(content, "t.csv.zst") == EXPECTED_TABLE


def test_file_name_is_not_treated_as_a_glob(read_file):
    read_file("wrong\n1\n", "it's 1.csv")
    assert read_file(CLEAN_CSV, "it's [1].csv") == EXPECTED_TABLE


@pytest.mark.parametrize(
    ("file_name", "message"), [("t.xlsx", "as a workbook"), ("t.parquet", "cannot be read")]
)
def test_csv_content_with_another_suffix_is_rejected(read_file, file_name, message):
    with pytest.raises(DataError, match=message):
        read_file(CLEAN_CSV, file_name)


def test_truncated_gzip_file_is_rejected(read_file):
    content = CLEAN_CSV + "".join(f"{index}\n" for index in range(90_000))
    with pytest.raises(DataError, match=r"t\.csv\.gz"):
        read_file(gzip.compress(content.encode())[:-900], "t.csv.gz")
