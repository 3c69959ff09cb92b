"""One reconcile (a pass) of one tenant by a member cluster's worker, and the order of its steps.

The hub's TenantPlan gives each of its namespaces here a slot, which says whether it is Active, or
is to be Retained (kept without access) or deleted. An active one also has a boundary: the
Namespace, the objects that restrict it, and the RoleBindings that let the tenant's members in.

The order keeps a pass safe wherever it is cut short. Access is withdrawn first. Then namespaces
that merely carry the tenant's label are shut out of its network, and each of its own is activated
or withdrawn. Only at the end are the subjects that an earlier withdrawal suspended (rewrote to
unusable names) in the tenant's own RoleBindings let in again.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

from federation.model.base import Document
from sync.kube.objects import CILIUM_POLICY, name_of
from tenants.kinds.plan import Slot
from tenants.kinds.report import NamespaceUsage, Phase
from tenants.labels import tenant_of
from tenants.member.activation import Activation
from tenants.member.context import SyncContext
from tenants.member.namespaces import TenantNamespaces
from tenants.member.offboarding.access import TeamAccess
from tenants.member.offboarding.leftovers import close_leftovers
from tenants.member.offboarding.withdrawal import Withdrawal
from tenants.member.reporting import namespace_usage
from tenants.member.steps import Steps
from tenants.plan.render import Boundary, cilium_name

_NAMESPACES_AT_ONCE = 8


@dataclass
class TenantPass:
    context: SyncContext
    steps: Steps
    namespaces: TenantNamespaces
    funded: set[str] = field(default_factory=set)
    """The namespaces whose quota has been in force under this plan. The pass adds to it."""

    async def run(
        self,
        slots: Mapping[str, Slot],
        boundaries: Mapping[str, Boundary],
        settled: Mapping[str, NamespaceUsage],
        cilium: Document | None = None,
    ) -> list[NamespaceUsage]:
        """Returns each slot's entry in the UsageReport that the worker sends to the hub.

        `settled` has the entries of namespaces that need no work, which are returned unchanged.
        Raises `NotSynced` if the cache of namespaces is too old to tell whose they are.
        """
        context, steps, namespaces = self.context, self.steps, self.namespaces
        activation = Activation(context, steps, namespaces, self.funded)
        withdrawal = Withdrawal(context, steps, namespaces)
        not_owned = [name_of(live) for live in namespaces.labelled() if not namespaces.owns(live)]
        withdrawn = await withdrawal.end_access(slots, active=boundaries)

        # Until they are relabelled, the namespaces that a deleted tenant of this name left behind
        # match this tenant's NetworkPolicies.
        leftovers = filter(namespaces.is_labelled, context.existing(not_owned))
        closed = await close_leftovers(context, steps, leftovers)
        isolated = await self._sync_cilium_policy(cilium, is_active=bool(boundaries)) and closed
        taken_before = namespaces.taken_over(boundaries)

        async def converge(name: str) -> NamespaceUsage:
            phase: Phase = "Pending"
            if name in boundaries:
                phase = await activation.activate(name, slots[name], boundaries[name], isolated)
            elif withdrawn:
                phase = await withdrawal.retain_or_delete(name, slots[name])
            return namespace_usage(context, namespaces, name, phase)

        usages, due = dict(settled), [name for name in slots if name not in settled]
        for start in range(0, len(due), _NAMESPACES_AT_ONCE):
            batch = await asyncio.gather(*map(converge, due[start : start + _NAMESPACES_AT_ONCE]))
            usages |= {usage.name: usage for usage in batch}

        # When a namespace comes back, its service accounts may be suspended in any of the others.
        taken = namespaces.taken_over(boundaries)
        access = TeamAccess(context, steps, context.team(namespaces.plan, taken))
        for name in due if taken == taken_before else slots:
            if usages[name].phase == "Active" and not await access.resume(name):
                usages[name] = usages[name].but(phase="Pending")
        return [usages[name] for name in slots]

    async def _sync_cilium_policy(self, wanted: Document | None, *, is_active: bool) -> bool:
        informer = self.context.informers.get(CILIUM_POLICY.kind)
        live = informer.get(cilium_name(self.namespaces.plan.name)) if informer else None
        # Like a NetworkPolicy, the Cilium policy stays while it selects a retained namespace.
        is_retained = not is_active and any(map(tenant_of, self.namespaces.labelled()))
        if wanted and (is_active or (live and is_retained)):
            return await self.steps.attempt(self.context.applier.ensure(wanted))
        if live is None or is_retained:
            return True
        return await self.steps.attempt(self.context.applier.delete(CILIUM_POLICY, live))
