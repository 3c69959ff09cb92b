"""A controller's work queue, like client-go's, with delays and two priorities."""

import asyncio
from collections import OrderedDict


class WorkQueue:
    """Holds each key once, and hands it to one worker at a time.

    There are two lanes, so that a fresh change overtakes a bulk resync. A key that is added while
    it is being worked on is queued again when that work is done.
    """

    def __init__(self) -> None:
        self._fresh: OrderedDict[str, None] = OrderedDict()
        self._bulk: OrderedDict[str, None] = OrderedDict()
        self._waiting = asyncio.Semaphore(0)
        self._active: set[str] = set()
        self._again_in_bulk: dict[str, bool] = {}
        """Active keys to queue again when they are done, and whether in the bulk lane."""
        self._timers: dict[str, tuple[float, asyncio.TimerHandle]] = {}

    def __len__(self) -> int:
        return len(self._fresh) + len(self._bulk)

    @property
    def delayed(self) -> int:
        return len(self._timers)

    def add(self, key: str, *, bulk: bool = False) -> None:
        if key in self._active:
            self._again_in_bulk[key] = bulk and self._again_in_bulk.get(key, True)
        elif key in self._bulk:
            if not bulk:
                self._fresh[key] = self._bulk.pop(key)
        elif key not in self._fresh:
            (self._bulk if bulk else self._fresh)[key] = None
            self._waiting.release()

    def add_newcomer(self, key: str) -> None:
        """Add the key of a new object: behind fresh changes, but at the front of the bulk lane.

        A tenant that is created just after a thousand others then does not wait for them all.
        """
        self.add(key, bulk=True)
        if key in self._bulk:
            self._bulk.move_to_end(key, last=False)

    def add_after(self, key: str, delay: float) -> None:
        """Add the key later. Of several such requests, the earliest wins."""
        loop = asyncio.get_running_loop()
        due = loop.time() + delay
        if key in self._timers:
            earlier_due, timer = self._timers[key]
            if earlier_due <= due:
                return
            timer.cancel()
        self._timers[key] = due, loop.call_later(delay, self._fire, key)

    async def take(self) -> str:
        await self._waiting.acquire()
        key, _ = (self._fresh or self._bulk).popitem(last=False)
        self._active.add(key)
        return key

    def done(self, key: str) -> None:
        self._active.remove(key)
        if key in self._again_in_bulk:
            self.add(key, bulk=self._again_in_bulk.pop(key))

    def cancel_timers(self) -> None:
        for _, timer in self._timers.values():
            timer.cancel()
        self._timers.clear()

    def _fire(self, key: str) -> None:
        del self._timers[key]
        self.add(key)
