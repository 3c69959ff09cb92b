"""Setting up one of a tenant's active namespaces in a member: restrictions first, access last.

The member cluster's worker does this for each namespace that the hub's TenantPlan lists as Active.
The RoleBindings that let the tenant's users in are written only once the Namespace, its LimitRange,
NetworkPolicy and ResourceQuota, and the guards (the cluster-wide admission policies around tenants)
are all in force. Taking access away never waits for any of those.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from federation.model.base import Document
from federation.model.paths import lookup
from sync.kube.objects import RESOURCE_QUOTA, ROLE_BINDING, is_terminating, name_of
from tenants.kinds.plan import Slot
from tenants.kinds.report import Phase
from tenants.labels import RESTRICTION_NAME
from tenants.member.context import SyncContext
from tenants.member.namespaces import TenantNamespaces
from tenants.member.offboarding.accounts import replace_old_accounts
from tenants.member.offboarding.transfer import Transfer
from tenants.member.steps import Steps
from tenants.plan.ownership import owner_uid, was_set_up_by_a_hub
from tenants.plan.render import RESTRICTION_TYPES, Boundary, narrowed


@dataclass
class Activation:
    """A method that returns False has noted why in `steps`, for the report to the hub."""

    context: SyncContext
    steps: Steps
    namespaces: TenantNamespaces
    funded: set[str]
    """The namespaces whose quota has been in force. A later change of it delays nothing."""

    async def activate(self, name: str, slot: Slot, boundary: Boundary, isolated: bool) -> Phase:
        """Apply `boundary`, the objects rendered for a namespace. `slot` is its entry in the plan.

        `isolated` says whether the tenant's cluster-wide network rules are in place.
        """
        context, steps, live = self.context, self.steps, self.context.namespaces.get(name)
        if live and is_terminating(live):
            message = f"Namespace {name} is terminating, and will be made again"
            steps.wait("NamespaceTerminating", message, name)
            return "Pending"
        if live and (conflict := self.namespaces.conflict(live, slot)):
            if slot.requested:
                return "Absent"  # This fails the TenantNamespace, and does not hold up the tenant.
            steps.failures.append(conflict)
            return "Pending"
        if live and not await self._record_owner(live):
            return await self._narrow_access(boundary, live)

        is_ready = (
            await steps.attempt(context.applier.ensure(boundary.namespace, exclusive=True))
            and await self._apply_restrictions(name, boundary)
            and isolated
            and self._are_guards_in_effect()
            and await replace_old_accounts(context, steps, name)
        )
        if not is_ready:
            return await self._narrow_access(boundary, context.namespaces.get(name))
        return "Active" if await self._set_access(name, boundary.access) else "Pending"

    async def _record_owner(self, live: Document) -> bool:
        """Record an existing namespace as this tenant's, if a hub has set it up before."""
        is_own = self.namespaces.owns(live)
        if not was_set_up_by_a_hub(live) or (is_own and not owner_uid(live)):
            return True  # Applying the Namespace will record its owner.
        transfer = Transfer(self.context, self.steps, self.namespaces.plan)
        return await (transfer.keep(live) if is_own else transfer.adopt(live))

    async def _narrow_access(self, boundary: Boundary, live: Document | None) -> Phase:
        """Remove the subjects that are no longer wanted, and add none."""
        if live and self.namespaces.owns(live):
            name, current = name_of(live), self.context.bindings.get
            parts = (narrowed(wanted, current(name_of(wanted), name)) for wanted in boundary.access)
            await self._set_access(name, [part for part in parts if part])
        return "Pending"

    async def _set_access(self, name: str, bindings: list[Document]) -> bool:
        pruned = await self.context.prune(self.steps, ROLE_BINDING, name, [*map(name_of, bindings)])
        granted = await self.steps.attempt(*map(self.context.applier.ensure, bindings))
        return granted and self._do_roles_exist(bindings) and pruned

    async def _apply_restrictions(self, name: str, boundary: Boundary) -> bool:
        context, wanted = self.context, {document["kind"] for document in boundary.restrictions}
        if has_quota := self.namespaces.plan.spec.has_quota_on(context.cluster):
            wanted.add(RESOURCE_QUOTA.kind)
            context.quotas.consider(name)
        if not await self.steps.attempt(*map(context.applier.ensure, boundary.restrictions)):
            return False
        unwanted = (type_ for type_ in RESTRICTION_TYPES if type_.kind not in wanted)
        pruned = [await context.prune(self.steps, type_, name) for type_ in unwanted]
        return all(pruned) and (not has_quota or self._is_quota_in_force(name))

    def _is_quota_in_force(self, name: str) -> bool:
        """A quota limits nothing until the member's controller has copied it into the status."""
        context, plan = self.context, self.namespaces.plan
        if not self.steps.check(context.quotas.error(name)):
            return False
        if not lookup(context.quota_objects.get(RESTRICTION_NAME, name), ("status", "hard")):
            self.funded.discard(name)
        if name not in self.funded and (pending := context.quotas.pending(plan, name)):
            self.steps.waits.append(pending)
            return False
        self.funded.add(name)
        return True

    def _are_guards_in_effect(self) -> bool:
        guards = self.context.guards
        if self.steps.check(guards.error) and not guards.in_effect:
            self.steps.wait("AwaitingGuards", "the guards are not in effect yet")
        return guards.in_effect

    def _do_roles_exist(self, bindings: Iterable[Document]) -> bool:
        """A member accepts a binding to a role that it does not have, which grants nothing."""
        roles = self.context.cluster_roles
        named = {binding["roleRef"]["name"] for binding in bindings}
        missing = [] if roles.error else sorted(name for name in named if not roles.get(name))
        for name in missing:
            self.steps.fail("RoleNotFound", f"there is no ClusterRole {name} to bind", name)
        return not missing
