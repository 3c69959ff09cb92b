"""The admission webhook for Rego, run as a user would run it: `tenantry agent` with no hub."""

from pathlib import Path
from typing import Self

from federation.model.names import HUB_NAMESPACE
from federation.runtime.process import Process
from sync.kube.objects import LEASE
from testbed.agent import as_the_hubs_account
from testbed.hub import TENANTRY
from testbed.members import MemberCluster
from testbed.ports import LOOPBACK, free_port

_LEASE = LEASE.path("tenantry-webhook", HUB_NAMESPACE)


class Webhook:
    def __init__(self, member: MemberCluster, directory: Path) -> None:
        directory.mkdir()
        self.member = member
        self.log = directory / "webhook.log"
        self.url = f"https://{LOOPBACK}:{free_port()}"
        self.address = f"{LOOPBACK}:{free_port()}"
        self.flags: list[str] = []
        self._kubeconfig = as_the_hubs_account(member).write_kubeconfig(
            directory / "kubeconfig", member.name
        )

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.stop()
        if self.member.api.find(_LEASE):
            self.member.api.delete(_LEASE)

    def start(self) -> None:
        flags = [
            f"--member-kubeconfig={self._kubeconfig}",
            f"--webhook-url={self.url}",
            f"--listen={self.address}",
        ]
        self.process = Process([*TENANTRY, "agent", *flags, *self.flags], self.log)
