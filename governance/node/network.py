"""The node agent's IsolateNetwork action: cutting a pod off the network with nftables.

A NetworkPolicy cannot do this, because policies only add to the traffic that is allowed.

An `inet` table in the pod's network namespace drops its IP traffic. A process with NET_RAW can open
a packet socket, which bypasses that table, so `netdev` tables also drop whole frames: one as they
leave the pod's devices, and one on the node's end of each veth pair. The second is needed because a
packet socket sees an incoming frame before any hook in its own namespace does.
"""

import asyncio
import os
import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from federation.runtime.process import completed
from governance.node.cgroups import NotRunning
from governance.node.limits import BLOCKED, UNLIMITED, Switch
from governance.node.links import Link, links_into
from governance.node.protocol import ACTION_UNSUPPORTED, EnforcementFailed, OrderRefused

_PARTLY_BLOCKED = 1
"""Some rules are missing, as after a crash or an upgrade. A `write` replaces or deletes all."""

_IP_TABLE = "inet tenantry"
_FRAME_TABLE = "netdev tenantry"
_LINK_TABLE = "netdev tenantry_link_"
"""The prefix of a table on the node. The index of the pod's veth device follows it."""
_VERDICT = re.compile(r"(?<!policy )\baccept\b|\bdrop\b")
_LISTED_TABLE = re.compile(r"^table (\w+ \w+) \{$(.*?)^\}", re.MULTILINE | re.DOTALL)

Tables = dict[str, list[str]]
"""The definitions of each table's chains, by the table's family and name."""


class NoProcesses(NotRunning):
    """The pod has no processes, and so no network namespace."""


@dataclass(frozen=True)
class _PodNetwork:
    namespace: int
    """A file descriptor of the pod's network namespace."""
    devices: list[str]


class Network(Switch):
    """A pod's network as an on-off limit: `BLOCKED` adds the tables, `UNLIMITED` deletes them."""

    name = "network"

    async def read(self) -> int:
        with self._pod_network() as network:
            in_pod, on_node = await _tables_for(network)
            listed = await _list_tables("", network.namespace) | await _list_tables("netdev")
        wanted = in_pod | on_node
        if not any(name in listed for name in wanted):
            return UNLIMITED
        complete = (_is_complete(listed.get(name, ""), chains) for name, chains in wanted.items())
        return BLOCKED if all(complete) else _PARTLY_BLOCKED

    async def write(self, value: int) -> None:
        with self._pod_network() as network:
            in_pod, on_node = await _tables_for(network)
            for wanted, obsolete, namespace in (
                (in_pod, [], network.namespace),
                (on_node, await _tables_of_removed_links(), None),
            ):
                script = _delete_script([*wanted, *obsolete])
                await _nft(script + _add_script(wanted) if value == BLOCKED else script, namespace)

    def shown(self, value: int) -> str:
        return {BLOCKED: "cut off", _PARTLY_BLOCKED: "partly cut off"}.get(value, "open")

    @contextmanager
    def _pod_network(self) -> Iterator[_PodNetwork]:
        """The network of the pod's oldest process, its pause process, which no tenant controls."""
        started = []
        for pid in self.cgroup.processes():
            with suppress(psutil.NoSuchProcess):
                started.append((psutil.Process(pid).create_time(), pid))
        if not started:
            raise NoProcesses("no process of the pod can be seen")
        pid = min(started)[1]
        namespace = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        try:
            _, _, *rows = Path(f"/proc/{pid}/net/dev").read_text().splitlines()
            if pid not in self.cgroup.processes():  # The PID may have been reused meanwhile.
                raise NotRunning("the pod's sandbox is being replaced")
            if os.fstat(namespace).st_ino == Path("/proc/self/ns/net").stat().st_ino:
                message = "the pod is on the node's own network"
                raise OrderRefused(message, reason=ACTION_UNSUPPORTED)
            devices = {row.partition(":")[0].strip() for row in rows}
            yield _PodNetwork(namespace, sorted(devices - {"lo"}))
        finally:
            os.close(namespace)


def _has_egress_hook() -> bool:
    """Linux has had the hook for outgoing frames since 5.16."""
    version = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    return version >= (5, 16)


async def _tables_for(network: _PodNetwork) -> tuple[Tables, Tables]:
    """The tables that cut a pod off: those in its own namespace, and those on the node."""
    # The chains have no rule that accepts established connections, so open ones stop too.
    in_pod = {
        _IP_TABLE: [
            _chain("inbound", "prerouting", 'policy drop; iifname "lo" accept'),
            _chain("outbound", "postrouting", 'policy drop; oifname "lo" accept'),
        ]
    }
    if network.devices and _has_egress_hook():
        in_pod[_FRAME_TABLE] = [
            _chain(f"outbound{index}", f'egress device "{device}"', "policy drop")
            for index, device in enumerate(network.devices)
        ]
    links = await asyncio.to_thread(links_into, network.namespace)
    return in_pod, {f"{_LINK_TABLE}{link.index}": _link_chains(link) for link in links}


def _link_chains(link: Link) -> list[str]:
    """The rules name the index, so they cannot cut off a later pod whose device has this name."""
    chains = [_chain("from_pod", f'ingress device "{link.name}"', f"iif {link.index} drop")]
    if _has_egress_hook():
        chains.append(_chain("to_pod", f'egress device "{link.name}"', f"oif {link.index} drop"))
    return chains


def _chain(name: str, hook: str, rules: str) -> str:
    return f"chain {name} {{ type filter hook {hook} priority -500; {rules}; }}\n"


def _is_complete(listing: str, chains: list[str]) -> bool:
    """nft reformats a table when it lists it, so only the verdicts are compared."""
    return _VERDICT.findall(listing) == _VERDICT.findall("".join(chains))


def _add_script(tables: Tables) -> str:
    return "".join(f"table {name} {{\n{''.join(chains)}}}\n" for name, chains in tables.items())


def _delete_script(tables: Iterable[str]) -> str:
    """Each table is added first, since deleting a table that does not exist is an error."""
    return "".join(f"add table {name}\ndelete table {name}\n" for name in tables)


async def _tables_of_removed_links() -> list[str]:
    """A pod that ends while it is cut off leaves its table on the node, where it has no effect."""
    ours = [name for name in await _list_tables("netdev") if name.startswith(_LINK_TABLE)]
    present = {f"{_LINK_TABLE}{index}" for index, _ in socket.if_nameindex()}
    return [name for name in ours if name not in present]


async def _list_tables(family: str, namespace: int | None = None) -> dict[str, str]:
    """The text of each table of a family, or of all, by its family and name."""
    return dict(_LISTED_TABLE.findall(await _nft(f"list ruleset {family}", namespace)))


async def _nft(script: str, namespace: int | None) -> str:
    """Run a script in a network namespace, or else on the node."""
    entering = [] if namespace is None else ["nsenter", f"--net=/proc/{os.getpid()}/fd/{namespace}"]
    done = await completed([*entering, "nft", "--file", "-"], script.encode())
    if done.returncode != 0:
        raise EnforcementFailed(f"nft: {' '.join(done.stderr.decode(errors='replace').split())}")
    return done.stdout.decode(errors="replace")
