"""Version 2 and the systemd driver, on directory trees that are laid out as theirs are."""

import asyncio
import itertools
import signal
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import orjson
import pytest

from governance.node.cgroups import Cgroup
from governance.node.journal import Journal, PodRecord
from governance.node.pods import why_unsupported
from governance.node.protocol import NodeOrder, OrderRefused
from governance.node.sandbox import Sandbox

UID, CONTAINER = "0f0e0d0c-1111-2222-3333-444455556666", "c" * 64
SLUG = UID.replace("-", "_")
SYSTEMD = f"kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{SLUG}.slice"
LAYOUTS = [
    f"kubepods/pod{UID}",
    f"kubepods/besteffort/pod{UID}",
    f"kubepods.slice/kubepods-pod{SLUG}.slice",
    SYSTEMD,
    f"kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod{SLUG}.slice",
]
ORIGINAL = {"cpu.max": "max 100000", "memory.max": "1073741824", "cgroup.freeze": "0"}
PAUSE, CUT = {"type": "Pause"}, {"type": "IsolateNetwork"}
RELEASED_FILE = Path(__file__).with_name("format_1.json").read_bytes()
"""What the first release wrote for a pod that it had throttled and paused."""


def throttle(cpu):
    return {"type": "ThrottleCPU", "cpu": cpu}


def order(*actions, **more):
    deadline = datetime.now(UTC) + timedelta(hours=1)
    fields = {"task": str(uuid.uuid4()), "pod": UID, "sequence": 1, "deadline": deadline}
    return NodeOrder.model_validate(fields | {"actions": list(actions)} | more)


class Node:
    def __init__(self, directory):
        self.root, self.state = directory / "cgroup", directory
        self.pod = self.root / SYSTEMD
        self.container = self.pod / f"crio-{CONTAINER}.scope"
        for each in (self.pod / f"crio-conmon-{CONTAINER}.scope", self.container, self.pod):
            each.mkdir(parents=True, exist_ok=True)
            for name, text in (ORIGINAL | {"cgroup.events": "populated 1\nfrozen 1"}).items():
                (each / name).write_text(text)
        (self.root / "cgroup.controllers").touch()

    async def hold(self, *orders, is_terminating=False):
        """As a new process would, from what is on disk."""
        journal = Journal(self.state)
        wanted = {each.task: each for each in orders}
        journal[UID] = PodRecord(
            orders=wanted, saved=journal[UID].saved, containers={"main": CONTAINER}
        )
        return await Sandbox(
            UID, Cgroup(self.root).pod(UID), journal, is_terminating=is_terminating
        ).apply()

    def limits(self, directory=None):
        return {name: ((directory or self.pod) / name).read_text() for name in ORIGINAL}


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("hierarchy", ["", "cpu"])
def test_a_pod_is_found_under_each_driver_and_version(tmp_path, layout, hierarchy):
    for each in (layout, f"user.slice/pod{UID}", f"kubepods/pod{uuid.uuid4()}/pod{UID}"):
        (tmp_path / hierarchy / each).mkdir(parents=True)
    (tmp_path / ("other" if hierarchy else "cgroup.controllers")).touch()
    assert str(Cgroup(tmp_path).pod(UID).path) == layout


def test_two_cgroups_of_one_name_are_refused(node):
    (node.root / LAYOUTS[0]).mkdir(parents=True)
    with pytest.raises(OrderRefused, match="2 cgroups"):
        Cgroup(node.root).pod(UID)


@pytest.mark.parametrize("sequence", [*itertools.permutations(range(3))])
async def test_overlapping_orders_unwind_in_any_order_across_restarts(node, sequence):
    squeeze = {"type": "LimitMemory", "memory": "64Mi"}
    orders = {
        0: order(throttle("300m"), PAUSE),
        1: order(throttle("100m")),
        2: order(PAUSE, squeeze),
    }
    for count in range(1, 4):
        await node.hold(*[*orders.values()][:count])
    assert [*node.limits().values()] == ["10000 100000", "67108864", "1"]
    for each in sequence:
        del orders[each]
        assert await node.hold(*orders.values()) == {}
        quota = "10000" if 1 in orders else "30000" if 0 in orders else "max"
        assert node.limits()["cpu.max"] == f"{quota} 100000"
    assert (node.limits(), [*node.state.glob("*.json")]) == (ORIGINAL, [])


async def test_a_container_is_limited_alone(node):
    await node.hold(order(throttle("100m"), container="main"))
    assert (node.limits(node.container)["cpu.max"], node.limits()) == ("10000 100000", ORIGINAL)


