"""`make chaos`: faults under load, and then a check of every guarantee. The faults are seeded."""

import itertools
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import cyclopts
import uvloop

from federation.errors import ApiError, TenantryError
from federation.keys import Keys
from federation.model.base import Document
from federation.model.paths import lookup
from federation.store import layout
from federation.store.etcd import Etcd
from sync.client import Refused, RemoteError
from sync.objects import CLAIM, NAMESPACE, POD, RESOURCE_QUOTA, ROLE_BINDING
from tenants.kinds.tenant import Tenant
from tenants.labels import BINDING_NAMES, FENCE_NAME
from testbed.api import Api
from testbed.etcd import EtcdServer, etcd_cluster
from testbed.hub import Hub
from testbed.members import Members
from testbed.proxy import FaultProxy, Mode
from testbed.samples import pod_spec
from testbed.waiting import wait_for

_TENANTS = ("chaos-a", "chaos-b", "chaos-c", "chaos-d")
_BUDGET = 24
_AT_ONCE = 2
_LONG_PAUSE = 8
"""Longer than a lease."""

Fault = Callable[[random.Random], AbstractContextManager[None]]


class Campaign:
    def __init__(self, stack: ExitStack, directory: Path) -> None:
        self.problems: list[str] = []
        self.tally: Counter[str] = Counter()
        self._over = threading.Event()
        self._members = stack.enter_context(Members(directory, nodes="none")).start(
            ["eu", "us", "ap"]
        )
        self._proxies = [stack.enter_context(FaultProxy(each.port)) for each in self._members]
        self._etcds = [stack.enter_context(each) for each in etcd_cluster(directory, 3)]
        Keys.load(directory / "keys")
        self._hubs = []
        for number in range(3):
            urls = ",".join(each.url for each in self._etcds[number:] + self._etcds[:number])
            hub = Hub(directory / f"hub-{number}", f"--etcd={urls}", f"--keys-dir={directory}/keys")
            self._hubs.append(stack.enter_context(hub))
        for member, proxy in zip(self._members, self._proxies, strict=True):
            self._hubs[0].join(
                member.name, member.kubeconfig, {}, f"--endpoint=https://127.0.0.1:{proxy.port}"
            )
        self._apis = [each.api for each in self._hubs]
        self._acknowledged: dict[str, set[str]] = {name: set() for name in _TENANTS}
        self._data = self._settle_in()

    def run(self, faults: int, seed: int) -> None:
        loads = [
            partial(self._edit, seed),
            *(partial(self._burst, name, seed) for name in _TENANTS[:2]),
        ]
        with ThreadPoolExecutor(len(loads)) as pool:
            running = [pool.submit(each) for each in loads]
            try:
                self._inject(faults, random.Random(seed))
            finally:
                self._over.set()
            for each in running:
                each.result()
        self._check()

    def _settle_in(self) -> dict[str, str]:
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

    def _inject(self, count: int, dice: random.Random) -> None:
        """Two at a time, each in another layer, so that etcd keeps its quorum."""
        layers: list[dict[str, Fault]] = [
            {
                "replica killed": lambda it: _killed(it.choice(self._hubs)),
                "replica paused": lambda it: _paused(it.choice(self._hubs)),
            },
            {
                "etcd node killed": lambda it: _killed(it.choice(self._etcds)),
                "etcd node paused": lambda it: _paused(it.choice(self._etcds)),
                "history compacted": lambda _: self._compacted(),
            },
            {
                "member cut off": lambda it: _switched(it.choice(self._proxies), "refuse"),
                "member slowed": lambda it: _switched(it.choice(self._proxies), "slow"),
                "member hung": lambda it: _switched(it.choice(self._proxies), "hang"),
            },
        ]
        for _ in range(-(-count // _AT_ONCE)):
            with ExitStack() as faults:
                for layer in dice.sample(layers, _AT_ONCE):
                    name = dice.choice(list(layer))
                    faults.enter_context(layer[name](dice))
                    self.tally[name] += 1
                time.sleep(_LONG_PAUSE if dice.random() < 0.08 else dice.uniform(0.1, 1))
            time.sleep(dice.uniform(0, 1))

    @contextmanager
    def _compacted(self) -> Iterator[None]:
        async def compact() -> None:
            etcd = Etcd([each.url for each in self._etcds])
            with suppress(ApiError):  # An election is under way, or it is compacted already.
                await etcd.compact((await etcd.scan(layout.HEAD))[0])
            await etcd.close()

        uvloop.run(compact())
        yield

    def _edit(self, seed: int) -> None:
        """Each write adds an annotation, so that a lost one shows, and changes the spec."""
        dice = random.Random(seed)
        for serial in itertools.count():
            if self._over.wait(0.25):
                return
            name, key = dice.choice(_TENANTS), f"write-{serial}"
            spec: Document = {"members": _owner(key)}
            if dice.random() < 0.1:
                spec["quota"] = {"clusters": [{"name": "eu", "weight": dice.randint(1, 4)}]}
            try:
                dice.choice(self._apis).merge(
                    Tenant.kind.path(name), {"metadata": {"annotations": {key: ""}}, "spec": spec}
                )
            except RemoteError:
                self.tally["writes without an answer"] += 1
            else:
                self._acknowledged[name].add(key)
                self.tally["writes acknowledged"] += 1

    def _burst(self, name: str, seed: int) -> None:
        dice, apis = random.Random(f"{seed}/{name}"), [each.api for each in self._members]
        with ThreadPoolExecutor(6) as pool:
            while not self._over.is_set():
                favourite = dice.choice(apis)
                for _ in range(4):
                    targets = dice.choices([favourite, favourite, *apis], k=20)
                    list(pool.map(partial(_try_a_pod, name), targets))
                    self._check_the_budget(name)
                    self._over.wait(0.5)
                self.tally["bursts"] += 1
                for api in apis:
                    api.request("DELETE", POD.path("", name))
                self._over.wait(1)

    def _check_the_budget(self, name: str) -> None:
        pods = sum(len(each.api.get(POD.path("", name))["items"]) for each in self._members)
        if pods > _BUDGET:
            self.problems.append(f"{name} had {pods} pods on a budget of {_BUDGET}")
        # The members are read one after another, so only what two rounds agree on is a moment.
        first, second = (self._quotas(name) for _ in range(2))
        granted = sum(int(lookup(each, ("status", "hard", "pods"))) for each in first)
        if first == second and granted > _BUDGET:
            self.problems.append(f"{name} was granted {granted} pods on a budget of {_BUDGET}")

    def _quotas(self, name: str) -> list[Document]:
        return [each.api.get(RESOURCE_QUOTA.path(FENCE_NAME, name)) for each in self._members]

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
            each.api.get(ROLE_BINDING.path(BINDING_NAMES["owner"], name)) for each in self._members
        )
        owners = {subject["name"] for each in bindings for subject in each["subjects"]}
        granted = sum(int(each["status"]["hard"]["pods"]) for each in self._quotas(name))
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
            f"{it.log.name} has a traceback: {line}"
            for it in self._hubs
            for line in it.log.read_text().splitlines()
            if "Traceback" in line
        ][:3]


