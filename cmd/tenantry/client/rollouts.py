"""What the `tenantry rollout` commands do, through the hub's ordinary API."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from admission.kinds.policy import AdmissionPolicy
from federation.errors import TenantryError, quoted, some
from federation.kinds.revision import Revision, revisions_of
from federation.model.base import Document
from federation.model.resource import Kind
from federation.model.selectors import field_selector
from federation.rollout import PAUSED_ANNOTATION
from governance.kinds.policy import GovernancePolicy
from sync.kube.client import Client
from tenantry.client.lookup import find_in_any_tenant, named
from tenantry.server.features import FEATURES
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_class import TenantClass
from workloads.kinds.workload import Workload

_KINDS = [model.kind for feature in FEATURES for model in feature.kinds if model.kind.rolled_out]
_STUCK = ("RolloutFailed", "RolloutPaused", "SyncFailed", "ClassNotFound", "PlanTooLarge", "Failed")
_WHAT = {"Workload": "manifests", "AdmissionPolicy": "rules", "GovernancePolicy": "rules"}
_WITH_A_STATUS = (Tenant, Workload, AdmissionPolicy, GovernancePolicy)
_DONE = ("Synced", "Running", "Finished", "Decided", "InForce")


@dataclass(frozen=True)
class Subject:
    kind: Kind
    name: str
    namespace: str

    @property
    def path(self) -> str:
        return self.kind.path(self.name, self.namespace)

    def __str__(self) -> str:
        return f"{self.kind.name.lower()}/{self.name}"


async def resolve(client: Client, words: Sequence[str], tenant: str | None) -> Subject:
    kind, name = named(words, _KINDS, tenant)
    found = await find_in_any_tenant(client, kind, name, tenant)
    return Subject(kind, name, found["metadata"].get("namespace", ""))


async def history(client: Client, subject: Subject) -> tuple[Document, list[Revision]]:
    current, model = await client.get(subject.path), revisions_of(subject.kind)
    selector = field_selector({"spec.object.uid": current["metadata"]["uid"]})
    listed, _ = await client.list(
        model.kind.path("", subject.namespace), {"fieldSelector": selector}
    )
    return current, sorted(map(model.from_document, listed), key=lambda it: it.spec.number)


async def undo(client: Client, subject: Subject, number: int | None) -> str:
    current, revisions = await history(client, subject)
    kind, what = subject.kind, _WHAT.get(subject.kind.name, "boundary")
    specs = {
        each.spec.number: _restored(kind, current["spec"], each.spec.content) for each in revisions
    }
    classes = {each.spec.number: each.spec.content.get("class") for each in revisions}
    class_ = current["spec"].get("class")
    if number is None:
        others = (it for it in specs if specs[it] != current["spec"] or classes[it] != class_)
        number = max(others, default=None)
    if number not in specs:
        wanted = f"revision {number}" if number is not None else "earlier revision that differs"
        raise TenantryError(f"{subject} has no {wanted}; see `tenantry rollout history`")
    if classes[number] != class_:
        raise TenantryError(
            f"revision {number} had the class {quoted(classes[number] or '')}, and a class also "
            "brings quota and members, which an undo leaves alone; set spec.class yourself"
        )
    if specs[number] == current["spec"]:
        return f"{subject} already has the {what} of revision {number}"
    # Conditional on the spec alone, since the status changes all through a rollout.
    patch = [
        {"op": "test", "path": "/metadata/generation", "value": current["metadata"]["generation"]},
        {"op": "replace", "path": "/spec", "value": specs[number]},
    ]
    await client.request("PATCH", subject.path, patch, content_type="application/json-patch+json")
    paused = current["metadata"].get("annotations", {}).get(PAUSED_ANNOTATION) == "true"
    note = ", but no cluster gets it until `tenantry rollout resume`" if paused else ""
    return f"{subject} has the {what} of revision {number} again{note}"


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


async def set_paused(client: Client, subject: Subject, *, paused: bool) -> str:
    if subject.kind is GovernancePolicy.kind:
        raise TenantryError(f"{subject} has no waves to pause; see `tenantry isolation pause`")
    annotations = {PAUSED_ANNOTATION: "true" if paused else None}
    await client.merge(subject.path, {"metadata": {"annotations": annotations}})
    return f"{subject} {'paused' if paused else 'resumed'}"


async def follow(client: Client, subject: Subject, seconds: float | None) -> None:
    deadline, shown = time.monotonic() + (seconds or 0), dict[str, str]()
    stuck_since = None
    while True:
        states = await _states(client, subject)
        for tenant, (_, line) in states.items():
            if shown.get(tenant) != line:
                print(f"{tenant}: {line}", flush=True)
            shown[tenant] = line
        waiting = [tenant for tenant, (reason, _) in states.items() if reason not in _DONE]
        if not waiting:
            print(f"{subject} is rolled out")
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


async def _states(client: Client, subject: Subject) -> dict[str, tuple[str, str]]:
    """For each object concerned, the reason of its Ready condition and a line to show."""
    tenants: Sequence[Tenant | Workload | AdmissionPolicy | GovernancePolicy]
    if subject.kind is not TenantClass.kind:
        model = next(it for it in _WITH_A_STATUS if it.kind is subject.kind)
        tenants = [model.from_document(await client.get(subject.path))]
        # A tenant's own users may not read its class.
        class_generation = None
    else:
        class_generation = TenantClass.from_document(
            await client.get(subject.path)
        ).metadata.generation
        everybody = map(Tenant.from_document, (await client.list(Tenant.kind.path()))[0])
        tenants = [tenant for tenant in everybody if tenant.spec.class_ == subject.name]
    states = {}
    for tenant in tenants:
        status, title = tenant.status, f"{tenant.kind.name.lower()}/{tenant.name}"
        current = status.observed_generation == tenant.metadata.generation
        if current and class_generation in (None, getattr(status, "class_generation", None)):
            states[title] = status.conditions[0].reason, status.explanation
        else:
            states[title] = "Progressing", "waiting for the hub to take in the change"
    return states
