"""Whose a namespace is when its cluster rejoins, or its hub is restored, replaced or upgraded."""

import shutil
from contextlib import ExitStack

import pytest

from e2e.alone import borrowed, fleet_of
from e2e.harness import can, person, tenantry, uids, unique
from e2e.offboarding import add_robot, is_left_behind, own_bindings, robot_for
from federation.kinds.cluster import Cluster
from sync.kube.objects import NETWORK_POLICY
from tenantry.server.features import MEMBER_RULES
from tenants.plan.network import tenant_selector
from testbed.agent import Agent
from testbed.hub import TENANTRY, Hub
from testbed.waiting import wait_for

pytestmark = pytest.mark.both_modes

OLD = {"members": [person("old", "owner")]}
NEW = {"members": [person("new", "owner")]}
LEFT = "was left by a deleted tenant"


class Bed:
    """The spare member, and the hubs that it joins in turn."""

    def __init__(self, member, directory, stack, *, pull):
        self.member, self.directory = member, directory
        self.agent = None
        self._stack, self._pull = stack, pull

    def start(self, name, program=TENANTRY):
        hub = self._stack.enter_context(Hub(self.directory / name, program=program))
        return fleet_of(hub, self.member)

    def join(self, fleet, *flags):
        if self._pull:
            self.stop_agent()
            directory = self.directory / unique("agent")
            self.agent = Agent(self.member, directory, *flags, program=fleet.hub.program)
            self._stack.enter_context(self.agent.invited(fleet.hub, {}, MEMBER_RULES))
        else:
            fleet.hub.join("spare", self.member.kubeconfig, {}, *flags)
        fleet.await_cluster("spare", "Healthy")

    def stop_agent(self):
        if self.agent:
            self.agent.process.stop()


@pytest.fixture
def bed(members, tmp_path, pytestconfig):
    with borrowed(members["spare"]) as spare, ExitStack() as stack:
        yield Bed(spare, tmp_path, stack, pull=pytestconfig.getoption("pull"))
    assert not [log for log in tmp_path.rglob("*.log") if "Traceback" in log.read_text()]


def offboard(fleet, name):
    fleet.delete(name)
    fleet.await_gone(name)


def test_a_cluster_that_rejoins_resumes_its_tenants_and_closes_those_deleted_meanwhile(bed):
    fleet, spare = bed.start("hub"), bed.member
    bed.join(fleet)
    stays, reused, deleted = (fleet.synced(**OLD) for _ in range(3))
    robots = {name: add_robot(spare, name, own_role=True) for name in (stays, reused, deleted)}
    before = own_bindings(spare, stays)

    fleet.hub.run("cluster", "leave", "spare")
    for robot in robots.values():
        robot.await_status(403)
    offboard(fleet, reused)
    fleet.apply(reused, **NEW)
    bed.join(fleet)

    fleet.await_tenant(stays, "Synced")
    robots[stays].await_status(200)
    assert own_bindings(spare, stays) == before
    fleet.await_tenant(reused, "SyncFailed", LEFT)
    assert robots[reused].status_in(reused) == 403

    # A cluster that leaves by force keeps all access, until it is back.
    robots[deleted].await_status(200)
    bed.stop_agent()
    if not bed.agent:
        unreachable = {"endpoint": f"https://{fleet.hub.address}", "token": "none"}
        fleet.hub.api.merge(Cluster.kind.path("spare"), {"spec": unreachable})
        fleet.await_cluster("spare", "Unreachable")
    fleet.hub.run("cluster", "leave", "spare", "--force")
    offboard(fleet, deleted)
    assert can(spare, "old", deleted)
    bed.join(fleet)
    robots[deleted].await_status(403)
    wait_for("the label", lambda: is_left_behind(spare, deleted))
    assert not can(spare, "old", deleted)


