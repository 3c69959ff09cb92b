"""Blocking until a condition is true, for tests and scripts that have no event loop."""

import time
from collections.abc import Callable
from typing import TypeVar

from federation.errors import TenantryError

T = TypeVar("T")


def wait_for(what: str, check: Callable[[], T | None], seconds: float = 60) -> T:
    """Return the first true result of the check."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        if time.monotonic() > deadline:
            raise TenantryError(f"gave up after {seconds:g} s of waiting for {what}")
        time.sleep(0.05)
    return result
