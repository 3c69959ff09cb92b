"""`tenantry node-agent --self-test`: trying each isolation action on a scratch process.

The node agent isolates a pod by throttling it, limiting its memory, cutting off its network,
pausing it or killing it. This shows whether each of those, and undoing it, works on this node.
"""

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
from federation.runtime.waiting import wait_until
from governance.kinds.rules import Action
from governance.node.cgroups import Cgroup
from governance.node.journal import Journal, PodRecord
from governance.node.limits import UNLIMITED, Memory
from governance.node.network import Network
from governance.node.protocol import NodeOrder
from governance.node.sandbox import Sandbox

_CONTROLLERS = ("cpu", "memory", "freezer")
_BUSY_LOOP = "print(flush=True)\nwhile True: pass"
_SAMPLE_SECONDS = 0.5


async def self_test(root: Cgroup) -> AsyncIterator[tuple[str, str | None]]:
    """Yields each check's name, and its problem if it has one. No pod is touched."""
    found = any(root.pods())
    yield "Finding pods", None if found else f"there is no pod's cgroup under {root.root}"
    with _scratch(root) as (cgroup, process), tempfile.TemporaryDirectory() as state:
        journal, uid = Journal(Path(state)), str(uuid.uuid4())

        async def apply_actions(*actions: Action) -> None:
            until = now() + timedelta(minutes=1)
            request = NodeOrder(task=uid, pod=uid, sequence=0, deadline=until, actions=[*actions])
            journal[uid] = PodRecord(orders={uid: request}, saved=journal[uid].saved)
            failures = await Sandbox(uid, cgroup, journal, is_terminating=False).apply()
            for failure in failures.values():
                raise failure

        async def uses_less_than(cores: float) -> bool:
            before = sum(process.cpu_times()[:2])
            await asyncio.sleep(_SAMPLE_SECONDS)
            return sum(process.cpu_times()[:2]) - before < cores * _SAMPLE_SECONDS

        async def is_set(limit: Memory | Network) -> bool:
            return await limit.read() != UNLIMITED

        throttle = Action(type="ThrottleCPU", cpu=Quantity.parse("20m"))
        limit_memory = Action(type="LimitMemory", memory=Quantity.parse("256Mi"))
        checks: list[tuple[Action, Callable[[], Awaitable[bool]]]] = [
            (throttle, lambda: uses_less_than(0.1)),
            (limit_memory, lambda: is_set(Memory(cgroup))),
            (Action(type="IsolateNetwork"), lambda: is_set(Network(cgroup))),
            (Action(type="Pause"), lambda: uses_less_than(0.01)),
        ]
        for action, has_effect in checks:
            try:
                await apply_actions(action)
                problem = None if await has_effect() else "it has no effect"
                await apply_actions()
                yield action.type, problem if await _ends(has_effect) else "it outlasts its release"
            except (TenantryError, OSError) as error:
                yield action.type, str(error)
        try:
            await apply_actions(Action(type="Destroy"))
            is_dead = process.status() == psutil.STATUS_ZOMBIE
            yield "Destroy", None if is_dead else "it has no effect"
        except TenantryError as error:
            yield "Destroy", str(error)


async def _ends(has_effect: Callable[[], Awaitable[bool]]) -> bool:
    """On a busy node a released process can get little CPU for a while, so check several times."""

    async def has_ended() -> bool:
        return not await has_effect()

    return await wait_until(has_ended, timeout=10, interval=0.1)


@contextmanager
def _scratch(root: Cgroup) -> Iterator[tuple[Cgroup, psutil.Popen]]:
    """A busy process, in a cgroup and a network namespace of its own."""
    cgroup = root.child(f"tenantry-self-test-{uuid.uuid4().hex[:8]}")
    directories = {cgroup.directory(controller) for controller in _CONTROLLERS}
    command = ["unshare", "--net", sys.executable, "-IS", "-c", _BUSY_LOOP]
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
