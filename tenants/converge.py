"""One pass over one tenant in one member: fences first, access last, and nothing foreign taken."""

import asyncio
from collections.abc import Awaitable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.quantity import exceeding
from sync.applier import ApplyError, Change, Outdated
from sync.informer import Informer, NotSynced
from sync.objects import (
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
from tenants.labels import FENCE_NAME, TENANT
from tenants.render import FENCE_TYPES, Boundary, cilium_name, narrowed
from tenants.site import Site
from tenants.weaknesses import foreign_objects, foreign_subjects

_NAMESPACES_AT_ONCE = 8

Step = Awaitable[Change | None]


@dataclass
class Pass:
    site: Site
    plan: TenantPlan
    last: Mapping[str, NamespaceUsage]
    """The last report. A namespace that was the tenant's then is so still, whatever its labels."""
    funded: set[str] = field(default_factory=set)
    """Namespaces whose quota has been in force under this assignment. Later moves delay nothing."""
    changes: list[Change] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    waits: list[str] = field(default_factory=list)

    @property
    def _namespaces(self) -> Informer:
        return self.site.informers[NAMESPACE.kind]

    @property
    def _bindings(self) -> Informer:
        return self.site.informers[ROLE_BINDING.kind]

    async def run(
        self,
        slots: Mapping[str, Slot],
        boundaries: Mapping[str, Boundary],
        settled: Mapping[str, NamespaceUsage],
        cilium: Document | None = None,
    ) -> list[NamespaceUsage]:
        """Raises `NotSynced` if it cannot tell whose the namespaces are."""
        labelled = self._bindings.labelled(self.plan.name)
        stray = [each for each in labelled if each["metadata"]["namespace"] not in slots]
        await self._attempt(*(self.site.applier.delete(ROLE_BINDING, each) for each in stray))
        self._namespaces.require_synced()

        walled = await self._keep_cilium_policy(cilium, at_home=bool(boundaries))

        async def converge(name: str) -> NamespaceUsage:
            if name in boundaries:
                return self._usage(
                    name, await self._establish(name, slots[name], boundaries[name], walled)
                )
            return self._usage(name, await self._withdraw(name, slots[name]))

        usage, due = dict(settled), [name for name in slots if name not in settled]
        for at in range(0, len(due), _NAMESPACES_AT_ONCE):
            batch = await asyncio.gather(*map(converge, due[at : at + _NAMESPACES_AT_ONCE]))
            usage |= {each.name: each for each in batch}
        return [usage[name] for name in slots]

    def foreign(self, slots: Mapping[str, Slot]) -> set[str]:
        """The namespaces that exist here, and that the tenant may not have."""
        found = ((name, slot, self._namespaces.get(name)) for name, slot in slots.items())
        return {name for name, slot, live in found if live and self._refusal(live, slot)}

    async def _keep_cilium_policy(self, wanted: Document | None, *, at_home: bool) -> bool:
        informer = self.site.informers.get(CILIUM_POLICY.kind)
        if wanted:
            return await self._attempt(self.site.applier.ensure(wanted))
        live = informer.get(cilium_name(self.plan.name)) if informer else None
        # Like the other fences, it stays for as long as a retained namespace does.
        if live is None or (not at_home and self._namespaces.labelled(self.plan.name)):
            return True
        return await self._attempt(self.site.applier.delete(CILIUM_POLICY, live))

    async def _establish(self, name: str, slot: Slot, boundary: Boundary, walled: bool) -> Phase:
        live = self._namespaces.get(name)
        if live and is_terminating(live):
            self.waits.append(f"Namespace {name} is terminating, and will be made again")
            return "Pending"
        if live and (refusal := self._refusal(live, slot)):
            if slot.requested:
                return "Absent"  # That fails the request. It must not hold up the tenant's rollout.
            self.failures.append(f"Namespace {name} {refusal}")
            return "Pending"

        applier = self.site.applier
        fenced = await self._attempt(applier.ensure(boundary.namespace, exclusive=True))
        if fenced:
            fenced = await self._put_up_fences(name, boundary) and walled and self._is_guarded()
        elif not (live and self._owns(live)):
            return "Pending"

        # Taking access away never waits for the fences. Only granting it does.
        access = boundary.access
        if not fenced:
            parts = (narrowed(each, self._bindings.get(name_of(each), name)) for each in access)
            access = [part for part in parts if part]
        pruned = await self._prune(ROLE_BINDING, name, keep=[name_of(each) for each in access])
        granted = await self._attempt(*map(applier.ensure, access)) and self._roles_exist(access)
        return "Active" if fenced and pruned and granted else "Pending"

    async def _put_up_fences(self, name: str, boundary: Boundary) -> bool:
        kept = {fence["kind"] for fence in boundary.fences}
        if has_quota := self.plan.spec.has_quota_on(self.site.cluster):
            kept.add(RESOURCE_QUOTA.kind)
            self.site.quotas.consider(name)
        if not await self._attempt(*map(self.site.applier.ensure, boundary.fences)):
            return False
        pruned = [await self._prune(each, name) for each in FENCE_TYPES if each.kind not in kept]
        return all(pruned) and (not has_quota or self._is_funded(name))

    def _is_funded(self, name: str) -> bool:
        """A quota limits nothing until the member's controller has copied it into the status."""
        if problem := self.site.quotas.problem(name):
            self.failures.append(problem)
            return False
        if not lookup(self._quota(name), ("status", "hard")):
            self.funded.discard(name)
        if name not in self.funded and (cause := self.site.quotas.awaited(self.plan, name)):
            self.waits.append(cause)
            return False
        self.funded.add(name)
        return True

    def _is_guarded(self) -> bool:
        guards = self.site.guards
        if guards.problem:
            self.failures.append(guards.problem)
        elif not guards.in_effect:
            self.waits.append("the guards are not in effect yet")
        return guards.in_effect

    async def _withdraw(self, name: str, slot: Slot) -> Phase:
        live = self._namespaces.get(name)
        if live is None or not self._is_labelled(live):
            # Another tenant may have adopted it, and its bindings have the same names as ours.
            theirs = [
                name_of(it) for it in self._bindings.within(name) if not self._is_labelled(it)
            ]
            return "Absent" if await self._prune(ROLE_BINDING, name, keep=theirs) else "Pending"
        if not await self._prune(ROLE_BINDING, name):
            return "Pending"
        if self.site.quotas.is_closed(self.plan.name, name):
            self.waits.append(f"ResourceQuota {name}/{FENCE_NAME} is being changed")
            return "Pending"
        if slot.state == "Retained":
            return "Retained"
        if slot.uid is None:
            self.waits.append(f"Namespace {name} awaits the order to delete it")
            return "Pending"
        if live["metadata"]["uid"] != slot.uid:
            return "Absent"
        if await self._attempt(self.site.applier.delete(NAMESPACE, live)):
            self.waits.append(f"Namespace {name} is terminating{_what_remains(live)}")
            return "Terminating"
        return "Pending"

    async def _prune(self, type_: ObjectType, namespace: str, keep: Collection[str] = ()) -> bool:
        informer = self.site.informers[type_.kind]
        if informer.problem:
            self.failures.append(informer.problem)
            return False
        unwanted = [each for each in informer.within(namespace) if name_of(each) not in keep]
        return await self._attempt(*(self.site.applier.delete(type_, each) for each in unwanted))

    def _roles_exist(self, bindings: Iterable[Document]) -> bool:
        """A member accepts a binding to a role that it does not have, which grants nothing."""
        roles, named = self.site.cluster_roles, {each["roleRef"]["name"] for each in bindings}
        missing = [] if roles.problem else sorted(name for name in named if not roles.get(name))
        self.failures += [f"there is no ClusterRole {name} to bind" for name in missing]
        return not missing

    def _is_labelled(self, document: Document) -> bool:
        return labels_of(document).get(TENANT) == self.plan.name

    def _owns(self, namespace: Document) -> bool:
        last = self.last.get(name_of(namespace))
        was_ours = last is not None and last.uid == namespace["metadata"]["uid"]
        return was_ours or self._is_labelled(namespace)

    def _refusal(self, namespace: Document, wanted: Slot) -> str | None:
        """Why the tenant may not have a namespace that exists."""
        if self._owns(namespace):
            return None
        if wanted.requested:
            return "is not available"
        if not self.plan.spec.tenant.adopt:
            return "already exists and is not this tenant's; set spec.adopt to take it over"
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
        foreign = foreign_objects(
            site.foreign_quotas.within(name), site.foreign_policies.within(name)
        )
        own = self.plan.spec.clusters[site.cluster].slots
        foreign += foreign_subjects(site.foreign_bindings.within(name), own, site.exempt)
        usage = NamespaceUsage(
            name=name,
            phase=phase,
            uid=live["metadata"]["uid"],
            asks=site.refusals.asks(name),
            claims=sorted(map(name_of, site.claims.within(name)))[:200],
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

    async def _attempt(self, *steps: Step) -> bool:
        """Run the steps side by side, noting what they did. One's failure stops no other."""
        if len(steps) <= 1:
            return not steps or await self._note(steps[0])
        return all(await asyncio.gather(*map(self._note, steps)))

    async def _note(self, step: Step) -> bool:
        try:
            done = await step
        except (ApplyError, NotSynced) as error:
            (self.waits if isinstance(error, Outdated) else self.failures).append(str(error))
            return False
        self.changes += [done] if done else []
        return True


def _what_remains(namespace: Document) -> str:
    conditions = lookup(namespace, ("status", "conditions")) or ()
    return "".join(f": {each['message']}" for each in conditions if each["status"] == "True")