def test_a_restored_hub_and_one_that_lost_its_store_find_their_own(bed):
    first, spare = bed.start("first"), bed.member
    bed.join(first)
    early, mistaken, taken = first.synced(**OLD), first.synced(**OLD), unique()
    first.hub.run("backup", bed.directory / "backup")
    late, deleted = first.synced(namespaces=[taken, (kept := unique())], **OLD), first.synced(**OLD)
    robots = {name: add_robot(spare, name) for name in (early, mistaken, kept, taken)}
    first.synced(late, namespaces=[kept], **OLD)
    offboard(first, mistaken)
    offboard(first, deleted)
    before = {name: uids(spare, name) for name in (early, kept)}
    first.hub.process.stop()

    def apply_again(fleet, namespaces):
        fleet.synced(early, **OLD)
        fleet.synced(late, namespaces=namespaces, **OLD)
        fleet.apply(deleted, **OLD)
        fleet.await_tenant(deleted, "SyncFailed", LEFT)
        assert {name: uids(spare, name) for name in before} == before
        assert [robots[name].status_in(name) for name in before] == [200, 200]

    shutil.copytree(bed.directory / "first/keys", bed.directory / "restored/keys")
    done = tenantry("restore", bed.directory / "backup", "--data-dir", bed.directory / "restored")
    assert done.returncode == 0, done.stderr
    restored = bed.start("restored")
    bed.join(restored)
    wait_for("the comparison", lambda: "differences" in restored.hub.run("restore", "diff"))
    restored.hub.run("restore", "accept")
    apply_again(restored, [kept])
    robots[mistaken].await_status(200)
    assert robots[taken].status_in(taken) == 403
    restored.hub.process.stop()

    fresh = bed.start("fresh")
    bed.join(fresh, "--takeover")
    apply_again(fresh, [kept, taken])
    robots[taken].await_status(200)


def test_what_the_release_made_stays_its_tenants_and_what_it_left_is_not_inherited(bed, release):
    fleet, spare = bed.start("hub", release), bed.member
    bed.join(fleet)
    living, retained = unique(), unique()
    fleet.synced(living, namespaces=[living, retained], quota={"hard": {"pods": 4}}, **OLD)
    empty, deleted = fleet.synced(), fleet.synced(**OLD)
    robots = {name: add_robot(spare, name, own_role=True) for name in (living, retained, deleted)}
    fleet.synced(living, namespaces=[living], quota={"hard": {"pods": 4}}, **OLD)
    offboard(fleet, deleted)
    assert [robot.status_in(name) for name, robot in robots.items()] == [200, 200, 200]
    before = {name: uids(spare, name) for name in (living, retained, empty, deleted)}

    for each in filter(None, (fleet.hub, bed.agent)):
        each.process.stop()
        each.program = TENANTRY
        each.start()

    robots[retained].await_status(403)
    for name, tenant in ((living, living), (retained, living), (empty, empty)):
        path, wanted = NETWORK_POLICY.path("tenantry", name), tenant_selector(tenant)
        wait_for("the peers", lambda at=path, it=wanted: own_peer(spare.api.get(at)) == it)
        fleet.await_tenant(tenant, "Synced")
    assert robots[living].status_in(living) == 200
    wait_for(
        "the list",
        lambda: (
            f"{deleted} UnknownTenant"
            in " ".join(tenantry("doctor", "--kubeconfig", fleet.hub.kubeconfig).stdout.split())
        ),
    )

    fleet.apply(deleted, **NEW)
    fleet.await_tenant(deleted, "SyncFailed", LEFT)
    robots[deleted].await_status(403)
    assert {name: uids(spare, name) for name in before} == before

    fleet.synced(deleted, adopt=True, **NEW)
    assert robot_for(spare, deleted, robots[deleted].name).status_in(deleted) == 403
    fleet.edit(living, namespaces=[living, retained])
    robots[retained].await_status(200)


def own_peer(policy):
    return policy["spec"]["ingress"][0]["from"][0]["namespaceSelector"]
