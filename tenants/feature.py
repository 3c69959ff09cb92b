"""What the tenants feature hands over to the hub."""

import asyncio

from prometheus_client import REGISTRY

from federation.recorder import Recorder
from federation.store.store import Store
from sync.feature import Feature
from sync.objects import CLUSTER_ROLE, NAMESPACE, ROLE_BINDING
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import UsageReport
from tenants.kinds.tenant import Tenant
from tenants.member import TenantSync
from tenants.metrics import UsageCollector
from tenants.planner import Planner
from tenants.render import FENCE_TYPES
from tenants.status import StatusKeeper


async def _run_in_hub(store: Store, recorder: Recorder) -> None:
    usage = UsageCollector(store)
    REGISTRY.register(usage)
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Planner(store).run(), name="planner")
            tasks.create_task(StatusKeeper(store, recorder).run(), name="tenant-status")
    finally:
        REGISTRY.unregister(usage)


TENANTS = Feature(
    name="tenants",
    kinds=(Tenant, TenantPlan, UsageReport),
    run_in_hub=_run_in_hub,
    member_controller=TenantSync,
    member_rules=(
        *(
            type_.rule("get", "list", "watch", "create", "patch", "delete")
            for type_ in (NAMESPACE, *FENCE_TYPES, ROLE_BINDING)
        ),
        CLUSTER_ROLE.rule("list", "watch", "bind"),
    ),
)
