"""Ending a team's access to namespaces in a member, and giving it back. Every step can be repeated.

A team is a tenant's members together with the service accounts of its namespaces. Deleting the
RoleBindings that Tenantry wrote is not enough to shut it out, since the tenant's owners can write
bindings of their own. In those, each of the team's subjects is suspended: it is rewritten to a user
name that nobody has, and that records the original, so that the change can be undone.

The member's worker does this when a namespace is taken from a tenant, or the tenant is deleted.
"""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping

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
from tenants.labels import LEFT_BEHIND, OUR_BINDINGS, RESTRICTION_NAME
from tenants.member.context import SyncContext
from tenants.member.offboarding.rights import is_temporary
from tenants.member.steps import Steps
from tenants.plan.network import left_behind_selector, tenant_selector, with_own_peers
from tenants.plan.subjects import (
    SUSPENDED,
    Team,
    identity_of,
    namespace_of,
    original_of,
    subjects_of,
    suspended,
)

Rewrite = Callable[[Document, str], Document]
"""Given a subject and the namespace of its binding, returns what the subject is to become."""
Edits = list[tuple[Document, list[Document]]]
"""The bindings to change in one namespace, each with its new subjects."""

_MAX_BINDING_BYTES = 2**20
"""By default a member's etcd stores objects of up to 1.5 MiB."""


