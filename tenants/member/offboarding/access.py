"""Ending a team's access to namespaces, and giving it back. Every step can be repeated."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import orjson

from federation.errors import some
from federation.model.base import Document
from sync.kube.objects import (
    NAMESPACE,
    NETWORK_POLICY,
    ROLE,
    ROLE_BINDING,
    is_terminating,
    labels_of,
    name_of,
)
from tenants.labels import FENCE_NAME, LEFT_BEHIND, OUR_BINDINGS
from tenants.member.context import SyncContext
from tenants.member.offboarding.rights import is_temporary
from tenants.member.steps import Steps
from tenants.plan.network import left_behind_selector, tenant_selector, with_own_peers
from tenants.plan.subjects import (
    SUSPENDED,
    Team,
    home_of,
    identity_of,
    original_of,
    suspended,
)

Rewrite = Callable[[Document, str], Document]
"""From a subject and the namespace of its binding, to what the subject is to be."""
Edits = Mapping[str, Sequence[tuple[Document, list[Document]]]]
"""By namespace: bindings, each with its new subjects."""

_MAX_BINDING_BYTES = 2**20
"""By default a member's etcd stores objects of up to 1.5 MiB."""


class TeamAccess:
    """Each method returns whether its work is complete. If not, `steps` says why."""

    def __init__(self, site: SyncContext, steps: Steps, team: Team) -> None:
        self._site = site
        self._steps = steps
        self._team = team
        self._namespaces = site.informers[NAMESPACE.kind]

    async def withdraw(self, leaving: Collection[str]) -> bool:
        """Shut the team out of these namespaces, and their accounts out of its other ones.

        It is complete only when the watch shows no access. A service account may have made a new
        binding just before its own was suspended, and the watch delivers that one first.
        """
        site, team, exempt = self._site, self._team, self._site.exempt_identities

        def rewrite(subject: Document, namespace: str) -> Document:
            identity = identity_of(subject, namespace)
            if namespace in leaving:
                ends = team.includes(identity)
            else:
                ends = home_of(identity) in leaving and identity not in team.members
            return suspended(subject, team.uid) if ends and identity not in exempt else subject

        edits = self._edits(team.namespaces, rewrite)
        ours = [it for name in leaving for it in site.informers[ROLE_BINDING.kind].list(name)]
        watched = (it for name in leaving for it in site.all_bindings.list(name))
        granting = any(it.get("subjects") for it in watched if name_of(it) in OUR_BINDINGS)
        deleted = await self._steps.attempt(*(site.applier.delete(ROLE_BINDING, it) for it in ours))
        if not (await self._write(edits) and deleted and await self.drop_rights(leaving)):
            return False
        if edits or granting:
            self._steps.waits.append(f"access to {some(sorted(leaving))} is being withdrawn")
        return not (edits or granting)

    async def resume(self, namespace: str) -> bool:
        """Bring back the team's subjects, but for accounts in namespaces that it does not have."""
        team = self._team

        def rewrite(subject: Document, _: str) -> Document:
            original = original_of(subject, team.uid)
            if original is None:
                return subject
            identity = identity_of(original, namespace)
            return original if team.includes(identity) or not home_of(identity) else subject

        edits = self._edits([namespace], rewrite)
        return await self._write(edits) and await self.drop_rights([namespace])

    async def inherit(self, namespace: str, earlier_uid: str) -> bool:
        """Make the subjects that were suspended under the team's earlier UID its own."""

        def rewrite(subject: Document, _: str) -> Document:
            original = original_of(subject, earlier_uid)
            return suspended(original, self._team.uid) if original else subject

        return await self._write(self._edits([namespace], rewrite))

    async def drop_rights(self, namespaces: Iterable[str]) -> bool:
        """Remove the rights that the hub took in a pass that was cut short."""
        rights = self._site.rights
        unused = [binding for name in namespaces for binding in rights.unused(name)]
        return await self._steps.attempt(*map(rights.remove, unused))

    async def leave_behind(self, names: Collection[str]) -> bool:
        """Label a deleted tenant's namespaces, which takes them out of every tenant's peers.

        Their pods go on reaching each other: while the labels change, their policies select both.
        """
        team, found = self._team, filter(None, map(self._namespaces.get, names))
        after = left_behind_selector(team.tenant, team.uid)
        if unlabelled := [it for it in found if labels_of(it).get(LEFT_BEHIND) != team.uid]:
            patch = {"metadata": {"labels": {LEFT_BEHIND: team.uid}}}
            if not await self.set_own_peers(names, tenant_selector(team.tenant), after):
                return False
            labelling = (self._site.applier.patch(NAMESPACE, it, patch) for it in unlabelled)
            if not await self._steps.attempt(*labelling):
                return False
        return await self.set_own_peers(names, after)

    async def set_own_peers(self, names: Iterable[str], *selectors: Document) -> bool:
        """In namespaces whose NetworkPolicy is no longer rendered from a plan."""
        informer, applier = self._site.informers[NETWORK_POLICY.kind], self._site.applier
        if informer.problem:
            self._steps.failures.append(informer.problem)
            return False
        patches = [
            applier.patch(NETWORK_POLICY, policy, {"spec": spec})
            for policy in filter(None, (informer.get(FENCE_NAME, name) for name in names))
            if (spec := with_own_peers(policy["spec"], self._team.tenant, selectors))
            != policy["spec"]
        ]
        return await self._steps.attempt(*patches)

    def _edits(self, names: Iterable[str], rewrite: Rewrite) -> Edits:
        edits: dict[str, list[tuple[Document, list[Document]]]] = {}
        for name in names:
            namespace = self._namespaces.get(name)
            for binding in self._site.all_bindings.list(name) if namespace else ():
                if name_of(binding) in OUR_BINDINGS or is_temporary(binding):
                    continue
                # The hub can take no rights in a terminating namespace: it admits no binding.
                if namespace and is_terminating(namespace) and _is_to_a_role(binding):
                    continue
                before = binding.get("subjects") or []
                if (after := [rewrite(subject, name) for subject in before]) != before:
                    edits.setdefault(name, []).append((binding, _storable(binding, after)))
        return edits

    async def _write(self, edits: Edits) -> bool:
        if problem := self._site.all_bindings.problem:
            self._steps.failures.append(problem)
            return False
        return all(await asyncio.gather(*(self._write_in(*each) for each in edits.items())))

    async def _write_in(
        self, namespace: str, edits: Sequence[tuple[Document, list[Document]]]
    ) -> bool:
        applier, results = self._site.applier, []

        async def write(*, of_roles: bool) -> None:
            patches = (
                applier.patch(ROLE_BINDING, binding, {"subjects": subjects})
                for binding, subjects in edits
                if _is_to_a_role(binding) == of_roles
            )
            results.append(await self._steps.attempt(*patches))

        await write(of_roles=False)
        if any(_is_to_a_role(binding) for binding, _ in edits):
            as_admin = self._site.rights.run_as_admin(namespace, lambda: write(of_roles=True))
            results.append(await self._steps.attempt(as_admin))
        return all(results)


def _is_to_a_role(binding: Document) -> bool:
    return bool(binding["roleRef"]["kind"] == ROLE.kind)


def _storable(binding: Document, subjects: list[Document]) -> list[Document]:
    """Suspended subjects are longer. A binding with no room for them must still stop granting."""
    if len(orjson.dumps(binding | {"subjects": subjects})) <= _MAX_BINDING_BYTES:
        return subjects
    return [subject for subject in subjects if not subject["name"].startswith(SUSPENDED)]
