"""How the node agent applies orders to one pod's cgroups and network, which are its `Sandbox`.

An order lists the actions that one IsolationTask wants in force on a pod that breaches an SLO.
Several tasks can have an order on the same pod. Each action of an order becomes a wanted value for
one or more limits: the CPU quota, the memory limit, the freezer or the network. Every limit is a
number of which less is tighter, so the pod simply gets the lowest value that any order wants, and
never a looser one than it had.

Before a limit is first changed, its value is saved in the journal on disk. That value is restored
when no order wants the limit any more, so overlapping tasks can end in any order. If the kernel
shows a value that the agent did not write, as after an in-place resize, that becomes the value to
restore. Applying is idempotent, and a release is just applying the orders that are left.

A Destroy is not a limit. It kills the pod's processes, and every limit is restored.
"""

import os
import signal
from contextlib import suppress

from federation.errors import TenantryError
from federation.runtime.waiting import wait_until
from governance.kinds.rules import Action
from governance.kinds.task import IsolationReceipt
from governance.node.cgroups import Cgroup, NotRunning
from governance.node.journal import Journal, SavedLimit
from governance.node.limits import Cpu, Freezer, Limit, Memory
from governance.node.network import Network, NoProcesses
from governance.node.protocol import EnforcementFailed, NodeOrder, OrderRefused, reason_of

_LIMITS: dict[str, type[Limit]] = {
    "ThrottleCPU": Cpu,
    "LimitMemory": Memory,
    "Pause": Freezer,
    "IsolateNetwork": Network,
}
_BY_NAME = {limit.name: limit for limit in _LIMITS.values()}
_KILL_SECONDS = 3


