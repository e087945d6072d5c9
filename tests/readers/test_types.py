"""Test the normalization of extreme dates and durations."""

from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from foldloom.readers.read import read_table
from foldloom.spec.read_options import ReadOptions


@pytest.mark.parametrize(
    ("arrow_type", "max_ticks", "expected"),
    [
        (pa.timestamp("s"), 2**63 - 1, datetime(9999, 12, 31, 23, 59, 59)),
        (pa.timestamp("ms"), 2**63 - 1, datetime(9999, 12, 31, 23, 59, 59, 999000)),
        (pa.timestamp("us", "Asia/Tokyo"), 2**63 - 1, datetime.max.replace(tzinfo=UTC)),
        (pa.date32(), 2**31 - 1, date.max),
        (pa.date64(), 2**63 - 1, date.max),
    ],
)
def test_sentinel_dates_are_clamped_to_the_supported_range(arrow_type, max_ticks, expected):
    table = pa.table({"id": [1, 2, 3], "t": pa.array([max_ticks, -max_ticks, None], arrow_type)})
    latest, earliest, missing = read_table(table, ReadOptions(), "t")["t"].to_pylist()
    assert (latest, earliest.year, missing) == (expected, 1, None)


def test_long_durations_do_not_overflow():
    table = pa.table({"t": pa.array([2**62], pa.duration("s"))})
    assert read_table(table, ReadOptions(), "t")["t"].to_pylist() == [2.0**62]
