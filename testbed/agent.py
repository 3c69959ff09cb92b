"""A pull agent, run as a user would run it: `tenantry agent` in a process of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from federation.model.base import Document
from federation.model.names import HUB_NAMESPACE
from federation.runtime.files import write_private
from federation.runtime.process import Process
from sync.kube.objects import SERVICE_ACCOUNT
from sync.lifecycle.enrolment import ACCOUNT, account_objects
from testbed.api import Api
from testbed.hub import TENANTRY, Hub
from testbed.members import MemberCluster
from testbed.ports import LOOPBACK, free_port


def as_the_hubs_account(member: MemberCluster) -> Api:
    """The member's API, as the ServiceAccount that Tenantry uses there."""
    path = f"{SERVICE_ACCOUNT.path(ACCOUNT, HUB_NAMESPACE)}/token"
    granted = member.api.create(path, {"spec": {"expirationSeconds": 86400}})
    return replace(member.api, token=granted["status"]["token"])


class Agent:
    def __init__(
        self, member: MemberCluster, directory: Path, *flags: str, program: Sequence[str] = TENANTRY
    ) -> None:
        directory.mkdir()
        self.program = program
        self.member = member
        self.log = directory / "agent.log"
        self.invitation = directory / "invitation"
        self.address = f"{LOOPBACK}:{free_port()}"
        self._kubeconfig = directory / "member.kubeconfig"
        self.flags = flags

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.stop()

    def invited(
        self,
        hub: Hub,
        labels: Mapping[str, str],
        rules: Sequence[Document],
        port: int | None = None,
    ) -> Self:
        """Give the agent an account with these RBAC rules, and an invitation from the hub.

        It reaches its member at `port`, if that is given, such as through a proxy.
        """
        api = self.member.api
        for type_, document in account_objects(rules):
            path = f"{type_.path_of(document)}?fieldManager=testbed&force=true"
            api.request("PATCH", path, document, "application/apply-patch+yaml")
        server = f"https://{LOOPBACK}:{port or self.member.port}"
        account = replace(as_the_hubs_account(self.member), server=server)
        account.write_kubeconfig(self._kubeconfig, self.member.name)
        labelled = [f"--label={key}={value}" for key, value in labels.items()]
        write_private(
            self.invitation, hub.run("cluster", "invite", self.member.name, *labelled).encode()
        )
        return self

    def start(self) -> None:
        flags = [
            f"--hub-kubeconfig={self.invitation}",
            f"--member-kubeconfig={self._kubeconfig}",
            f"--listen={self.address}",
        ]
        self.process = Process([*self.program, "agent", *flags, *self.flags], self.log)
