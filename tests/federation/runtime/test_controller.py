import asyncio
from contextlib import asynccontextmanager

import pytest

from federation.errors import TenantryError, WriteConflict
from federation.kinds.cluster import Cluster
from federation.runtime.backoff import Backoff
from federation.runtime.cache import FixedViews
from federation.runtime.controller import Controller
from federation.runtime.events import changed
from federation.runtime.tasks import restarted_on_failure, running
from federation.runtime.waiting import wait_until
from tenants.kinds.tenant import Tenant
from tests.builders import cluster, tenant
from tests.events import announce


@pytest.mark.parametrize(
    "failure", [TenantryError("expected"), KeyError("a bug"), WriteConflict("")]
)
async def test_a_failed_pass_is_made_again(failure):
    passes, finished = [], asyncio.Event()

    async def reconcile(key):
        passes.append(key)
        if len(passes) == 1:
            raise failure
        finished.set()

    controller = Controller("test", reconcile, workers=1)
    controller.queue.add("a")
    async with running(controller=controller.run()), asyncio.timeout(30):
        await finished.wait()
    assert passes == ["a", "a"]


async def test_a_service_that_fails_interrupts_the_block_with_its_own_error():
    async def fail():
        raise TenantryError("broke")

    with pytest.raises(TenantryError, match="broke"):
        async with running(service=fail()):
            await asyncio.Event().wait()


def test_backoff_doubles_up_to_its_limit():
    backoff = Backoff(first=1, longest=10)
    assert 0.8 <= backoff.after(1) <= 1
    assert 3.2 <= backoff.after(3) <= 4
    assert 8 <= backoff.after(10_000) <= 10


class Recording:
    """A controller that notes the keys it is given."""

    def __init__(self, *resources):
        self.views = FixedViews(resources)
        self.controller = Controller("test", self._reconcile, self.views, workers=1)
        self._keys = []

    async def _reconcile(self, key):
        self._keys.append(key)

    @asynccontextmanager
    async def running(self):
        async with running(controller=restarted_on_failure("test", self.controller.run)):
            yield

    async def keys(self):
        """Those since the last call. The marker is last in the queue, so nothing is missed."""
        await asyncio.sleep(0.01)
        self.controller.queue.add("marker", bulk=True)
        assert await wait_until(lambda: "marker" in self._keys, timeout=30, interval=0.001)
        keys, self._keys = self._keys, []
        return [key for key in keys if key != "marker"]


async def test_a_watched_kind_is_listed_at_the_start_and_queued_on_each_change():
    recording = Recording(tenant("a"), tenant("b"))
    recording.controller.watches(Tenant)
    async with recording.running():
        assert await recording.keys() == ["a", "b"]
        announce(recording.views, tenant("c"))
        assert await recording.keys() == ["c"]


async def test_the_keys_of_the_old_and_the_new_object_are_queued_if_the_filter_passes():
    def region(cluster):
        return [cluster.metadata.labels["region"]]

    eu = cluster("one").with_metadata(labels={"region": "eu"})
    recording = Recording(eu)
    recording.controller.watches(Cluster, keys=region, when=changed(region))
    async with recording.running():
        assert await recording.keys() == []
        announce(recording.views, eu.with_metadata(annotations={"unrelated": "yes"}))
        assert await recording.keys() == []
        announce(recording.views, eu.with_metadata(labels={"region": "us"}))
        assert await recording.keys() == ["eu", "us"]


async def test_a_resync_queues_every_key():
    recording = Recording(tenant("a"), tenant("b"))
    recording.controller.watches(Tenant).resyncs_on(Cluster)
    async with recording.running():
        await recording.keys()
        announce(recording.views, cluster("eu"))
        assert await recording.keys() == ["a", "b"]


async def test_a_handler_that_fails_is_made_up_for_by_a_resync_and_harms_no_other():
    recording, heard, starts = Recording(tenant("a")), [], []
    recording.controller.watches(Tenant, when=lambda old, new: 1 / 0)
    recording.controller.on_start(lambda: starts.append(True))
    async with recording.running():
        await recording.keys()
        with recording.views.view(Tenant).subscribed(lambda old, new: heard.append(new.name)):
            announce(recording.views, tenant("b"))
        assert await wait_until(lambda: len(starts) == 2, timeout=30, interval=0.01)
        assert (await recording.keys(), heard) == (["a", "b"], ["b"])


async def test_a_key_whose_reconcile_was_cancelled_is_handled_when_the_controller_runs_again():
    started = asyncio.Event()

    async def reconcile(key):
        started.set()
        await asyncio.Future()

    controller = Controller("test", reconcile, workers=1, all_keys=lambda: ["a"])
    for _ in range(2):
        started.clear()
        async with running(controller=controller.run()):
            assert await wait_until(started.is_set, timeout=30, interval=0.001)
