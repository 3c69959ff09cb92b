"""Lets the hub's etcd client wait until etcd has synced a write to its disk.

Before 3.4.21 and 3.5.5, an etcd with one member applies a write, answers it and shows it to watches
while its log is still being synced. A power failure then loses a write that others have acted on.

Such an etcd confirms a linearizable read only after that sync. So a read that starts after we have
heard of a revision proves the revision durable, and one read serves all who are waiting.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any

from federation.errors import Unavailable


def parse_version(text: str) -> tuple[int, ...]:
    """The first version number in the text, or an empty tuple if there is none."""
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", text)
    return tuple(map(int, found.groups())) if found else ()


def syncs_before_answering(version: str) -> bool:
    number = parse_version(version)
    return (3, 4, 21) <= number < (3, 5) or number >= (3, 5, 5)


class SyncBarrier:
    def __init__(self, read_header: Callable[[], Awaitable[Any]]) -> None:
        """`read_header` makes a linearizable read, and returns the header of the response."""
        self._read_header = read_header
        self._read: asyncio.Task[None] | None = None
        self.reset()

    def reset(self) -> None:
        """Forget what is known: etcd may come back as another version, or from a backup."""
        self.is_needed = True
        # The newest position seen in a response, and the newest known to be on disk. Each is a Raft
        # term and a revision.
        self._heard = self._durable = (0, 0)

    async def wait(self, header: Any) -> None:
        """Return once the revision in this response header is on disk."""
        position = header.raft_term, header.revision
        while self.is_needed and self._durable < position:
            self._heard = max(self._heard, position)
            if self._read is None or self._read.done():
                self._read = asyncio.create_task(self._confirm(), name="etcd-sync")
            await asyncio.shield(self._read)
        if self.is_needed and self._durable[0] != header.raft_term:
            raise Unavailable("etcd restarted or changed its leader before it had synced a write")

    async def _confirm(self) -> None:
        heard = self._heard
        header = await self._read_header()
        # A restart begins a new term, and may have lost what we heard in the last one.
        self._durable = heard if header.raft_term == heard[0] else (header.raft_term, 0)
        self._heard = max(self._heard, (header.raft_term, header.revision))
