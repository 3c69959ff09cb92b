"""The member-side controller that answers `tenantry verify`.

That command tests a tenant's isolation, by creating Verification objects on the hub. For each
Verification that names its cluster, this controller runs the checks once and reports the results in
the Verification's status. A conclusive network probe is also recorded in the Cluster's status.
"""

from federation.kinds.cluster import Cluster, ClusterStatus, NetworkProbe
from federation.model.base import Document
from federation.model.clock import now
from sync.runtime.member import Member, MemberController
from sync.runtime.reporter import Reporter
from tenants.kinds.plan import TenantPlan
from tenants.kinds.verification import CheckResult, Verification, VerificationStatus
from tenants.plan.render import render
from tenants.verify.probe import CheckInconclusive
from tenants.verify.run import NETWORK_CHECK, verify

_TIMEOUT_SECONDS = 600


class Verifier(MemberController):
    def __init__(self, member: Member) -> None:
        self._member = member
        self._results = Reporter(member.hub, Verification, VerificationStatus())
        self._cluster_status = Reporter(member.hub, Cluster, ClusterStatus())
        self.controller = member.controller(
            "verify", self._reconcile, workers=2, timeout=_TIMEOUT_SECONDS
        ).watches(Verification)

    async def _reconcile(self, key: str) -> None:
        tenant, name = key.split("/")
        request = self._member.hub.view(Verification).get(name, tenant)
        if request is None or request.status.done:
            self._results.forget(name, tenant)
            return
        namespaces = self._desired_namespaces(tenant)
        checks = await verify(self._member.client, tenant, request.spec.network_image, namespaces)
        for check in filter(_is_conclusive_network_check, checks):
            probe = NetworkProbe(
                state="Enforced" if check.result == "pass" else "NotEnforced", probed_at=now()
            )
            status = ClusterStatus(network_policy=probe)
            await self._cluster_status.send(self._member.cluster.name, status)
        await self._results.send(name, VerificationStatus(done=True, checks=checks), tenant)

    def _desired_namespaces(self, tenant: str) -> dict[str, Document]:
        """The tenant's Namespace objects as the hub wants them on this cluster, by name."""
        plan, cluster = self._member.hub.view(TenantPlan).get(tenant), self._member.cluster
        if plan is None or not plan.spec.is_active_on(cluster):
            return {}
        boundaries = render(tenant, plan.spec, cluster)
        return {name: boundary.namespace for name, boundary in boundaries.items()}


def _is_conclusive_network_check(check: CheckResult) -> bool:
    is_conclusive = check.result != "skip" and check.reason != CheckInconclusive.reason
    return check.check == NETWORK_CHECK and is_conclusive
