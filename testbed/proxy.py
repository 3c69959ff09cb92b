"""A TCP proxy to a port on loopback, that can fail as networks do."""

import asyncio
import threading
from typing import Literal, Self

from testbed.ports import LOOPBACK, free_port

Mode = Literal["pass", "slow", "refuse", "hang"]
"""`refuse` closes every connection. `hang` accepts them, and lets nothing through."""

_DELAY = 0.2


class FaultProxy:
    """Runs in a thread of its own while its `with` block lasts."""

    def __init__(self, target_port: int, host: str = LOOPBACK) -> None:
        self.port = free_port()
        self._host = host
        self._target_port = target_port
        self._mode: Mode = "pass"
        self._open: set[asyncio.StreamWriter] = set()
        self._listening = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self._listening.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self.switch("refuse")
        self._loop.call_soon_threadsafe(self._finished.set)
        self._thread.join()

    def switch(self, mode: Mode) -> None:
        """Change the mode. `refuse` drops open connections, as does `pass` unless after `slow`."""
        asyncio.run_coroutine_threadsafe(self._switch(mode), self._loop).result()

    async def _switch(self, mode: Mode) -> None:
        was, self._mode = self._mode, mode
        if mode == "refuse" or (mode == "pass" and was != "slow"):
            for writer in self._open:
                writer.transport.abort()

    async def _serve(self) -> None:
        self._loop, self._finished = asyncio.get_running_loop(), asyncio.Event()
        async with await asyncio.start_server(self._connect, self._host, self.port):
            self._listening.set()
            await self._finished.wait()

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends = {writer}
        try:
            if self._mode != "refuse":
                far_reader, far_writer = await asyncio.open_connection(LOOPBACK, self._target_port)
                ends.add(far_writer)
                self._open |= ends
                await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))
        except OSError:
            return  # One side has gone, and passing that on to the other is all there is to do.
        finally:
            self._open -= ends
            for end in ends:
                end.transport.abort()

    async def _pump(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while data := await reader.read(65536):
            if self._mode == "slow":
                await asyncio.sleep(_DELAY)
            if self._mode in ("pass", "slow"):
                writer.write(data)
                await writer.drain()
        if self._mode in ("pass", "slow"):
            writer.close()
