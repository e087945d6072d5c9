"""Retry transient errors outside Prefect tasks, which have their own retries."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from foldloom.errors import is_transient, set_transient

R = TypeVar("R")

RETRY_DELAYS_SECONDS = (1.0, 4.0, 15.0)

log = logging.getLogger("foldloom")


def retry_transient(function: Callable[[], R], sleep: Callable[[float], object] = time.sleep) -> R:
    """Call `function`, and again after each of `RETRY_DELAYS_SECONDS` while it fails transiently.

    The last error is marked as permanent, so that an enclosing retry does not multiply the
    attempts.
    """
    delays = list(RETRY_DELAYS_SECONDS)
    while True:
        try:
            return function()
        except Exception as error:
            if not is_transient(error):
                raise
            if not delays:
                set_transient(error, False)
                raise
            log.warning("%s. Retrying in %g s.", str(error).rstrip("."), delays[0])
        sleep(delays.pop(0))
