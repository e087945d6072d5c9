"""Slugs are part of names on disk and in Prefect, so their form must not change."""

from foldloom.utils.slugs import slugify


def test_each_run_of_disallowed_characters_becomes_one_dash():
    assert slugify(" churn / v_1!", "a-z0-9") == "churn-v-1"


def test_dashes_are_stripped_before_truncation():
    assert slugify("/ab cd", "a-z", 3) == "ab-"


def test_stripping_can_be_disabled():
    assert slugify("(a)", "a-z", strip_dashes=False) == "-a-"
