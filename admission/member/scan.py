"""One audit of a member, page by page. It runs in a process of its own, with an OPA of its own.

So it takes no time from syncing or from admission, and its memory goes back when it ends.
"""

import asyncio
import bisect
import os
import signal
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

import orjson

from admission.cel.engine import CelError
from admission.judge import Judge, Request, Served
from admission.kinds.findings import LISTED, Audit, Breach, Tally
from admission.kinds.plan import Order, Rego
from admission.member.discovery import as_an_object, is_among, listable
from admission.rego.opa import Opa, RegoError
from admission.variants import SYSTEM_NAMESPACES, is_among_globs, variants
from federation.errors import TenantryError, shortened
from federation.model.base import Document, Model
from federation.model.clock import now
from federation.model.names import HUB_NAMESPACE
from federation.model.resource import api_path
from federation.runtime.process import completed
from sync.client import Client, Connection, RemoteError
from sync.objects import NAMESPACE, labels_of, name_of
from tenants.labels import TENANT

_PAGE = 200
_REGO_SECONDS = 20
"""For a page."""
_FOR_A_TENANT = 5
_NICENESS = 19


class Result(Model):
    audit: Audit
    tenants: dict[str, Tally] = {}
    has_failed: bool = False


async def scan_apart(
    cluster: str, connection: Connection, orders: Mapping[str, Order]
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

    order: Order
    judges: list[Judge]
    note: str = ""
    idle: str = ""
    totals: Counter[str] = field(default_factory=Counter)
    first: list[Breach] = field(default_factory=list)
    first_by_tenant: dict[str, list[Breach]] = field(default_factory=dict)

    def count(self, breach: Breach) -> None:
        self.totals[breach.tenant] += 1
        own = self.first_by_tenant.setdefault(breach.tenant, [])
        for kept, most in ((self.first, LISTED), (own, _FOR_A_TENANT)):
            bisect.insort(kept, breach, key=lambda each: each.rank)
            del kept[most:]

    def result(self) -> Result:
        by_tenant = {name: count for name, count in sorted(self.totals.items()) if name}
        return Result(
            audit=Audit(
                total=self.totals.total(),
                first=self.first,
                by_tenant=by_tenant,
                note=self.note,
                idle=self.idle,
            ),
            tenants={
                it: Tally(total=count, first=self.first_by_tenant[it])
                for it, count in by_tenant.items()
            },
        )


class _Scan:
    def __init__(self, cluster: str, client: Client, opa: Opa, orders: Mapping[str, Order]) -> None:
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
        types = await listable(self._client)
        namespaces, _ = await self._client.list(NAMESPACE.path())
        self._namespaces = {name_of(each): each for each in namespaces}
        work: dict[Served, list[_Case]] = {}
        for case in self.cases.values():
            for type_ in self._types_for(case, types):
                work.setdefault(type_, []).append(case)
        await self._fill_the_inventory(types)
        for type_, cases in work.items():
            try:
                async for page in self._client.pages(
                    api_path(type_.api_version, type_.plural), size=_PAGE
                ):
                    await self._judge(type_, page["items"], cases)
            except RemoteError as error:
                for case in cases:
                    case.note = f"{type_.plural} were left out: {shortened(str(error), 200)}"

    def _types_for(self, case: _Case, types: Sequence[Served]) -> list[Served]:
        program, judges = case.order.program, case.judges
        concerned = [it for it in types if judges and judges[0].concerns(it)]
        in_reach = [
            it
            for it in concerned
            if not program.tenants or it.namespaced or it.plural == "namespaces"
        ]
        rules = program.policy.match_constraints.resource_rules
        if not judges:
            case.idle = "none of its tenants is here"
        elif concerned and not in_reach:
            case.idle = "its kinds are in no namespace, and it binds only tenants' namespaces"
        elif not concerned and not any(
            "/" in it for rule in rules for it in rule.resources if "*" not in rule.resources
        ):
            case.idle = "no kind that it matches is served"
        elif in_reach and all(it.namespaced for it in in_reach) and not self._binds_any(case):
            case.idle = "it matches none of the namespaces that it binds"
        if not program.audited:
            case.note = "it is not audited, as it asks"
        elif program.policy.mentions("request.userInfo", "authorizer"):
            case.note = "it is not audited, since it depends on who asks"
        elif not any({"CREATE", "*"} & {*rule.operations} for rule in rules):
            case.note = "it is not audited, since it is not about creating"
        one_version_each = {
            (it.group, it.plural): it
            for it in reversed(in_reach)
            if judges[0].concerns(it, "CREATE")
        }
        return [] if case.note else [*one_version_each.values()]

    def _binds_any(self, case: _Case) -> bool:
        names = (it for it in self._namespaces if not is_among_globs(it, SYSTEM_NAMESPACES))
        return any(judge.reaches(self._namespaces[name]) for name in names for judge in case.judges)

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

    def _breach(self, request: Request, message: str) -> Breach:
        namespace = self._namespaces.get(request.fields.get("namespace", ""))
        return Breach(
            cluster=self._cluster,
            tenant=labels_of(namespace).get(TENANT, "") if namespace else "",
            namespace=request.fields.get("namespace", ""),
            kind=request.type.kind,
            name=request.fields["name"],
            message=shortened(message, 256),
        )


async def _answer(job: Document) -> bytes:
    connection = Connection(**job["connection"])
    connection = replace(connection, headers=tuple((key, it) for key, it in connection.headers))
    orders = {name: Order.model_validate(each) for name, each in job["orders"].items()}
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
