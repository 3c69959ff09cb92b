"""Answering the Verifications that name this cluster."""

from collections.abc import Mapping
from typing import Any

from federation.kinds.cluster import Cluster, ClusterStatus, NetworkProbe
from federation.model.clock import now
from federation.runtime.controller import Controller
from sync.runtime.member import Member
from tenants.kinds.plan import TenantPlan
from tenants.kinds.verification import CheckResult, Verification, VerificationStatus
from tenants.plan.render import render
from tenants.verify.run import INCONCLUSIVE, NETWORK_CHECK, verify

_PASS_TIMEOUT = 600


class Verifier:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._name = member.cluster.name
        self._requests = member.hub.view(Verification)
        self._controller = Controller(
            "verify", self._reconcile, workers=2, cluster=self._name, timeout=_PASS_TIMEOUT
        )

    async def run(self) -> None:
        with self._requests.subscribed(self._changed):
            for request in self._requests.list():
                self._changed(None, request)
            await self._controller.run()

    def cluster_status(self) -> Mapping[str, Any]:
        return {}

    def cleanup_complete(self) -> bool:
        return True

    def _changed(self, _: Verification | None, new: Verification | None) -> None:
        if new and new.spec.cluster == self._name:
            self._controller.queue.add(f"{new.tenant}/{new.name}")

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
