"""Recording a tenant as the owner of a namespace that a hub has already set up in a member.

The member's worker does this while it reconciles the tenant. The owner is recorded as the tenant's
UID, in an annotation of the namespace. A team is a tenant's members together with the service
accounts of its namespaces. If the namespace was another team's, that team's access ends first, and
the namespace's service accounts are marked for replacement, so that no old token works for the new
tenant's data.

A deleted tenant's namespaces carry the label `LEFT_BEHIND`, and their NetworkPolicies select each
other by it. Recording a new owner removes that label.
"""

from federation.model.base import Document
from sync.kube.applier import Change
from sync.kube.objects import NAMESPACE, labels_of, name_of
from tenants.kinds.plan import TenantPlan
from tenants.kinds.spec import TenantMember
from tenants.labels import LEFT_BEHIND, TENANT
from tenants.member.context import SyncContext
from tenants.member.offboarding.access import TeamAccess
from tenants.member.offboarding.accounts import SAVED_ACCOUNTS, copy_accounts, has_old_accounts
from tenants.member.offboarding.leftovers import former_team
from tenants.member.steps import Steps
from tenants.plan.network import left_behind_selector, tenant_selector
from tenants.plan.ownership import owner_annotation, owner_uid
from tenants.plan.subjects import Identity, Team


class Transfer:
    """Each method returns whether the namespace is now recorded as the tenant's."""

    def __init__(self, context: SyncContext, steps: Steps, plan: TenantPlan) -> None:
        self._context = context
        self._steps = steps
        self._plan = plan
        self._access = TeamAccess(context, steps, Team(plan.name, plan.spec.tenant_uid, (), ()))

    async def keep(self, namespace: Document) -> bool:
        """Record a namespace that is already this team's, perhaps under an earlier tenant UID."""
        spec, name, earlier = self._plan.spec, name_of(namespace), owner_uid(namespace)
        if earlier == spec.tenant_uid:
            if spec.is_deleted or LEFT_BEHIND not in labels_of(namespace):
                return True
        elif earlier and not await self._access.inherit(name, earlier):
            return False
        return await self._record(namespace, is_new_team=False)

    async def adopt(self, namespace: Document) -> bool:
        """Take over a namespace that was another tenant's.

        Its service accounts are replaced later, since the old quota may have no room for that.
        """
        former = TeamAccess(self._context, self._steps, former_team(self._context, namespace))
        if not await former.withdraw({name_of(namespace)}):
            return False
        if self._undoes_a_deletion(namespace):
            return await self.keep(namespace)
        return await self._record(namespace, is_new_team=True)

    def _undoes_a_deletion(self, namespace: Document) -> bool:
        """Whether this tenant has exactly the members of the deleted one, so tokens may stay."""
        spec = self._plan.spec
        if spec.deleted is None or owner_uid(namespace) != spec.deleted.uids[-1]:
            return False
        before, after = self._roles(spec.deleted.members), self._roles(spec.tenant.members)
        # Two tenants that have only viewers, or nobody, need not be the same team.
        return before == after and any(role != "viewer" for _, role in before)

    def _roles(self, members: list[TenantMember]) -> set[tuple[Identity, str]]:
        identities = self._context.identities
        return {(identity, member.role) for member in members for identity in identities([member])}

    async def _record(self, namespace: Document, *, is_new_team: bool) -> bool:
        plan, name, labels = self._plan, name_of(namespace), labels_of(namespace)
        if LEFT_BEHIND in labels and labels.get(TENANT) == plan.name:
            # Make the NetworkPolicy select the tenant's namespaces both with and without the
            # left-behind label, so that their pods still reach each other once it is removed.
            both = tenant_selector(plan.name), left_behind_selector(plan.name, labels[LEFT_BEHIND])
            if not await self._access.set_own_peers([name], *both):
                return False
        return await self._steps.attempt(self._write_owner(namespace, is_new_team=is_new_team))

    async def _write_owner(self, namespace: Document, *, is_new_team: bool) -> Change:
        plan, name = self._plan, name_of(namespace)
        annotations = owner_annotation(plan.spec.tenant_uid, name)
        # Keep copies saved by an unfinished transfer: it may have deleted some accounts already.
        if is_new_team and not has_old_accounts(namespace):
            annotations[SAVED_ACCOUNTS] = await copy_accounts(self._context.client, name)
        metadata = {"labels": {TENANT: plan.name, LEFT_BEHIND: None}, "annotations": annotations}
        return await self._context.applier.patch(NAMESPACE, namespace, {"metadata": metadata})
