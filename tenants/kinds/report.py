"""The UsageReport kind: one cluster's answer to a tenant's TenantPlan.

The plan gives each cluster an assignment: the namespaces and settings that it is to have. The
cluster's worker reports here how far it has come, and what each namespace uses. The hub reads it
for the Tenant's status, for the next step of a rollout or of a withdrawal (taking the tenant's
access away), and to divide the tenant's budget among its namespaces.

A receipt is the worker's answer to the hub's last change of a namespace's quota. A retained
namespace is one that the tenant has left, but that was not deleted.
"""

from collections.abc import Mapping
from typing import Literal

from federation.model.base import Model, OmitEmpty
from federation.model.clock import Timestamp, age
from federation.model.quantity import Amounts, total
from federation.model.resource import Column, Kind, Resource
from tenants.kinds.columns import usage_columns
from tenants.kinds.ledger import QuotaReceipt

Phase = Literal["Active", "Pending", "Retained", "Terminating", "Absent"]

ALWAYS_METERED = ("pods", "requests.cpu", "requests.memory", "requests.storage")
"""Always measured for chargeback. So are extended resources, and any that has a price."""


class QuotaAsk(Model):
    """Objects that do not fit the quota, and that somebody still wants."""

    schema_name = "Ask"

    owner: str
    each: Amounts
    count: int = 1


class ExhaustedQuota(Model):
    """A ResourceQuota that is not the hub's, and that has no room left for some resource."""

    quota: str
    """Its namespace and name, as `namespace/name`."""
    message: str
    """The warning about it, which names the resources."""


class NamespaceUsage(Model):
    """One of the tenant's namespaces."""

    name: str
    phase: Phase
    """Pending until it is as planned. Absent if the tenant has no namespace of that name."""
    uid: str | None = None
    """Set if the namespace exists and is the tenant's."""
    granted: OmitEmpty[Amounts] = {}
    """The quota that the cluster enforces."""
    used: OmitEmpty[Amounts] = {}
    """What the cluster counts against it."""
    kept: OmitEmpty[Amounts] = {}
    """What it will use again once its ended pods are replaced, where that is more than `used`."""
    metered: OmitEmpty[Amounts] = {}
    """What its objects add up to, with or without a quota. Chargeback uses this."""
    receipt: QuotaReceipt | None = None
    """How far the quota has followed the tenant's QuotaLedger."""
    asks: OmitEmpty[list[QuotaAsk]] = []
    claims: OmitEmpty[list[str]] = []
    """The names of its first 200 PersistentVolumeClaims, so that Workloads can follow data."""
    vacant: OmitEmpty[bool] = False
    """It is retained, and has had neither pods nor claims for some seconds."""
    warnings: OmitEmpty[list[str]] = []
    """Foreign quotas and wide-open network policies in it."""
    exhausted_quotas: OmitEmpty[list[ExhaustedQuota]] = []
    """The quotas in it that are not the hub's, and are used up."""


class UsageReportStatus(Model):
    """What the cluster's worker saw."""

    schema_name = "Observation"

    sequence: int = 0
    """The sequence number of the cluster's assignment in the TenantPlan that this answers."""
    tenant_uid: str | None = None
    """The tenant that it is about. A report can outlast a tenant that was deleted by force."""
    state: Literal["Synced", "Progressing", "Failed"] = "Progressing"
    """Whether the cluster has carried that assignment out."""
    reason: OmitEmpty[str] = ""
    """If not, why not, as one CamelCase word such as NamespaceExists or WebhookDenied."""
    subject: OmitEmpty[str] = ""
    """The name of what the reason blames, such as a namespace, a webhook or a finalizer."""
    message: str = ""
    """The same for a person. It lists up to three causes, and the reason is that of the first."""
    namespaces: list[NamespaceUsage] = []
    warnings: OmitEmpty[list[str]] = []
    """Problems with the tenant's node pool, and other namespaces that carry its label."""
    would_refuse: OmitEmpty[list[str]] = []
    """Under enforcement: Observe, the existing objects that Enforce would not let be made again."""
    scanned: OmitEmpty[str] = ""
    """A digest of the objects that were examined for that."""
    tampered_at: Timestamp | None = None
    """When somebody else last changed or deleted one of the quotas."""
    observed_at: Timestamp | None = None
    """When these figures were read. Unless stale, a watch has seen no change since."""
    stale: bool = False
    """The cluster is not Ready, so these are only the last known figures."""

    @property
    def used(self) -> Amounts:
        return total(namespace.used for namespace in self.namespaces)

    @property
    def granted(self) -> Amounts:
        return total(namespace.granted for namespace in self.namespaces)


Reports = Mapping[str, UsageReportStatus]
"""The reports about one tenant, by cluster."""


class UsageReport(Resource):
    """What a tenant is granted and uses on one cluster, after which the report is named."""

    kind = Kind(
        "UsageReport",
        "usagereports",
        namespaced=True,
        read_only=True,
        short_names=("usage",),
        columns=(
            Column("State", lambda report: report.status.state),
            *usage_columns(lambda report: (report.status.used, report.status.granted)),
            Column("Stale", lambda report: str(report.status.stale)),
            Column("Observed", lambda report: age(report.status.observed_at)),
        ),
    )

    status: UsageReportStatus
