"""The Tenant kind: its status, its defaults, and the checks that need other objects of the hub.

A Tenant is a team's namespaces in the member clusters, with their boundary: access, network rules,
limits and isolation. Its budget is one quota, of which each namespace on each cluster gets a share.

The hub's API calls three hooks on a write. `defaulted` fills in defaults, `objections` returns
validation errors, and `claims` lists the namespace names to reserve, so that no other tenant can
have them.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, Self

from pydantic import Field

from federation.errors import Cause, quoted, shortened, some, suggestion
from federation.kinds.cluster import Cluster, ClusterChoice
from federation.model.base import Model, OmitEmpty
from federation.model.conditions import ConditionedStatus
from federation.model.names import dns_label
from federation.model.quantity import Amounts
from federation.model.resource import Claim, Column, Kind, Resource, Views
from federation.rollout import Progress
from tenants.kinds.columns import usage_columns
from tenants.kinds.quota_checks import budget_objections
from tenants.kinds.report import ExhaustedQuota
from tenants.kinds.sizes import TENANT_LIMITS
from tenants.kinds.spec import ROLLED_OUT, TenantSpec, not_a_system_namespace
from tenants.kinds.tenant_class import TenantClass

MAX_SLOTS = 2000
"""A slot is one namespace on one cluster."""


class ClusterState(Model):
    """How far the tenant has come on one cluster."""

    name: str
    ready: bool
    """Everything there is as the current spec says."""
    reason: OmitEmpty[str] = ""
    """If not, why not, in the word that the Ready condition would use."""
    message: str
    """The same in full."""
    cause: OmitEmpty[str] = ""
    """The finer reason from the cluster's UsageReport, or from the Cluster if it is not Ready."""
    subject: OmitEmpty[str] = ""
    """The name of what the cause blames, such as a namespace, a webhook or a finalizer."""
    warnings: OmitEmpty[list[str]] = []
    """What weakens its isolation there, but is not the hub's to change."""
    exhausted_quotas: OmitEmpty[list[ExhaustedQuota]] = []
    """The ResourceQuotas in its namespaces there that are not the hub's, and are used up."""
    would_refuse: OmitEmpty[list[str]] = []
    """Under enforcement: Observe, the existing objects that Enforce would not let be made again."""


class RetainedNamespaces(Model):
    """Namespaces that the tenant has left. Access is withdrawn; workloads and restrictions stay."""

    cluster: str
    namespaces: list[str]


class Shortage(Model):
    """Objects that a member has refused to a controller for lack of quota."""

    cluster: str
    namespace: str
    owner: str
    """The controller that wants them."""
    state: Literal["Granted", "OnItsWay", "Denied"]
    """Granted if the quota has room by now, and the controller has only to try again."""
    reason: str | None = None
    """Why it has that state, as one CamelCase word, such as BudgetShort."""
    message: str


class QuotaStatus(Model):
    """The budget, and what is used of it."""

    hard: Amounts
    used: Amounts
    """The sum over all clusters and namespaces, retained ones included."""
    available: OmitEmpty[Amounts] = {}
    """What is neither used nor tied up in a cluster or namespace that cannot give it back."""
    shortages: OmitEmpty[list[Shortage]] = []
    possible_excess: OmitEmpty[Amounts] = {}
    """How far the members might exceed the budget, counting shares that were lent or released."""
    granted_for: OmitEmpty[str] = ""
    """A digest of the last budget and slots whose shares were all in force."""
    stale_clusters: OmitEmpty[list[str]] = []
    """Clusters whose part of the sum is their last known use."""
    stalled_clusters: OmitEmpty[list[str]] = []
    """Clusters whose quota controller has not published a quota in time."""
    unmeasured_clusters: OmitEmpty[list[str]] = []
    """Clusters that are not in the sum: under enforcement: Observe no quota counts there."""


class TenantStatus(ConditionedStatus):
    """What the clusters report about the tenant."""

    clusters: list[ClusterState] = []
    """Each cluster that the tenant is on, or is still being taken off."""
    retained: OmitEmpty[list[RetainedNamespaces]] = []
    quota: QuotaStatus | None = None
    rollout: Progress | None = None
    """How far the last change of the boundary has come."""
    class_generation: OmitEmpty[int] = 0
    """The generation of its class that this status describes."""
    deleting_namespaces: OmitEmpty[list[str]] = []
    """Namespaces that were removed from the spec under deletionPolicy: Delete."""
    implicit_namespace: OmitEmpty[bool] = False
    """The namespace is the default, which nobody listed. A list that replaces it retains it."""


def _used_and_budget(tenant: "Tenant") -> tuple[Amounts, Amounts]:
    quota = tenant.status.quota
    return (quota.used, quota.hard) if quota and not quota.unmeasured_clusters else ({}, {})


