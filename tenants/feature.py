"""Registers the tenants feature with the hub and with the pull agent.

The feature gives each Tenant its namespaces and access in the member clusters, divides its budget
among them, and meters its use. The planner decides what each cluster is to have, a ledger records
how a budget is divided, and the quota webhook delays a create until its namespace has enough quota.

`member_controllers` run in each member's worker, and `member_rules` are the RBAC rules that they
need there. `grants` says who may use the kinds on the hub, `shared` which objects a worker may read
and report on, and `retention` which records to delete. `comparisons` show what accepting a restored
backup would change.
"""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial

from federation.kinds.cluster import Cluster
from federation.recorder import EventRecorder
from federation.replicas import HubService
from federation.retention import oldest
from federation.store.store import Store
from sync.kube import objects
from sync.runtime.feature import Feature, HubSide
from sync.runtime.local_link import LocalLink
from tenants.budget.hub.ledger import LedgerReconciler
from tenants.budget.member.webhook.holder import RequestHolder
from tenants.budget.member.webhook.installer import WebhookInstaller
from tenants.budget.member.webhook.review import review
from tenants.budget.member.webhook.slots import ReportedSlots
from tenants.budget.plan.owners import OWNER_TYPES
from tenants.budget.plan.webhook_configuration import NAME as QUOTA_WEBHOOK
from tenants.history.hub.endpoint import usage_endpoint
from tenants.history.hub.meter import UsageMeter
from tenants.hub.access import GRANTS
from tenants.hub.classes import ClassFinalizer
from tenants.hub.metrics import UsageCollector
from tenants.hub.planner import Planner
from tenants.hub.status import StatusReconciler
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
from tenants.member.comparison import Comparison
from tenants.member.controller import TenantSync
from tenants.member.observe import ObserveScan
from tenants.plan.render import RESTRICTION_TYPES
from tenants.sharing import OF_TENANTS
from tenants.verify.controller import Verifier

_CLUSTER_WIDE = (objects.ADMISSION_POLICY, objects.ADMISSION_BINDING, objects.CILIUM_POLICY)
_APPLIED = (objects.NAMESPACE, *RESTRICTION_TYPES, objects.ROLE_BINDING, *_CLUSTER_WIDE)
"""The kinds that the worker writes in a member cluster for its tenants."""
_QUOTA_AND_STATUS = ["resourcequotas", "resourcequotas/status"]
_IMPERSONATED = ["users", "groups", "serviceaccounts"]


async def _run_planner_and_status(recorder: EventRecorder, store: Store) -> None:
    """They run as one service, since the status shows failures that the planner holds in memory."""
    planner = Planner(store, recorder)
    status = StatusReconciler(store, recorder, planner)
    await status.controller.also_runs(planner=planner.controller.run).run()


async def _run_ledgers(recorder: EventRecorder, store: Store) -> None:
    await LedgerReconciler(store, recorder).controller.run()


def _in_hub(store: Store, recorder: EventRecorder) -> HubSide:
    meter = UsageMeter(store)
    holder = RequestHolder(LocalLink(store, recorder), ReportedSlots(store))
    return HubSide(
        services=[
            HubService("planner", partial(_run_planner_and_status, recorder), sharded=True),
            # The controller that divides each tenant's budget.
            HubService("treasurer", partial(_run_ledgers, recorder), sharded=True),
            HubService("tenant-classes", lambda store: ClassFinalizer(store).controller.run()),
            HubService("usage-meter", lambda _: meter.controller.run()),
            HubService("usage-metrics", lambda store: UsageCollector(store).run()),
            HubService(
                "quota-webhook", lambda _: holder.controller.run(), role="api", sharded=True
            ),
        ],
        endpoints=[usage_endpoint(store, meter)],
        reviewer=partial(review, holder),
    )


def _usage_of_removed_clusters(store: Store) -> Iterator[RetainedUsage]:
    clusters = store.view(Cluster)
    return (usage for usage in store.view(RetainedUsage).list() if not clusters.get(usage.name))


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
        oldest(
            QuotaRequest, timedelta(minutes=10), 2000, lambda request: request.status.updated_at
        ),
        _usage_of_removed_clusters,
        oldest(DeletedTenant, timedelta.max, max_count=10_000),
    ],
    member_rules=(
        *(type_.rule("get", "list", "watch", "create", "patch", "delete") for type_ in _APPLIED),
        objects.RESOURCE_QUOTA.rule("update") | {"resources": _QUOTA_AND_STATUS},
        objects.WEBHOOK.rule("list", "watch", "create"),
        objects.WEBHOOK.rule("update", "delete", names=(QUOTA_WEBHOOK,)),
        objects.MUTATING_WEBHOOK.rule("list", "watch", "create"),
        objects.MUTATING_WEBHOOK.rule("update", "delete", names=(QUOTA_WEBHOOK,)),
        # To learn which pods a quota has refused, and how many are still wanted, and to have
        # their controller try again.
        objects.EVENT.rule("list", "watch"),
        *(type_.rule("get", "patch") for type_ in OWNER_TYPES),
        objects.CLUSTER_ROLE.rule("list", "watch", "bind"),
        # To find what still grants access to a namespace that a tenant has left.
        objects.CLUSTER_ROLE_BINDING.rule("list", "watch"),
        objects.SERVICE_ACCOUNT.rule("list"),
        # For dry runs, and for the probe pods of `tenantry verify --network`.
        objects.POD.rule("get", "list", "create", "delete"),
        *(type_.rule("list", "create") for type_ in (objects.CLAIM, objects.SERVICE)),
        {"apiGroups": [""], "resources": _IMPERSONATED, "verbs": ["impersonate"]},
    ),
)
