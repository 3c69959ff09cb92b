"""One audit of a member: it checks each existing object against the policies, as if it were new.

The cluster's worker starts the scan, which runs in a low-priority process of its own, with an OPA
of its own. So it takes no time from syncing or from admission, and its memory is freed when it
ends. The job goes to that process as JSON on stdin, and the results come back on stdout.
"""

import asyncio
import bisect
import os
import signal
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import asdict

import orjson

from admission.kinds.findings import MAX_LISTED, WITHHELD, Audit, PolicyViolation, ViolationCounts
from admission.kinds.plan import AssignedPolicy, Rego
from admission.member.discovery import as_object, discover, listable
from admission.plan.coverage import Coverage
from admission.plan.evaluator import Evaluator, Request, ServedKind
from admission.plan.variants import matches_any_glob, variants
from admission.rego.opa import Opa, RegoError
from federation.cel.engine import CelError
from federation.errors import TenantryError, shortened
from federation.model.base import Document, Model
from federation.model.clock import now
from federation.model.names import HUB_NAMESPACE
from federation.model.resource import api_path
from federation.runtime.process import completed
from sync.kube.client import Client, Connection
from sync.kube.errors import RemoteError
from sync.kube.objects import NAMESPACE, labels_of, name_of
from tenants.labels import BOUNDARY, tenant_of

_PAGE_SIZE = 200
_PAUSE_FACTOR = 4
"""The pause after a page, as a multiple of the time that the page took."""
_MAX_PAUSE = 0.5
_REGO_TIMEOUT = 20
"""The seconds that one Rego policy gets for one page."""
_MAX_LISTED_PER_TENANT = 5
_NICENESS = 19
_IN_EVERY_NAMESPACE = (("ConfigMap", "kube-root-ca.crt"), ("ServiceAccount", "default"))
"""The objects that Kubernetes itself creates in each namespace."""


class ScanResult(Model):
    audit: Audit
    tenants: dict[str, ViolationCounts] = {}
    has_failed: bool = False


async def scan_in_subprocess(
    cluster: str, connection: Connection, policies: Mapping[str, AssignedPolicy]
) -> dict[str, ScanResult]:
    job = {
        "cluster": cluster,
        "connection": asdict(connection),
        "policies": {name: policy.document() for name, policy in policies.items()},
    }
    done = await completed([sys.executable, "-m", __name__], orjson.dumps(job))
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines() or [f"status {done.returncode}"]
        raise TenantryError(f"the audit failed: {shortened(lines[-1], 300)}")
    results = orjson.loads(done.stdout)
    return {name: ScanResult.model_validate(result) for name, result in results.items()}


class _PolicyAudit:
    """One policy's part in a scan. Its memory does not grow with the number of violations."""

    def __init__(self, policy: AssignedPolicy) -> None:
        self.program = policy.program
        # A policy has one variant for each set of parameters that its tenants are given.
        by_params = variants(policy, "audit", now()).values()
        self.evaluators = [Evaluator(variant.policy, variant.namespaces) for variant in by_params]
        self.note = ""
        self.base = Audit()
        """What is known before any object is read, such as why the policy can match nothing."""
        self.totals = Counter[str]()
        self.first: list[PolicyViolation] = []
        self.first_by_tenant: dict[str, list[PolicyViolation]] = {}

    def count(self, violation: PolicyViolation) -> None:
        self.totals[violation.tenant] += 1
        own = self.first_by_tenant.setdefault(violation.tenant, [])
        rego = self.program.rego
        # A message that was made from data.inventory may name another tenant's objects.
        is_withheld = rego and rego.modules.uses_inventory
        redacted = violation.but(message=WITHHELD) if is_withheld else violation
        _keep_first(self.first, violation, MAX_LISTED)
        _keep_first(own, redacted, _MAX_LISTED_PER_TENANT)

    def result(self) -> ScanResult:
        by_tenant = {name: count for name, count in sorted(self.totals.items()) if name}
        tenants = {
            name: ViolationCounts(total=count, first=self.first_by_tenant[name])
            for name, count in by_tenant.items()
        }
        audit = self.base.but(total=self.totals.total(), first=self.first, by_tenant=by_tenant)
        return ScanResult(audit=audit.but(note=self.note), tenants=tenants)


