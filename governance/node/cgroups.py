"""Finding a pod's cgroup on its node, under cgroup v1 or v2 and the cgroupfs or systemd driver.

The node agent needs the cgroup to throttle, pause or kill the pod. It searches for the pod's UID,
and so never uses a path that a caller sent.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from federation.errors import TenantryError
from governance.node.protocol import OrderRefused

_POD = re.compile(r"(?:.*-)?pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})(?:\.slice)?")
_MAX_DEPTH = 6


class NotRunning(TenantryError):
    """A pod or a container has no cgroup."""

    reason = "PodNotRunning"


@dataclass(frozen=True)
class Cgroup:
    root: Path
    path: Path = Path()
    """Relative to the root. Under cgroup v1 it is the same in the hierarchy of each controller."""

    @cached_property
    def is_unified(self) -> bool:
        return (self.root / "cgroup.controllers").exists()

    def directory(self, controller: str = "cpu") -> Path:
        return (self.root if self.is_unified else self.root / controller) / self.path

    def child(self, name: str) -> Self:
        return type(self)(self.root, self.path / name)

    def children(self) -> list[Self]:
        try:
            with os.scandir(self.directory()) as entries:
                return [self.child(entry.name) for entry in entries if entry.is_dir()]
        except FileNotFoundError:
            return []

    def exists(self) -> bool:
        return self.directory().is_dir()

    def processes(self) -> list[int]:
        """The PIDs in and below this cgroup. Those outside our PID namespace are left out."""
        try:
            own = map(int, (self.directory() / "cgroup.procs").read_text().split())
        except FileNotFoundError:
            return []
        return [*filter(None, own), *(pid for sub in self.children() for pid in sub.processes())]

    def pods(self) -> Iterator[tuple[str, Self]]:
        """Each pod's UID and cgroup. A pod's cgroup is not searched: it could hold a fake one."""
        for child in self.children():
            if match := _POD.fullmatch(child.path.name):
                if "kubepods" in str(self.path):
                    yield match[1].replace("_", "-"), child
            elif len(child.path.parts) < _MAX_DEPTH:
                yield from child.pods()

    def pod(self, uid: str) -> Self | None:
        found = [cgroup for pod_uid, cgroup in self.pods() if pod_uid == uid]
        if len(found) > 1:
            raise OrderRefused(f"{len(found)} cgroups are named after the pod")
        return found[0] if found else None

    def container(self, name: str, identifier: str | None) -> Self:
        for child in self.children():
            # CRI-O keeps its monitor beside the container, under the same ID.
            if identifier and identifier in child.path.name and "conmon" not in child.path.name:
                return child
        raise NotRunning(f"the container {name} is not running")
