"""What policies cost a member's clients: in the API server, and behind the webhook."""

import asyncio
import base64
import itertools
import ssl
import time
from collections.abc import AsyncIterator, Callable, Sequence
from statistics import median, quantiles

import orjson
import psutil
import urllib3

from admission.kinds.constraint import constraint_kind
from admission.kinds.inventory import SyncSet
from admission.kinds.template import ConstraintTemplate
from admission.plan.builtin_kinds import BUILT_IN
from admission.plan.evaluator import Request
from bench.results import Result, duration, quiet
from federation.errors import TenantryError
from federation.kinds.cluster import Cluster
from federation.model.base import Document
from sync.kube.client import Client
from sync.kube.objects import POD, SERVICE_ACCOUNT, WEBHOOK
from tenants.kinds.tenant import Tenant
from testbed import cgroups
from testbed.hub import Hub
from testbed.members import MemberCluster
from testbed.samples import constraint, pod_spec, template
from testbed.waiting import wait_for
from testbed.webhook import Webhook

_REGISTRY = {"type": "string"}
_TEMPLATES = (
    template(
        "Native",
        cel="object.spec.containers.all(it, it.image.startsWith(variables.params.registry))",
        registry=_REGISTRY,
    ),
    template(
        "Rego",
        """violation[{"msg": "foreign image"}] {
            container := input.review.object.spec.containers[_]
            not startswith(container.image, input.parameters.registry)
        }""",
        registry=_REGISTRY,
    ),
    template(
        "Referential",
        """violation[{"msg": "the serial is taken"}] {
            other := data.inventory.namespace[_].v1.Pod[name]
            other.metadata.labels.serial == input.review.object.metadata.labels.serial
            name != input.review.name
        }""",
    ),
)
_TENANTS = ("free", "native", "rego", "referential", "crowd")
_POLICY_COUNTS = (1, 20, 100)
_INVENTORY_SIZES = (100, 1000, 10_000)
_CREATIONS = 60
_REVIEWS = 2000
_PAUSE = 0.002
_CORES = 0.25


