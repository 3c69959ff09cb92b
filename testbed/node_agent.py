"""`tenantry node-agent` in the namespaces of a real node, and its pods seen from outside."""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import psutil
import yaml

from federation.model.base import Document
from federation.runtime.files import write_private
from federation.runtime.process import Process
from testbed import cgroups, real_node
from testbed.hub import TENANTRY
from testbed.members import MemberCluster


class NodeAgent:
    def __init__(
        self,
        member: MemberCluster,
        node: Process,
        arguments: Sequence[str] = ("node-agent", f"--node-name={real_node.NAME}"),
        token: str | None = None,
    ) -> None:
        """Without a `token`, the agent has the rights of the member's administrator."""
        home = member.directory / "node"
        config = yaml.safe_load((home / "kubeconfig").read_bytes())
        config["users"][0]["user"]["token"] = token or member.api.token
        write_private(home / "agent.kubeconfig", yaml.safe_dump(config).encode())
        self.log = home / "agent.log"
        self._arguments = [*arguments, f"--member-kubeconfig={home / 'agent.kubeconfig'}"]
        self._node = node

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        self.process = Process(self.inside(*TENANTRY, *self._arguments), self.log)

    def kill(self) -> None:
        agents = (
            psutil.Process(self.process.pid).children() if self.process.exit_code is None else []
        )
        self.process.kill()
        psutil.wait_procs(agents, 0.5)

    def inside(self, *command: str) -> list[str]:
        """Wrap a command to run in the node's namespaces, and to be killed with the wrapper."""
        [first] = psutil.Process(self._node.pid).children()[0].children()
        entering = [
            str(shutil.which("nsenter")),
            f"--target={first.pid}",
            "--mount",
            "--net",
            "--pid",
        ]
        return [*entering, "setpriv", "--pdeathsig=KILL", *command]


class PodGauge:
    """Measures a pod from the host's cgroups, independently of what the node agent reports."""

    def __init__(self, node: Process, pod: Document) -> None:
        quality = pod["status"]["qosClass"].lower().replace("guaranteed", "")
        self._path = Path("kubepods", quality, f"pod{pod['metadata']['uid']}")
        self._node = node

    def file(self, name: str) -> Path:
        return cgroups.nested_by(self._node.pid, name.partition(".")[0]) / self._path / name

    def read(self, name: str) -> str:
        return self.file(name).read_text().strip()

    def cores(self, seconds: float = 0.5) -> float:
        before, started = int(self.read("cpuacct.usage")), time.monotonic_ns()
        time.sleep(seconds)
        return (int(self.read("cpuacct.usage")) - before) / (time.monotonic_ns() - started)

    def frames(self) -> tuple[int, int]:
        """How many frames the pod's eth0 has received and sent."""
        listings = self.file("cpu.shares").parent.glob("*/cgroup.procs")
        pid = min(int(pid) for listing in listings for pid in listing.read_text().split())
        devices = Path(f"/proc/{pid}/net/dev").read_text()
        counters = devices.partition("eth0:")[2].split()
        return int(counters[1]), int(counters[9])
