"""The TenantPlan kind: every decision about a tenant, in the one object that member workers follow.

The hub's planner writes it. It gives each of the tenant's clusters an assignment: a version of the
settings, and a slot for each namespace there, which says whether it is to be active, retained
(kept, without access) or deleted. The settings are the tenant's limits, network rules and
isolation. A change of settings makes a new version, which a rollout gives to the clusters in waves,
one group after another. Everything else, such as who has access, applies at once.
"""

from collections.abc import Iterator
from typing import Literal, Self

from federation.kinds.cluster import Cluster
from federation.model.base import Model, OmitEmpty
from federation.model.quantity import Amounts
from federation.model.resource import Column, Kind, Resource
from federation.rollout import Progress
from tenants.kinds.deleted_tenant import DeletedTenantSpec
from tenants.kinds.isolation import NodePoolChoice
from tenants.kinds.limits import Limit
from tenants.kinds.pod_defaults import effective_limits
from tenants.kinds.spec import ROLLED_OUT, NamespaceSpec, RolledOutSettings, TenantSpec

BACKLOG = "tenantry.io/backlog"
"""Marks a plan that waited in the planner's backlog. Workers queue it behind other work."""


class Slot(Model):
    """One namespace on one cluster."""

    state: Literal["Active", "Retained", "Deleting"]
    """Retained and Deleting both withdraw access. Only Deleting can remove the namespace."""
    uid: str | None = None
    """With Deleting, the order itself: the UID of the one namespace that may be deleted."""
    requested: OmitEmpty[bool] = False
    """It comes from a TenantNamespace, so it may never adopt a namespace that exists."""


class Version(RolledOutSettings):
    """The settings that are rolled out, as they were at one time."""

    namespaces: OmitEmpty[list[NamespaceSpec]] = []
    """The namespaces that have labels or annotations."""

    @classmethod
    def of(cls, spec: TenantSpec) -> Self:
        described = [entry for entry in spec.namespaces or () if not isinstance(entry, str)]
        return cls(namespaces=described, **{field: getattr(spec, field) for field in ROLLED_OUT})

    @property
    def observes(self) -> bool:
        return self.enforcement == "Observe"


class TenantAssignment(Model):
    """What one cluster is to do for the tenant."""

    schema_name = "tenants__kinds__plan__Assignment"

    cluster_uid: str
    sequence: int
    """Rises with each change that concerns this cluster. A report names the one that it answers."""
    version: str
    """The key in `versions` of the settings that it is to have."""
    slots: dict[str, Slot]
    """By namespace."""

    def namespaces(self, state: str) -> list[str]:
        return [name for name, slot in self.slots.items() if slot.state == state]


class TenantPlanSpec(Model):
    """What the hub has decided."""

    schema_name = "Decisions"

    tenant_uid: str
    tenant_generation: int
    class_generation: OmitEmpty[int] = 0
    own_choice: str
    """A digest of what the tenant itself said about its clusters."""
    tenant: TenantSpec
    """The part of the tenant's spec that applies at once, as it was when this plan was made."""
    requested: OmitEmpty[list[str]] = []
    """The namespaces that owners have added."""
    held_on: OmitEmpty[list[str]] = []
    """Clusters that it no longer selects, and stays on until `tenantry cluster confirm`."""
    versions: dict[str, Version] = {}
    """By their digest."""
    rollout: Progress | None = None
    gateways: OmitEmpty[dict[str, list[str]]] = {}
    """The gateway CIDRs of each of its clusters."""
    clusters: dict[str, TenantAssignment] = {}
    unplaced: OmitEmpty[dict[str, Literal["NeverReached", "TooManySlots"]]] = {}
    """Selected clusters that have no slots, and why."""
    deleted: DeletedTenantSpec | None = None
    """The deleted tenants of this name. It includes this one once its deletion has begun."""

    @property
    def budget(self) -> Amounts:
        return self.tenant.quota.hard if self.tenant.quota else {}

    @property
    def is_deleted(self) -> bool:
        return self.deleted is not None and self.tenant_uid in self.deleted.uids

    @property
    def deleted_namesakes(self) -> list[str]:
        """The UIDs of the earlier tenants of this name."""
        return [uid for uid in self.deleted.uids if uid != self.tenant_uid] if self.deleted else []

    def slots(self) -> Iterator[tuple[str, Slot]]:
        """The slots of all clusters, each with the name of its namespace."""
        return (item for assignment in self.clusters.values() for item in assignment.slots.items())

    def is_from(self, tenant: Resource) -> bool:
        """Whether these decisions answer the tenant's current spec."""
        metadata = tenant.metadata
        return (self.tenant_uid, self.tenant_generation) == (metadata.uid, metadata.generation)

    def is_active_on(self, cluster: Cluster) -> bool:
        assignment = self.assignment(cluster)
        return assignment is not None and bool(assignment.namespaces("Active"))

    def has_namespace(self, namespace: str, cluster: Cluster) -> bool:
        assignment = self.assignment(cluster)
        slot = assignment.slots.get(namespace) if assignment else None
        return slot is not None and slot.state == "Active"

    def has_quota_on(self, cluster: str) -> bool:
        if self.tenant.quota is None:
            return False
        return not self.versions[self.clusters[cluster].version].observes

    def limits_on(self, cluster: Cluster) -> list[Limit]:
        """The items of the LimitRange in each namespace there."""
        version = self.version_on(cluster)
        return [] if version.observes else effective_limits(version.on(cluster).limits, self.budget)

    def node_pool_on(self, cluster: Cluster) -> NodePoolChoice | None:
        is_assigned = self.assignment(cluster)
        return self.version_on(cluster).on(cluster).isolation.node_pool if is_assigned else None

    def version_on(self, cluster: Cluster) -> Version:
        return self.versions[self.clusters[cluster.name].version]

    def assignment(self, cluster: Cluster) -> TenantAssignment | None:
        found = self.clusters.get(cluster.name)
        return found if found and found.cluster_uid == cluster.metadata.uid else None


class TenantPlan(Resource):
    """Where a tenant's namespaces go, with which settings, and what is to be withdrawn."""

    kind = Kind(
        "TenantPlan",
        "tenantplans",
        read_only=True,
        columns=(
            Column("Generation", lambda plan: plan.spec.tenant_generation),
            Column("Clusters", lambda plan: len(plan.spec.clusters)),
            Column("Slots", lambda plan: sum(len(on.slots) for on in plan.spec.clusters.values())),
        ),
    )

    spec: TenantPlanSpec
