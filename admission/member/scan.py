"""One audit of a member, page by page. It runs in a process of its own, with an OPA of its own.

So it takes no time from syncing or from admission, and its memory goes back when it ends.
"""

import asyncio
import bisect
import os
import signal
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

import orjson

from admission.kinds.findings import LISTED, WITHHELD, Audit, PolicyViolation, ViolationCounts
from admission.kinds.plan import AssignedPolicy, Rego
from admission.member.discovery import as_an_object, discover, is_among
from admission.plan.judge import Judge, Request, Served
from admission.plan.reach import Reach
from admission.plan.variants import is_among_globs, variants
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

_PAGE = 200
_REST = 4
"""As a multiple of the time that a page took."""
_LONGEST_REST = 0.5
_REGO_SECONDS = 20
"""For a page."""
_FOR_A_TENANT = 5
_NICENESS = 19
_IN_EVERY_NAMESPACE = (("ConfigMap", "kube-root-ca.crt"), ("ServiceAccount", "default"))


class Result(Model):
    audit: Audit
    tenants: dict[str, ViolationCounts] = {}
    has_failed: bool = False


async def scan_apart(
    cluster: str, connection: Connection, orders: Mapping[str, AssignedPolicy]
) -> dict[str, Result]:
    job = {
        "cluster": cluster,
        "connection": asdict(connection),
        "orders": {name: each.document() for name, each in orders.items()},
    }
    done = await completed([sys.executable, "-m", __name__], orjson.dumps(job))
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines() or [f"status {done.returncode}"]
        raise TenantryError(f"the audit failed: {shortened(lines[-1], 300)}")
    return {name: Result.model_validate(each) for name, each in orjson.loads(done.stdout).items()}


@dataclass
class _Case:
    """One policy's part in a scan. What it keeps does not grow with the violations."""

    order: AssignedPolicy
    judges: list[Judge]
    note: str = ""
    standing: Audit = field(default_factory=Audit)
    totals: Counter[str] = field(default_factory=Counter)
    first: list[PolicyViolation] = field(default_factory=list)
    first_by_tenant: dict[str, list[PolicyViolation]] = field(default_factory=dict)

    def count(self, breach: PolicyViolation) -> None:
        self.totals[breach.tenant] += 1
        own = self.first_by_tenant.setdefault(breach.tenant, [])
        rego = self.order.program.rego
        is_withheld = rego and rego.modules.use_the_inventory
        discreet = breach.but(message=WITHHELD) if is_withheld else breach
        for kept, shown, most in ((self.first, breach, LISTED), (own, discreet, _FOR_A_TENANT)):
            bisect.insort(kept, shown, key=lambda each: each.rank)
            del kept[most:]

    def result(self) -> Result:
        by_tenant = {name: count for name, count in sorted(self.totals.items()) if name}
        return Result(
            audit=self.standing.but(
                total=self.totals.total(),
                first=self.first,
                by_tenant=by_tenant,
                note=self.note,
            ),
            tenants={
                it: ViolationCounts(total=count, first=self.first_by_tenant[it])
                for it, count in by_tenant.items()
            },
        )


