import asyncio

import pytest

from federation.errors import TenantryError, WriteConflict
from federation.replicas import HubService, Replica
from federation.runtime.tasks import running
from federation.store import writes
from tests.builders import tenant


async def test_a_write_from_an_earlier_term_or_without_the_lease_is_refused(server, open_store):
    store, terms = await open_store(server.url), asyncio.Queue()
    first = Replica(store, "first", ["controllers"])
    leased = first.leased_store("controllers")

    async with (
        first.registered(),
        running(work=first.perform([HubService("d", terms.put, sharded=True)])),
    ):
        alone = await terms.get()
        await alone.commit(writes.create(tenant("one")))
        async with Replica(store, "second", ["controllers"]).registered():
            with pytest.raises(WriteConflict):
                await alone.commit(writes.create(tenant("two")))
            await (await terms.get()).commit(writes.create(tenant("two")))
            await leased.commit(writes.create(tenant("three")))

    with pytest.raises(WriteConflict):
        await leased.commit(writes.create(tenant("four")))


async def test_a_replica_gives_way_to_a_later_process_of_its_name(server, open_store):
    store = await open_store(server.url)
    earlier, later = (Replica(store, "same", ["controllers"]) for _ in range(2))
    owners = []

    async def both():
        async with earlier.registered():
            await store.commit(writes.create(tenant("one")))  # So that the cache has caught up.
            async with later.registered():
                await store.commit(writes.create(tenant("two")))
                owners.extend(it.owns("controllers", "key") for it in (earlier, later))
                await asyncio.sleep(30)

    with pytest.raises(TenantryError, match="another process has taken over"):
        await both()
    assert owners == [False, True]
