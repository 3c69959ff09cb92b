"""What a member worker knows about policies: what the hub assigns, and what the member holds.

The hub assigns a policy to a cluster in a PolicyPlan. The member holds it as labelled
ValidatingAdmissionPolicies with their bindings or, for Rego, as a webhook configuration.

The worker's policy controller, its auditor and its comparison after a restore each read through
this class. The first two also send their PolicyReports with it.
"""

from collections.abc import Sequence
from functools import partial

from admission.kinds.findings import PolicyReport, PolicyReportStatus
from admission.kinds.plan import AssignedPolicy, PolicyPlan
from admission.plan import objects
from admission.plan.objects import POLICY_TYPES, WEBHOOK_NAME, Announcement
from federation.errors import TenantryError
from federation.model.base import Document
from federation.model.clock import now
from federation.model.names import HUB_NAMESPACE
from federation.model.resource import UNKNOWN_FIELD, unknown_spec
from sync.kube.informer import WatchSpec
from sync.kube.objects import LEASE
from sync.kube.tokens import ExpiringToken
from sync.runtime.member import Member
from sync.runtime.reporter import Reporter


class PolicyState:
    def __init__(self, member: Member) -> None:
        self._member = member
        labelled = partial(WatchSpec, selectors={"labelSelector": objects.POLICY_LABEL})
        self.informers = {type_.kind: member.watch(labelled(type_)) for type_ in POLICY_TYPES}
        self.leases = member.watch(WatchSpec(LEASE, HUB_NAMESPACE, names=[WEBHOOK_NAME]))
        self._reporter = Reporter(member.hub, PolicyReport, PolicyReportStatus())
        self._hub_users: list[str] | None = None

    def assigned(self) -> dict[str, AssignedPolicy]:
        """The policies that this cluster is to enforce, by the name of their PolicyPlan."""
        cluster, plans = self._member.cluster.name, self._plans()
        return {plan.name: policy for plan in plans if (policy := plan.assigned_to(cluster))}

    def unknown_plans(self) -> dict[str, TenantryError]:
        """The plans with fields from a later release. Their objects must be left as they are."""
        return {
            plan.name: TenantryError(problem, reason=UNKNOWN_FIELD)
            for plan in self._plans()
            if (problem := unknown_spec(plan))
        }

    def webhook(self) -> Announcement | None:
        """What the Rego webhook has written on its Lease, if the member runs one."""
        lease = self.leases.get(WEBHOOK_NAME, HUB_NAMESPACE)
        text = objects.annotation(lease, objects.ANNOUNCEMENT_ANNOTATION)
        return Announcement.model_validate_json(text, extra="ignore") if text else None

    async def render(
        self, name: str, policy: AssignedPolicy, webhook: Announcement | None
    ) -> list[Document]:
        if self._hub_users is None:
            self._hub_users = await self._find_hub_users()
        return [*objects.objects_for(name, policy, webhook, now(), self._hub_users)]

    def last_report(self, plan: str) -> PolicyReportStatus:
        return self._reporter.last(PolicyReport.name_for(plan, self._member.cluster.name))

    async def report(self, plan: str, status: PolicyReportStatus) -> None:
        """Nothing is sent if the hub has dropped the plan meanwhile."""
        name = PolicyReport.name_for(plan, self._member.cluster.name)
        if self._member.hub.view(PolicyPlan).get(plan):
            await self._reporter.send(name, status)
        self._reporter.forget(name)  # These reports are never delayed, so no timer is needed.

    def _plans(self) -> Sequence[PolicyPlan]:
        """A cluster that is leaving the fleet keeps no policy."""
        return [] if self._member.cluster.terminating else self._member.hub.view(PolicyPlan).list()

    async def _find_hub_users(self) -> list[str]:
        """The user as whom the worker writes, unless it is a service account in `HUB_NAMESPACE`.

        Every policy exempts those accounts. A Cluster may have been given another user's token, and
        that user must be exempted too.
        """
        client = self._member.client
        header = dict(client.connection.headers).get("Authorization", "")
        token = ExpiringToken.read(header.removeprefix("Bearer "))
        if token and token.namespace == HUB_NAMESPACE:
            return []
        review = await client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        return [review["status"]["userInfo"]["username"]]
