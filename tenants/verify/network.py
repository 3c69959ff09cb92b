"""Whether the cluster really blocks traffic across the boundary, seen with real pods."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from federation.model.base import Document
from federation.model.names import HUB_NAMESPACE
from federation.model.paths import lookup
from sync.kube.errors import StatusError
from sync.kube.objects import NODE, POD, labels_of
from tenants.labels import ENFORCEMENT
from tenants.verify.probe import PROBE_NAME, Failed, Probe, Skipped

PORT = 18080
_PATIENCE = 90
_BLOCKED = 7
"""What a client exits with when it ran and could not connect, as opposed to any other failure."""


async def check_network(probe: Probe, image: str) -> None:
    """Each server must answer its own side, or its silence to the other would prove nothing."""
    if labels_of(probe.namespace).get(ENFORCEMENT) != "Enforce":
        raise Skipped("the tenant is only observed")
    inside, outside = probe.name, HUB_NAMESPACE
    async with AsyncExitStack() as stack:
        addresses = {}
        for namespace in (inside, outside):
            serving = _pod(probe, image, namespace, f"httpd -f -p {PORT} -h /")
            path = await stack.enter_async_context(serving)
            addresses[namespace] = (await _awaited(probe, path, _is_serving))["status"]["podIP"]

        for source, target in (
            (inside, inside),
            (outside, outside),
            (outside, inside),
            (inside, outside),
        ):
            # It tries for a while, since a plugin takes a moment to learn of a new pod.
            attempt = f"nc -w 2 {addresses[target]} {PORT} </dev/null"  # Not every nc has -z.
            script = (
                f"sleep 2; for try in 1 2 3; do {attempt} && exit 0; sleep 1; done; exit {_BLOCKED}"
            )
            async with _pod(probe, image, source, script) as path:
                code = _exit_code(
                    await _awaited(probe, path, lambda pod: _exit_code(pod) is not None)
                )
            if code == 0 and source != target:
                raise Failed(f"a pod in {source} reached one in {target}")
            if code != (0 if source == target else _BLOCKED):
                raise Failed(
                    f"inconclusive: the probe from {source} to {target} exited with {code}"
                )


@asynccontextmanager
async def _pod(probe: Probe, image: str, namespace: str, script: str) -> AsyncIterator[str]:
    spec = {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": 600,
        "terminationGracePeriodSeconds": 0,
    }
    pulling = "Always" if probe.setting("always-pull-images") == "true" else "IfNotPresent"
    pod = probe.pod(
        spec, {"image": image, "imagePullPolicy": pulling, "command": ["sh", "-c", script]}
    )
    pod["metadata"] = {"name": f"{PROBE_NAME}-{secrets.token_hex(3)}"}
    try:
        created = await probe.client.create(POD.path(namespace=namespace), pod)
    except StatusError as error:
        hint = "; name a BusyBox image with --image" if "allowed registry" in str(error) else ""
        raise Failed(f"inconclusive: the probe pod was refused: {error}{hint}") from error
    try:
        yield POD.path_of(created)
    finally:
        await probe.client.delete(POD.path_of(created), created["metadata"]["uid"])


async def _awaited(probe: Probe, path: str, done: Callable[[Document], bool]) -> Document:
    deadline = asyncio.get_running_loop().time() + _PATIENCE
    while not done(pod := await probe.client.get(path)):
        scheduled = (
            lookup(pod, ("spec", "nodeName"))
            or (await probe.client.get(NODE.path(), {"limit": "1"}))["items"]
        )
        if not scheduled or asyncio.get_running_loop().time() > deadline:
            cause = (
                f"is still {pod['status'].get('phase')}" if scheduled else "has no node to run on"
            )
            raise Failed(f"inconclusive: the probe pod {cause}")
        await asyncio.sleep(0.5)
    return pod


def _is_serving(pod: Document) -> bool:
    return bool(pod["status"].get("phase") == "Running" and pod["status"].get("podIP"))


def _exit_code(pod: Document) -> int | None:
    statuses = [
        each for each in pod["status"].get("containerStatuses", ()) if each["name"] == "probe"
    ]
    return lookup(statuses[0], ("state", "terminated", "exitCode")) if statuses else None
