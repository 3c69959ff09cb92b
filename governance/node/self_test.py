"""Trying each action on a process of our own, to see whether this kind of node supports it."""

import asyncio
import subprocess
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import psutil

from federation.errors import TenantryError
from federation.model.clock import now
from federation.model.quantity import Quantity
from governance.kinds.rules import Action
from governance.node.cgroups import Cgroup
from governance.node.holds import Holds, PodRecord
from governance.node.limits import UNLIMITED, Memory
from governance.node.network import Network
from governance.node.protocol import NodeOrder
from governance.node.sandbox import Sandbox

_CONTROLLERS = ("cpu", "memory", "freezer")
_BUSY = "print(flush=True)\nwhile True: pass"
_WINDOW = 0.5


async def self_test(root: Cgroup) -> AsyncIterator[tuple[str, str | None]]:
    """Each check, and what is wrong if anything is. No pod is touched."""
    found = any(root.pods())
    yield "Finding pods", None if found else f"there is no pod's cgroup under {root.root}"
    with _scratch(root) as (cgroup, process), tempfile.TemporaryDirectory() as state:
        holds, uid = Holds(Path(state)), str(uuid.uuid4())

        async def order(*actions: Action) -> None:
            deadline = now() + timedelta(minutes=1)
            wish = NodeOrder(task=uid, pod=uid, sequence=0, deadline=deadline, actions=[*actions])
            holds[uid] = PodRecord(orders={uid: wish}, saved=holds[uid].saved)
            for failure in (await Sandbox(uid, cgroup, holds, is_leaving=False).settle()).values():
                raise failure

        async def uses_less_than(cores: float) -> bool:
            before = sum(process.cpu_times()[:2])
            await asyncio.sleep(_WINDOW)
            return sum(process.cpu_times()[:2]) - before < cores * _WINDOW

        async def is_set(limit: Memory | Network) -> bool:
            return await limit.read() != UNLIMITED

        throttle = Action(type="ThrottleCPU", cpu=Quantity.parse("20m"))
        squeeze = Action(type="LimitMemory", memory=Quantity.parse("256Mi"))
        checks: list[tuple[Action, Callable[[], Awaitable[bool]]]] = [
            (throttle, lambda: uses_less_than(0.1)),
            (squeeze, lambda: is_set(Memory(cgroup))),
            (Action(type="IsolateNetwork"), lambda: is_set(Network(cgroup))),
            (Action(type="Pause"), lambda: uses_less_than(0.01)),
        ]
        for action, has_effect in checks:
            try:
                await order(action)
                took = await has_effect()
                await order()
                lasts = await has_effect()
                yield (
                    action.type,
                    "it outlasts its release" if lasts else None if took else "it has no effect",
                )
            except (TenantryError, OSError) as error:
                yield action.type, str(error)
        try:
            await order(Action(type="Destroy"))
            yield (
                "Destroy",
                None if process.status() == psutil.STATUS_ZOMBIE else "it has no effect",
            )
        except TenantryError as error:
            yield "Destroy", str(error)


@contextmanager
def _scratch(root: Cgroup) -> Iterator[tuple[Cgroup, psutil.Popen]]:
    """A busy process, in a cgroup and a network namespace of its own."""
    cgroup = root.child(f"tenantry-self-test-{uuid.uuid4().hex[:8]}")
    directories = {cgroup.directory(each) for each in _CONTROLLERS}
    command = ["unshare", "--net", sys.executable, "-IS", "-c", _BUSY]
    process = psutil.Popen(command, stdout=subprocess.PIPE)
    try:
        if not process.stdout.readline():
            raise TenantryError("cannot make a network namespace; the agent must be privileged")
        for directory in directories:
            directory.mkdir()
            (directory / "cgroup.procs").write_text(str(process.pid))
        yield cgroup, process
    finally:
        process.kill()
        if (state := cgroup.directory("freezer") / "freezer.state").exists():
            state.write_text("THAWED")
        process.wait()
        for directory in filter(Path.exists, directories):
            directory.rmdir()