def _owner(name: str) -> list[Document]:
    return [{"kind": "User", "name": name, "role": "owner"}]


def _try_a_pod(namespace: str, api: Api) -> None:
    try:
        api.create(POD.path("", namespace), POD.new({"generateName": "burst-"}, spec=pod_spec({})))
    except Refused as error:
        if error.code not in (403, 409):
            raise


@contextmanager
def _killed(server: Hub | EtcdServer) -> Iterator[None]:
    server.process.kill()
    yield
    server.start()


@contextmanager
def _paused(server: Hub | EtcdServer) -> Iterator[None]:
    server.process.send(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send(signal.SIGCONT)


@contextmanager
def _switched(proxy: FaultProxy, mode: Mode) -> Iterator[None]:
    proxy.switch(mode)
    yield
    proxy.switch("pass")


def main(*, faults: int = 200, seed: int = 1) -> None:
    """Run three replicas, three etcd nodes and three members through faults."""
    with tempfile.TemporaryDirectory(prefix="tenantry-") as scratch, ExitStack() as stack:
        campaign = Campaign(stack, Path(scratch))
        campaign.run(faults, seed)
    print(*(f"{count:6} {what}" for what, count in sorted(campaign.tally.items())), sep="\n")
    print(*campaign.problems or ["No harm was found."], sep="\n")
    sys.exit(bool(campaign.problems))


if __name__ == "__main__":
    cyclopts.run(main)
