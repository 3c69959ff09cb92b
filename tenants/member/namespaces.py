"""Which namespaces of a member are one tenant's, and which it may take. It reads only caches.

A namespace is labelled with its tenant's name, and records the tenant's UID in an annotation. One
that exists and is not the tenant's is never taken, unless the Tenant has `spec.adopt` or an admin
has offered it by putting the tenant's label on it.

The member's worker uses this in each reconcile of a tenant. A slot is the entry for one namespace
in the tenant's TenantPlan. It is `requested` if the tenant's owners added it through a
TenantNamespace, and such a slot never takes over an existing namespace.
"""

from collections.abc import Iterable, Mapping, Sequence

from federation.errors import TenantryError
from federation.model.base import Document
from sync.kube.objects import labels_of, name_of
from tenants.kinds.plan import Slot, TenantPlan
from tenants.kinds.report import NamespaceUsage
from tenants.labels import TENANT
from tenants.member.context import SyncContext
from tenants.member.offboarding.accounts import has_old_accounts
from tenants.plan.ownership import Ownership, namespaces_of, owner_uid, was_set_up_by_a_hub


class TenantNamespaces(Ownership):
    def __init__(
        self, context: SyncContext, plan: TenantPlan, reported: Mapping[str, NamespaceUsage]
    ) -> None:
        super().__init__(plan, reported, namespaces_of(context.bindings.labelled(plan.name)))
        self._context = context

    def labelled(self) -> Sequence[Document]:
        """The namespaces that carry the tenant's label, whoever they belong to."""
        return self._context.namespaces.labelled(self.plan.name)

    def recorded(self, names: Iterable[str]) -> set[str]:
        """Those of these namespaces that record the tenant as their owner."""
        found = self._context.existing(names)
        return {name_of(live) for live in found if owner_uid(live) == self.plan.spec.tenant_uid}

    def taken_over(self, names: Iterable[str]) -> set[str]:
        """Those that record the tenant as owner, and have no earlier tenant's service accounts."""
        found = self._context.existing(self.recorded(names))
        return {name_of(live) for live in found if not has_old_accounts(live)}

    def foreign(self, slots: Mapping[str, Slot]) -> set[str]:
        """Those of the plan's namespaces that exist, and that the tenant may not have."""
        found = self._context.existing(slots)
        return {name_of(live) for live in found if self.conflict(live, slots[name_of(live)])}

    def conflict(self, namespace: Document, slot: Slot) -> TenantryError | None:
        """Why the tenant may not have this existing namespace, which its plan lists as `slot`."""
        name, is_labelled = name_of(namespace), self.is_labelled(namespace)
        if self.owns(namespace) or (self.is_offered(namespace) and not slot.requested):
            return None
        if slot.requested:
            reason, problem = "NotAvailable", "is not available"
        elif not self.plan.spec.tenant.adopt:
            was_left = is_labelled and was_set_up_by_a_hub(namespace)
            reason = "NamespaceLeftBehind" if was_left else "NamespaceExists"
            whose = "was left by a deleted tenant" if was_left else "is not this tenant's"
            problem = f"already exists and {whose}; set spec.adopt to take it over"
        elif not is_labelled and self._is_in_use_by_its_tenant(namespace):
            reason, problem = "NamespaceInUse", "is still held by another tenant"
        else:
            return None
        return TenantryError(f"Namespace {name} {problem}", reason=reason, subject=name)

    def _is_in_use_by_its_tenant(self, namespace: Document) -> bool:
        plan = self._context.plans.get(labels_of(namespace).get(TENANT, ""))
        assignment = plan.spec.clusters.get(self._context.cluster) if plan else None
        slot = assignment.slots.get(name_of(namespace)) if assignment else None
        return slot is not None and slot.state != "Retained"
