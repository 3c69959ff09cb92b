"""One pass over one tenant in one member: fences first, access last, and nothing foreign taken."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.quantity import exceeding
from sync.kube.informer import Informer
from sync.kube.objects import (
    CILIUM_POLICY,
    NAMESPACE,
    RESOURCE_QUOTA,
    ROLE_BINDING,
    ObjectType,
    is_terminating,
    labels_of,
    name_of,
)
from tenants.kinds.plan import Slot, TenantPlan
from tenants.kinds.report import NamespaceUsage, Phase
from tenants.labels import FENCE_NAME, TENANT, tenant_of
from tenants.member.context import SyncContext
from tenants.member.offboarding.access import TeamAccess
from tenants.member.offboarding.accounts import has_old_accounts, replace_old_accounts
from tenants.member.offboarding.leftovers import close_leftovers
from tenants.member.offboarding.transfer import Transfer
from tenants.member.steps import Steps
from tenants.member.token_secrets import token_secret_warnings
from tenants.plan.boundary_warnings import foreign_objects, foreign_subjects
from tenants.plan.network import tenant_selector
from tenants.plan.ownership import Ownership, owner_uid, was_set_up_by_a_hub
from tenants.plan.render import FENCE_TYPES, Boundary, cilium_name, narrowed
from tenants.plan.subjects import Team

_NAMESPACES_AT_ONCE = 8


@dataclass
class Pass:
    site: SyncContext
    plan: TenantPlan
    last: Mapping[str, NamespaceUsage]
    """The last report, unless it was about a deleted tenant of this name."""
    funded: set[str] = field(default_factory=set)
    """Namespaces whose quota has been in force under this assignment. Later moves delay nothing."""
    steps: Steps = field(default_factory=Steps)

    @property
    def _namespaces(self) -> Informer:
        return self.site.informers[NAMESPACE.kind]

    @property
    def _bindings(self) -> Informer:
        return self.site.informers[ROLE_BINDING.kind]

    @cached_property
    def _ownership(self) -> Ownership:
        bound = {it["metadata"]["namespace"] for it in self._bindings.labelled(self.plan.name)}
        return Ownership(self.plan, self.last, bound)

    async def run(
        self,
        slots: Mapping[str, Slot],
        boundaries: Mapping[str, Boundary],
        settled: Mapping[str, NamespaceUsage],
        cilium: Document | None = None,
    ) -> list[NamespaceUsage]:
        """Raises `NotSynced` if it cannot tell whose the namespaces are."""
        labelled = list(self._namespaces.labelled(self.plan.name))
        others = [each for each in labelled if not self._owns(each)]
        leaving = [it for it in labelled if name_of(it) not in boundaries and self._owns(it)]
        # Their bindings may be all that shows whose they are, so that is recorded first.
        transfer = Transfer(self.site, self.steps, self.plan)
        kept = all([await transfer.keep(each) for each in leaving if not is_terminating(each)])
        await self._remove_stray_bindings(slots)
        self._namespaces.require_synced()

        withdrawn = await self._offboard(slots, boundaries) and kept
        # Until it is closed, what a deleted tenant of this name left counts as a network peer.
        others = [it for it in self._current(others) if self._ownership.is_labelled(it)]
        closed = await close_leftovers(self.site, self.steps, others)
        walled = await self._keep_cilium_policy(cilium, at_home=bool(boundaries)) and closed
        taken_before = self.taken_over(boundaries)

        async def converge(name: str) -> NamespaceUsage:
            if name in boundaries:
                phase = await self._establish(name, slots[name], boundaries[name], walled)
            else:
                phase = await self._withdraw(name, slots[name]) if withdrawn else "Pending"
            return self._usage(name, phase)

        usage, due = dict(settled), [name for name in slots if name not in settled]
        for at in range(0, len(due), _NAMESPACES_AT_ONCE):
            batch = await asyncio.gather(*map(converge, due[at : at + _NAMESPACES_AT_ONCE]))
            usage |= {each.name: each for each in batch}

        # A namespace that comes back may have suspended subjects in any of the others.
        taken = self.taken_over(boundaries)
        access = self._access(taken)
        for name in due if taken == taken_before else slots:
            if usage[name].phase == "Active" and not await access.resume(name):
                usage[name] = usage[name].but(phase="Pending")
        return [usage[name] for name in slots]

    def foreign(self, slots: Mapping[str, Slot]) -> set[str]:
        """The namespaces that exist here, and that the tenant may not have."""
        found = ((name, slot, self._namespaces.get(name)) for name, slot in slots.items())
        return {name for name, slot, live in found if live and self._refusal(live, slot)}

    def taken_over(self, names: Iterable[str]) -> set[str]:
        """Those of these namespaces whose service accounts are all the tenant's."""
        found = filter(None, map(self._namespaces.get, self._recorded(names)))
        return {name_of(live) for live in found if not has_old_accounts(live)}

    def _recorded(self, names: Iterable[str]) -> set[str]:
        """Those of these namespaces that record the tenant as their owner."""
        found = filter(None, map(self._namespaces.get, names))
        return {name_of(live) for live in found if owner_uid(live) == self.plan.spec.tenant_uid}

    def _current(self, namespaces: Iterable[Document]) -> list[Document]:
        return list(filter(None, (self._namespaces.get(name_of(each)) for each in namespaces)))

    def _access(self, namespaces: Collection[str]) -> TeamAccess:
        plan, site = self.plan, self.site
        members = site.identities(plan.spec.tenant.members)
        team = Team(plan.name, plan.spec.tenant_uid, namespaces, members)
        return TeamAccess(site, self.steps, team)

    async def _remove_stray_bindings(self, slots: Mapping[str, Slot]) -> None:
        labelled = self._bindings.labelled(self.plan.name)
        stray = [each for each in labelled if each["metadata"]["namespace"] not in slots]
        await self.steps.attempt(*(self.site.applier.delete(ROLE_BINDING, it) for it in stray))

    async def _offboard(self, slots: Mapping[str, Slot], active: Collection[str]) -> bool:
        """End the team's access to each of its namespaces that is not active here."""
        labelled = self._namespaces.labelled(self.plan.name)
        own = {name_of(each) for each in labelled if self._owns(each)}
        # Somebody else could create one of that name, with the accounts that bindings still name.
        gone = {name for name in slots if self._namespaces.get(name) is None}
        leaving = (own | gone).difference(active)
        if not leaving:
            return True
        access = self._access(own | gone)
        if not await access.withdraw(leaving):
            return False
        # Another tenant may have adopted one meanwhile.
        staying = self._recorded(leaving)
        staying -= {name for name, slot in slots.items() if slot.state == "Deleting"}
        if self.plan.spec.is_deleted:
            return await access.leave_behind(staying)
        for name in staying.intersection(slots):
            self.site.quotas.consider(name)
        return await access.set_own_peers(staying, tenant_selector(self.plan.name))

    async def _keep_cilium_policy(self, wanted: Document | None, *, at_home: bool) -> bool:
        informer = self.site.informers.get(CILIUM_POLICY.kind)
        live = informer.get(cilium_name(self.plan.name)) if informer else None
        # Like the other fences, it stays for as long as it selects a retained namespace.
        is_retained = not at_home and any(map(tenant_of, self._namespaces.labelled(self.plan.name)))
        if wanted and (at_home or (live and is_retained)):
            return await self.steps.attempt(self.site.applier.ensure(wanted))
        if live is None or is_retained:
            return True
        return await self.steps.attempt(self.site.applier.delete(CILIUM_POLICY, live))

    async def _establish(self, name: str, slot: Slot, boundary: Boundary, walled: bool) -> Phase:
        live = self._namespaces.get(name)
        if live and is_terminating(live):
            self.steps.waits.append(f"Namespace {name} is terminating, and will be made again")
            return "Pending"
        if live and (refusal := self._refusal(live, slot)):
            if slot.requested:
                return "Absent"  # That fails the request. It must not hold up the tenant's rollout.
            self.steps.failures.append(f"Namespace {name} {refusal}")
            return "Pending"

        # One that is the tenant's and records no owner gets that record with its other marks.
        if live and was_set_up_by_a_hub(live) and (owner_uid(live) or not self._owns(live)):
            transfer = Transfer(self.site, self.steps, self.plan)
            if not await (transfer.keep(live) if self._owns(live) else transfer.adopt(live)):
                return await self._keep_access_narrow(name, boundary, live)

        applier = self.site.applier
        fenced = await self.steps.attempt(applier.ensure(boundary.namespace, exclusive=True))
        if fenced:
            fenced = await self._put_up_fences(name, boundary) and walled and self._is_guarded()
        if not (fenced and await replace_old_accounts(self.site, self.steps, name)):
            return await self._keep_access_narrow(name, boundary, self._namespaces.get(name))
        return "Active" if await self._set_access(name, boundary.access) else "Pending"

    async def _keep_access_narrow(
        self, name: str, boundary: Boundary, live: Document | None
    ) -> Phase:
        """Taking access away never waits for the fences. Only granting it does."""
        if live and self._owns(live):
            parts = (narrowed(it, self._bindings.get(name_of(it), name)) for it in boundary.access)
            await self._set_access(name, [part for part in parts if part])
        return "Pending"

    async def _set_access(self, name: str, bindings: list[Document]) -> bool:
        pruned = await self._prune(ROLE_BINDING, name, keep=[name_of(each) for each in bindings])
        granted = await self.steps.attempt(*map(self.site.applier.ensure, bindings))
        return granted and self._roles_exist(bindings) and pruned

    async def _put_up_fences(self, name: str, boundary: Boundary) -> bool:
        kept = {fence["kind"] for fence in boundary.fences}
        if has_quota := self.plan.spec.has_quota_on(self.site.cluster):
            kept.add(RESOURCE_QUOTA.kind)
            self.site.quotas.consider(name)
        if not await self.steps.attempt(*map(self.site.applier.ensure, boundary.fences)):
            return False
        pruned = [await self._prune(each, name) for each in FENCE_TYPES if each.kind not in kept]
        return all(pruned) and (not has_quota or self._is_funded(name))

    def _is_funded(self, name: str) -> bool:
        """A quota limits nothing until the member's controller has copied it into the status."""
        if problem := self.site.quotas.problem(name):
            self.steps.failures.append(problem)
            return False
        if not lookup(self._quota(name), ("status", "hard")):
            self.funded.discard(name)
        if name not in self.funded and (cause := self.site.quotas.awaited(self.plan, name)):
            self.steps.waits.append(cause)
            return False
        self.funded.add(name)
        return True

    def _is_guarded(self) -> bool:
        guards = self.site.guards
        if guards.problem:
            self.steps.failures.append(guards.problem)
        elif not guards.in_effect:
            self.steps.waits.append("the guards are not in effect yet")
        return guards.in_effect

    async def _withdraw(self, name: str, slot: Slot) -> Phase:
        live = self._namespaces.get(name)
        if live is None or not (self._owns(live) and self._ownership.is_labelled(live)):
            # Another tenant may have adopted it, and its bindings have the same names as ours.
            bindings = self._bindings.list(name)
            theirs = [name_of(it) for it in bindings if not self._ownership.is_labelled(it)]
            return "Absent" if await self._prune(ROLE_BINDING, name, keep=theirs) else "Pending"
        if self.site.quotas.has_interim(self.plan.name, name):
            self.steps.waits.append(f"ResourceQuota {name}/{FENCE_NAME} is being changed")
            return "Pending"
        if slot.state == "Retained":
            return "Retained"
        if slot.uid is None:
            self.steps.waits.append(f"Namespace {name} awaits the order to delete it")
            return "Pending"
        if live["metadata"]["uid"] != slot.uid:
            return "Absent"
        if await self.steps.attempt(self.site.applier.delete(NAMESPACE, live)):
            self.steps.waits.append(f"Namespace {name} is terminating{_what_remains(live)}")
            return "Terminating"
        return "Pending"

    async def _prune(self, type_: ObjectType, namespace: str, keep: Collection[str] = ()) -> bool:
        informer = self.site.informers[type_.kind]
        if informer.problem:
            self.steps.failures.append(informer.problem)
            return False
        unwanted = [each for each in informer.list(namespace) if name_of(each) not in keep]
        return await self.steps.attempt(
            *(self.site.applier.delete(type_, each) for each in unwanted)
        )

    def _roles_exist(self, bindings: Iterable[Document]) -> bool:
        """A member accepts a binding to a role that it does not have, which grants nothing."""
        roles, named = self.site.cluster_roles, {each["roleRef"]["name"] for each in bindings}
        missing = [] if roles.problem else sorted(name for name in named if not roles.get(name))
        self.steps.failures += [f"there is no ClusterRole {name} to bind" for name in missing]
        return not missing

    def _owns(self, namespace: Document) -> bool:
        return self._ownership.owns(namespace)

    def _refusal(self, namespace: Document, wanted: Slot) -> str | None:
        """Why the tenant may not have a namespace that exists."""
        if self._owns(namespace):
            return None
        if wanted.requested:
            return "is not available"
        if self._ownership.is_offered(namespace):
            return None
        is_labelled = self._ownership.is_labelled(namespace)
        if not self.plan.spec.tenant.adopt:
            was_left = is_labelled and was_set_up_by_a_hub(namespace)
            whose = "was left by a deleted tenant" if was_left else "is not this tenant's"
            return f"already exists and {whose}; set spec.adopt to take it over"
        if is_labelled:
            return None
        other = self.site.plans.get(labels_of(namespace).get(TENANT, ""))
        assignment = other.spec.clusters.get(self.site.cluster) if other else None
        slot = assignment.slots.get(name_of(namespace)) if assignment else None
        return "is still held by another tenant" if slot and slot.state != "Retained" else None

    def _quota(self, namespace: str) -> Document | None:
        return self.site.informers[RESOURCE_QUOTA.kind].get(FENCE_NAME, namespace)

    def _usage(self, name: str, phase: Phase) -> NamespaceUsage:
        site, live = self.site, self._namespaces.get(name)
        if phase == "Absent" or live is None or not self._owns(live):
            return NamespaceUsage(name=name, phase=phase)
        foreign = foreign_objects(site.foreign_quotas.list(name), site.foreign_policies.list(name))
        own = self.plan.spec.clusters[site.cluster].slots
        foreign += foreign_subjects(site.all_bindings.list(name), own, site.exempt)
        foreign += token_secret_warnings(site.token_secrets.list(name), live)
        usage = NamespaceUsage(
            name=name,
            phase=phase,
            uid=live["metadata"]["uid"],
            metered=site.metering.of(name),
            asks=site.refusals.asks(name),
            claims=sorted(map(name_of, site.claims.list(name)))[:200],
            warnings=foreign[:5],
        )
        usage = site.quotas.measured(self.plan.name, usage, self.last.get(name))
        has_a_share = (
            phase == "Retained" and not usage.asks and bool(exceeding(usage.granted, usage.used))
        )
        return (
            usage.but(vacant=True)
            if site.vacancies.is_vacant(name, in_question=has_a_share)
            else usage
        )


def _what_remains(namespace: Document) -> str:
    conditions = lookup(namespace, ("status", "conditions")) or ()
    return "".join(f": {each['message']}" for each in conditions if each["status"] == "True")