async def test_a_limit_is_never_loosened(node):
    await node.hold(order({"type": "LimitMemory", "memory": "8Gi"}))
    assert node.limits() == ORIGINAL


async def test_what_a_reload_erased_is_set_again_and_a_resize_is_what_comes_back(node):
    await node.hold(request := order(throttle("100m")))
    (node.pod / "cpu.max").write_text("50000 100000")
    await node.hold(request)
    assert node.limits()["cpu.max"] == "10000 100000"
    await node.hold()
    assert node.limits()["cpu.max"] == "50000 100000"


async def test_a_resize_to_below_the_throttle_is_kept(node):
    await node.hold(request := order(throttle("500m")))
    (node.pod / "cpu.max").write_text("10000 100000")
    await node.hold(request)
    await node.hold()
    assert node.limits()["cpu.max"] == "10000 100000"


async def test_a_pod_is_thawed_even_if_its_record_was_lost(node):
    await node.hold(request := order(PAUSE))
    (node.state / f"{UID}.json").write_text("")
    await node.hold(request)
    await node.hold()
    assert node.limits() == ORIGINAL


async def test_a_container_that_is_down_does_not_keep_the_network_from_being_cut(node):
    failures = await node.hold(order(throttle("100m"), CUT, container="down"))
    # A directory tree has no network to cut, so the attempt shows as its failure.
    assert ["cannot set the pod's network" in str(it) for it in failures.values()] == [True]


async def test_a_pod_that_is_being_deleted_is_thawed_and_stays_throttled(node):
    await node.hold(request := order(throttle("100m"), PAUSE))
    await node.hold(request, is_terminating=True)
    assert node.limits() == ORIGINAL | {"cpu.max": "10000 100000"}


async def test_deleting_a_pod_kills_its_paused_container_and_no_other(node):
    paused, other = [await asyncio.create_subprocess_exec("sleep", "60") for _ in range(2)]
    (node.container / "cgroup.procs").write_text(str(paused.pid))
    (node.pod / "cgroup.procs").write_text(str(other.pid))

    async def reap():
        await paused.wait()
        (node.container / "cgroup.procs").write_text("")

    try:
        await node.hold(request := order(PAUSE, container="main"))
        assert paused.returncode is None
        failures, _ = await asyncio.gather(node.hold(request, is_terminating=True), reap())
        assert (failures, paused.returncode, other.returncode) == ({}, -signal.SIGKILL, None)
    finally:
        other.kill()
        await other.wait()


@pytest.mark.parametrize("later_field", [{}, {"fromALaterRelease": {"a": 1}}])
async def test_a_file_of_the_release_opens_and_its_pod_is_released(node, later_field):
    stored = orjson.loads(RELEASED_FILE)
    [stored_order] = stored["orders"].values()
    for part in (stored, stored_order, stored_order["actions"][0], stored["saved"]["cpu"]):
        part |= later_field
    (node.state / f"{UID}.json").write_bytes(orjson.dumps(stored))
    (node.pod / "cpu.max").write_text("10000 100000")
    (node.pod / "cgroup.freeze").write_text("1")

    journal = Journal(node.state)
    assert journal[UID].document() == stored
    assert [each.pod for each in journal.in_force()] == [UID]

    assert await node.hold() == {}
    assert node.limits() == ORIGINAL


async def test_a_freeze_that_does_not_take_fails_its_own_task_alone(node):
    (node.pod / "cgroup.events").write_text("frozen 0")
    failures = await node.hold(pause := order(PAUSE), order(throttle("100m")))
    assert [(task, "did not all stop" in str(it)) for task, it in failures.items()] == [
        (pause.task, True)
    ]


@pytest.mark.parametrize(
    ("spec", "context", "cause"),
    [
        ({"runtimeClassName": "runc"}, {}, "None"),
        ({"runtimeClassName": "gvisor"}, {}, "runtime class gvisor"),
        ({}, {"privileged": True}, "NET_ADMIN"),
        ({}, {"capabilities": {"add": ["cap_net_admin"]}}, "NET_ADMIN"),
    ],
)
def test_a_cut_that_would_not_hold_is_refused_by_name(spec, context, cause):
    pod = spec | {"containers": [{"name": "main", "securityContext": context}]}
    assert cause in str(why_unsupported(order(CUT).actions, None, pod, ["runc"]))
    assert why_unsupported(order(PAUSE).actions, None, pod, ["runc"]) is None
