"""Member clusters: a real API server, controller manager and scheduler each, over one etcd."""

import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Literal, Self

import orjson

from federation.errors import TenantryError
from federation.model.base import Document
from federation.model.names import HUB_NAMESPACE
from federation.model.paths import lookup
from federation.pki import KeyPair
from federation.runtime.files import write_private
from federation.runtime.process import Process
from federation.runtime.programs import start_program
from federation.store.supervised import single_member_flags
from sync.kube.objects import CLUSTER_ROLE, NODE, SERVICE_ACCOUNT
from testbed import real_node, simulated_nodes
from testbed.api import Api
from testbed.ports import LOOPBACK, free_port
from testbed.waiting import wait_for

Nodes = Literal["none", "simulated", "real"]

_START_SECONDS = 180
_HUB_GROUP = f"system:serviceaccounts:{HUB_NAMESPACE}"
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {
            "level": "Metadata",
            # The administrator too, so that in a benchmark both sides pay for being logged.
            "userGroups": [_HUB_GROUP, "system:masters"],
            "verbs": ["create", "update", "patch", "delete", "deletecollection"],
        }
    ],
}


@dataclass
class MemberCluster:
    name: str
    directory: Path
    port: int
    api: Api
    authority: KeyPair
    api_server: Process
    controllers: Process | None = None

    @property
    def kubeconfig(self) -> Path:
        return self.directory.with_suffix(".kubeconfig")

    def certify(self, user: str) -> bytes:
        """A client certificate and its key."""
        return self.authority.issue(user).pem

    def hub_writes(self) -> list[Document]:
        """Every write that a hub has sent, from the API server's own audit log."""
        log = self.directory / "audit.log"
        whole_lines = log.read_bytes().split(b"\n")[:-1] if log.exists() else []
        events = map(orjson.loads, whole_lines)
        return [event for event in events if _HUB_GROUP in event["user"]["groups"]]


