import asyncio
import time
from contextlib import aclosing
from types import SimpleNamespace

import pytest

from e2e.real import unless
from federation.errors import TenantryError, Unavailable
from federation.store import etcd_program
from federation.store.durability import SyncBarrier, syncs_before_answering
from federation.store.etcd_program import choose_etcd
from testbed import slow_disk

SYNC_SECONDS = 0.4


async def test_nobody_hears_of_a_write_before_etcd_has_synced_it(server, connect, patiently):
    """The delay is a lower bound that strace enforces, so a busy machine cannot fail this."""
    unless(slow_disk.obstacle())
    writer, watcher, reader = (connect(server.url) for _ in range(3))
    revision = await patiently(writer.transact, [], {"/key": b"old"})
    await writer.statuses()  # As a hub does. It learns etcd's version from this.

    async def write():
        await writer.transact([], {"/key": b"new"})

    async def watch():
        async with aclosing(watcher.watch("/", after=revision)) as batches:
            while not await anext(batches):
                pass

    async def read():
        while (await reader.scan("/"))[1][0].value != b"new":
            pass

    async def seconds_for(work):
        await work
        return time.monotonic() - started

    with slow_disk.slow_syncs(server.process.pid, SYNC_SECONDS, server.directory / "strace.log"):
        started = time.monotonic()
        waits = await asyncio.gather(*map(seconds_for, (watch(), read(), write())))

    assert min(waits) >= SYNC_SECONDS


def header(term, revision):
    return SimpleNamespace(raft_term=term, revision=revision)


def barrier_answering(*headers):
    unread = list(headers)

    async def read():
        return unread.pop(0)

    return SyncBarrier(read), unread


async def test_concurrent_writes_share_one_read():
    barrier, unread = barrier_answering(header(2, 50), header(2, 51))

    await asyncio.gather(*(barrier.wait(header(2, revision)) for revision in range(1, 51)))
    assert len(unread) == 1
    await barrier.wait(header(2, 51))
    assert unread == []


async def test_a_read_after_a_restart_confirms_no_write_from_before_it():
    barrier, _ = barrier_answering(header(3, 9), header(3, 10))

    with pytest.raises(Unavailable, match="restarted"):
        await barrier.wait(header(2, 9))
    await barrier.wait(header(3, 10))


async def test_an_etcd_with_the_fix_gets_no_extra_read():
    barrier, unread = barrier_answering(header(2, 1))
    barrier.is_needed = False

    await barrier.wait(header(2, 1))

    assert len(unread) == 1


def test_the_versions_that_have_the_fix():
    versions = ["3.3.25", "3.4.16", "3.4.20", "3.4.21", "3.5.4", "3.5.5", "3.6.0", "unknown"]
    assert [*filter(syncs_before_answering, versions)] == ["3.4.21", "3.5.5", "3.6.0"]


@pytest.mark.parametrize(
    ("on_path", "last", "chosen"),
    [
        ([], None, "3.4.16"),
        (["3.3.25"], None, "3.4.16"),
        (["3.4.9"], None, "3.4.9"),
        (["3.4.9", "3.6.1", "3.5.16"], None, "3.6.1"),
        (["3.6.1", "3.5.16"], "3.4.16", "3.5.16"),
        (["3.6.1"], "3.4.16", "3.4.16"),
        (["3.4.23", "3.5.2"], "3.5.16", "3.5.2"),
        (["3.4.23"], "3.5.16", None),
    ],
)
def test_the_best_etcd_that_opens_the_data_is_run(tmp_path, monkeypatch, on_path, last, chosen):
    for version in {*on_path, "3.4.16"}:
        (tmp_path / version).mkdir()
        (tmp_path / version / "etcd").write_text(f"#!/bin/sh\necho etcd Version: {version}\n")
        (tmp_path / version / "etcd").chmod(0o700)
    monkeypatch.setenv("PATH", ":".join(str(tmp_path / it) for it in [*on_path, "empty"]))
    monkeypatch.setattr(etcd_program, "fetch", lambda _: tmp_path / "3.4.16" / "etcd")
    if last:
        (tmp_path / "version").write_text(last)

    if chosen is None:
        with pytest.raises(TenantryError, match=r"is from etcd 3\.5\.16"):
            choose_etcd(tmp_path)
    else:
        assert choose_etcd(tmp_path) == tmp_path / chosen / "etcd"
        assert (tmp_path / "version").read_text() == chosen
