"""What the tenants feature hands over to the hub."""

import asyncio
from datetime import timedelta

from prometheus_client import REGISTRY

from federation.recorder import Recorder
from federation.retention import oldest
from federation.store.store import Store
from sync.feature import Feature
from sync.objects import (
    ADMISSION_BINDING,
    ADMISSION_POLICY,
    CILIUM_POLICY,
    CLAIM,
    CLUSTER_ROLE,
    NAMESPACE,
    POD,
    ROLE_BINDING,
    SERVICE,
)
from tenants.access import GRANTS
from tenants.classes import ClassKeeper
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import UsageReport
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_class import TenantClass
from tenants.kinds.tenant_namespace import TenantNamespace
from tenants.kinds.verification import Verification
from tenants.member import TenantSync
from tenants.metrics import UsageCollector
from tenants.observe import ObserveScan
from tenants.planner import Planner
from tenants.render import FENCE_TYPES
from tenants.status import StatusKeeper
from tenants.verify.controller import Verifier

_CLUSTER_WIDE = (ADMISSION_POLICY, ADMISSION_BINDING, CILIUM_POLICY)


async def _run_in_hub(store: Store, recorder: Recorder) -> None:
    usage = UsageCollector(store)
    REGISTRY.register(usage)
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Planner(store, recorder).run(), name="planner")
            tasks.create_task(ClassKeeper(store).run(), name="tenant-classes")
            tasks.create_task(StatusKeeper(store, recorder).run(), name="tenant-status")
    finally:
        REGISTRY.unregister(usage)


TENANTS = Feature(
    name="tenants",
    kinds=(Tenant, TenantClass, TenantNamespace, TenantPlan, UsageReport, Verification),
    run_in_hub=_run_in_hub,
    member_controllers=(TenantSync, ObserveScan, Verifier),
    grants=GRANTS,
    retention=[oldest(Verification, timedelta(hours=1), max_count=5000)],
    member_rules=(
        *(
            type_.rule("get", "list", "watch", "create", "patch", "delete")
            for type_ in (NAMESPACE, *FENCE_TYPES, ROLE_BINDING, *_CLUSTER_WIDE)
        ),
        CLUSTER_ROLE.rule("list", "watch", "bind"),
        # For dry runs, and for the probe pods of `tenantry verify --network`.
        POD.rule("get", "list", "create", "delete"),
        *(type_.rule("list", "create") for type_ in (CLAIM, SERVICE)),
        {
            "apiGroups": [""],
            "resources": ["users", "groups", "serviceaccounts"],
            "verbs": ["impersonate"],
        },
    ),
)
