"""The status of a tenant that the planner cannot plan, and how it recovers."""

from contextlib import asynccontextmanager

from federation.kinds.cluster import Cluster
from federation.model.conditions import READY
from federation.model.resource import ObjectMeta
from federation.recorder import EventRecorder
from federation.runtime.tasks import running
from federation.runtime.waiting import wait_until
from federation.store import writes
from tenants.hub.planner import Planner
from tenants.hub.status import StatusReconciler
from tenants.kinds.plan import TenantPlan
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_class import TenantClass
from tests.builders import cluster, tenant


@asynccontextmanager
async def controllers(store):
    planner = Planner(store, EventRecorder(store))
    status = StatusReconciler(store, EventRecorder(store), planner)
    async with running(status=status.controller.run(), planner=planner.controller.run()):
        yield


async def await_reason(store, reason):
    def current():
        ready = store.view(Tenant).get("team").status.condition(READY)
        return ready and ready.reason

    await wait_until(lambda: current() == reason, timeout=20, interval=0.05)
    assert current() == reason


async def test_a_tenant_is_not_planned_until_its_class_exists(server, open_store):
    store = await open_store(server.url)
    await store.commit(writes.create(tenant(**{"class": "gold"})))
    async with controllers(store):
        await await_reason(store, "ClassNotFound")
        assert store.view(TenantPlan).get("team") is None

        await store.commit(writes.create(TenantClass(metadata=ObjectMeta(name="gold"))))
        await await_reason(store, "NoClusters")


async def test_a_plan_that_outgrows_the_store_is_reported_until_it_fits(
    server, open_store, monkeypatch
):
    monkeypatch.setattr("federation.store.store._MAX_VALUE_BYTES", 8000)
    store = await open_store(server.url)
    await store.commit(writes.create(tenant(namespaces=[f"team-{n}" for n in range(150)])))
    async with controllers(store):
        await await_reason(store, "NoClusters")

        await store.commit(writes.create(cluster("eu")), writes.create(cluster("us")))
        await await_reason(store, "PlanTooLarge")
        assert store.view(Tenant).get("team").status.holds("Stalled")

        await store.delete_all(store.view(Cluster).list())
        await await_reason(store, "NoClusters")
