import asyncio

import pytest

from federation.errors import LostRace
from federation.replicas import Duty, Replica
from federation.runtime.tasks import running
from federation.store import writes
from tests.builders import tenant


async def test_a_write_from_an_earlier_term_or_without_the_lease_is_refused(server, open_store):
    store, terms = await open_store(server.url), asyncio.Queue()
    first = Replica(store, "first", ["controllers"])
    leased = first.leased_store("controllers")

    async with (
        first.registered(),
        running(work=first.perform([Duty("d", terms.put, sharded=True)])),
    ):
        alone = await terms.get()
        await alone.commit(writes.create(tenant("one")))
        async with Replica(store, "second", ["controllers"]).registered():
            with pytest.raises(LostRace):
                await alone.commit(writes.create(tenant("two")))
            await (await terms.get()).commit(writes.create(tenant("two")))
            await leased.commit(writes.create(tenant("three")))

    with pytest.raises(LostRace):
        await leased.commit(writes.create(tenant("four")))
