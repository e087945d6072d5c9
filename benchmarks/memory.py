"""The peak memory of the processes that this one starts, with or without this one."""

import threading
from contextlib import suppress
from typing import Self

import psutil


class PeakMemory:
    def __init__(self, children_only: bool = False) -> None:
        self.gigabytes = 0.0
        self._included_processes = [] if children_only else [psutil.Process()]
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample_memory, daemon=True)

    def __enter__(self) -> Self:
        self._sampler.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._done.set()
        self._sampler.join()

    def _sample_memory(self) -> None:
        while not self._done.wait(0.25):
            with suppress(psutil.Error):
                processes = [*self._included_processes, *psutil.Process().children(recursive=True)]
                used = sum(process.memory_info().rss for process in processes)
                self.gigabytes = max(self.gigabytes, used / 1e9)
