"""Test reading the sheets of workbooks."""

from datetime import date, datetime

import openpyxl
import pandas as pd
import pytest
import yaml

from foldloom.draft import draft_spec
from foldloom.draft.files import read_table_files
from foldloom.errors import DataError
from foldloom.readers.read import read_table
from foldloom.spec.read_options import ReadOptions

ROWS = [
    ["id", "code", "price", "day", "seen", "paid", "note"],
    [1, "007", 1.234, date(2024, 4, 3), datetime(2024, 4, 3, 8, 30), True, 'a, "b"\nc'],
    [2, "010", 5, date(2024, 3, 4), datetime(2024, 3, 4), False, None],
]
SHEETS = {"Orders": ROWS, "People": [["person", "age"], [1, 30]]}
EXPECTED = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]


@pytest.fixture
def read_workbook(tmp_path):
    def read_workbook(sheets, **options):
        workbook = openpyxl.Workbook()  # its first sheet stays empty
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "book.xlsx")
        return read_table([tmp_path / "book.xlsx"], ReadOptions(**options), "t").to_pylist()

    return read_workbook


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (ROWS, {}),
        ([["Orders"], [], *ROWS, [], []], {}),
        ([[], *([None, None, *row] for row in ROWS)], {}),
        ([[], ["a", "b", "c", "d", "e", "f", "g"], *ROWS], {"skip": 2}),
        (ROWS, {"decimal": ",", "separator": ";", "date_format": "%d/%m/%Y"}),
    ],
)
def test_cells_keep_their_values(read_workbook, rows, options):
    assert read_workbook({"orders": rows}, **options) == EXPECTED


def test_sheet_option_selects_a_sheet_ignoring_case(read_workbook):
    assert read_workbook(SHEETS, sheet="orders") == EXPECTED


def test_several_sheets_require_the_sheet_option(read_workbook):
    with pytest.raises(DataError, match=r"book.xlsx has the sheets .*Orders, People. Set `sheet`"):
        read_workbook(SHEETS)


def test_unknown_sheet_gets_a_suggestion(read_workbook):
    with pytest.raises(DataError, match='Did you mean "Orders"'):
        read_workbook(SHEETS, sheet="Oders")


def test_draft_treats_each_sheet_as_a_table(read_workbook, tmp_path):
    read_workbook(SHEETS, sheet="Orders")  # writes book.xlsx
    files, _ = read_table_files(tmp_path)
    assert [file.build_source_settings(tmp_path) for file in files] == [
        {"path": "book.xlsx", "sheet": name} for name in SHEETS
    ]


def test_ambiguous_date_in_a_text_cell_is_rejected(read_workbook):
    with pytest.raises(DataError, match=r'book.xlsx, row 1: column "day" has "03/04/2024"'):
        read_workbook({"orders": [["id", "day"], [1, "03/04/2024"]]})


@pytest.mark.integration
def test_workbook_gives_the_same_predictions_as_csv_files(shop, tmp_path):
    def draft_and_predict(directory):
        draft = draft_spec(directory, out=shop.spec_yaml_path, cutoff="2025-01-01")
        shop.spec = yaml.safe_load(draft.text)
        shop.spec["models"] = {"lightgbm": {"rounds": 5}}
        return shop.train().predictions

    shop.write()
    (tmp_path / "book").mkdir()
    with pd.ExcelWriter(tmp_path / "book/shop.xlsx") as writer:
        for name in sorted(shop.tables):
            shop.tables[name].to_excel(writer, sheet_name=name, index=False)
    pd.testing.assert_frame_equal(
        draft_and_predict(tmp_path / "book"), draft_and_predict(shop.workspace_directory)
    )
