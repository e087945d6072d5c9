"""Test how ids with different spellings match across a link."""

import pyarrow as pa
import pytest

from foldloom.errors import DataError
from foldloom.tables.join_key_checks import JoinSide, validate_join_keys
from foldloom.tables.join_keys import match_row_indices

EXACT_IDS = [4000123456789017 + 7919 * step for step in range(8)]
ZEROED_IDS = [number // 10 * 10 for number in EXACT_IDS]


def link_rows(source_ids, target_ids, has_all_targets=True):
    source = [pa.array(source_ids)]
    target = [pa.array(target_ids)]
    validate_join_keys(
        JoinSide("events", ["user"], source),
        JoinSide("train", ["id"], target),
        has_all_targets=has_all_targets,
    )
    return match_row_indices(source, target).tolist()


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ([7, 8, None], ["007", "09", "9"], [0, -1, -1]),
        ([1.1, 2.0], ["2.0", "1.10"], [1, 0]),
        (["7", "7.0"], [7], [0, 0]),
        (["7", "07", "0007"], ["007", "07", "7"], [2, 1, -1]),
    ],
)
def test_unambiguous_links_match(source, target, expected):
    assert link_rows(source, target) == expected


def test_different_padding_is_unmatched_if_the_target_is_partial():
    assert link_rows(["007"], ["7"], has_all_targets=False) == [-1]


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ([7], ["007", "07", "7"], 'number 7, which matches both "007" and "07"'),
        (["007", "7"], [7], 'number 7, which matches both "007" and "7"'),
        ([1.1], ["1.1", "1.10"], "matches both"),
        (["7", "120"], ["007", "120"], 'has "7", which column "id" of table "train" spells "007"'),
        (EXACT_IDS, ZEROED_IDS[:1], "a spreadsheet rounded it"),
    ],
)
def test_ambiguous_links_are_rejected(source, target, message):
    with pytest.raises(DataError, match=message) as raised:
        link_rows(source, target)
    assert 'column "user" of table "events"' in str(raised.value)
