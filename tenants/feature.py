"""What the tenants feature hands over to the hub."""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial

from federation.kinds.cluster import Cluster
from federation.recorder import Recorder
from federation.replicas import Duty
from federation.retention import oldest
from federation.store.store import Store
from sync.feature import Feature, HubSide
from sync.local_link import LocalLink
from sync.objects import (
    ADMISSION_BINDING,
    ADMISSION_POLICY,
    CILIUM_POLICY,
    CLAIM,
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    EVENT,
    MUTATING_WEBHOOK,
    NAMESPACE,
    POD,
    RESOURCE_QUOTA,
    ROLE_BINDING,
    SERVICE,
    SERVICE_ACCOUNT,
    WEBHOOK,
)
from tenants.access import GRANTS
from tenants.budget.owners import OWNER_TYPES
from tenants.budget.treasurer import Treasurer
from tenants.budget.webhook.configuration import NAME as QUOTA_WEBHOOK
from tenants.budget.webhook.holder import RequestHolder
from tenants.budget.webhook.installer import WebhookInstaller
from tenants.budget.webhook.review import review
from tenants.budget.webhook.slots import ReportedSlots
from tenants.classes import ClassKeeper
from tenants.comparison import Comparison
from tenants.history.endpoint import usage_endpoint
from tenants.history.meter import Meter
from tenants.kinds.deleted_tenant import DeletedTenant
from tenants.kinds.ledger import QuotaLedger
from tenants.kinds.plan import TenantPlan
from tenants.kinds.quota_request import QuotaRequest
from tenants.kinds.report import UsageReport
from tenants.kinds.retained_usage import RetainedUsage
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
    holder = RequestHolder(LocalLink(store, recorder), ReportedSlots(store))
    return HubSide(
        duties=[
            Duty("planner", lambda it: Planner(it, recorder).run(), sharded=True),
            Duty("treasurer", lambda it: Treasurer(it, recorder).run(), sharded=True),
            Duty("tenant-status", lambda it: StatusKeeper(it, recorder).run(), sharded=True),
            Duty("tenant-classes", lambda it: ClassKeeper(it).run()),
            Duty("usage-meter", lambda _: meter.run()),
            Duty("usage-metrics", lambda it: UsageCollector(it).run()),
            Duty("quota-webhook", lambda _: holder.run(), role="api", sharded=True),
        ],
        endpoints=[usage_endpoint(store, meter)],
        reviewer=partial(review, holder),
    )


def _of_clusters_that_left(store: Store) -> Iterator[RetainedUsage]:
    return (it for it in store.view(RetainedUsage).list() if not store.view(Cluster).get(it.name))


TENANTS = Feature(
    name="tenants",
    kinds=(
        Tenant,
        TenantClass,
        TenantNamespace,
        TenantPlan,
        QuotaLedger,
        QuotaRequest,
        UsageReport,
        RetainedUsage,
        Verification,
        DeletedTenant,
    ),
    in_hub=_in_hub,
    member_controllers=(TenantSync, WebhookInstaller, ObserveScan, Verifier),
    grants=GRANTS,
    shared=OF_TENANTS,
    comparisons=(Comparison,),
    retention=[
        oldest(Verification, timedelta(hours=1), max_count=5000),
        oldest(QuotaRequest, timedelta(minutes=10), 2000, lambda it: it.status.updated_at),
        _of_clusters_that_left,
        oldest(DeletedTenant, timedelta.max, max_count=10_000),
    ],
    member_rules=(
        *(
            type_.rule("get", "list", "watch", "create", "patch", "delete")
            for type_ in (NAMESPACE, *FENCE_TYPES, ROLE_BINDING, *_CLUSTER_WIDE)
        ),
        RESOURCE_QUOTA.rule("update") | {"resources": ["resourcequotas", "resourcequotas/status"]},
        *(
            rule
            for type_ in (WEBHOOK, MUTATING_WEBHOOK)
            for rule in (
                type_.rule("list", "watch", "create"),
                type_.rule("update", "delete", names=(QUOTA_WEBHOOK,)),
            )
        ),
        # To learn which pods a quota has refused, and how many are still wanted, and to have
        # their controller try again.
        EVENT.rule("list", "watch"),
        *(type_.rule("get", "patch") for type_ in OWNER_TYPES),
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