class _Scan:
    def __init__(
        self, cluster: str, client: Client, opa: Opa, policies: Mapping[str, AssignedPolicy]
    ) -> None:
        self._cluster = cluster
        self._client = client
        self._opa = opa
        self._namespaces: dict[str, Document] = {}
        self.audits = {name: _PolicyAudit(policy) for name, policy in policies.items()}

    async def run(self) -> None:
        served = await discover(self._client)
        types = listable(served)
        namespaces, _ = await self._client.list(NAMESPACE.path())
        self._namespaces = {name_of(namespace): namespace for namespace in namespaces}
        work: dict[ServedKind, list[_PolicyAudit]] = {}
        for audit in self.audits.values():
            coverage = Coverage(audit.program, audit.evaluators, served)
            audit.note, idle = coverage.why_not_audited(), coverage.why_idle(namespaces)
            gaps = [] if idle else [*coverage.gaps()]
            audit.base = Audit(idle=idle, gaps=gaps, is_skipped=bool(audit.note))
            for type_ in () if audit.note else coverage.to_audit(types):
                work.setdefault(type_, []).append(audit)
        await self._fill_inventory(types)
        for type_, audits in work.items():
            try:
                async for items in self._throttled_pages(type_):
                    await self._audit_page(type_, items, audits)
            except RemoteError as error:
                for audit in audits:
                    audit.note = f"{type_.plural} were left out: {shortened(str(error), 200)}"

    async def _throttled_pages(self, type_: ServedKind) -> AsyncIterator[list[Document]]:
        """Pauses between pages, since a low priority here does not spare the API server."""
        started, path = time.monotonic(), api_path(type_.api_version, type_.plural)
        async for page in self._client.pages(path, size=_PAGE_SIZE):
            yield page["items"]
            if page["metadata"].get("continue"):
                await asyncio.sleep(min(_PAUSE_FACTOR * (time.monotonic() - started), _MAX_PAUSE))
            started = time.monotonic()

    async def _fill_inventory(self, types: Sequence[ServedKind]) -> None:
        programs = [audit.program for audit in self.audits.values() if not audit.note]
        kinds = [kind for program in programs if program.rego for kind in program.rego.inventory]
        unsynced = [name for program in programs for name in program.unwatched.get("sync", ())]
        left_out = [HUB_NAMESPACE, *unsynced]
        for type_ in (served for served in types if served.kind_name in kinds):
            async for page in self._client.pages(api_path(type_.api_version, type_.plural)):
                for item in page["items"]:
                    if not matches_any_glob(item["metadata"].get("namespace", ""), left_out):
                        self._opa.remember(as_object(type_, item))

    async def _audit_page(
        self, type_: ServedKind, items: list[Document], audits: Sequence[_PolicyAudit]
    ) -> None:
        requests = []
        for item in items:
            namespace = self._namespaces.get(item["metadata"].get("namespace", ""))
            requests.append(Request(type_, as_object(type_, item), namespace))
        for audit in audits:
            if rego := audit.program.rego:
                verdicts = await self._evaluate_rego(audit, rego, requests)
            else:
                verdicts = [
                    (request, evaluator.objections(request))
                    for request in requests
                    for evaluator in audit.evaluators
                ]
            for request, messages in verdicts:
                for message in messages:
                    audit.count(self._violation(request, message))

    async def _evaluate_rego(
        self, audit: _PolicyAudit, rego: Rego, requests: Sequence[Request]
    ) -> list[tuple[Request, list[str]]]:
        try:
            matching = [
                request
                for request in requests
                if any(evaluator.applies(request) for evaluator in audit.evaluators)
            ]
            if audit.note or not matching:
                return []
            reviews = [request.review for request in matching]
            verdicts = await self._opa.verdicts(rego, reviews, _REGO_TIMEOUT)
        except (RegoError, CelError) as error:
            audit.note = f"the audit was given up: {error}"
            return []
        return [*zip(matching, verdicts, strict=True)]

    def _violation(self, request: Request, message: str) -> PolicyViolation:
        namespace = self._namespaces.get(request.fields.get("namespace", ""))
        # A tenant is not blamed for what Kubernetes has put into its namespace, nor for what the
        # hub has, which carries the BOUNDARY label.
        is_built_in = (request.type.kind, request.fields["name"]) in _IN_EVERY_NAMESPACE
        belongs_to_tenant = not (is_built_in or BOUNDARY in labels_of(request.object or {}))
        return PolicyViolation(
            cluster=self._cluster,
            tenant=(tenant_of(namespace) or "") if namespace and belongs_to_tenant else "",
            namespace=request.fields.get("namespace", ""),
            kind=request.type.kind,
            name=request.fields["name"],
            message=shortened(message, 256),
        )


def _keep_first(kept: list[PolicyViolation], new: PolicyViolation, limit: int) -> None:
    bisect.insort(kept, new, key=lambda violation: violation.rank)
    del kept[limit:]


async def _run_job(job: Document) -> bytes:
    headers = tuple(map(tuple, job["connection"]["headers"]))
    connection = Connection(**job["connection"] | {"headers": headers})
    documents = job["policies"].items()
    policies = {name: AssignedPolicy.model_validate(policy) for name, policy in documents}
    async with Client(connection) as client, Opa() as opa:
        scan = _Scan(job["cluster"], client, opa, policies)
        await scan.run()
    return orjson.dumps({name: audit.result().document() for name, audit in scan.audits.items()})


if __name__ == "__main__":
    os.nice(_NICENESS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.stdout.buffer.write(asyncio.run(_run_job(orjson.loads(sys.stdin.buffer.read()))))
    except TenantryError as error:
        sys.exit(str(error))
