"""For `make chaos`: killing the hub's replica at each step of a tenant's deletion in turn."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from bench import faults
from federation.errors import TenantryError
from federation.model.base import Document
from sync.kube.errors import RemoteError
from sync.kube.objects import (
    NAMESPACE,
    ROLE,
    ROLE_BINDING,
    SECRET,
    SERVICE_ACCOUNT,
    labels_of,
    name_of,
)
from sync.lifecycle.enrolment import ACCOUNT
from tenants.kinds.tenant import Tenant
from tenants.labels import LEFT_BEHIND
from testbed.api import Api
from testbed.hub import Hub
from testbed.members import MemberCluster
from testbed.proxy import FaultProxy
from testbed.waiting import wait_for

_TENANT = "chaos-leaver"
_SPEC = {"members": [{"kind": "User", "name": "olga", "role": "owner"}], "adopt": True}


@dataclass
class OffboardingKills:
    """One tenant on one member, which is deleted and brought back again and again."""

    hubs: Sequence[Hub]
    member: MemberCluster
    proxy: FaultProxy
    step: int = 0
    """After how many writes to the member the next kill comes."""

    def __post_init__(self) -> None:
        self._audit_log = self.member.directory / "audit.log"
        self._steps = 0
        """How many writes an offboarding makes when it is not interrupted."""
        self._create_tenant()
        self._robot = self._add_robot()
        self._original = self._bindings()
        self._uid = self._namespace()["metadata"]["uid"]

    def kill_at_next_step(self) -> str:
        """Returns the step's name. Raises `TenantryError` if access or an object ends up wrong."""
        owner = wait_for("a replica that works in the member", self._owner)
        offset = self._audit_log.stat().st_size
        # A slow proxy spaces the writes out, so that the kill falls between two of them.
        with faults.switched(self.proxy, "slow"):
            wait_for("the deletion to be accepted", self._try_to_delete)
            deadline = time.monotonic() + 120
            while self._writes_since(offset) < self.step and time.monotonic() < deadline:
                time.sleep(0.01)
            owner.process.kill()
        owner.start()
        name = f"replica killed after {self.step} writes of an offboarding"

        wait_for(f"the tenant to go, with a {name}", self._is_gone, seconds=120)
        wait_for(f"the robot to lose access, with a {name}", lambda: not self._robot_has_access())
        hubs_bindings = [binding for binding in self._bindings() if binding.startswith("tenantry-")]
        if hubs_bindings or LEFT_BEHIND not in labels_of(self._namespace()):
            raise TenantryError(f"a {name} left it unfinished, with the bindings {hubs_bindings}")
        if self.step == 0:
            self._steps = self._writes_since(offset)
        self._create_tenant()
        wait_for(f"the undo after a {name}", self._is_as_before)
        self.step = (self.step + 1) % (self._steps + 1)
        return name

    def _create_tenant(self) -> None:
        spec = _SPEC | {"clusters": {"names": [self.member.name]}}

        def is_ready() -> bool:
            with suppress(RemoteError):
                api, path = self.hubs[0].api, Tenant.kind.path(_TENANT)
                document = api.find(path) or api.create(
                    Tenant.kind.path(), {"metadata": {"name": _TENANT}, "spec": spec}
                )
                return Tenant.from_document(document).status.ready
            return False

        wait_for(f"{_TENANT} to be Ready", is_ready, seconds=120)

    def _add_robot(self) -> Api:
        """A service account that is bound to a ClusterRole and a Role, which take other steps."""
        api, subject = self.member.api, {"kind": "ServiceAccount", "name": "robot"}
        api.create(SERVICE_ACCOUNT.path("", _TENANT), SERVICE_ACCOUNT.new({"name": "robot"}))
        api.create(ROLE.path("", _TENANT), ROLE.new({"name": "own"}, rules=[SECRET.rule("list")]))
        for kind, role in (("ClusterRole", "admin"), ("Role", "own")):
            binding = ROLE_BINDING.new(
                {"name": role},
                roleRef={"kind": kind, "name": role},
                subjects=[subject | {"namespace": _TENANT}],
            )
            api.create(ROLE_BINDING.path("", _TENANT), binding)
        granted = api.create(
            f"{SERVICE_ACCOUNT.path('robot', _TENANT)}/token",
            {"spec": {"expirationSeconds": 86400}},
        )
        return replace(api, token=granted["status"]["token"])

    def _owner(self) -> Hub | None:
        series = f'tenantry_cluster_ready{{cluster="{self.member.name}"}} 1'.encode()
        with suppress(RemoteError):
            owners = [hub for hub in self.hubs if series in hub.api.send("GET", "/metrics").data]
            return owners[0] if len(owners) == 1 else None
        return None

    def _writes_since(self, offset: int) -> int:
        """How many writes the hub has made in the tenant's namespace, by the member's audit log."""
        with self._audit_log.open("rb") as log:
            log.seek(offset)
            lines = log.read().splitlines()
        return sum(_TENANT.encode() in line and ACCOUNT.encode() in line for line in lines)

    def _try_to_delete(self) -> bool:
        with suppress(RemoteError):
            return self.hubs[0].api.send("DELETE", Tenant.kind.path(_TENANT)).status in (200, 404)
        return False

    def _is_gone(self) -> bool:
        for hub in self.hubs:
            with suppress(RemoteError):
                return hub.api.find(Tenant.kind.path(_TENANT)) is None
        return False

    def _is_as_before(self) -> bool:
        namespace = self._namespace()
        return (
            (namespace["metadata"]["uid"], self._bindings()) == (self._uid, self._original)
            and LEFT_BEHIND not in labels_of(namespace)
            and self._robot_has_access()
        )

    def _robot_has_access(self) -> bool:
        return self._robot.send("GET", SECRET.path("", _TENANT)).status == 200

    def _namespace(self) -> Document:
        return self.member.api.get(NAMESPACE.path(_TENANT))

    def _bindings(self) -> dict[str, object]:
        listed = self.member.api.get(ROLE_BINDING.path("", _TENANT))["items"]
        return {name_of(binding): binding.get("subjects") for binding in listed}
