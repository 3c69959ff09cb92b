import asyncio
import shutil
from contextlib import aclosing
from datetime import timedelta

import orjson
import pytest

from federation.errors import Expired, Invalid, TenantryError, Unavailable, WriteConflict
from federation.kinds.cluster import Cluster
from federation.kinds.event import Event
from federation.recorder import EventRecorder
from federation.retention import oldest, sweep
from federation.runtime.tasks import running
from federation.store import layout, writes
from federation.store.compaction import compact_periodically
from federation.store.sealing import Sealer
from tenants.kinds.tenant import Tenant
from tests.builders import cluster, tenant


def names(store):
    return sorted(each.name for each in store.view(Tenant).list())


async def test_a_write_from_an_outdated_read_is_refused(server, open_store):
    store = await open_store(server.url)
    await store.commit(writes.create(tenant()))
    read = store.view(Tenant).get("team")
    await store.commit(writes.update(read, read.with_metadata(labels={"by": "first"})))

    with pytest.raises(WriteConflict):
        await store.commit(writes.update(read, read.with_metadata(labels={"by": "second"})))
    assert store.view(Tenant).get("team").metadata.labels == {"by": "first"}


async def test_a_transaction_stores_all_or_nothing(server, open_store):
    store = await open_store(server.url)
    await store.commit(writes.create(cluster("taken")))
    with pytest.raises(WriteConflict):
        await store.commit(
            writes.create(tenant()), writes.create(cluster("taken", status={"id": "x"}))
        )
    assert names(store) == []


async def test_concurrent_changes_through_two_stores_are_all_kept(server, open_store):
    stores = [await open_store(server.url) for _ in range(2)]
    await stores[0].commit(writes.create(tenant()))
    await stores[1].catch_up()

    def labelled(key):
        return lambda old: old.with_metadata(labels=old.metadata.labels | {key: "x"})

    await asyncio.gather(
        *(stores[n % 2].modify(Tenant, "team", labelled(f"k{n}")) for n in range(10))
    )
    await stores[0].catch_up()
    assert len(stores[0].view(Tenant).get("team").metadata.labels) == 10


@pytest.mark.parametrize("count", [1, 1500])
async def test_of_two_that_race_for_a_name_exactly_one_gets_it(server, open_store, count):
    stores = {name: await open_store(server.url) for name in ("a", "b")}

    async def claim(name):
        wanted = tenant(name, namespaces=["shared", *(f"{name}-{n}" for n in range(count))])
        await stores[name].modify(Tenant, name, lambda _: wanted)

    outcomes = await asyncio.gather(*map(claim, stores), return_exceptions=True)

    [refusal] = filter(None, outcomes)
    assert isinstance(refusal, Invalid)
    assert 'spec.namespaces[0]: namespace "shared" already belongs to Tenant' in str(refusal)
    await stores["a"].catch_up()
    assert len(names(stores["a"])) == 1
    assert len(stores["a"].cache.claims) == count + 1


async def test_a_name_is_free_again_when_its_holder_lets_go(server, open_store):
    store = await open_store(server.url)
    await store.commit(writes.create(tenant("a", namespaces=["x", "y"])))
    await store.modify(Tenant, "a", lambda old: old.but(spec=old.spec.but(namespaces=["y"])))
    await store.commit(writes.create(tenant("b", namespaces=["x"])))
    await store.commit(writes.delete(store.view(Tenant).get("a")))
    await store.commit(writes.create(tenant("c", namespaces=["y"])))
    assert names(store) == ["b", "c"]


async def test_credentials_are_encrypted_and_bound_to_their_key(server, open_store, connect):
    store, etcd = await open_store(server.url), connect(server.url)
    await store.commit(writes.create(cluster("eu")))
    stored = await etcd.get(layout.object_key(Cluster.kind, "", "eu"))

    assert b"s3cret" not in stored.value
    assert (await open_store(server.url)).view(Cluster).get("eu").token == "s3cret"
    with pytest.raises(TenantryError, match="cannot decrypt"):
        Sealer([b"k" * 32]).unseal(layout.object_key(Cluster.kind, "", "us"), stored.value)


