"""Objects that grow along one limit each. `SHAPES` gives the largest size that is allowed."""

from collections.abc import Callable
from dataclasses import dataclass

from federation.model.base import Document
from federation.model.resource import Resource
from sync.kube.objects import CONFIG_MAP, SECRET, STATEFUL_SET
from tenants.kinds import sizes
from tenants.kinds.tenant import Tenant
from testbed import samples
from workloads.kinds import sizes as workload_sizes
from workloads.kinds.workload import Workload

TENANT = "noisy"
OWNERS = {"kind": "Group", "name": "noisy-owners", "role": "owner"}
NAME = "app-name"
"""The name of the Workload and its objects. Replace it in the encoded body to get another."""


def workload(*manifests: Document, **spec: object) -> Document:
    return samples.workload(NAME, TENANT, *manifests, **spec)


def deployment(variables: int = 0) -> Document:
    """Each environment variable is three values."""
    document = samples.deployment(NAME, 1, {})
    container = document["spec"]["template"]["spec"]["containers"][0]
    container["env"] = [{"name": f"V{index}", "value": "x"} for index in range(variables)]
    return document


def with_members(count: int, prefix: str = "user") -> Document:
    users = [
        {"kind": "User", "name": f"{prefix}-{index}", "role": "viewer"} for index in range(1, count)
    ]
    return {"metadata": {"name": TENANT}, "spec": {"members": [OWNERS, *users]}}


def with_labels(count: int) -> Document:
    document = workload(deployment())
    document["metadata"]["labels"] = {f"label-{index}": "x" for index in range(count)}
    return document


def with_text(size: int) -> Document:
    return workload(CONFIG_MAP.new({"name": NAME}, data={"file": "x" * size}))


def with_secret_keys(count: int) -> Document:
    keys = {f"key-{index}": f"value-{index}" for index in range(count)}
    return workload(SECRET.new({"name": NAME}, stringData=keys))


def with_weights(count: int) -> Document:
    weights = {f"member-{index}": 1 for index in range(count)}
    return workload(deployment(), placement={"weights": weights})


def with_patches(count: int, variables: int = 150) -> Document:
    change = {"op": "add", "path": "/spec/minReadySeconds", "value": 1}
    patch = {"clusters": {}, "target": f"Deployment/{NAME}", "json": [change]}
    return workload(deployment(variables), patches=[patch] * count)


def with_claims(count: int) -> Document:
    claim = {"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "1Gi"}}}}
    spec = deployment()["spec"] | {"replicas": count, "volumeClaimTemplates": [claim]}
    return workload(STATEFUL_SET.new({"name": NAME}, spec=spec))


@dataclass(frozen=True)
class Shape:
    model: type[Resource]
    make: Callable[[int], Document]
    most: int
    refusal: str
    """What the answer says when there is twice as much."""


SHAPES = {
    "members": Shape(Tenant, with_members, sizes.MAX_MEMBERS, "the limit is 1,000"),
    "labels": Shape(Workload, with_labels, 200, "the limit is 200"),
    "environment variables": Shape(
        Workload, lambda count: workload(deployment(count)), 1640, "the limit is 5,000"
    ),
    "bytes in a ConfigMap": Shape(Workload, with_text, 250_000, "at most 256 KiB"),
    "keys in a Secret": Shape(
        Workload, with_secret_keys, workload_sizes.MAX_SECRET_KEYS, "the limit is 1,000"
    ),
    "weights": Shape(Workload, with_weights, 1150, "the limit is 1,200"),
    "patches": Shape(Workload, with_patches, 50, "the limit is 25,000"),
    "claims": Shape(Workload, with_claims, workload_sizes.MAX_CLAIMS, "the limit is 5,000"),
}
