"""Recording a tenant as a namespace's owner, and what must happen first if it had another."""

from federation.model.base import Document
from sync.objects import NAMESPACE, labels_of, name_of
from tenants.kinds.plan import TenantPlan
from tenants.labels import LEFT_BEHIND, TENANT
from tenants.network import left_behind_selector, tenant_selector
from tenants.offboarding.access import TeamAccess
from tenants.offboarding.accounts import SAVED_ACCOUNTS, replace_saved_accounts, save_accounts
from tenants.offboarding.leftovers import former_team
from tenants.offboarding.subjects import Team
from tenants.ownership import annotations_of, owner_mark, owner_uid
from tenants.site import Site
from tenants.steps import Steps


class Transfer:
    """Each method returns whether the namespace is now recorded as the tenant's."""

    def __init__(self, site: Site, steps: Steps, plan: TenantPlan) -> None:
        self._site = site
        self._steps = steps
        self._plan = plan
        self._access = TeamAccess(site, steps, Team(plan.name, plan.spec.tenant_uid, (), ()))

    async def keep(self, namespace: Document) -> bool:
        """For one that is the same team's, perhaps under an earlier UID."""
        spec, name, earlier = self._plan.spec, name_of(namespace), owner_uid(namespace)
        if earlier == spec.tenant_uid:
            is_mislabelled = LEFT_BEHIND in labels_of(namespace) and not spec.is_deleted
            if not (is_mislabelled or SAVED_ACCOUNTS in annotations_of(namespace)):
                return True
        elif earlier and not await self._access.inherit(name, earlier):
            return False
        return await self._finish(namespace)

    async def adopt(self, namespace: Document) -> bool:
        """For one that a hub set up for another tenant, whose tokens must not work here again."""
        site, name = self._site, name_of(namespace)
        if not await TeamAccess(site, self._steps, former_team(site, namespace)).withdraw({name}):
            return False
        if self._undoes_a_deletion(namespace):
            return await self.keep(namespace)
        if not await self._steps.attempt(save_accounts(site, namespace)):
            return False
        saved = site.informers[NAMESPACE.kind].get(name)
        if saved is None or SAVED_ACCOUNTS not in annotations_of(saved):
            self._steps.waits.append(f"Namespace {name} is being handed over")
            return False
        return await self._finish(saved)

    def _undoes_a_deletion(self, namespace: Document) -> bool:
        """Whoever could hold one of the old tokens is a member again, and nobody else is."""
        spec, site = self._plan.spec, self._site
        if spec.deleted is None or owner_uid(namespace) != spec.deleted.uids[-1]:
            return False
        before, after = (
            {(identity, it.role) for it in members for identity in site.identities([it])}
            for members in (spec.deleted.members, spec.tenant.members)
        )
        # Two tenants that have only viewers, or nobody, need not be the same team.
        return before == after and any(role != "viewer" for _, role in before)

    async def _finish(self, namespace: Document) -> bool:
        plan, name, labels = self._plan, name_of(namespace), labels_of(namespace)
        if not await replace_saved_accounts(self._site, self._steps, namespace):
            return False
        if LEFT_BEHIND in labels and labels.get(TENANT) == plan.name:
            # Its pods must reach each other with the label and without it.
            both = tenant_selector(plan.name), left_behind_selector(plan.name, labels[LEFT_BEHIND])
            if not await self._access.set_own_peers([name], *both):
                return False
        metadata = {
            "labels": {TENANT: plan.name, LEFT_BEHIND: None},
            "annotations": {**owner_mark(plan.spec.tenant_uid, name), SAVED_ACCOUNTS: None},
        }
        patch = self._site.applier.patch(NAMESPACE, namespace, {"metadata": metadata})
        return await self._steps.attempt(patch)