class Sandbox:
    def __init__(self, uid: str, cgroup: Cgroup, journal: Journal, *, is_terminating: bool) -> None:
        self._uid = uid
        self._cgroup = cgroup
        self._journal = journal
        self._orders = journal[uid].orders.values()
        self._actions = [(order, action) for order in self._orders for action in order.actions]
        self._is_destroyed = any(action.type == "Destroy" for _, action in self._actions)
        self._is_terminating = is_terminating

    async def apply(self) -> dict[str, TenantryError]:
        """Returns what has failed, by task. A limit that cannot be restored fails every task."""
        wanted: dict[str, int] = {}
        wanted_by: dict[str, list[str]] = {}
        failures: dict[str, TenantryError] = {}
        # One action's failure, as on a stopped container, must not lift the pod's other limits.
        for order, action in self._actions:
            try:
                for key, value in self._wanted_limits(order, action).items():
                    wanted[key] = min(value, wanted.get(key, value))
                    wanted_by.setdefault(key, []).append(order.task)
            except (TenantryError, OSError) as error:
                failures[order.task] = EnforcementFailed(str(error), reason=reason_of(error))
        to_kill = self._cgroups_to_kill()
        _kill(to_kill)  # Before the thaw, so that no paused process gets to run again.
        keys = [*(self._journal[self._uid].saved | wanted)]
        # Under cgroup v1 a quota may not exceed its parent's, so a failed change gets a second try.
        failed = await self._adjust_all(keys, wanted)
        errors = await self._adjust_all([*failed], wanted)
        for key, problem in errors.items():
            tasks = wanted_by.get(key) or [order.task for order in self._orders]
            failures |= dict.fromkeys(tasks, problem)
        if not await wait_until(lambda: not _kill(to_kill), timeout=_KILL_SECONDS, interval=0.01):
            problem = EnforcementFailed(f"its processes did not end within {_KILL_SECONDS} s")
            failures |= {order.task: problem for order, _ in self._actions}
        return failures

    async def receipts(self, order: NodeOrder) -> list[IsolationReceipt]:
        """The original and the current value of each limit that the order concerns."""
        record, receipts = self._journal[self._uid], []
        keys = (key for action in order.actions for key in self._wanted_limits(order, action))
        for key in dict.fromkeys(keys):
            limit, child = self._limit(key), key.partition("/")[2]
            names = (name for name, id_ in record.containers.items() if id_ in child)
            receipts.append(
                IsolationReceipt(
                    pod=record.title,
                    limit=f"{limit.name} of {next(names, 'sandbox')}" if child else limit.name,
                    previous=limit.shown(record.saved[key].previous),
                    applied=limit.shown(await limit.read()),
                )
            )
        return receipts

    def _cgroups_to_kill(self) -> list[Cgroup]:
        """The whole pod for a Destroy, and whatever is paused of a pod that is being deleted.

        If those were only thawed, they would run through a grace period that the tenant chooses.
        """
        if self._is_destroyed:
            return [self._cgroup]
        paused = []
        for order, action in self._actions:
            if self._is_terminating and action.type == "Pause":
                with suppress(NotRunning):
                    paused.append(self._scope_of(order))
        return paused

    def _scope_of(self, order: NodeOrder) -> Cgroup:
        if order.container is None:
            return self._cgroup
        identifier = self._journal[self._uid].containers.get(order.container)
        return self._cgroup.container(order.container, identifier)

    def _wanted_limits(self, order: NodeOrder, action: Action) -> dict[str, int]:
        """By their keys in the journal: `cpu` for the pod's, and `cpu/CGROUP` for a container's."""
        if self._is_destroyed or (self._is_terminating and action.type == "Pause"):
            return {}  # Its processes are killed, and under cgroup v1 they end only once thawed.
        type_, scopes = _LIMITS[action.type], [self._cgroup]
        if order.container and type_ is not Network:
            scopes = [self._scope_of(order)]
        elif type_ is Cpu and not self._cgroup.is_unified:
            scopes = [*self._cgroup.children(), self._cgroup]
        wanted = {}
        for scope in scopes:
            key = type_.name if scope is self._cgroup else f"{type_.name}/{scope.path.name}"
            wanted[key] = type_(scope).value_for(action)
        return wanted

    def _limit(self, key: str) -> Limit:
        name, _, child = key.partition("/")
        return _BY_NAME[name](self._cgroup.child(child))

    async def _adjust_all(
        self, keys: list[str], wanted: dict[str, int]
    ) -> dict[str, TenantryError]:
        errors: dict[str, TenantryError] = {}
        for key in keys:
            limit = self._limit(key)
            try:
                await self._adjust(key, limit, wanted.get(key))
            except (TenantryError, OSError) as error:
                has_ended = isinstance(error, NoProcesses) or not limit.cgroup.exists()
                if has_ended and key not in wanted:
                    self._save(key, None)
                else:
                    type_ = OrderRefused if isinstance(error, OrderRefused) else EnforcementFailed
                    message = f"cannot set the pod's {limit.name}: {error}"
                    errors[key] = type_(message, reason=reason_of(error))
        return errors

    async def _adjust(self, key: str, limit: Limit, wanted: int | None) -> None:
        current, saved = await limit.read(), self._journal[self._uid].saved.get(key)
        # A value that we did not set, as after a resize, is the one to restore from now on.
        previous = saved.previous if saved and current in saved.ours else limit.original(current)
        value = previous if wanted is None else limit.attainable(min(wanted, previous), current)
        self._save(key, SavedLimit(previous=previous, ours=sorted({current, value})))
        if value != current:
            await limit.set(value)
        if wanted is None:
            self._save(key, None)

    def _save(self, key: str, saved: SavedLimit | None) -> None:
        record = self._journal[self._uid]
        others = {name: other for name, other in record.saved.items() if name != key}
        self._journal[self._uid] = record.but(saved=others | ({key: saved} if saved else {}))


def _kill(cgroups: list[Cgroup]) -> bool:
    """Returns whether there was anything to kill."""
    found = [pid for cgroup in cgroups for pid in cgroup.processes()]
    for pid in found:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return bool(found)
