"""Bringing one pod's limits to the tightest that any of its orders asks for, or back."""

import asyncio
import os
import signal
from collections.abc import Iterator
from contextlib import suppress

from federation.errors import TenantryError
from governance.kinds.rules import Action
from governance.kinds.task import IsolationReceipt
from governance.node.cgroups import Cgroup, NotRunning
from governance.node.holds import Holds, Saved
from governance.node.limits import Cpu, Freezer, Limit, Memory
from governance.node.network import Network, NoProcesses
from governance.node.protocol import NodeOrder

_LIMITS: dict[str, type[Limit]] = {
    "ThrottleCPU": Cpu,
    "LimitMemory": Memory,
    "Pause": Freezer,
    "IsolateNetwork": Network,
}
_BY_NAME = {each.name: each for each in _LIMITS.values()}
_KILL_SECONDS = 3


class Sandbox:
    """Only the first value of each limit is kept, so overlapping tasks unwind in any order."""

    def __init__(self, uid: str, cgroup: Cgroup, holds: Holds, *, is_leaving: bool) -> None:
        self._uid = uid
        self._cgroup = cgroup
        self._holds = holds
        self._orders = holds[uid].orders.values()
        self._is_doomed = any(it.type == "Destroy" for each in self._orders for it in each.actions)
        self._is_leaving = is_leaving

    async def settle(self) -> dict[str, TenantryError]:
        """Returns what has failed, by task. A limit that will not go back counts for all."""
        wanted: dict[str, int] = {}
        askers: dict[str, list[str]] = {}
        failures: dict[str, TenantryError] = {}
        # Each action apart, so that a container that is down does not open the network.
        for order, action in ((each, it) for each in self._orders for it in each.actions):
            try:
                for key, value in self._wishes(order, action):
                    wanted[key] = min(value, wanted.get(key, value))
                    askers.setdefault(key, []).append(order.task)
            except (TenantryError, OSError) as error:
                failures[order.task] = TenantryError(str(error))
        condemned = self._condemned()
        _kill(condemned)  # Before the thaw, so that nothing gets to run again.
        keys = [*(self._holds[self._uid].saved | wanted)]
        # Under version 1 a quota may not pass its parent's, so one change can wait on another.
        errors = await self._adjust_all([*await self._adjust_all(keys, wanted)], wanted)
        for key, problem in errors.items():
            failures |= dict.fromkeys(askers.get(key) or (it.task for it in self._orders), problem)
        if not await _have_died(condemned):
            problem = TenantryError(f"its processes did not end within {_KILL_SECONDS} s")
            failures |= {each.task: problem for each in self._orders if each.actions}
        return failures

    async def receipts(self, order: NodeOrder) -> list[IsolationReceipt]:
        record, found = self._holds[self._uid], []
        for key in dict(wish for it in order.actions for wish in self._wishes(order, it)):
            limit, child = self._limit(key), key.partition("/")[2]
            name = next((name for name, it in record.containers.items() if it in child), "sandbox")
            found.append(
                IsolationReceipt(
                    pod=record.title,
                    limit=f"{limit.name} of {name}" if child else limit.name,
                    previous=limit.shown(record.saved[key].previous),
                    applied=limit.shown(await limit.read()),
                )
            )
        return found

    def _condemned(self) -> list[Cgroup]:
        """The cgroups whose processes must be killed.

        Beside a Destroy, those are the paused ones of a pod that is being deleted. If they were
        only thawed, they would run through a grace period whose length the tenant chooses.
        """
        if self._is_doomed:
            return [self._cgroup]
        found = []
        for order in self._orders if self._is_leaving else ():
            if any(action.type == "Pause" for action in order.actions):
                with suppress(NotRunning):
                    found.append(self._scope_of(order))
        return found

    def _scope_of(self, order: NodeOrder) -> Cgroup:
        if order.container is None:
            return self._cgroup
        identifier = self._holds[self._uid].containers.get(order.container)
        return self._cgroup.container(order.container, identifier)

    def _wishes(self, order: NodeOrder, action: Action) -> Iterator[tuple[str, int]]:
        if self._is_doomed or (self._is_leaving and action.type == "Pause"):
            return  # Its processes are killed, and under cgroup v1 they end only once thawed.
        type_, scopes = _LIMITS[action.type], [self._cgroup]
        if order.container and type_ is not Network:
            scopes = [self._scope_of(order)]
        elif type_ is Cpu and not self._cgroup.is_unified:
            scopes = [*self._cgroup.children(), self._cgroup]
        for scope in scopes:
            key = type_.name if scope is self._cgroup else f"{type_.name}/{scope.path.name}"
            yield key, type_(scope).value_for(action)

    def _limit(self, key: str) -> Limit:
        name, _, child = key.partition("/")
        return _BY_NAME[name](self._cgroup.child(child))

    async def _adjust_all(
        self, keys: list[str], wanted: dict[str, int]
    ) -> dict[str, TenantryError]:
        errors = {}
        for key in keys:
            limit = self._limit(key)
            try:
                await self._adjust(key, limit, wanted.get(key))
            except (TenantryError, OSError) as error:
                has_ended = isinstance(error, NoProcesses) or not limit.cgroup.exists()
                if has_ended and key not in wanted:
                    self._save(key, None)
                else:
                    type_ = type(error) if isinstance(error, TenantryError) else TenantryError
                    errors[key] = type_(f"cannot set the pod's {limit.name}: {error}")
        return errors

    async def _adjust(self, key: str, limit: Limit, wanted: int | None) -> None:
        current, saved = await limit.read(), self._holds[self._uid].saved.get(key)
        # What we did not set, as after a resize or a reload of systemd, is what comes back.
        previous = saved.previous if saved and current in saved.ours else limit.free(current)
        value = previous if wanted is None else limit.attainable(min(wanted, previous), current)
        self._save(key, Saved(previous=previous, ours=sorted({current, value})))
        if value != current:
            await limit.set(value)
        if wanted is None:
            self._save(key, None)

    def _save(self, key: str, saved: Saved | None) -> None:
        record = self._holds[self._uid]
        others = {name: it for name, it in record.saved.items() if name != key}
        self._holds[self._uid] = record.but(saved=others | ({key: saved} if saved else {}))


def _kill(cgroups: list[Cgroup]) -> bool:
    """Returns whether there was anything to kill."""
    found = [pid for cgroup in cgroups for pid in cgroup.processes()]
    for pid in found:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return bool(found)


async def _have_died(cgroups: list[Cgroup]) -> bool:
    for _ in range(_KILL_SECONDS * 100):
        if not _kill(cgroups):
            return True
        await asyncio.sleep(0.01)
    return False
