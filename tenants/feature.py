"""What the tenants feature hands over to the hub."""

from datetime import timedelta

from federation.recorder import Recorder
from federation.replicas import Duty
from federation.retention import oldest
from federation.store.store import Store
from sync.feature import Feature, HubSide
from sync.objects import (
    ADMISSION_BINDING,
    ADMISSION_POLICY,
    CILIUM_POLICY,
    CLAIM,
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    EVENT,
    NAMESPACE,
    POD,
    RESOURCE_QUOTA,
    ROLE_BINDING,
    SERVICE,
    SERVICE_ACCOUNT,
)
from tenants.access import GRANTS
from tenants.budget.refusals import OWNER_TYPES
from tenants.budget.treasurer import Treasurer
from tenants.classes import ClassKeeper
from tenants.comparison import Comparison
from tenants.history.endpoint import usage_endpoint
from tenants.history.meter import Meter
from tenants.kinds.deleted_tenant import DeletedTenant
from tenants.kinds.ledger import QuotaLedger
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
from tenants.sharing import OF_TENANTS
from tenants.status import StatusKeeper
from tenants.verify.controller import Verifier

_CLUSTER_WIDE = (ADMISSION_POLICY, ADMISSION_BINDING, CILIUM_POLICY)


def _in_hub(store: Store, recorder: Recorder) -> HubSide:
    meter = Meter(store)
    return HubSide(
        duties=[
            Duty("planner", lambda it: Planner(it, recorder).run(), sharded=True),
            Duty("treasurer", lambda it: Treasurer(it, recorder).run(), sharded=True),
            Duty("tenant-status", lambda it: StatusKeeper(it, recorder).run(), sharded=True),
            Duty("tenant-classes", lambda it: ClassKeeper(it).run()),
            Duty("usage-meter", lambda _: meter.run()),
            Duty("usage-metrics", lambda it: UsageCollector(it).run()),
        ],
        endpoints=[usage_endpoint(store, meter)],
    )


TENANTS = Feature(
    name="tenants",
    kinds=(
        Tenant,
        TenantClass,
        TenantNamespace,
        TenantPlan,
        QuotaLedger,
        UsageReport,
        Verification,
        DeletedTenant,
    ),
    in_hub=_in_hub,
    member_controllers=(TenantSync, ObserveScan, Verifier),
    grants=GRANTS,
    shared=OF_TENANTS,
    comparisons=(Comparison,),
    retention=[
        oldest(Verification, timedelta(hours=1), max_count=5000),
        oldest(DeletedTenant, timedelta.max, max_count=10_000),
    ],
    member_rules=(
        *(
            type_.rule("get", "list", "watch", "create", "patch", "delete")
            for type_ in (NAMESPACE, *FENCE_TYPES, ROLE_BINDING, *_CLUSTER_WIDE)
        ),
        RESOURCE_QUOTA.rule("update"),
        # To learn which pods a quota has refused, and how many are still wanted.
        EVENT.rule("list", "watch"),
        *(type_.rule("get") for type_ in OWNER_TYPES),
        CLUSTER_ROLE.rule("list", "watch", "bind"),
        # For offboarding. The policy audit's right to list every kind has always covered these.
        CLUSTER_ROLE_BINDING.rule("list", "watch"),
        SERVICE_ACCOUNT.rule("list"),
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
