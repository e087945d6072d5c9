"""Test that codes which look like numbers keep their spellings."""

import pytest

SECTION_NUMBERS = [f"1.{number}" for number in range(1, 12)]
CODE_COLUMNS = [["1.1", "1.10"], ["1.10", "1.2"], ["007", "07", "7"], ["+7", "7"], ["1E3", "1000"]]


@pytest.mark.parametrize("values", CODE_COLUMNS)
def test_id_column_keeps_its_spellings(read_ids, values):
    assert read_ids(values) == values


@pytest.mark.parametrize("values", CODE_COLUMNS)
def test_column_with_an_id_name_keeps_its_spellings(read_ids, values):
    assert read_ids(values, name="product_code", id_columns=()) == values


def test_integral_ids_are_integers(read_ids):
    assert read_ids(["7.0", "7", "1e+05"]) == [7, 7, 100_000]


def test_ids_with_fixed_precision_are_numbers(read_ids):
    assert read_ids(["50.10", "14.25"]) == [50.1, 14.25]


def test_trailing_zeros_do_not_make_an_ordinary_column_text(read_ids):
    assert read_ids(["1.1", "1.10", "2.05"], id_columns=()) == [1.1, 1.1, 2.05]


def test_section_numbers_are_text(read_ids):
    assert read_ids(SECTION_NUMBERS, id_columns=()) == SECTION_NUMBERS


def test_padding_is_restored_in_a_file_that_lost_it(read_ids):
    assert read_ids(["007", "120"], ["7", "8.0", "120"]) == ["007", "120", "007", "008", "120"]


def test_padding_is_not_restored_without_a_common_width(read_ids):
    assert read_ids(["007", "07"], ["7"]) == ["007", "07", "7"]
