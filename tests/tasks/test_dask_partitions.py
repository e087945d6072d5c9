"""Test that a step's partitions finish on Dask, whatever the other worker does."""

from functools import partial

import pytest

from foldloom.tasks.dask_partitions import create_dask_executor

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def client():
    from distributed import Client

    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with Client(processes=False, n_workers=2, threads_per_worker=1, **options) as client:
        yield client


def map_on_first_worker(client, function, items):
    def run_step():
        executor = create_dask_executor()
        return list(executor.map_items(function, items)), executor.partition_counts

    worker = min(client.nthreads())
    return client.submit(run_step, workers=[worker], pure=False).result(timeout=120)


def test_an_idle_worker_takes_a_share(client):
    results, counts = map_on_first_worker(client, partial(pow, 2), range(30))
    assert results == [2**index for index in range(30)]
    assert counts.keys() == client.nthreads().keys()
    assert counts.total() == 30


def test_a_worker_that_waits_for_the_step_is_not_waited_for(client):
    from distributed import Event

    started, step_finished = Event(), Event()

    def wait_for_step():
        started.set()
        return step_finished.wait(120)

    waiting = client.submit(wait_for_step, workers=[max(client.nthreads())])
    assert started.wait(120)
    results, counts = map_on_first_worker(client, partial(pow, 2), range(8))
    step_finished.set()
    assert waiting.result()
    assert results == [2**index for index in range(8)]
    assert counts == {min(client.nthreads()): 8}


def test_a_function_that_cannot_be_pickled_runs_in_the_step(client):
    results, counts = map_on_first_worker(client, lambda item: -item, range(6))
    assert (results, counts) == ([0, -1, -2, -3, -4, -5], {min(client.nthreads()): 6})


def test_an_error_in_another_worker_is_raised_by_the_step(client):
    with pytest.raises(ZeroDivisionError):
        map_on_first_worker(client, partial(divmod, 1), range(5))
