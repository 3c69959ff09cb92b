"""Real etcd servers that can be stopped and started."""

import itertools
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Self

from federation.runtime.programs import start_program
from federation.store.etcd import Etcd, NoSpace
from federation.store.supervised import single_member_flags
from testbed.ports import LOOPBACK, free_port
from testbed.waiting import wait_for

_FILLING = "/filling/"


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
        """Write keys that are not the hub's until etcd raises its alarm."""
        async with self._client() as etcd:
            with suppress(NoSpace):
                for number in itertools.count():
                    await etcd.transact([], {f"{_FILLING}{number}": bytes(1_000_000)})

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
    peers = ",".join(f"{each.directory.name}={each.peer_url}" for each in servers)
    for each in servers:
        each.flags |= {
            "name": each.directory.name,
            "initial-cluster": peers,
            "election-timeout": 1000,
        }
    return servers
