"""The faults of `make chaos`. Each lasts for as long as its `with` block."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import uvloop

from federation.errors import ApiError
from federation.store import layout
from federation.store.etcd import Etcd
from testbed.etcd import EtcdServer
from testbed.hub import Hub
from testbed.proxy import FaultProxy, Mode
from testbed.slow_disk import slow_syncs

_SYNC_DELAY_SECONDS = 0.2


@contextmanager
def killed(server: Hub | EtcdServer) -> Iterator[None]:
    server.process.kill()
    yield
    server.start()


@contextmanager
def paused(server: Hub | EtcdServer) -> Iterator[None]:
    server.process.send(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send(signal.SIGCONT)


@contextmanager
def handler_failed(hub: Hub) -> Iterator[None]:
    """The hub must be running as `testbed.failing_handler`."""
    hub.process.send(signal.SIGUSR1)
    yield


@contextmanager
def switched(proxy: FaultProxy, mode: Mode) -> Iterator[None]:
    proxy.switch(mode)
    yield
    proxy.switch("pass")


@contextmanager
def disk_slowed(server: EtcdServer) -> Iterator[None]:
    with slow_syncs(server.process.pid, _SYNC_DELAY_SECONDS, server.directory / "strace.log"):
        yield


@contextmanager
def filled(server: EtcdServer) -> Iterator[None]:
    """Fill etcd, and then delete the keys. The hub must compact, defragment and disarm it."""
    uvloop.run(server.fill())
    yield
    uvloop.run(server.remove_filling())


@contextmanager
def compacted(servers: Sequence[EtcdServer]) -> Iterator[None]:
    async def compact() -> None:
        etcd = Etcd([server.url for server in servers])
        with suppress(ApiError):  # An election is under way, or it is compacted already.
            await etcd.compact((await etcd.scan(layout.HEAD))[0])
        await etcd.close()

    uvloop.run(compact())
    yield
