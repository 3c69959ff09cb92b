"""Cutting a pod off, in its own network namespace. A NetworkPolicy could only open more."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from federation.errors import TenantryError
from federation.runtime.process import completed
from governance.node.limits import SHUT, UNLIMITED, Switch
from governance.node.protocol import Refusal

_TABLE = "inet tenantry"
_OPEN = f"add table {_TABLE}\ndelete table {_TABLE}\n"
# Ahead of connection tracking, and with no rule for what is established: open connections stop too.
_SHUT = f"""{_OPEN}
table {_TABLE} {{
  chain inbound {{ type filter hook prerouting priority -500; policy drop; iifname "lo" accept; }}
  chain outbound {{ type filter hook postrouting priority -500; policy drop; oifname "lo" accept; }}
}}
"""


class NoProcesses(TenantryError):
    """The pod has none, and so no network namespace."""


class Network(Switch):
    name = "network"

    async def read(self) -> int:
        rules = await self._nft(f"list ruleset {_TABLE.split()[0]}")
        ours = rules.partition(f"table {_TABLE} {{")[2].partition("\n}")[0]
        return SHUT if ours.count("policy drop") == ours.count("accept") == 2 else UNLIMITED

    async def write(self, value: int) -> None:
        await self._nft(_SHUT if value == SHUT else _OPEN)

    def shown(self, value: int) -> str:
        return "cut off" if value == SHUT else "open"

    async def _nft(self, script: str) -> str:
        namespace = self._open_namespace()
        try:
            place = f"--net=/proc/{os.getpid()}/fd/{namespace}"
            done = await completed(["nsenter", place, "nft", "--file", "-"], script.encode())
        finally:
            os.close(namespace)
        if done.returncode != 0:
            raise TenantryError(f"nft: {' '.join(done.stderr.decode(errors='replace').split())}")
        return done.stdout.decode(errors="replace")

    def _open_namespace(self) -> int:
        """That of the oldest process, the sandbox, which is not the tenant's to move."""
        births = []
        for pid in self.cgroup.processes():
            with suppress(psutil.NoSuchProcess):
                births.append((psutil.Process(pid).create_time(), pid))
        if not births:
            raise NoProcesses("no process of the pod can be seen")
        pid = min(births)[1]
        namespace = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        try:
            if pid not in self.cgroup.processes():  # Its number may be a stranger's by now.
                raise TenantryError("the pod's sandbox is being replaced")
            if os.fstat(namespace).st_ino == Path("/proc/self/ns/net").stat().st_ino:
                raise Refusal("the pod is on the node's own network")
        except TenantryError:
            os.close(namespace)
            raise
        return namespace
