"""Reading and writing the CPU quota, memory limit and freezer of a cgroup, under cgroup v1 or v2.

The node agent tightens these limits to isolate a pod that breaches an SLO, and restores them to
release it. It treats every limit as one number of which less is tighter, so that it can combine and
restore all of them in the same way. An on-off limit is either `BLOCKED` or `UNLIMITED`.
"""

import asyncio
import mmap
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from federation.model.quantity import ZERO, Quantity
from federation.runtime.waiting import wait_until
from governance.kinds.rules import Action
from governance.node.cgroups import Cgroup
from governance.node.protocol import EnforcementFailed

UNLIMITED = 2**62
BLOCKED = 0

_MIN_CPU_QUOTA = 1000
"""The least that the kernel accepts, in microseconds."""
_HEADROOM_BYTES = 2 * 1024 * 1024
"""How far above the usage a memory limit is set, if cgroup v1 would refuse the wanted one."""
_FREEZE_SECONDS = 2


@dataclass(frozen=True)
class Limit(ABC):
    name: ClassVar[str]
    cgroup: Cgroup

    @abstractmethod
    async def read(self) -> int: ...

    @abstractmethod
    async def write(self, value: int) -> None: ...

    @abstractmethod
    def shown(self, value: int) -> str: ...

    @abstractmethod
    def value_for(self, action: Action) -> int: ...

    def original(self, found: int) -> int:
        """The value that a release must restore, given one that the agent did not write."""
        return found

    def attainable(self, wanted: int, current: int) -> int:
        """The value closest to `wanted` that the kernel will accept."""
        return wanted

    async def set(self, value: int) -> None:
        """Write the value, and check that the kernel shows it."""
        await self.write(value)
        if (found := await self.read()) != value:
            message = f"it reads {self.shown(found)} after {self.shown(value)} was set"
            raise EnforcementFailed(message)

    def _file(self, unified: str, legacy: str) -> Path:
        name = unified if self.cgroup.is_unified else legacy
        return self.cgroup.directory(self.name) / name


class Switch(Limit):
    """An on-off limit. Kubernetes never sets one, so a release lifts it even with no record."""

    def value_for(self, action: Action) -> int:
        return BLOCKED

    def original(self, found: int) -> int:
        return UNLIMITED


class Cpu(Limit):
    """The CFS quota, in microseconds for each period."""

    name = "cpu"

    async def read(self) -> int:
        quota = self._file("cpu.max", "cpu.cfs_quota_us").read_text().split()[0]
        return UNLIMITED if quota in ("max", "-1") else int(quota)

    async def write(self, value: int) -> None:
        text = "-1" if value == UNLIMITED else str(value)
        if self.cgroup.is_unified:
            text = f"{text.replace('-1', 'max')} {self._period()}"
        self._file("cpu.max", "cpu.cfs_quota_us").write_text(text)

    def shown(self, value: int) -> str:
        return "unlimited" if value == UNLIMITED else str(Quantity(value * 1000 // self._period()))

    def value_for(self, action: Action) -> int:
        return max(_MIN_CPU_QUOTA, (action.cpu or ZERO).milli * self._period() // 1000)

    def _period(self) -> int:
        return int(self._file("cpu.max", "cpu.cfs_period_us").read_text().split()[-1])


class Memory(Limit):
    """The memory limit, in bytes."""

    name = "memory"

    async def read(self) -> int:
        text = self._file("memory.max", "memory.limit_in_bytes").read_text().strip()
        return UNLIMITED if text == "max" else min(int(text), UNLIMITED)

    async def write(self, value: int) -> None:
        none = "max" if self.cgroup.is_unified else "-1"
        file = self._file("memory.max", "memory.limit_in_bytes")
        # The kernel reclaims before it answers.
        await asyncio.to_thread(file.write_text, none if value == UNLIMITED else str(value))

    def shown(self, value: int) -> str:
        return "unlimited" if value == UNLIMITED else str(Quantity(value * 1000, binary=True))

    def value_for(self, action: Action) -> int:
        return _in_pages((action.memory or ZERO).milli // 1000)

    def attainable(self, wanted: int, current: int) -> int:
        """Cgroup v1 refuses a limit below the usage. One just above it still stops any growth."""
        if self.cgroup.is_unified or wanted >= current:
            return wanted
        directory = self.cgroup.directory(self.name)
        counts = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
        cache = sum(int(counts[f"total_{lru}_file"]) for lru in ("active", "inactive"))
        used = int((directory / "memory.usage_in_bytes").read_text()) - cache
        return wanted if used < wanted else min(current, _in_pages(used + _HEADROOM_BYTES))


class Freezer(Switch):
    name = "freezer"

    async def read(self) -> int:
        is_set = self._file("cgroup.freeze", "freezer.self_freezing").read_text().strip() == "1"
        return BLOCKED if is_set else UNLIMITED

    async def write(self, value: int) -> None:
        frozen, thawed = ("1", "0") if self.cgroup.is_unified else ("FROZEN", "THAWED")
        control = self._file("cgroup.freeze", "freezer.state")
        control.write_text(frozen if value == BLOCKED else thawed)
        if value != BLOCKED:
            return
        if not await wait_until(self._is_frozen, timeout=_FREEZE_SECONDS, interval=0.005):
            await self.write(UNLIMITED)  # Otherwise the next check would see it as frozen.
            raise EnforcementFailed(f"its processes did not all stop within {_FREEZE_SECONDS} s")

    def shown(self, value: int) -> str:
        return "frozen" if value == BLOCKED else "running"

    def _is_frozen(self) -> bool:
        lines = self._file("cgroup.events", "freezer.state").read_text().splitlines()
        return "frozen 1" in lines or "FROZEN" in lines


def _in_pages(size: int) -> int:
    return size // mmap.PAGESIZE * mmap.PAGESIZE
