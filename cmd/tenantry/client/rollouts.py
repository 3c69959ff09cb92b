"""`tenantry rollout`: follows, pauses and undoes changes, through the hub's API.

A change to a tenant, class, workload or policy reaches the clusters in waves, one group after
another. The hub keeps each earlier spec as a Revision. An undo is an ordinary edit that brings back
a Revision's rolled-out fields (those that its kind lists in `rolled_out`), and a pause is an
annotation.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from admission.kinds.policy import AdmissionPolicy
from federation.errors import TenantryError, quoted, some
from federation.kinds.revision import Revision, revisions_of
from federation.model.base import Document
from federation.model.resource import Kind
from federation.rollout import PAUSED_ANNOTATION
from federation.runtime.waiting import wait_until
from governance.kinds.policy import GovernancePolicy
from sync.kube.client import Client
from tenantry.client import printing
from tenantry.client.lookup import find_in_any_tenant, get, list_all, parse_subject
from tenantry.server.features import FEATURES
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_class import TenantClass
from workloads.kinds.workload import Workload

_KINDS = [model.kind for feature in FEATURES for model in feature.kinds if model.kind.rolled_out]
_DONE = ("Synced", "Running", "Finished", "Decided", "InForce")
"""The reasons of a Ready condition that mean that the rollout is complete."""
_STUCK = ("RolloutFailed", "RolloutPaused", "SyncFailed", "ClassNotFound", "PlanTooLarge", "Failed")
"""The reasons that mean that the rollout will not go on by itself."""
_STUCK_GRACE_SECONDS = 2
"""A status can lag a moment behind a resume or a repair."""
_UNDONE_PART = {"Workload": "manifests", "AdmissionPolicy": "rules", "GovernancePolicy": "rules"}
"""What messages call the fields that an undo restores. For a Tenant or a TenantClass that is the
"boundary": what the hub sets up in and around its namespaces."""
_WITH_A_STATUS = (Tenant, Workload, AdmissionPolicy, GovernancePolicy)


@dataclass(frozen=True)
class Subject:
    """The object that a rollout command is about."""

    kind: Kind
    name: str
    namespace: str

    @property
    def path(self) -> str:
        return self.kind.path(self.name, self.namespace)

    def __str__(self) -> str:
        return f"{self.kind.name.lower()}/{self.name}"


async def resolve(client: Client, words: Sequence[str], tenant: str | None) -> Subject:
    kind, name = parse_subject(words, _KINDS, tenant)
    found = await find_in_any_tenant(client, kind, name, tenant)
    return Subject(kind, name, found["metadata"].get("namespace", ""))


async def show_history(client: Client, subject: Subject, style: printing.Style) -> None:
    _, revisions = await _history(client, subject)
    if style != "table":
        printing.print_data({"revisions": [revision.document() for revision in revisions]}, style)
        return
    rows = []
    for revision in revisions:
        spec, created = revision.spec, f"{revision.metadata.creation_timestamp:%FT%TZ}"
        rows.append([str(spec.number), created, spec.actor, revision.name, spec.change])
    printing.print_table(["REVISION", "TIME", "ACTOR", "NAME", "CHANGE"], rows)


async def _history(client: Client, subject: Subject) -> tuple[Document, list[Revision]]:
    """The object as it is now, and its revisions, oldest first."""
    current = await client.get(subject.path)
    fields = {"spec.object.uid": current["metadata"]["uid"]}
    revisions = await list_all(client, revisions_of(subject.kind), fields, subject.namespace)
    return current, sorted(revisions, key=lambda revision: revision.spec.number)


async def undo(client: Client, subject: Subject, number: int | None) -> str:
    """Go back to a revision, by default the latest that differs. Returns the line to print."""
    current, revisions = await _history(client, subject)
    what = _UNDONE_PART.get(subject.kind.name, "boundary")
    contents = {revision.spec.number: revision.spec.content for revision in revisions}
    specs = {n: _restored_spec(subject.kind, current["spec"], contents[n]) for n in contents}
    classes = {n: contents[n].get("class") for n in contents}
    class_ = current["spec"].get("class")
    if number is None:
        different = (n for n in specs if specs[n] != current["spec"] or classes[n] != class_)
        number = max(different, default=None)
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
    # The patch tests the generation, since the resourceVersion changes all through a rollout.
    patch = [
        {"op": "test", "path": "/metadata/generation", "value": current["metadata"]["generation"]},
        {"op": "replace", "path": "/spec", "value": specs[number]},
    ]
    await client.request("PATCH", subject.path, patch, content_type="application/json-patch+json")
    paused = current["metadata"].get("annotations", {}).get(PAUSED_ANNOTATION) == "true"
    note = ", but no cluster gets it until `tenantry rollout resume`" if paused else ""
    return f"{subject} has the {what} of revision {number} again{note}"


def _restored_spec(kind: Kind, current: Document, earlier: Document) -> Document:
    """The current spec, with the rolled-out fields of an earlier one."""
    rolled = kind.rolled_out or ()
    spec = {key: value for key, value in current.items() if key not in rolled}
    spec |= {key: value for key, value in earlier.items() if key in rolled}
    if "namespaces" in spec:
        # Restore each namespace's labels and annotations, but keep the current list of names:
        # taking a namespace off that list may delete it.
        before = {_namespace_name(entry): entry for entry in earlier["namespaces"]}
        spec["namespaces"] = [
            before.get(_namespace_name(entry), entry) for entry in spec["namespaces"]
        ]
    return spec


def _namespace_name(namespace: str | Document) -> str:
    return namespace if isinstance(namespace, str) else str(namespace["name"])


async def set_paused(client: Client, subject: Subject, *, paused: bool) -> str:
    if subject.kind is GovernancePolicy.kind:
        raise TenantryError(f"{subject} has no waves to pause; see `tenantry isolation pause`")
    annotations = {PAUSED_ANNOTATION: "true" if paused else None}
    await client.merge(subject.path, {"metadata": {"annotations": annotations}})
    return f"{subject} {'paused' if paused else 'resumed'}"


async def follow(client: Client, subject: Subject, seconds: float | None) -> None:
    """Print each change of state until the rollout ends. With no `seconds`, print it once."""
    shown: dict[str, str] = {}
    pending: list[str] = []
    stuck_since = None

    async def is_complete() -> bool:
        nonlocal pending, stuck_since
        states = await _states(client, subject)
        for title, (_, line) in states.items():
            if shown.get(title) != line:
                print(f"{title}: {line}", flush=True)
            shown[title] = line
        pending = [title for title, (reason, _) in states.items() if reason not in _DONE]
        stuck = [title for title in pending if states[title][0] in _STUCK]
        now = time.monotonic()
        stuck_since = (stuck_since or now) if stuck else None
        if stuck_since and (seconds is None or now - stuck_since > _STUCK_GRACE_SECONDS):
            raise TenantryError(f"the rollout has stopped for {some(stuck)}")
        return not pending

    if await wait_until(is_complete, timeout=seconds or 0, interval=0.5):
        print(f"{subject} is rolled out")
    elif seconds is not None:
        raise TenantryError(f"the rollout is not complete for {some(pending)}")


async def _states(client: Client, subject: Subject) -> dict[str, tuple[str, str]]:
    """For each object concerned, the reason of its Ready condition and a line to show.

    A TenantClass has no status, so its rollout is that of all its tenants.
    """
    targets: Sequence[Tenant | Workload | AdmissionPolicy | GovernancePolicy]
    if subject.kind is TenantClass.kind:
        class_generation = (await get(client, TenantClass, subject.name)).metadata.generation
        tenants = await list_all(client, Tenant)
        targets = [tenant for tenant in tenants if tenant.spec.class_ == subject.name]
    else:
        class_generation = None  # A tenant's own users may not read its class.
        model = next(model for model in _WITH_A_STATUS if model.kind is subject.kind)
        targets = [model.from_document(await client.get(subject.path))]
    states = {}
    for target in targets:
        status, title = target.status, f"{target.kind.name.lower()}/{target.name}"
        is_current = status.observed_generation == target.metadata.generation
        if is_current and class_generation in (None, getattr(status, "class_generation", None)):
            states[title] = status.conditions[0].reason, status.explanation
        else:
            states[title] = "Progressing", "waiting for the hub to take in the change"
    return states