def _fields_affecting_budget(spec: TenantSpec) -> object:
    return spec.class_, spec.quota, spec.limits, [override.limits for override in spec.overrides]


def _ready_clusters(tenant: "Tenant") -> str:
    clusters = tenant.status.clusters
    return f"{sum(cluster.ready for cluster in clusters)}/{len(clusters)}"


class Tenant(Resource):
    """A team's namespaces, access, network rules and budget, across clusters."""

    kind = Kind(
        "Tenant",
        "tenants",
        short_names=("tnt",),
        names_tenant=True,
        rolled_out=ROLLED_OUT,
        finalizer="tenantry.io/withdraw",
        # A tenant's name is also its namespace on the hub.
        check_name=lambda name: not_a_system_namespace(dns_label(name)),
        columns=(
            Column("Ready", lambda tenant: tenant.status.readiness),
            Column("Clusters", _ready_clusters),
            *usage_columns(_used_and_budget),
            Column("Status", lambda tenant: shortened(tenant.status.explanation, 100)),
            Column("Namespaces", lambda tenant: some(tenant.spec.namespace_names), wide=True),
        ),
    )
    size_limits = TENANT_LIMITS

    spec: TenantSpec = Field(default_factory=TenantSpec)
    status: TenantStatus = Field(default_factory=TenantStatus)

    def class_in(self, views: Views) -> TenantClass | None:
        return views.view(TenantClass).get(self.spec.class_) if self.spec.class_ else None

    def effective_spec(self, views: Views) -> TenantSpec:
        class_ = self.class_in(views)
        return self.spec.over(class_.spec) if class_ else self.spec

    def cluster_choice(self, views: Views) -> ClusterChoice | None:
        class_ = self.class_in(views)
        return self.spec.clusters or (class_.spec.clusters if class_ else None)

    def defaulted(self, old: Self | None, views: Views) -> Self:
        spec = self.spec if self.spec.namespaces else self.spec.but(namespaces=[self.name])
        if spec.class_ is None:
            # The default class is set only on creation. A new default must not move old tenants.
            defaults = (known.name for known in views.view(TenantClass).list() if known.is_default)
            spec = spec.but(class_=old.spec.class_ if old else next(defaults, None))
        was_implicit = old is not None and old.status.implicit_namespace
        implicit = not self.spec.namespaces or (was_implicit and spec.namespaces == [self.name])
        # A namespace is marked for deletion in the very write that removes it from the spec. A
        # controller that looked later could not know which deletionPolicy was in force then.
        deleting: set[str] = set()
        if old and spec.deletion_policy == "Delete":
            listed = [] if was_implicit else old.spec.namespace_names
            deleting = {*old.status.deleting_namespaces, *listed} - set(spec.namespace_names)
        status = self.status.but(deleting_namespaces=sorted(deleting), implicit_namespace=implicit)
        return self.but(spec=spec, status=status)

    def objections(self, old: Self | None, views: Views) -> Iterator[Cause]:
        wanted, class_ = self.spec.class_, self.class_in(views)
        is_new_class = old is None or old.spec.class_ != wanted
        if wanted and is_new_class and (not class_ or class_.terminating):
            hint = suggestion(wanted, (known.name for known in views.view(TenantClass).list()))
            yield Cause("spec.class", f"there is no TenantClass {quoted(wanted)}{hint}")
        names = self.spec.namespace_names
        listed = set(names)
        for index, member in enumerate(self.spec.members):
            unlisted = sorted(set(member.namespaces or ()) - listed)
            # A name with the tenant's prefix may be a TenantNamespace, now or later.
            for name in (name for name in unlisted if not name.startswith(f"{self.name}-")):
                message = f'"{name}" is not one of the tenant\'s namespaces'
                yield Cause(f"spec.members[{index}].namespaces", message + suggestion(name, names))
        effective = self.effective_spec(views)
        selected = list(filter(effective.selects, views.view(Cluster).list()))
        # A budget that has become unusable shows in the status, and blocks no other change.
        if old is None or _fields_affecting_budget(old.spec) != _fields_affecting_budget(self.spec):
            yield from budget_objections(effective.quota, effective, selected, len(names))
        if len(names) * max(len(selected), 1) > MAX_SLOTS:
            slots = f"{len(names)} namespaces on {len(selected)} clusters"
            limit = f"{MAX_SLOTS} (cluster, namespace) slots a tenant"
            yield Cause("spec.namespaces", f"{slots} exceed the limit of {limit}")

    def claims(self) -> Iterable[Claim]:
        names = enumerate(self.spec.namespace_names)
        return [Claim("namespace", name, f"spec.namespaces[{index}]") for index, name in names]