async def test_another_key_is_refused(server, open_store):
    await open_store(server.url)
    with pytest.raises(TenantryError, match="encrypted with another key"):
        await open_store(server.url, key=b"x" * 32)


async def test_a_newer_format_is_refused(server, open_store, connect, patiently):
    newer = {layout.FORMAT: orjson.dumps({"version": layout.FORMAT_VERSION + 1})}
    await patiently(connect(server.url).transact, [], newer)
    with pytest.raises(TenantryError, match="run the newer version"):
        await open_store(server.url)


async def test_a_cache_that_missed_compacted_history_announces_the_difference(
    server, open_store, connect
):
    writer = await open_store(server.url)
    await writer.commit(writes.create(tenant("kept")), writes.create(tenant("gone")))
    behind = await open_store(server.url, watching=False)
    watched_from = behind.revision
    await writer.commit(writes.delete(writer.view(Tenant).get("gone")))
    await connect(server.url).compact(await writer.commit(writes.create(tenant("new"))))

    heard = []
    with behind.view(Tenant).subscribed(
        lambda *change: heard.append([c and c.name for c in change])
    ):
        async with running(cache=behind.cache.run()):
            await behind.catch_up()

    assert heard == [["gone", None], [None, "new"]]
    with pytest.raises(Expired):
        behind.view(Tenant).changes_after(watched_from)


async def test_history_is_compacted_on_a_schedule(server, open_store, connect):
    store, etcd = await open_store(server.url), connect(server.url)
    await store.commit(writes.create(tenant("a")))
    await store.commit(writes.create(tenant("b")))

    async def watch_from_the_start_until_refused():
        while True:
            async with aclosing(etcd.watch(layout.ROOT, after=1)) as batches:
                while not await anext(batches):
                    pass

    async with running(compaction=compact_periodically(etcd, store.cache, 0.05)):
        with pytest.raises(Expired):
            await asyncio.wait_for(watch_from_the_start_until_refused(), 30)


async def test_the_store_outlives_a_restart_of_etcd(server, open_store, patiently):
    store = await open_store(server.url)
    await store.commit(writes.create(tenant("before")))
    server.process.kill()
    with pytest.raises(Unavailable, match=server.url):
        await store.commit(writes.create(tenant("during")))

    server.start()
    await patiently(store.catch_up)
    await store.commit(writes.create(tenant("after")))
    await patiently(store.catch_up)
    assert names(store) == ["after", "before"]


async def test_the_cache_follows_an_etcd_that_was_restored_to_the_past(server, open_store):
    store = await open_store(server.url)
    await store.commit(writes.create(tenant("early")))
    shutil.copytree(server.directory / "etcd-data", server.directory / "backup")
    await store.commit(writes.create(tenant("late")))

    server.process.kill()
    server.flags["data-dir"] = "backup"
    server.start()
    async with asyncio.timeout(60):
        while names(store) != ["early"]:
            await store.view(Tenant).changed.wait()


async def test_repeated_events_are_counted_and_old_ones_dropped(server, open_store):
    store = await open_store(server.url)
    recorder, events = EventRecorder(store), store.view(Event)
    for message in ("first", "first", "second", "third"):
        recorder.record(tenant(), "Tested", message)
    async with running(recorder=recorder.run()), asyncio.timeout(60):
        while len(events.list("team")) < 3:
            await events.changed.wait()
    assert [event.count for event in events.list("team")] == [2, 1, 1]

    await sweep(store, oldest(Event, timedelta(hours=1), max_count=2))
    assert [event.message for event in events.list()] == ["second", "third"]
    await sweep(store, oldest(Event, timedelta(seconds=-1), max_count=2))
    assert events.list() == []
