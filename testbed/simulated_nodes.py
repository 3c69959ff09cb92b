"""Nodes without machines. Run as a program, this does what their kubelets and a provisioner would.

The real scheduler binds the pods. A bound pod turns ready, unless its image's tag is `broken`, and
a Job's pod succeeds a second later. Only nodes and storage classes that were made here are served.
"""

import asyncio
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import uvloop

from federation.model.base import Document
from federation.model.clock import now
from federation.runtime.controller import Controller
from federation.runtime.events import not_deleted
from federation.runtime.logs import configure_logs
from sync.kube.client import Client
from sync.kube.errors import StatusError
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import CLAIM, NODE, POD, STORAGE_CLASS, VOLUME, is_terminating
from testbed.api import Api

PREFIX = "sim-"
STORAGE = "simulated"

_SIZE = {"cpu": "32", "memory": "128Gi", "ephemeral-storage": "1Ti", "pods": "250"}
_JOB_SECONDS = 1


def add_node(
    api: Api,
    name: str,
    pool: str = "general",
    size: Mapping[str, str] = _SIZE,
    *,
    tainted: bool = False,
) -> str:
    """Create a simulated Node, and return its API path."""
    labels = {"kubernetes.io/hostname": PREFIX + name, "kubernetes.io/os": "linux", "pool": pool}
    resources = {**_SIZE, **size}
    status = {
        "capacity": resources,
        "allocatable": resources,
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    made = api.create(
        NODE.path(), NODE.new({"name": PREFIX + name, "labels": labels}, status=status)
    )
    # This also takes off the taint that every new node gets.
    taints = [{"key": "pool", "value": pool, "effect": "NoSchedule"}] if tainted else None
    api.merge(NODE.path_of(made), {"spec": {"taints": taints}})
    return NODE.path_of(made)


def add_default_nodes_and_storage(api: Api) -> None:
    for name in ("general-1", "general-2"):
        add_node(api, name)
    add_node(api, "batch-1", "batch", tainted=True)
    add_default_storage_class(api)


def add_default_storage_class(api: Api) -> None:
    """The guards refuse a tenant's claim unless its class exists and has a provisioner."""
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    storage = STORAGE_CLASS.new(
        {"name": STORAGE, "annotations": default}, provisioner="tenantry.io/simulated"
    )
    api.create(STORAGE_CLASS.path(), storage)


class Simulator:
    """Its keys are `pod/NAMESPACE/NAME` and `claim/NAMESPACE/NAME`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._pods = Informer(
            client, WatchSpec(POD, selectors={"fieldSelector": "spec.nodeName!="})
        )
        self._claims = Informer(client, WatchSpec(CLAIM))
        pod_key = partial(_key, "pod")
        self.controller = (
            Controller("simulator", self._reconcile)
            .watches(self._pods, pod_key, when=_keeps_running, delay=_JOB_SECONDS)
            .watches(
                self._pods, pod_key, when=lambda old, new: new and not _keeps_running(old, new)
            )
            .watches(self._claims, partial(_key, "claim"), when=not_deleted)
            .also_runs(pods=self._pods.run, claims=self._claims.run)
        )

    async def _reconcile(self, key: str) -> None:
        kind, namespace, name = key.split("/")
        if live := (self._pods if kind == "pod" else self._claims).get(name, namespace):
            try:
                await (self._advance(live) if kind == "pod" else self._provision(live))
            except StatusError as error:
                if error.code not in (404, 409):  # The object is gone, or the work is already done.
                    raise

    async def _advance(self, pod: Document) -> None:
        path, phase = POD.path_of(pod), pod["status"]["phase"]
        if not pod["spec"]["nodeName"].startswith(PREFIX):
            return
        containers, owners = pod["spec"]["containers"], pod["metadata"].get("ownerReferences", ())
        is_broken = any(container["image"].endswith(":broken") for container in containers)
        is_of_a_job = any(owner["kind"] == "Job" for owner in owners)
        if is_terminating(pod):
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
            await self._client.request("DELETE", path, options)
        elif phase == "Pending" and not is_broken:
            await self._client.merge(f"{path}/status", _status("Running"))
        elif phase == "Running" and is_of_a_job:
            await self._client.merge(f"{path}/status", _status("Succeeded"))

    async def _provision(self, claim: Document) -> None:
        spec, metadata = claim["spec"], claim["metadata"]
        if spec.get("storageClassName") == STORAGE and not spec.get("volumeName"):
            volume = {
                "accessModes": spec["accessModes"],
                "capacity": spec["resources"]["requests"],
                "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
                "csi": {"driver": "simulated.tenantry.io", "volumeHandle": metadata["uid"]},
                "storageClassName": STORAGE,
            }
            await self._client.create(
                VOLUME.path(), VOLUME.new({"name": f"pvc-{metadata['uid']}"}, spec=volume)
            )


def _key(kind: str, document: Document) -> list[str]:
    return [f"{kind}/{document['metadata']['namespace']}/{document['metadata']['name']}"]


def _keeps_running(old: Document | None, new: Document | None) -> bool:
    return bool(old and new and new["status"]["phase"] == "Running" and not is_terminating(new))


def _status(phase: str) -> Document:
    ready = {
        "type": "Ready",
        "status": str(phase == "Running"),
        "lastTransitionTime": f"{now():%FT%TZ}",
    }
    return {
        "status": {
            "phase": phase,
            "conditions": [{"type": "PodScheduled", "status": "True"}, ready],
        }
    }


async def _simulate(kubeconfigs: Sequence[str]) -> None:
    async def simulate_member(kubeconfig: str) -> None:
        async with Client(Api.from_kubeconfig(Path(kubeconfig)).connection) as client:
            await Simulator(client).controller.run()

    await asyncio.gather(*map(simulate_member, kubeconfigs))


if __name__ == "__main__":
    configure_logs("warning", "json")
    uvloop.run(_simulate(sys.argv[1:]))
