"""Test that idle workers count against the memory budget."""

import os
from collections import defaultdict

import psutil
from support import assert_processes_exited

from foldloom.engine import worker_pool


def test_an_idle_worker_is_killed_only_if_the_budget_cannot_hold_it(monkeypatch):
    monkeypatch.setattr(worker_pool, "_idle_workers", defaultdict(list))
    monkeypatch.setattr(worker_pool, "get_memory_budget", lambda: 2.5 * worker_pool.WORKER_BYTES)
    pool = worker_pool.WorkerPool()
    try:
        first = psutil.Process(pool.call("first", os.getpid))
        second_pid = pool.call("second", os.getpid)
        assert pool.call("first", os.getpid) == first.pid
        pool.call("third", os.getpid)
        assert_processes_exited([first])
        assert pool.call("second", os.getpid) == second_pid
    finally:
        worker_pool.shutdown_idle_workers()
