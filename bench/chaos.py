"""`make chaos`: faults under load, and then a check of every guarantee. The faults are seeded."""

import itertools
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import cyclopts

from bench import faults
from bench.offboarding_kills import OffboardingKills
from federation.errors import TenantryError
from federation.keys import Keys
from federation.model.base import Document
from federation.model.paths import lookup
from sync.kube.errors import RemoteError, StatusError
from sync.kube.objects import CLAIM, NAMESPACE, POD, RESOURCE_QUOTA, ROLE_BINDING
from tenants.kinds.tenant import Tenant
from tenants.labels import BINDING_NAMES, RESTRICTION_NAME
from testbed import failing_handler
from testbed.api import Api
from testbed.etcd import etcd_cluster
from testbed.hub import Hub
from testbed.members import Members
from testbed.proxy import FaultProxy
from testbed.samples import pod_spec
from testbed.simulated_nodes import add_default_storage_class
from testbed.waiting import wait_for

_TENANTS = ("chaos-a", "chaos-b", "chaos-c", "chaos-d")
_BUDGET = 24
_ETCD_QUOTA = 24 * 1024**2
_ROUNDS_PER_OFFBOARDING = 20
_FIRST_OFFBOARDING_ROUND = 3
_LONG_FAULT_SECONDS = 8
"""Longer than a replica's lease."""

Fault = Callable[[random.Random], AbstractContextManager[None]]


