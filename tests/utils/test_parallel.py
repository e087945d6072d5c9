"""Test the order, the memory bound and the progress reports of `map_in_parallel`."""

import threading
import time

import pytest

from foldloom.utils import parallel
from foldloom.utils.progress import Progress, listen_to_progress


def test_items_in_flight_stay_within_the_working_memory(monkeypatch):
    monkeypatch.setattr(parallel, "get_working_memory", lambda thread_count: 100)
    sizes = [30, 30, 30, 30, 500, 30, 60, 60, 10, 10]
    running = set()
    snapshots = []
    lock = threading.Lock()
    first_three = threading.Barrier(3, timeout=60)

    def compute_item(index):
        with lock:
            running.add(index)
            snapshots.append([sizes[other] for other in running])
        if index < 3:
            first_three.wait()
        time.sleep(0.005)
        with lock:
            running.remove(index)
        return index

    results = parallel.map_in_parallel(compute_item, range(10), 16, phase="", item_bytes=sizes)
    assert list(results) == list(range(10))
    assert [500] in snapshots
    assert all(sum(snapshot) <= 100 or snapshot == [500] for snapshot in snapshots)


def test_few_items_are_computed_ahead_and_an_error_stops_the_rest():
    started = []

    def compute_item(index):
        started.append(index)
        return 1 / (index - 3)

    with pytest.raises(ZeroDivisionError):
        list(parallel.map_in_parallel(compute_item, range(100), 2, phase=""))
    assert max(started) < 8


@pytest.mark.parametrize("thread_count", [1, 2])
def test_each_finished_item_is_reported(thread_count):
    reports = []
    with listen_to_progress(reports.append):
        list(parallel.map_in_parallel(str, range(3), thread_count, phase="sorting"))
    assert reports == [Progress("sorting", count, 3) for count in range(4)]
