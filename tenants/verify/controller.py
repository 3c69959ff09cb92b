"""Answering the Verifications that name this cluster."""

from federation.kinds.cluster import Cluster, ClusterStatus, NetworkProbe
from federation.model.clock import now
from sync.runtime.member import Member, MemberController
from tenants.kinds.plan import TenantPlan
from tenants.kinds.verification import CheckResult, Verification, VerificationStatus
from tenants.plan.render import render
from tenants.verify.run import INCONCLUSIVE, NETWORK_CHECK, verify

_PASS_TIMEOUT = 600


class Verifier(MemberController):
    def __init__(self, member: Member) -> None:
        self._member = member
        self._name = member.cluster.name
        self._requests = member.hub.view(Verification)
        self.controller = member.controller(
            "verify", self._reconcile, workers=2, timeout=_PASS_TIMEOUT
        ).watches(Verification)

    async def _reconcile(self, key: str) -> None:
        tenant, name = key.split("/")
        hub, cluster = self._member.hub, self._member.cluster
        request, plan = self._requests.get(name, tenant), hub.view(TenantPlan).get(tenant)
        if request is None or request.status.done:
            return
        boundaries = (
            render(tenant, plan.spec, cluster) if plan and plan.spec.is_home(cluster) else {}
        )
        planned = {name: boundary.namespace for name, boundary in boundaries.items()}
        checks = await verify(self._member.client, tenant, request.spec.network_image, planned)
        await self._note_enforcement(checks[-1])
        await hub.report(Verification, name, VerificationStatus(done=True, checks=checks), tenant)

    async def _note_enforcement(self, last: CheckResult) -> None:
        if (
            last.check == NETWORK_CHECK
            and last.result != "skip"
            and INCONCLUSIVE not in last.detail
        ):
            probe = NetworkProbe(
                state="Enforced" if last.result == "pass" else "NotEnforced", probed_at=now()
            )
            await self._member.hub.report(Cluster, self._name, ClusterStatus(network_policy=probe))
