"""The member controller that finds what `enforcement: Enforce` would refuse in an observed tenant.

Under `enforcement: Observe`, Pod Security and Tenantry's admission policies only warn. This
controller submits a copy of each of the tenant's objects as a dry run, and puts the warnings into
the `wouldRefuse` field of the tenant's UsageReport.
"""

from collections.abc import Iterator

from federation.errors import shortened
from federation.model.base import Document, digest
from federation.model.paths import assigned
from federation.runtime.events import changed
from sync.kube import objects
from sync.kube.errors import POD_SECURITY_VIOLATION, denial_in
from sync.kube.objects import ObjectType, full_title, name_of
from sync.runtime.member import Member, MemberController
from sync.runtime.reporter import Reporter
from tenants.guards.guard import PROBE_ANNOTATION
from tenants.guards.objects import policy_name
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import UsageReport, UsageReportStatus
from tenants.labels import OUR_BINDINGS, RESTRICTION_NAME
from tenants.member.pods import controller_of
from tenants.member.token_secrets import list_token_secrets, token_secret_warnings

_SCAN_INTERVAL_SECONDS = 30
_SETTLE_SECONDS = 1
"""The member's admission reads namespaces from a cache, which must first show our labels."""
_MAX_FINDINGS = 50
"""The most entries in `wouldRefuse`."""
_SCANNED_TYPES = {
    objects.POD: ("nodeName", "ephemeralContainers"),
    objects.CLAIM: ("volumeName",),
    objects.SERVICE: ("clusterIP", "clusterIPs", "healthCheckNodePort"),
    objects.NETWORK_POLICY: (),
    objects.ROLE_BINDING: (),
}
"""Each with the fields of its spec that the cluster sets, and that a copy therefore omits."""


class ObserveScan(MemberController):
    def __init__(self, member: Member) -> None:
        self._member = member
        self._name = member.cluster.name
        self._plans = member.hub.view(TenantPlan)
        self._reporter = Reporter(member.hub, UsageReport, UsageReportStatus())
        self.controller = member.controller(
            "observe", self._reconcile, workers=2, all_keys=self._tenants
        ).watches(
            UsageReport, lambda report: [report.tenant], when=self._is_due, delay=_SETTLE_SECONDS
        )

    def _tenants(self) -> list[str]:
        return [plan.name for plan in self._plans.list()]

    def _is_due(self, old: UsageReport | None, new: UsageReport | None) -> bool:
        """Scan whenever this cluster reports on a new version of the plan, or in a new state."""
        has_news = changed(lambda report: (report.status.sequence, report.status.state))(old, new)
        return bool(new and has_news and (new.status.scanned or self._is_observed(new.tenant)))

    def _is_observed(self, tenant: str) -> bool:
        plan, cluster = self._plans.get(tenant), self._member.cluster
        if plan is None or not plan.spec.is_active_on(cluster):
            return False
        return plan.spec.version_on(cluster).observes

    async def _reconcile(self, tenant: str) -> float | None:
        last = self._reporter.last(self._name, tenant)
        if not self._is_observed(tenant):
            if last.scanned:
                await self._send(tenant, "", [])
            return None
        if not last.sequence:
            return None  # The tenant's first report will queue it again.
        active = [usage.name for usage in last.namespaces if usage.phase == "Active"]
        candidates = [found for name in active for found in await self._candidates(name)]
        tokens = [warning for name in active for warning in await self._token_warnings(name)]
        # Dry runs look like writes to a member, so they are made only when something has changed.
        scanned = digest([last.sequence, self._member.cluster.status.guards, candidates, tokens])
        if scanned != last.scanned:
            await self._send(tenant, scanned, [*tokens, *await self._refusals(candidates)])
        return _SCAN_INTERVAL_SECONDS

    async def _token_warnings(self, namespace: str) -> list[str]:
        """Judge token Secrets here, since the hub may not create Secrets, even in a dry run."""
        client = self._member.client
        secrets = await list_token_secrets(client, namespace)
        live = await client.find(objects.NAMESPACE.path(namespace)) if secrets else None
        return token_secret_warnings(secrets, live) if live else []

    async def _candidates(self, namespace: str) -> list[tuple[str, str, Document]]:
        """For each object: its title in a finding, and the path and body of its dry run."""
        found: dict[str, tuple[str, str, Document]] = {}
        for type_ in _SCANNED_TYPES:
            path = type_.path(namespace=namespace)
            for live in (await self._member.client.list(path))[0]:
                if name_of(live) not in (RESTRICTION_NAME, *OUR_BINDINGS):
                    title = _title(type_, live)
                    found.setdefault(title, (title, path, _dry_run_copy(type_, live)))
        return list(found.values())

    async def _refusals(self, candidates: list[tuple[str, str, Document]]) -> list[str]:
        findings: list[str] = []
        for title, path, document in candidates:
            warnings = (await self._member.client.trial("POST", path, document)).warnings
            findings += [shortened(f"{title}: {cause}", 400) for cause in _our_warnings(warnings)]
            if len(findings) > _MAX_FINDINGS:
                break
        return findings

    async def _send(self, tenant: str, scanned: str, findings: list[str]) -> None:
        if len(findings) > _MAX_FINDINGS:
            findings = [*findings[:_MAX_FINDINGS], "and more"]
        status = UsageReportStatus(scanned=scanned, would_refuse=findings)
        await self._reporter.send(self._name, status, tenant)


def _title(type_: ObjectType, live: Document) -> str:
    """The pods of one controller count as one."""
    if type_ is objects.POD and (owner := controller_of(live)):
        return f"pods of {owner.kind} {live['metadata']['namespace']}/{owner.name}"
    return full_title(type_.kind, live)


def _dry_run_copy(type_: ObjectType, live: Document) -> Document:
    annotations = live["metadata"].get("annotations", {}) | {PROBE_ANNOTATION: ""}
    document = type_.new({"generateName": "tenantry-probe-", "annotations": annotations})
    if type_ is objects.ROLE_BINDING:
        # Only its subjects are judged, and the hub may not be allowed to bind its own role.
        role = {"kind": "ClusterRole", "name": "view"}
        return document | {"subjects": live.get("subjects"), "roleRef": role}
    spec = {key: value for key, value in live["spec"].items() if key not in _SCANNED_TYPES[type_]}
    if type_ is objects.SERVICE:
        spec["ports"] = [assigned(port, ("nodePort",), None) for port in spec.get("ports", ())]
    return document | {"spec": spec}


def _our_warnings(warnings: list[str]) -> Iterator[str]:
    """The warnings of Pod Security and of Tenantry's own policies. A warning has only text."""
    for warning in warnings:
        reason, subject = denial_in(warning) or ("", "")
        if reason == POD_SECURITY_VIOLATION:
            yield warning
        elif subject.startswith(policy_name("")):
            yield warning.partition("': ")[2]