class Campaign:
    def __init__(self, stack: ExitStack, directory: Path) -> None:
        self.problems: list[str] = []
        self.tally: Counter[str] = Counter()
        self._finished = threading.Event()
        self._members = stack.enter_context(Members(directory, nodes="none")).start(
            ["eu", "us", "ap"]
        )
        self._proxies = [stack.enter_context(FaultProxy(member.port)) for member in self._members]
        for member in self._members:
            add_default_storage_class(member.api)
        self._etcds = etcd_cluster(directory, 3)
        for etcd in self._etcds:
            etcd.flags |= {"quota-backend-bytes": _ETCD_QUOTA, "snapshot-count": 500}
            stack.enter_context(etcd)
        Keys.load(directory / "keys")
        self._hubs = []
        for number in range(3):
            urls = ",".join(etcd.url for etcd in self._etcds[number:] + self._etcds[:number])
            flags = f"--etcd={urls}", f"--keys-dir={directory}/keys"
            hub = Hub(directory / f"hub-{number}", *flags, program=failing_handler.PROGRAM)
            self._hubs.append(stack.enter_context(hub))
        for member, proxy in zip(self._members, self._proxies, strict=True):
            self._hubs[0].join(
                member.name, member.kubeconfig, {}, f"--endpoint=https://127.0.0.1:{proxy.port}"
            )
        self._apis = [hub.api for hub in self._hubs]
        self._acknowledged: dict[str, set[str]] = {name: set() for name in _TENANTS}
        self._data = self._create_tenants_and_data()
        self._offboarding = OffboardingKills(self._hubs, self._members[0], self._proxies[0])

    def run(self, count: int, seed: int) -> None:
        loads = [
            partial(self._edit, seed),
            *(partial(self._burst, name, seed) for name in _TENANTS[:2]),
        ]
        with ThreadPoolExecutor(len(loads)) as pool:
            running = [pool.submit(load) for load in loads]
            try:
                self._inject(count, random.Random(seed))
            except TenantryError as error:
                self.problems.append(str(error))
            finally:
                self._finished.set()
            for future in running:
                future.result()
        self._check()

    def _create_tenants_and_data(self) -> dict[str, str]:
        for name in _TENANTS:
            spec = {
                "quota": {"hard": {"pods": _BUDGET}},
                "deletionPolicy": "Delete",
                "members": _owner("nobody"),
            }
            self._apis[0].create(Tenant.kind.path(), {"metadata": {"name": name}, "spec": spec})
        wait_for("the tenants", self._is_converged)
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        for member, name in itertools.product(self._members, _TENANTS):
            member.api.create(CLAIM.path("", name), CLAIM.new({"name": "data"}, spec=claim))
        return self._uids()

    def _uids(self) -> dict[str, str]:
        found = {}
        for member, name in itertools.product(self._members, _TENANTS):
            for path in (NAMESPACE.path(name), CLAIM.path("data", name)):
                metadata = lookup(member.api.find(path), ("metadata",)) or {}
                found[member.name + path] = metadata.get("deletionTimestamp") or metadata.get(
                    "uid", ""
                )
        return found

    def _inject(self, count: int, rng: random.Random) -> None:
        """Inject two faults at a time, in different layers, so that etcd keeps its quorum."""
        layers = [_shuffled_cycle(layer, rng) for layer in self._layers()]
        injected = 0
        for round_ in itertools.count(1):
            if injected >= count:
                return
            if round_ % _ROUNDS_PER_OFFBOARDING == _FIRST_OFFBOARDING_ROUND:
                self.tally[self._offboarding.kill_at_next_step()] += 1
                injected += 1
                continue
            with ExitStack() as active:
                for position in (round_, round_ + rng.randint(1, 2)):
                    name, fault = next(layers[position % len(layers)])
                    active.enter_context(fault(rng))
                    self.tally[name] += 1
                    injected += 1
                time.sleep(_LONG_FAULT_SECONDS if rng.random() < 0.08 else rng.uniform(0.1, 1))
            for hub in self._hubs:
                hub.process.require_alive()
            wait_for("the hub to disarm etcd", self._etcd_has_space, seconds=120)
            time.sleep(rng.uniform(0, 1))

    def _layers(self) -> list[dict[str, Fault]]:
        hubs, etcds, proxies = self._hubs, self._etcds, self._proxies
        return [
            {
                "replica killed": lambda rng: faults.killed(rng.choice(hubs)),
                "replica paused": lambda rng: faults.paused(rng.choice(hubs)),
                "handler failed": lambda rng: faults.handler_failed(rng.choice(hubs)),
            },
            {
                "etcd node killed": lambda rng: faults.killed(rng.choice(etcds)),
                "etcd node paused": lambda rng: faults.paused(rng.choice(etcds)),
                "etcd disk slowed": lambda rng: faults.disk_slowed(rng.choice(etcds)),
                "etcd filled": lambda rng: faults.filled(rng.choice(etcds)),
                "history compacted": lambda _: faults.compacted(etcds),
            },
            {
                "member cut off": lambda rng: faults.switched(rng.choice(proxies), "refuse"),
                "member slowed": lambda rng: faults.switched(rng.choice(proxies), "slow"),
                "member hung": lambda rng: faults.switched(rng.choice(proxies), "hang"),
            },
        ]

    def _etcd_has_space(self) -> bool:
        with suppress(RemoteError):
            return self._apis[0].send("GET", "/readyz/etcd-space").data == b"ok"
        return False

    def _edit(self, seed: int) -> None:
        """Each write adds an annotation, so that a lost one shows, and changes the spec."""
        rng = random.Random(seed)
        for serial in itertools.count():
            if self._finished.wait(0.25):
                return
            name, key = rng.choice(_TENANTS), f"write-{serial}"
            spec: Document = {"members": _owner(key)}
            if rng.random() < 0.1:
                spec["quota"] = {"clusters": [{"name": "eu", "weight": rng.randint(1, 4)}]}
            try:
                rng.choice(self._apis).merge(
                    Tenant.kind.path(name), {"metadata": {"annotations": {key: ""}}, "spec": spec}
                )
            except RemoteError:
                self.tally["writes without an answer"] += 1
            else:
                self._acknowledged[name].add(key)
                self.tally["writes acknowledged"] += 1

    def _burst(self, name: str, seed: int) -> None:
        rng, apis = random.Random(f"{seed}/{name}"), [member.api for member in self._members]
        with ThreadPoolExecutor(6) as pool:
            while not self._finished.is_set():
                busiest = rng.choice(apis)
                for _ in range(4):
                    targets = rng.choices([busiest, busiest, *apis], k=20)
                    list(pool.map(partial(_try_to_create_pod, name), targets))
                    self._check_the_budget(name)
                    self._finished.wait(0.5)
                self.tally["bursts"] += 1
                for api in apis:
                    api.request("DELETE", POD.path("", name))
                self._finished.wait(1)

    def _check_the_budget(self, name: str) -> None:
        pods = sum(len(member.api.get(POD.path("", name))["items"]) for member in self._members)
        if pods > _BUDGET:
            self.problems.append(f"{name} had {pods} pods on a budget of {_BUDGET}")
        # The members are read one after another, so trust only what two rounds agree on.
        first, second = (self._quotas(name) for _ in range(2))
        granted = sum(int(lookup(quota, ("status", "hard", "pods"))) for quota in first)
        if first == second and granted > _BUDGET:
            self.problems.append(f"{name} was granted {granted} pods on a budget of {_BUDGET}")

    def _quotas(self, name: str) -> list[Document]:
        return [
            member.api.get(RESOURCE_QUOTA.path(RESTRICTION_NAME, name)) for member in self._members
        ]

    def _is_converged(self) -> bool:
        with suppress(RemoteError):
            return all(map(self._has_converged, _TENANTS))
        return False

    def _has_converged(self, name: str) -> bool:
        tenant = Tenant.from_document(self._apis[0].get(Tenant.kind.path(name)))
        if (
            not tenant.status.ready
            or tenant.status.observed_generation != tenant.metadata.generation
        ):
            return False
        bindings = (
            member.api.get(ROLE_BINDING.path(BINDING_NAMES["owner"], name))
            for member in self._members
        )
        owners = {subject["name"] for binding in bindings for subject in binding["subjects"]}
        granted = sum(int(quota["status"]["hard"]["pods"]) for quota in self._quotas(name))
        return owners == {tenant.spec.members[0].name} and granted == _BUDGET

    def _check(self) -> None:
        try:
            wait_for("everything to converge", self._is_converged, seconds=120)
            self._hubs[0].run("audit", "verify")
        except TenantryError as error:
            self.problems.append(str(error))
        for api, (name, keys) in itertools.product(self._apis, self._acknowledged.items()):
            wait_for("a replica", api.is_ready)
            stored = api.get(Tenant.kind.path(name))["metadata"].get("annotations", {})
            self.problems += [f"{name} lost {key}" for key in keys - stored.keys()]
        self.problems += [
            f"{path} was deleted" for path, _ in self._data.items() - self._uids().items()
        ]
        self.problems += [
            f"{hub.log.name} has a traceback: {line}"
            for hub in self._hubs
            for line in hub.log.read_text().splitlines()
            if "Traceback" in line and failing_handler.MESSAGE not in line
        ][:3]
        self.tally["handler failures logged"] = sum(
            hub.log.read_text().count('"an event handler failed"') for hub in self._hubs
        )


