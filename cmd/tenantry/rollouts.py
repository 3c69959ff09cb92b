"""What the `tenantry rollout` commands do, through the hub's ordinary API."""

import asyncio
import time
from collections.abc import Sequence

from federation.errors import TenantryError, quoted, some
from federation.kinds.revision import Revision
from federation.model.base import Document
from federation.model.names import dns_label
from federation.model.resource import Kind
from federation.model.selectors import field_selector
from federation.rollout import PAUSED_ANNOTATION
from sync.client import Client
from tenantry.features import FEATURES
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_class import TenantClass

_KINDS = [model.kind for feature in FEATURES for model in feature.kinds if model.kind.rolled_out]
_STUCK = ("RolloutFailed", "RolloutPaused", "SyncFailed", "ClassNotFound", "PlanTooLarge")


def resolve(words: Sequence[str]) -> tuple[Kind, str]:
    *kinds, name = "/".join(words).split("/")
    wanted = "/".join(kinds).lower() or "tenant"
    for kind in _KINDS:
        if wanted in (kind.name.lower(), kind.plural, *kind.short_names):
            try:
                return kind, dns_label(name)
            except ValueError as error:
                raise TenantryError(str(error)) from error
    known = " and ".join(kind.name.lower() for kind in _KINDS)
    raise TenantryError(f"{quoted(wanted)} has no rollouts; {known} have")


async def history(client: Client, kind: Kind, name: str) -> tuple[Document, list[Revision]]:
    current = await client.get(kind.path(name))
    selector = field_selector({"spec.object.uid": current["metadata"]["uid"]})
    listed, _ = await client.list(Revision.kind.path(), {"fieldSelector": selector})
    return current, sorted(map(Revision.from_document, listed), key=lambda it: it.spec.number)


async def undo(client: Client, kind: Kind, name: str, number: int | None) -> str:
    current, revisions = await history(client, kind, name)
    specs = {
        each.spec.number: _restored(kind, current["spec"], each.spec.content) for each in revisions
    }
    classes = {each.spec.number: each.spec.content.get("class") for each in revisions}
    class_ = current["spec"].get("class")
    if number is None:
        others = (it for it in specs if specs[it] != current["spec"] or classes[it] != class_)
        number = max(others, default=None)
    if number not in specs:
        wanted = f"revision {number}" if number is not None else "revision with another boundary"
        raise TenantryError(f"{name} has no {wanted}; see `tenantry rollout history`")
    if classes[number] != class_:
        raise TenantryError(
            f"revision {number} had the class {quoted(classes[number] or '')}, and a class also "
            "brings quota and members, which an undo leaves alone; set spec.class yourself"
        )
    if specs[number] == current["spec"]:
        return f"{_title(kind, name)} already has the boundary of revision {number}"
    # Conditional on the spec alone, since the status changes all through a rollout.
    patch = [
        {"op": "test", "path": "/metadata/generation", "value": current["metadata"]["generation"]},
        {"op": "replace", "path": "/spec", "value": specs[number]},
    ]
    await client.request(
        "PATCH", kind.path(name), patch, content_type="application/json-patch+json"
    )
    paused = current["metadata"].get("annotations", {}).get(PAUSED_ANNOTATION) == "true"
    note = ", but no cluster gets it until `tenantry rollout resume`" if paused else ""
    return f"{_title(kind, name)} has the boundary of revision {number} again{note}"


def _restored(kind: Kind, current: Document, earlier: Document) -> Document:
    rolled = kind.rolled_out or ()
    spec = {key: value for key, value in current.items() if key not in rolled}
    spec |= {key: value for key, value in earlier.items() if key in rolled}
    if "namespaces" in spec:
        # Their labels and annotations come back. The list stays, since removing one may delete it.
        before = {_name(each): each for each in earlier["namespaces"]}
        spec["namespaces"] = [before.get(_name(each), each) for each in spec["namespaces"]]
    return spec


def _name(namespace: str | Document) -> str:
    return namespace if isinstance(namespace, str) else str(namespace["name"])


async def set_paused(client: Client, kind: Kind, name: str, *, paused: bool) -> str:
    annotations = {PAUSED_ANNOTATION: "true" if paused else None}
    await client.merge(kind.path(name), {"metadata": {"annotations": annotations}})
    return f"{_title(kind, name)} {'paused' if paused else 'resumed'}"


async def follow(client: Client, kind: Kind, name: str, seconds: float | None) -> None:
    deadline, shown = time.monotonic() + (seconds or 0), dict[str, str]()
    stuck_since = None
    while True:
        states = await _states(client, kind, name)
        for tenant, (_, line) in states.items():
            if shown.get(tenant) != line:
                print(f"tenant/{tenant}: {line}", flush=True)
            shown[tenant] = line
        waiting = [tenant for tenant, (reason, _) in states.items() if reason != "Synced"]
        if not waiting:
            print(f"{_title(kind, name)} is rolled out")
            return
        stuck = [tenant for tenant in waiting if states[tenant][0] in _STUCK]
        # A status can be a moment behind a resume or a repair.
        stuck_since = (stuck_since or time.monotonic()) if stuck else None
        if stuck_since and (seconds is None or time.monotonic() - stuck_since > 2):
            raise TenantryError(f"the rollout has stopped for {some(stuck)}")
        if seconds is None:
            return
        if time.monotonic() > deadline:
            raise TenantryError(f"the rollout is not complete for {some(waiting)}")
        await asyncio.sleep(0.5)


async def _states(client: Client, kind: Kind, name: str) -> dict[str, tuple[str, str]]:
    """For each tenant concerned, the reason of its Ready condition and a line to show."""
    if kind is Tenant.kind:
        tenants = [Tenant.from_document(await client.get(kind.path(name)))]
        # A tenant's own users may not read its class.
        class_generation = None
    else:
        class_generation = TenantClass.from_document(
            await client.get(kind.path(name))
        ).metadata.generation
        everybody = map(Tenant.from_document, (await client.list(Tenant.kind.path()))[0])
        tenants = [tenant for tenant in everybody if tenant.spec.class_ == name]
    states = {}
    for tenant in tenants:
        status = tenant.status
        current = status.observed_generation == tenant.metadata.generation
        if current and class_generation in (None, status.class_generation):
            states[tenant.name] = status.conditions[0].reason, status.explanation
        else:
            states[tenant.name] = "Progressing", "waiting for the hub to take in the change"
    return states


def _title(kind: Kind, name: str) -> str:
    return f"{kind.name.lower()}/{name}"