class TeamAccess:
    """Each method returns whether its work is complete. If not, `steps` says why."""

    def __init__(self, context: SyncContext, steps: Steps, team: Team) -> None:
        self._context = context
        self._steps = steps
        self._team = team

    async def withdraw(self, leaving: Collection[str]) -> bool:
        """Shut the team out of these namespaces, and their accounts out of its other ones.

        It is complete only when the watch shows no access. A service account may have made a new
        binding just before its own was suspended, and the watch delivers that one first.
        """
        context, team, exempt = self._context, self._team, self._context.exempt_identities

        def rewrite(subject: Document, namespace: str) -> Document:
            identity = identity_of(subject, namespace)
            if namespace in leaving:
                ends = team.includes(identity)
            else:
                ends = namespace_of(identity) in leaving and identity not in team.members
            return suspended(subject, team.uid) if ends and identity not in exempt else subject

        edits = self._edits(team.namespaces, rewrite)
        watched = (binding for name in leaving for binding in context.all_bindings.list(name))
        granting = any(subjects_of(live) for live in watched if name_of(live) in OUR_BINDINGS)
        ours = [binding for name in leaving for binding in context.bindings.list(name)]
        deletions = (context.applier.delete(ROLE_BINDING, binding) for binding in ours)
        deleted = await self._steps.attempt(*deletions)
        if not (await self._write(edits) and deleted and await self.drop_rights(leaving)):
            return False
        if edits or granting:
            message = f"access to {some(sorted(leaving))} is being withdrawn"
            self._steps.wait("WithdrawingAccess", message)
        return not (edits or granting)

    async def resume(self, namespace: str) -> bool:
        """Restore the team's suspended subjects, except accounts of namespaces it no longer has."""
        team = self._team

        def rewrite(subject: Document, _: str) -> Document:
            original = original_of(subject, team.uid)
            if original is None:
                return subject
            identity = identity_of(original, namespace)
            return original if team.includes(identity) or not namespace_of(identity) else subject

        edits = self._edits([namespace], rewrite)
        return await self._write(edits) and await self.drop_rights([namespace])

    async def inherit(self, namespace: str, earlier_uid: str) -> bool:
        """Make the subjects that were suspended under the team's earlier UID its own."""

        def rewrite(subject: Document, _: str) -> Document:
            original = original_of(subject, earlier_uid)
            return suspended(original, self._team.uid) if original else subject

        return await self._write(self._edits([namespace], rewrite))

    async def drop_rights(self, namespaces: Iterable[str]) -> bool:
        """Remove the temporary cluster-admin bindings that an interrupted reconcile left."""
        rights = self._context.rights
        unused = [binding for name in namespaces for binding in rights.unused(name)]
        return await self._steps.attempt(*map(rights.remove, unused))

    async def leave_behind(self, names: Collection[str]) -> bool:
        """Label a deleted tenant's namespaces, so that no tenant's NetworkPolicy selects them.

        Their pods go on reaching each other: while the labels change, their policies select both.
        """
        team, found = self._team, self._context.existing(names)
        after = left_behind_selector(team.tenant, team.uid)
        if unlabelled := [live for live in found if labels_of(live).get(LEFT_BEHIND) != team.uid]:
            patch = {"metadata": {"labels": {LEFT_BEHIND: team.uid}}}
            if not await self.set_own_peers(names, tenant_selector(team.tenant), after):
                return False
            labelling = (self._context.applier.patch(NAMESPACE, live, patch) for live in unlabelled)
            if not await self._steps.attempt(*labelling):
                return False
        return await self.set_own_peers(names, after)

    async def set_own_peers(self, names: Iterable[str], *selectors: Document) -> bool:
        """Make these namespaces' NetworkPolicies select their own tenant by `selectors`.

        The namespaces are no longer active, so the policies are patched, not rendered anew.
        """
        informer, applier = self._context.informers[NETWORK_POLICY.kind], self._context.applier
        if not self._steps.check(informer.error):
            return False
        patches = []
        for policy in filter(None, (informer.get(RESTRICTION_NAME, name) for name in names)):
            spec = with_own_peers(policy["spec"], self._team.tenant, selectors)
            if spec != policy["spec"]:
                patches.append(applier.patch(NETWORK_POLICY, policy, {"spec": spec}))
        return await self._steps.attempt(*patches)

    def _edits(self, names: Iterable[str], rewrite: Rewrite) -> dict[str, Edits]:
        edits: dict[str, Edits] = {}
        for namespace in self._context.existing(names):
            name = name_of(namespace)
            for binding in self._context.all_bindings.list(name):
                if name_of(binding) in OUR_BINDINGS or is_temporary(binding):
                    continue
                # Editing a binding to a Role needs a temporary binding for the hub, which a
                # terminating namespace would refuse.
                if is_terminating(namespace) and _is_to_a_role(binding):
                    continue
                before = subjects_of(binding)
                if (after := [rewrite(subject, name) for subject in before]) != before:
                    edits.setdefault(name, []).append((binding, _subjects_that_fit(binding, after)))
        return edits

    async def _write(self, edits: Mapping[str, Edits]) -> bool:
        if not self._steps.check(self._context.all_bindings.error):
            return False
        return all(await asyncio.gather(*map(self._write_in, edits, edits.values())))

    async def _write_in(self, namespace: str, edits: Edits) -> bool:
        applier, results = self._context.applier, []

        async def write(*, of_roles: bool) -> None:
            patches = (
                applier.patch(ROLE_BINDING, binding, {"subjects": subjects})
                for binding, subjects in edits
                if _is_to_a_role(binding) == of_roles
            )
            results.append(await self._steps.attempt(*patches))

        await write(of_roles=False)
        if any(_is_to_a_role(binding) for binding, _ in edits):
            as_admin = self._context.rights.run_as_admin(namespace, lambda: write(of_roles=True))
            results.append(await self._steps.attempt(as_admin))
        return all(results)


def _is_to_a_role(binding: Document) -> bool:
    return bool(binding["roleRef"]["kind"] == ROLE.kind)


def _subjects_that_fit(binding: Document, subjects: list[Document]) -> list[Document]:
    """Drop the suspended subjects if their longer names would make the binding too big to store."""
    if len(orjson.dumps(binding | {"subjects": subjects})) <= _MAX_BINDING_BYTES:
        return subjects
    return [subject for subject in subjects if not subject["name"].startswith(SUSPENDED)]
