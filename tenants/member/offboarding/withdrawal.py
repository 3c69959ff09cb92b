"""Taking from a tenant, in a member, the namespaces that its plan no longer has as Active.

The member's worker does this while it reconciles the tenant. The hub's TenantPlan has an entry (a
slot) for each namespace, and for these it says Retained or Deleting. Either way the tenant's access
ends first. A retained namespace then stays, with its pods and restrictions. A Deleting one is
deleted only once the hub has copied the namespace's UID into the slot, which is the order to delete
it.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from federation.model.base import Document
from federation.model.paths import lookup
from sync.kube.errors import HELD_BY_FINALIZER, denial_in
from sync.kube.objects import NAMESPACE, ROLE_BINDING, is_terminating, name_of
from tenants.kinds.plan import Slot
from tenants.kinds.report import Phase
from tenants.labels import RESTRICTION_NAME
from tenants.member.context import SyncContext
from tenants.member.namespaces import TenantNamespaces
from tenants.member.offboarding.access import TeamAccess
from tenants.member.offboarding.transfer import Transfer
from tenants.member.steps import Steps
from tenants.plan.network import tenant_selector


@dataclass
class Withdrawal:
    context: SyncContext
    steps: Steps
    namespaces: TenantNamespaces

    async def end_access(self, slots: Mapping[str, Slot], active: Collection[str]) -> bool:
        """Returns whether the tenant has lost its access to every namespace that is not active."""
        context, namespaces = self.context, self.namespaces
        inactive = (live for live in namespaces.labelled() if name_of(live) not in active)
        leaving = [live for live in inactive if namespaces.owns(live) and not is_terminating(live)]
        # Their bindings may be all that shows whose they are, so their owner is recorded first.
        transfer = Transfer(context, self.steps, namespaces.plan)
        recorded = all([await transfer.keep(live) for live in leaving])
        bindings = context.bindings.labelled(namespaces.plan.name)
        stray = [binding for binding in bindings if binding["metadata"]["namespace"] not in slots]
        await self.steps.attempt(*(context.applier.delete(ROLE_BINDING, live) for live in stray))
        context.namespaces.require_synced()
        return await self._suspend_team(slots, active) and recorded

    async def retain_or_delete(self, name: str, slot: Slot) -> Phase:
        """The last step for a namespace to which the tenant has lost its access."""
        context, steps, namespaces = self.context, self.steps, self.namespaces
        live = context.namespaces.get(name)
        if live is None or not (namespaces.owns(live) and namespaces.is_labelled(live)):
            # Another tenant may have adopted it, and its bindings have the same names as ours.
            bindings = context.bindings.list(name)
            keep = [name_of(binding) for binding in bindings if not namespaces.is_labelled(binding)]
            return "Absent" if await context.prune(steps, ROLE_BINDING, name, keep) else "Pending"
        if context.quotas.has_interim(namespaces.plan.name, name):
            message = f"ResourceQuota {name}/{RESTRICTION_NAME} is being changed"
            steps.wait("QuotaChanging", message, name)
        elif slot.state == "Retained":
            return "Retained"
        elif slot.uid is None:
            message = f"Namespace {name} awaits the order to delete it"
            steps.wait("AwaitingDeletionOrder", message, name)
        elif live["metadata"]["uid"] != slot.uid:
            return "Absent"
        elif await steps.attempt(context.applier.delete(NAMESPACE, live)):
            self._wait_for_termination(live)
            return "Terminating"
        return "Pending"

    async def _suspend_team(self, slots: Mapping[str, Slot], active: Collection[str]) -> bool:
        """Shut out the tenant's members and service accounts, whichever binding lets them in."""
        context, namespaces, plan = self.context, self.namespaces, self.namespaces.plan
        own = {name_of(live) for live in namespaces.labelled() if namespaces.owns(live)}
        # Somebody could recreate a missing namespace, and in it the accounts that bindings name.
        gone = {name for name in slots if context.namespaces.get(name) is None}
        if not (leaving := (own | gone).difference(active)):
            return True
        access = TeamAccess(context, self.steps, context.team(plan, own | gone))
        if not await access.withdraw(leaving):
            return False
        retained = namespaces.recorded(leaving)  # Another tenant may have adopted one meanwhile.
        retained -= {name for name, slot in slots.items() if slot.state == "Deleting"}
        if plan.spec.is_deleted:
            return await access.leave_behind(retained)
        for name in retained.intersection(slots):
            context.quotas.consider(name)
        return await access.set_own_peers(retained, tenant_selector(plan.name))

    def _wait_for_termination(self, namespace: Document) -> None:
        """The namespace's conditions say what Kubernetes has yet to remove from it."""
        reason, subject = "NamespaceTerminating", name_of(namespace)
        message = f"Namespace {subject} is terminating"
        for condition in lookup(namespace, ("status", "conditions")) or ():
            if condition["status"] == "True":
                message += f": {condition['message']}"
                if condition["type"] == "NamespaceFinalizersRemaining":
                    reason, subject = denial_in(condition["message"]) or (HELD_BY_FINALIZER, "")
        self.steps.wait(reason, message, subject)