class _Scan:
    def __init__(
        self, cluster: str, client: Client, opa: Opa, orders: Mapping[str, AssignedPolicy]
    ) -> None:
        self._cluster = cluster
        self._client = client
        self._opa = opa
        self._namespaces: dict[str, Document] = {}
        self.cases = {
            name: _Case(
                it, [Judge(v.policy, v.namespaces) for v in variants(it, "audit", now()).values()]
            )
            for name, it in orders.items()
        }

    async def run(self) -> None:
        served = await discover(self._client)
        types = [each for each, is_listable in served.items() if is_listable]
        namespaces, _ = await self._client.list(NAMESPACE.path())
        self._namespaces = {name_of(each): each for each in namespaces}
        work: dict[Served, list[_Case]] = {}
        for case in self.cases.values():
            reach = Reach(case.order.program, case.judges, served)
            case.note, idle = reach.why_not_audited(), reach.idleness(namespaces)
            gaps = [] if idle else [*reach.gaps()]
            case.standing = Audit(idle=idle, gaps=gaps, is_skipped=bool(case.note))
            for type_ in () if case.note else reach.to_audit(types):
                work.setdefault(type_, []).append(case)
        await self._fill_the_inventory(types)
        for type_, cases in work.items():
            try:
                async for items in self._at_leisure(type_):
                    await self._judge(type_, items, cases)
            except RemoteError as error:
                for case in cases:
                    case.note = f"{type_.plural} were left out: {shortened(str(error), 200)}"

    async def _at_leisure(self, type_: Served) -> AsyncIterator[list[Document]]:
        """Rests between pages, since our low priority does not spare the member's API server."""
        began = time.monotonic()
        async for page in self._client.pages(api_path(type_.api_version, type_.plural), size=_PAGE):
            yield page["items"]
            if page["metadata"].get("continue"):
                await asyncio.sleep(min(_REST * (time.monotonic() - began), _LONGEST_REST))
            began = time.monotonic()

    async def _fill_the_inventory(self, types: Sequence[Served]) -> None:
        programs = [each.order.program for each in self.cases.values() if not each.note]
        kinds = [kind for it in programs if it.rego for kind in it.rego.inventory]
        left_out = [
            HUB_NAMESPACE,
            *(name for it in programs for name in it.unwatched.get("sync", ())),
        ]
        for type_ in (each for each in types if is_among(each, kinds)):
            async for page in self._client.pages(api_path(type_.api_version, type_.plural)):
                for item in page["items"]:
                    if not is_among_globs(item["metadata"].get("namespace", ""), left_out):
                        self._opa.remember(as_an_object(type_, item))

    async def _judge(self, type_: Served, items: list[Document], cases: Sequence[_Case]) -> None:
        requests = [
            Request(
                type_,
                as_an_object(type_, it),
                self._namespaces.get(it["metadata"].get("namespace", "")),
            )
            for it in items
        ]
        for case in cases:
            if rego := case.order.program.rego:
                verdicts = await self._by_opa(case, rego, requests)
            else:
                verdicts = [(it, judge.objections(it)) for it in requests for judge in case.judges]
            for request, messages in verdicts:
                for message in messages:
                    case.count(self._breach(request, message))

    async def _by_opa(
        self, case: _Case, rego: Rego, requests: Sequence[Request]
    ) -> list[tuple[Request, list[str]]]:
        try:
            meant = [it for it in requests if any(judge.applies(it) for judge in case.judges)]
            if case.note or not meant:
                return []
            verdicts = await self._opa.verdicts(rego, [it.review for it in meant], _REGO_SECONDS)
        except (RegoError, CelError) as error:
            case.note = f"the audit was given up: {error}"
            return []
        return [*zip(meant, verdicts, strict=True)]

    def _breach(self, request: Request, message: str) -> PolicyViolation:
        namespace = self._namespaces.get(request.fields.get("namespace", ""))
        # A tenant cannot mend what the hub or Kubernetes has put into its namespace.
        is_furniture = (request.type.kind, request.fields["name"]) in _IN_EVERY_NAMESPACE
        is_theirs = not (is_furniture or BOUNDARY in labels_of(request.object or {}))
        return PolicyViolation(
            cluster=self._cluster,
            tenant=(tenant_of(namespace) or "") if namespace and is_theirs else "",
            namespace=request.fields.get("namespace", ""),
            kind=request.type.kind,
            name=request.fields["name"],
            message=shortened(message, 256),
        )


async def _answer(job: Document) -> bytes:
    connection = Connection(**job["connection"])
    connection = replace(connection, headers=tuple((key, it) for key, it in connection.headers))
    orders = {name: AssignedPolicy.model_validate(each) for name, each in job["orders"].items()}
    async with Client(connection) as client, Opa() as opa:
        scan = _Scan(job["cluster"], client, opa, orders)
        await scan.run()
    return orjson.dumps({name: case.result().document() for name, case in scan.cases.items()})


if __name__ == "__main__":
    os.nice(_NICENESS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.stdout.buffer.write(asyncio.run(_answer(orjson.loads(sys.stdin.buffer.read()))))
    except TenantryError as error:
        sys.exit(str(error))