def _shuffled_cycle(layer: dict[str, Fault], rng: random.Random) -> Iterator[tuple[str, Fault]]:
    """Shuffled anew for each pass, so that even a short run has every fault."""
    while True:
        yield from rng.sample(list(layer.items()), len(layer))


def _owner(name: str) -> list[Document]:
    return [{"kind": "User", "name": name, "role": "owner"}]


def _try_to_create_pod(namespace: str, api: Api) -> None:
    try:
        api.create(POD.path("", namespace), POD.new({"generateName": "burst-"}, spec=pod_spec({})))
    except StatusError as error:
        if error.code not in (403, 409):
            raise


def main(
    *, count: Annotated[int, cyclopts.Parameter(name="--faults")] = 1000, seed: int = 1
) -> None:
    """Run three replicas, three etcd nodes and three members through faults."""
    with tempfile.TemporaryDirectory(prefix="tenantry-") as scratch, ExitStack() as stack:
        campaign = Campaign(stack, Path(scratch))
        campaign.run(count, seed)
    print(*(f"{count:6} {what}" for what, count in sorted(campaign.tally.items())), sep="\n")
    print(*campaign.problems or ["No harm was found."], sep="\n")
    sys.exit(bool(campaign.problems))


if __name__ == "__main__":
    cyclopts.run(main)
