"""Test the parsing of output paths."""

from pathlib import Path

from foldloom.store.destinations import parse_output_path


def test_colon_in_a_file_name_is_not_a_url_scheme():
    assert parse_output_path("scores-12:30.csv") == Path.cwd() / "scores-12:30.csv"


def test_tilde_expands_to_the_home_directory():
    assert parse_output_path("~/scores.csv") == Path.home() / "scores.csv"
