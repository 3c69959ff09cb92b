"""Real etcd servers that can be stopped and started."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from federation.errors import TenantryError, Unavailable
from federation.runtime.programs import start_program
from federation.store.etcd import Etcd, NoSpace
from federation.store.supervised import single_member_flags
from testbed.ports import LOOPBACK, free_port
from testbed.waiting import wait_for

_FILLING = "/filling/"
_MAX_FILLING_WRITES = 300


class EtcdServer:
    def __init__(self, directory: Path, scheme: str = "http") -> None:
        directory.mkdir()
        self.directory = directory
        self.port = free_port()
        self.url = f"{scheme}://{LOOPBACK}:{self.port}"
        self.peer_url = f"http://{LOOPBACK}:{free_port()}"
        self.flags = single_member_flags(self.url, self.peer_url)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()

    def start(self) -> None:
        self.process = start_program("etcd", self.flags, self.directory)
        wait_for("etcd", self._listens)

    async def fill(self) -> None:
        """Write keys that are not the hub's until etcd raises its NOSPACE alarm."""
        async with self._client() as etcd:
            for number in range(_MAX_FILLING_WRITES):
                try:
                    await etcd.transact([], {f"{_FILLING}{number}": bytes(1_000_000)})
                except NoSpace:
                    return
                except Unavailable:  # An election or a defragmentation is under way.
                    await asyncio.sleep(0.1)
        raise TenantryError(f"etcd at {self.url} did not fill up; give it a small quota")

    @retry(
        retry=retry_if_exception_type(Unavailable), stop=stop_after_delay(60), wait=wait_fixed(0.1)
    )
    async def remove_filling(self) -> None:
        async with self._client() as etcd:
            await etcd.delete_between(_FILLING, f"{_FILLING}~")

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[Etcd]:
        etcd = Etcd([self.url])
        try:
            yield etcd
        finally:
            await etcd.close()

    def _listens(self) -> bool:
        self.process.require_alive()
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) == 0


def etcd_cluster(directory: Path, size: int) -> list[EtcdServer]:
    """Servers that will form one cluster once they are started."""
    servers = [EtcdServer(directory / f"etcd-{number}") for number in range(size)]
    peers = ",".join(f"{server.directory.name}={server.peer_url}" for server in servers)
    for server in servers:
        server.flags |= {
            "name": server.directory.name,
            "initial-cluster": peers,
            "election-timeout": 1000,
        }
    return servers
