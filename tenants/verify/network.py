"""The check of `tenantry verify --network`: whether the cluster really enforces NetworkPolicies.

It runs in the member's worker, or in the CLI. It starts a server pod in the tenant's namespace and
one in Tenantry's own, and runs client pods against both. Each server must answer a client in its
own namespace, since otherwise a failed connection from the other namespace would prove nothing.
"""

import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from federation.model.base import Document
from federation.model.names import HUB_NAMESPACE
from federation.model.paths import lookup
from federation.runtime.waiting import wait_until
from sync.kube.errors import POLICY_DENIED, StatusError
from sync.kube.objects import NODE, POD, labels_of
from tenants.labels import ENFORCEMENT
from tenants.verify.probe import PROBE_NAME, CheckFailed, CheckInconclusive, CheckSkipped, Probe

PORT = 18080
_POD_TIMEOUT_SECONDS = 90
_BLOCKED = 7
"""The exit code of a client that ran and could not connect, as opposed to any other failure."""


async def check_network(probe: Probe, image: str) -> None:
    if labels_of(probe.namespace).get(ENFORCEMENT) != "Enforce":
        raise CheckSkipped("the tenant is only observed")
    inside, outside = probe.name, HUB_NAMESPACE
    async with AsyncExitStack() as stack:
        addresses = {}
        for namespace in (inside, outside):
            server = _running_pod(probe, image, namespace, f"httpd -f -p {PORT} -h /")
            path = await stack.enter_async_context(server)
            addresses[namespace] = (await _wait_for(probe, path, _is_serving))["status"]["podIP"]

        pairs = (inside, inside), (outside, outside), (outside, inside), (inside, outside)
        for source, target in pairs:
            code = await _connect(probe, image, source, addresses[target])
            if code == 0 and source != target:
                raise CheckFailed(f"a pod in {source} reached one in {target}")
            if code != (0 if source == target else _BLOCKED):
                raise CheckInconclusive(f"the probe from {source} to {target} exited with {code}")


async def _connect(probe: Probe, image: str, namespace: str, address: str) -> int | None:
    """Run a client pod, and return its exit code."""
    connect = f"nc -w 2 {address} {PORT} </dev/null"  # Not every nc has -z.
    # The client retries, since a network plugin takes a moment to learn of a new pod.
    script = f"sleep 2; for try in 1 2 3; do {connect} && exit 0; sleep 1; done; exit {_BLOCKED}"
    async with _running_pod(probe, image, namespace, script) as path:
        return _exit_code(await _wait_for(probe, path, lambda pod: _exit_code(pod) is not None))


@asynccontextmanager
async def _running_pod(probe: Probe, image: str, namespace: str, script: str) -> AsyncIterator[str]:
    """Create a pod that runs a shell script, yield its API path, and then delete it."""
    spec = {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": 600,
        "terminationGracePeriodSeconds": 0,
    }
    pull = "Always" if probe.setting("always-pull-images") == "true" else "IfNotPresent"
    container = {"image": image, "imagePullPolicy": pull, "command": ["sh", "-c", script]}
    pod = probe.pod(spec, container)
    pod["metadata"] = {"name": f"{PROBE_NAME}-{secrets.token_hex(3)}"}
    try:
        created = await probe.client.create(POD.path(namespace=namespace), pod)
    except StatusError as error:
        # The pod obeys all of the tenant's other rules, so a policy's denial points to its image.
        blames_image = error.reason == POLICY_DENIED and probe.choices("registries") is not None
        hint = "; name a BusyBox image with --image" if blames_image else ""
        raise CheckInconclusive(f"the probe pod was refused: {error}{hint}") from error
    try:
        yield POD.path_of(created)
    finally:
        await probe.client.delete(POD.path_of(created), created["metadata"]["uid"])


async def _wait_for(probe: Probe, path: str, is_done: Callable[[Document], bool]) -> Document:
    pod: Document = {}

    async def poll() -> bool:
        nonlocal pod
        if is_done(pod := await probe.client.get(path)):
            return True
        is_scheduled = lookup(pod, ("spec", "nodeName"))
        if not (is_scheduled or (await probe.client.get(NODE.path(), {"limit": "1"}))["items"]):
            raise CheckInconclusive("the probe pod has no node to run on")
        return False

    if not await wait_until(poll, timeout=_POD_TIMEOUT_SECONDS, interval=0.5):
        raise CheckInconclusive(f"the probe pod is still {pod['status'].get('phase')}")
    return pod


def _is_serving(pod: Document) -> bool:
    return bool(pod["status"].get("phase") == "Running" and pod["status"].get("podIP"))


def _exit_code(pod: Document) -> int | None:
    statuses = {status["name"]: status for status in pod["status"].get("containerStatuses", ())}
    code: int | None = lookup(statuses, ("probe", "state", "terminated", "exitCode"))
    return code
