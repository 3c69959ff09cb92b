"""Finding what would be refused in an observed tenant, by asking the member itself."""

from collections.abc import Iterator

from federation.errors import shortened
from federation.model.base import Document, digest
from federation.model.paths import assigned
from federation.runtime.controller import Controller
from sync.kube import objects
from sync.kube.objects import ObjectType, name_of
from sync.runtime.member import Member, MemberController
from tenants.guards.guard import PROBE_ANNOTATION
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import UsageReport, UsageReportStatus
from tenants.labels import FENCE_NAME, OUR_BINDINGS
from tenants.member.token_secrets import list_token_secrets, token_secret_warnings

SCANNED_TYPES = (
    objects.POD,
    objects.CLAIM,
    objects.SERVICE,
    objects.NETWORK_POLICY,
    objects.ROLE_BINDING,
)

_INTERVAL = 30
_SETTLE = 1
"""The member's admission reads namespaces from a cache, which must first show our labels."""
_MAX_FINDINGS = 50
_ASSIGNED_LATER = {
    objects.POD: ("nodeName", "ephemeralContainers"),
    objects.CLAIM: ("volumeName",),
    objects.SERVICE: ("clusterIP", "clusterIPs", "healthCheckNodePort"),
}


class ObserveScan(MemberController):
    def __init__(self, member: Member) -> None:
        self._member = member
        self._name = member.cluster.name
        self._plans = member.hub.view(TenantPlan)
        self._reports = member.hub.view(UsageReport)
        self._controller = Controller("observe", self._reconcile, workers=2, cluster=self._name)

    async def run(self) -> None:
        with self._reports.subscribed(self._report_changed):
            for plan in self._plans.list():
                self._controller.queue.add(plan.name, bulk=True)
            await self._controller.run()

    def _report_changed(self, old: UsageReport | None, new: UsageReport | None) -> None:
        if new is None or new.name != self._name:
            return
        answered = old is None or (old.status.sequence, old.status.state) != (
            new.status.sequence,
            new.status.state,
        )
        if answered and (new.status.scanned or self._is_observed(new.tenant)):
            self._controller.queue.add_after(new.tenant, _SETTLE)

    def _is_observed(self, tenant: str) -> bool:
        plan, cluster = self._plans.get(tenant), self._member.cluster
        return bool(plan and plan.spec.is_home(cluster) and plan.spec.version_on(cluster).observes)

    async def _reconcile(self, tenant: str) -> float | None:
        report = self._reports.get(self._name, tenant)
        if report is None:
            return None
        if not self._is_observed(tenant):
            if report.status.scanned:
                await self._send(tenant, "", [])
            return None

        namespaces = [each.name for each in report.status.namespaces if each.phase == "Active"]
        candidates = [
            each for namespace in namespaces for each in await self._candidates(namespace)
        ]
        tokens = [each for namespace in namespaces for each in await self._tokens(namespace)]
        # Dry runs look like writes to a member, so they are made only when something has changed.
        guards = self._member.cluster.status.guards
        scanned = digest([report.status.sequence, guards, candidates, tokens])
        if scanned != report.status.scanned:
            findings = [*tokens, *await self._refusals(candidates)]
            if len(findings) > _MAX_FINDINGS:
                findings = [*findings[:_MAX_FINDINGS], "and more"]
            await self._send(tenant, scanned, findings)
        return _INTERVAL

    async def _tokens(self, namespace: str) -> list[str]:
        """Judge token Secrets here, since the hub may not create Secrets, even in a dry run."""
        client = self._member.client
        secrets = await list_token_secrets(client, namespace)
        live = await client.find(objects.NAMESPACE.path(namespace)) if secrets else None
        return token_secret_warnings(secrets, live) if live else []

    async def _candidates(self, namespace: str) -> list[tuple[str, str, Document]]:
        """For each object, what to call it, and where and what to submit as if it were new."""
        found: dict[str, tuple[str, str, Document]] = {}
        for type_ in SCANNED_TYPES:
            path = type_.path(namespace=namespace)
            for live in (await self._member.client.list(path))[0]:
                if name_of(live) not in (FENCE_NAME, *OUR_BINDINGS):
                    title = _title(type_, live)
                    found.setdefault(title, (title, path, _as_new(type_, live)))
        return list(found.values())

    async def _refusals(self, candidates: list[tuple[str, str, Document]]) -> list[str]:
        findings: list[str] = []
        for title, path, document in candidates:
            trial = await self._member.client.trial("POST", path, document)
            findings += [shortened(f"{title}: {cause}", 400) for cause in _causes(trial.warnings)]
            if len(findings) > _MAX_FINDINGS:
                break
        return findings

    async def _send(self, tenant: str, scanned: str, findings: list[str]) -> None:
        observation = UsageReportStatus(scanned=scanned, would_refuse=findings)
        await self._member.hub.report(UsageReport, self._name, observation, tenant)


def _title(type_: ObjectType, live: Document) -> str:
    """The pods of one controller count as one."""
    metadata = live["metadata"]
    owner = next(
        (each for each in metadata.get("ownerReferences", ()) if each.get("controller")), None
    )
    if type_ is objects.POD and owner:
        return f"pods of {owner['kind']} {metadata['namespace']}/{owner['name']}"
    return f"{type_.kind} {metadata['namespace']}/{name_of(live)}"


def _as_new(type_: ObjectType, live: Document) -> Document:
    annotations = live["metadata"].get("annotations", {}) | {PROBE_ANNOTATION: ""}
    document = type_.new({"generateName": "tenantry-probe-", "annotations": annotations})
    if type_ is objects.ROLE_BINDING:
        # Only its subjects are judged, and the hub may not be allowed to bind its own role.
        return document | {
            "subjects": live.get("subjects"),
            "roleRef": {"kind": "ClusterRole", "name": "view"},
        }
    spec = {
        key: value
        for key, value in live["spec"].items()
        if key not in _ASSIGNED_LATER.get(type_, ())
    }
    if type_ is objects.SERVICE:
        spec["ports"] = [assigned(port, ("nodePort",), None) for port in spec.get("ports", ())]
    return document | {"spec": spec}


def _causes(warnings: list[str]) -> Iterator[str]:
    for warning in warnings:
        if warning.startswith("would violate PodSecurity"):
            yield warning
        elif "ValidatingAdmissionPolicy 'tenantry-" in warning:
            yield warning.partition("': ")[2]
