"""`tenantry`, in which SIGUSR1 makes one event handler raise an exception in place of its work."""

import random
import runpy
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from federation.runtime.tasks import Subscribers

PROGRAM = (sys.executable, "-m", "testbed.failing_handler")
MESSAGE = "a handler was made to fail"

_CHANCE = 0.1
"""The chance of failing, for each call after the signal. It spreads the failures over handlers."""


def main() -> None:
    armed: list[bool] = []
    subscribed = Subscribers.subscribed

    @contextmanager
    def subscribed_fallible(
        self: Subscribers[...], callback: Callable[..., None]
    ) -> Iterator[None]:
        @wraps(callback)
        def fallible(*arguments: Any) -> None:
            if armed and random.random() < _CHANCE:
                armed.clear()
                raise RuntimeError(MESSAGE)
            callback(*arguments)

        with subscribed(self, fallible):
            yield

    Subscribers.subscribed = subscribed_fallible  # type: ignore[method-assign]
    signal.signal(signal.SIGUSR1, lambda *_: armed.append(True))
    runpy.run_module("tenantry", run_name="__main__")


if __name__ == "__main__":
    main()