class AdmissionBenchmark:
    """Each kind of constraint binds the tenant of its name, so that all are measured in turns."""

    def __init__(self, hub: Hub, member: MemberCluster) -> None:
        self._hub = hub
        self._member = member
        self._webhook = Webhook(member, hub.directory.with_name("webhook"))
        self._serials = itertools.count()

    async def run(self) -> AsyncIterator[Result]:
        self._audit_every("1h")
        for name in _TENANTS:
            self._hub.api.create(Tenant.kind.path(), {"metadata": {"name": name}})
        for name in _TENANTS:
            self._await_tenant(name)
        for document in _TEMPLATES:
            self._hub.api.create(ConstraintTemplate.kind.path(), document)
        with self._webhook:
            async for result in self._by_policies():
                yield result
            async for result in self._by_inventory():
                yield result
            async for result in self._verdicts():
                yield result

    async def _by_policies(self) -> AsyncIterator[Result]:
        paths: list[str] = []
        for before, count in itertools.pairwise((0, *_POLICY_COUNTS)):
            paths += self._constrain(["Native", "Rego"], range(before, count))
            await quiet()
            free, native, rego = self._creation_times("free", "native", "rego")
            times = f"native {duration(native)}; webhook {duration(rego)}; unbound {duration(free)}"
            yield Result(f"Pod creation under {count} of each", times, "", True)
            if count == 20:
                yield self._under_a_limit(count)
        for path in paths:
            self._hub.api.delete(path)

    def _under_a_limit(self, count: int) -> Result:
        work = f"Under {count}, with the webhook and its OPA held to {_CORES} cores"
        if not cgroups.are_writable(["cpu"]):
            return Result(work, "not measured: it needs root and cgroup v1", "", True)
        agent = psutil.Process(self._webhook.process.pid)
        with cgroups.cpu_limit([process.pid for process in (agent, *agent.children())], _CORES):
            times = [self._create("rego") for _ in range(_CREATIONS)]
        return Result(work, f"webhook {duration(median(times))}", "", True)

    async def _by_inventory(self) -> AsyncIterator[Result]:
        pods = {"metadata": {"name": "pods"}, "spec": {"gvks": [{"version": "v1", "kind": "Pod"}]}}
        self._hub.api.create(SyncSet.kind.path(), pods)
        [path] = self._constrain(["Referential"], [0])
        for before, size in itertools.pairwise((0, *_INVENTORY_SIZES)):
            await self._create_pods(size - before)
            await quiet()
            free, referential = self._creation_times("free", "referential")
            times = f"webhook {duration(referential)}; unbound {duration(free)}"
            yield Result(f"Under one rule that reads an inventory of {size:,}", times, "", True)
        self._hub.api.delete(path)

    async def _verdicts(self) -> AsyncIterator[Result]:
        [path] = self._constrain(["Rego"], [0], tenant="crowd")
        wait_for("the first audit", lambda: "totalViolations" in self._status(path), 300)
        time_review = self._review_timer("rego.rule-0")
        hub = psutil.Process(self._hub.process.pid)
        await quiet()
        wait_for("no audit to run", lambda: not _scan_in(hub), 300)  # One that rests seems quiet.
        alone = _p95([time_review() for _ in range(_REVIEWS)])
        yield Result(
            "One Rego verdict from the webhook, p95", duration(alone), "≤ 5 ms", alone <= 0.005
        )

        self._audit_every("1s")
        times = []
        for audit in range(3):
            scan = wait_for(f"audit {audit + 1}", lambda: _scan_in(hub))
            while scan.is_running():
                times.append(time_review())
        busy = _p95(times)
        work = f"The same during audits of {_INVENTORY_SIZES[-1]:,} pods"
        yield Result(work, f"{busy / alone:.2f}× ({duration(busy)})", "≤ 1.5×", busy <= 1.5 * alone)

    def _constrain(
        self, kinds: Sequence[str], numbers: Sequence[int], tenant: str = ""
    ) -> list[str]:
        paths = []
        for kind, number in itertools.product(kinds, numbers):
            spec = {} if kind == "Referential" else {"parameters": {"registry": "registry."}}
            chosen = {"policy.tenantry.io/tenants": tenant or kind.lower()}
            served, name = constraint_kind(kind).kind, f"rule-{number}"
            self._hub.api.create(served.path(), constraint(kind, name, chosen, **spec))
            paths.append(served.path(name))
        for path in paths:
            self._await_constraint(path)
        return paths

    def _await_constraint(self, path: str) -> None:
        def is_in_force() -> bool:
            return any(cluster["ready"] for cluster in self._status(path).get("clusters", ()))

        wait_for(path, is_in_force, 300)

    def _await_tenant(self, name: str) -> None:
        wait_for(name, lambda: self._member.api.find(SERVICE_ACCOUNT.path("default", name)))

    def _status(self, path: str) -> Document:
        return dict(self._hub.api.get(path).get("status", {}))

    def _audit_every(self, interval: str) -> None:
        change = {"spec": {"policyAuditInterval": interval}}
        self._hub.api.merge(Cluster.kind.path(self._member.name), change)

    def _pod(self) -> Document:
        serial = str(next(self._serials))
        return POD.new({"name": f"pod-{serial}", "labels": {"serial": serial}}, spec=pod_spec({}))

    async def _create_pods(self, count: int) -> None:
        async def create(numbers: range) -> None:
            for _ in numbers:
                await client.create(POD.path("", "crowd"), self._pod())

        async with Client(self._member.api.connection) as client:
            await asyncio.gather(*(create(range(index, count, 16)) for index in range(16)))

    def _create(self, namespace: str) -> float:
        started = time.perf_counter()
        pod = self._member.api.create(POD.path("", namespace), self._pod())
        seconds = time.perf_counter() - started
        self._member.api.delete(POD.path_of(pod))
        return seconds

    def _creation_times(self, *namespaces: str) -> list[float]:
        rounds = [[*map(self._create, namespaces)] for _ in range(_CREATIONS)]
        return [median(times) for times in zip(*rounds, strict=True)]

    def _review_timer(self, plan: str) -> Callable[[], float]:
        """Asks the webhook as the API server does, and returns how long that took."""
        [webhook] = self._member.api.get(WEBHOOK.path(f"tenantry-policy.{plan}"))["webhooks"]
        address = webhook["clientConfig"]
        tls = ssl.create_default_context(cadata=base64.b64decode(address["caBundle"]).decode())
        pool = urllib3.PoolManager(ssl_context=tls, retries=False)
        pod = self._member.api.get(f"{POD.path('', 'crowd')}?limit=1")["items"][0]
        review = orjson.dumps({"request": Request(BUILT_IN["Pod"], pod).review | {"uid": "it"}})

        def time_review() -> float:
            time.sleep(_PAUSE)
            started = time.perf_counter()
            answer = pool.request("POST", address["url"], body=review)
            seconds = time.perf_counter() - started
            if not answer.json()["response"]["allowed"]:
                raise TenantryError(f"the webhook refuses a good pod: {answer.data!r}")
            return seconds

        return time_review


def _scan_in(hub: psutil.Process) -> psutil.Process | None:
    return next((child for child in hub.children() if child.name() != "etcd"), None)


def _p95(times: Sequence[float]) -> float:
    return quantiles(times, n=20)[-1]
