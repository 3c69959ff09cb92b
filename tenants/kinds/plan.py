"""The TenantPlan kind: every decision about a tenant, in the one object that workers follow."""

from typing import Literal

from federation.kinds.cluster import Cluster
from federation.model.base import Model, OmitEmpty
from federation.model.quantity import Amounts
from federation.model.resource import Column, Kind, Resource
from tenants.kinds.spec import TenantSpec


class Slot(Model):
    """One namespace on one cluster."""

    state: Literal["Active", "Retained", "Deleting"]
    """Retained and Deleting both withdraw access. Only Deleting can remove the namespace."""
    share: OmitEmpty[Amounts] = {}
    """Its part of the budget."""
    uid: str | None = None
    """With Deleting, the order itself: the UID of the one namespace that may be deleted."""


class Assignment(Model):
    """What one cluster is to do for the tenant."""

    cluster_uid: str
    sequence: int
    """Rises with each change that concerns this cluster. A report names the one that it answers."""
    slots: dict[str, Slot]
    """By namespace."""

    def namespaces(self, state: str) -> list[str]:
        return [name for name, slot in self.slots.items() if slot.state == state]


class Decisions(Model):
    """What the hub has decided."""

    tenant_uid: str
    tenant_generation: int
    tenant: TenantSpec
    """The spec that these decisions were made from, so that no worker pairs them with another."""
    clusters: dict[str, Assignment] = {}
    unplaced: OmitEmpty[dict[str, Literal["NeverReached", "TooManySlots"]]] = {}
    """Selected clusters that have no slots, and why."""

    def is_from(self, tenant: Resource) -> bool:
        """Whether these decisions answer the tenant's current spec."""
        metadata = tenant.metadata
        return (self.tenant_uid, self.tenant_generation) == (metadata.uid, metadata.generation)

    def assignment(self, cluster: Cluster) -> Assignment | None:
        found = self.clusters.get(cluster.name)
        return found if found and found.cluster_uid == cluster.metadata.uid else None


class TenantPlan(Resource):
    """Where a tenant's namespaces go, each one's share, and what is to be withdrawn."""

    kind = Kind(
        "TenantPlan",
        "tenantplans",
        read_only=True,
        columns=(
            Column("Generation", lambda plan: plan.spec.tenant_generation),
            Column("Clusters", lambda plan: len(plan.spec.clusters)),
            Column("Slots", lambda plan: sum(len(a.slots) for a in plan.spec.clusters.values())),
        ),
    )

    spec: Decisions