class Members:
    """Stops every process that it started when its `with` block ends, unless it is detached."""

    def __init__(
        self,
        directory: Path,
        *,
        nodes: Nodes = "simulated",
        detached: bool = False,
        api_server_flags: Mapping[str, str] | None = None,
    ) -> None:
        if nodes == "real" and (obstacle := real_node.obstacle()):
            raise TenantryError(obstacle)
        self.real_nodes: list[Process] = []
        self._nodes = nodes
        self.clusters: list[MemberCluster] = []
        self.processes: list[Process] = []
        self._directory = directory.absolute()
        self._detached = detached
        self._api_server_flags = api_server_flags or {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure or not self._detached:
            for node in self.real_nodes:
                node.stop()  # It must stop gracefully, to remove its cgroups.
            # Nothing here is worth keeping, and an API server takes a minute to stop gracefully.
            for process in reversed(self.processes):
                process.kill()

    def start(self, names: Sequence[str]) -> list[MemberCluster]:
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        etcd = self._start_etcd()
        self.clusters = [self._start_api_server(name, etcd) for name in names]
        for cluster in self.clusters:
            self._wait(f"{cluster.name}'s API server", cluster.api.is_ready)
            cluster.controllers = self._start_controllers(cluster)
        for cluster in self.clusters:
            self._wait(f"{cluster.name}'s controllers", partial(_controllers_work, cluster.api))
        if self._nodes != "none":
            self._add_nodes()
        return self.clusters

    def _add_nodes(self) -> None:
        for cluster in self.clusters:
            flags = {
                "kubeconfig": cluster.kubeconfig,
                "secure-port": 0,
                "leader-elect": "false",
                "kube-api-qps": 500,
                "kube-api-burst": 1000,
            }
            self._run("kube-scheduler", cluster.directory, flags)
            if self._nodes == "real":
                self.real_nodes.append(
                    self._run_module(
                        real_node, cluster.directory, cluster.directory, cluster.kubeconfig
                    )
                )
            else:
                simulated_nodes.add_default_nodes_and_storage(cluster.api)
        if self._nodes == "simulated":
            kubeconfigs = (cluster.kubeconfig for cluster in self.clusters)
            self._run_module(simulated_nodes, self._directory, *kubeconfigs)
        for cluster in self.clusters if self._nodes == "real" else ():
            self._wait(f"{cluster.name}'s node", partial(_is_ready, cluster.api))
            # Normally the node lifecycle controller takes off the taint that every new node gets.
            cluster.api.merge(NODE.path(real_node.NAME), {"spec": {"taints": None}})

    def _run_module(self, module: ModuleType, directory: Path, *arguments: Path) -> Process:
        log = directory / f"{module.__name__.rpartition('.')[2]}.log"
        process = Process(
            [sys.executable, "-m", module.__name__, *arguments], log, detached=self._detached
        )
        self.processes.append(process)
        return process

    def _wait(self, what: str, check: Callable[[], object]) -> None:
        def alive_and_done() -> object:
            for process in self.processes:
                process.require_alive()
            return check()

        wait_for(f"{what} (logs are in {self._directory})", alive_and_done, _START_SECONDS)

    def _run(self, program: str, directory: Path, flags: Mapping[str, object]) -> Process:
        process = start_program(program, flags, directory, detached=self._detached)
        self.processes.append(process)
        return process

    def _start_etcd(self) -> str:
        client, peer = (f"http://{LOOPBACK}:{free_port()}" for _ in range(2))
        self._run("etcd", self._directory, single_member_flags(client, peer))
        return client

    def _start_api_server(self, name: str, etcd: str) -> MemberCluster:
        directory, port, token = self._directory / name, free_port(), secrets.token_hex(16)
        directory.mkdir()
        authority = KeyPair.authority(f"{name}-ca")
        files = {
            "ca.crt": authority.certificate_pem,
            "ca.key": authority.key_pem,
            "serving.pem": authority.issue(name, [LOOPBACK, "localhost"]).pem,
            "accounts.key": KeyPair.authority("accounts").key_pem,
            "tokens.csv": f"{token},admin,1,system:masters\n".encode(),
            "audit-policy.json": orjson.dumps(_AUDIT_POLICY),
        }
        for file, content in files.items():
            write_private(directory / file, content)
        flags = {
            "etcd-servers": etcd,
            "etcd-prefix": f"/{name}",
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.96.0.0/16",
            "tls-cert-file": "serving.pem",
            "tls-private-key-file": "serving.pem",
            "client-ca-file": "ca.crt",
            "token-auth-file": "tokens.csv",
            "allow-privileged": "true",
            "authorization-mode": "RBAC",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
            "service-account-issuer": f"https://{name}.invalid",
            "audit-policy-file": "audit-policy.json",
            "audit-log-path": "audit.log",
            **self._api_server_flags,
        }
        api = Api(f"https://{LOOPBACK}:{port}", authority.certificate_pem.decode(), token)
        process = self._run("kube-apiserver", directory, flags)
        cluster = MemberCluster(name, directory, port, api, authority, process)
        api.write_kubeconfig(cluster.kubeconfig, name)
        return cluster

    def _start_controllers(self, cluster: MemberCluster) -> Process:
        flags = {
            "kubeconfig": cluster.kubeconfig,
            "secure-port": 0,
            "leader-elect": "false",
            "service-account-private-key-file": "accounts.key",
            "root-ca-file": "ca.crt",
            "cluster-signing-cert-file": "ca.crt",
            "cluster-signing-key-file": "ca.key",
            # As in a real cluster, where each controller has only its own rights.
            "use-service-account-credentials": "true",
            "kube-api-qps": 500,
            "kube-api-burst": 1000,
            "flex-volume-plugin-dir": "volume-plugins",
            # Simulated nodes send no heartbeats.
            "controllers": "*,-node-lifecycle-controller",
        }
        return self._run("kube-controller-manager", cluster.directory, flags)


def _controllers_work(api: Api) -> bool:
    """Whether the standard roles have been given their rules, and accounts are being made."""
    admin = api.find(CLUSTER_ROLE.path("admin")) or {}
    return bool(admin.get("rules") and api.find(SERVICE_ACCOUNT.path("default", "default")))


def _is_ready(api: Api) -> bool:
    conditions = lookup(api.find(NODE.path(real_node.NAME)), ("status", "conditions")) or ()
    return any((entry["type"], entry["status"]) == ("Ready", "True") for entry in conditions)
