"""How a member's worker decides which tenant a namespace belongs to. No I/O.

A tenant's name does not settle that, since a name can be used again, and neither does its UID,
since a hub that lost its store gives each Tenant a new one. So a namespace records the UID of its
tenant, and goes to another tenant of the same name unless the recorded one is known to be deleted:
by the label that its deletion left on the namespace (`LEFT_BEHIND`), or by the hub's DeletedTenant.

The label `TENANT` holds a tenant's name, but admins and other tools set it too. The label
`BOUNDARY` marks the namespaces and other objects that Tenantry itself has set up for a tenant.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from federation.model.base import Document
from sync.kube.objects import labels_of, name_of
from tenants.guards import settings
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import NamespaceUsage
from tenants.labels import BOUNDARY, LEFT_BEHIND, OWNER, TENANT

UNKNOWN_UID = "unknown"
"""Stands for the tenant of a namespace that records none."""


def annotations_of(document: Document) -> dict[str, str]:
    return document["metadata"].get("annotations") or {}


def namespaces_of(documents: Iterable[Document]) -> set[str]:
    return {document["metadata"]["namespace"] for document in documents}


def owner_annotation(tenant_uid: str, namespace: str) -> dict[str, str]:
    return {OWNER: f"{tenant_uid}/{namespace}"}


def owner_uid(namespace: Document) -> str | None:
    """The tenant's UID from the owner annotation, unless that was copied from another namespace."""
    uid, _, name = annotations_of(namespace).get(OWNER, "").partition("/")
    return uid if name == name_of(namespace) else None


def was_set_up_by_a_hub(namespace: Document) -> bool:
    """False for one that only carries a tenant's labels, or a copy of its annotations."""
    annotations = annotations_of(namespace)
    if OWNER in annotations:
        return owner_uid(namespace) is not None
    # The first release recorded no owner. It listed the tenant's namespaces, unless they were many.
    listed = annotations.get(settings.key("namespaces"))
    if listed is None or BOUNDARY not in labels_of(namespace):
        return False
    return not listed or name_of(namespace) in listed.split(",")


@dataclass
class Ownership:
    """Which namespaces of one member are one tenant's."""

    plan: TenantPlan
    reported: Mapping[str, NamespaceUsage]
    """The namespaces in this tenant's last UsageReport from the member."""
    bound: Collection[str]
    """The namespaces that hold a RoleBinding of the hub with this tenant's name on it."""

    def owns(self, namespace: Document) -> bool:
        spec, uid = self.plan.spec, owner_uid(namespace)
        if uid == spec.tenant_uid:
            return True
        if LEFT_BEHIND in labels_of(namespace):
            return False
        if uid:
            return self.is_labelled(namespace) and uid not in spec.deleted_namesakes
        last = self.reported.get(name_of(namespace))
        if last and last.uid == namespace["metadata"]["uid"]:
            return True
        return self._is_from_the_first_release(namespace)

    def is_labelled(self, document: Document) -> bool:
        return labels_of(document).get(TENANT) == self.plan.name

    def is_offered(self, namespace: Document) -> bool:
        """Whether an admin has handed the namespace over, by putting just the tenant's label on it.

        The tenant may then take it without `spec.adopt`, the option to take existing namespaces.
        """
        is_plain = BOUNDARY not in labels_of(namespace) and not was_set_up_by_a_hub(namespace)
        return is_plain and self.is_labelled(namespace)

    def _is_from_the_first_release(self, namespace: Document) -> bool:
        """Whether the first release, which recorded no owner, set it up for this tenant.

        What that release left of a deleted tenant has no bindings, and is older than the plan.
        """
        if self.plan.spec.deleted_namesakes:
            return False
        if not (self.is_labelled(namespace) and was_set_up_by_a_hub(namespace)):
            return False
        created = datetime.fromisoformat(namespace["metadata"]["creationTimestamp"])
        planned = self.plan.metadata.creation_timestamp
        return name_of(namespace) in self.bound or bool(planned and planned <= created)
