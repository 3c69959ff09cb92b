"""The limits of a cgroup. Each is a number, of which less is tighter, so all unwind alike."""

import asyncio
import mmap
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from federation.errors import TenantryError
from federation.model.quantity import ZERO, Quantity
from governance.kinds.rules import Action
from governance.node.cgroups import Cgroup

UNLIMITED = 2**62
SHUT = 0

_LEAST_QUOTA = 1000
_HEADROOM = 2 * 1024 * 1024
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

    def free(self, found: int) -> int:
        """What a release is to leave, given a value that we do not know as ours."""
        return found

    def attainable(self, wanted: int, current: int) -> int:
        return wanted

    async def set(self, value: int) -> None:
        """Returns once the kernel shows it to be in effect."""
        await self.write(value)
        if (found := await self.read()) != value:
            raise TenantryError(f"it reads {self.shown(found)} after {self.shown(value)} was set")

    def _file(self, unified: str, legacy: str) -> Path:
        name = unified if self.cgroup.is_unified else legacy
        return self.cgroup.directory(self.name) / name


class Switch(Limit):
    """Shut or open. Kubernetes shuts none, so it is opened even if our record of it was lost."""

    def value_for(self, action: Action) -> int:
        return SHUT

    def free(self, found: int) -> int:
        return UNLIMITED


class Cpu(Limit):
    """In microseconds for each period."""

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
        return max(_LEAST_QUOTA, (action.cpu or ZERO).milli * self._period() // 1000)

    def _period(self) -> int:
        return int(self._file("cpu.max", "cpu.cfs_period_us").read_text().split()[-1])


class Memory(Limit):
    """In bytes."""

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
        """Version 1 takes no limit below what is in use. That much still stops any growth."""
        if self.cgroup.is_unified or wanted >= current:
            return wanted
        directory = self.cgroup.directory(self.name)
        counts = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
        cache = sum(int(counts[f"total_{it}_file"]) for it in ("active", "inactive"))
        used = int((directory / "memory.usage_in_bytes").read_text()) - cache
        return wanted if used < wanted else min(current, _in_pages(used + _HEADROOM))


class Freezer(Switch):
    name = "freezer"

    async def read(self) -> int:
        is_set = self._file("cgroup.freeze", "freezer.self_freezing").read_text().strip() == "1"
        return SHUT if is_set else UNLIMITED

    async def write(self, value: int) -> None:
        frozen, thawed = ("1", "0") if self.cgroup.is_unified else ("FROZEN", "THAWED")
        self._file("cgroup.freeze", "freezer.state").write_text(frozen if value == SHUT else thawed)
        if value == SHUT and not await self._has_frozen():
            await self.write(UNLIMITED)  # Or the next check would take it for done.
            raise TenantryError(f"its processes did not all stop within {_FREEZE_SECONDS} s")

    def shown(self, value: int) -> str:
        return "frozen" if value == SHUT else "running"

    async def _has_frozen(self) -> bool:
        for _ in range(_FREEZE_SECONDS * 200):
            lines = self._file("cgroup.events", "freezer.state").read_text().splitlines()
            if {"frozen 1", "FROZEN"} & set(lines):
                return True
            await asyncio.sleep(0.005)
        return False


def _in_pages(size: int) -> int:
    return size // mmap.PAGESIZE * mmap.PAGESIZE
