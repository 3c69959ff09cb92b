"""Carries out create, update, apply and delete on the hub, like kube-apiserver's registry.

Each verb reads the current object, validates and authorizes the change, updates managedFields, and
commits by compare-and-swap. If another write came first, the whole verb runs again.

The same transaction stores an audit record. For a kind that has a rollout history it also stores a
Revision, a copy of the new spec that `tenantry rollout undo` can go back to.

A `Target` is what the request's URL refers to. `catch_up` waits until this replica's cache has all
earlier writes, and `pause_if_due` lets other requests use the event loop.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import orjson

from federation.api import intake, ownership
from federation.api.intake import Target, matched_to_url
from federation.api.ownership import FieldManager
from federation.api.storage import TenantStorage, is_counted
from federation.api.throttle import Throttle
from federation.auth.authorizer import Authorizer
from federation.auth.identity import HubRole, Identity
from federation.errors import AlreadyExists, some
from federation.fairness import pause_if_due
from federation.kinds.audit import AuditRecord
from federation.kinds.revision import revisions_of
from federation.model.base import Document
from federation.model.paths import FieldPath, assigned, format_path
from federation.model.redaction import LAST_APPLIED, redacted
from federation.model.resource import Resource
from federation.store import writes
from federation.store.store import Store, retry_on_conflict
from federation.store.writes import Write

_AUDITED_ROLES = (HubRole.ADMIN, HubRole.GITOPS, HubRole.REPORTER)
"""The most powerful role comes first. An audit record names the first one that its author has."""


@dataclass(frozen=True)
class Writer:
    """Who makes a write, as which field manager, and whether it is a dry run."""

    identity: Identity
    manager: str
    dry_run: bool = False


@dataclass(frozen=True)
class _Step:
    """One object's write, with the verb and the changed fields for its audit record."""

    write: Write[Resource]
    verb: str
    changed: set[FieldPath]


class Registry:
    def __init__(self, store: Store, authorizer: Authorizer, throttle: Throttle) -> None:
        self._store = store
        self._storage = TenantStorage(store)
        self._throttle = throttle
        self._authorizer = authorizer

    @retry_on_conflict
    async def create(self, target: Target, bodies: Sequence[Any], writer: Writer) -> list[Document]:
        """Create all the objects, or none."""
        await self._store.catch_up()
        steps: dict[str, _Step] = {}
        for body in bodies:
            await pause_if_due()
            proposed = assigned(matched_to_url(target, body), ("metadata", "managedFields"), None)
            step = await self._plan_update(target, None, proposed, writer, "create")
            named = replace(target, name=step.write.after.name)
            if named.name in steps or self._current(named):
                raise AlreadyExists(f"{named} already exists", **named.details)
            steps[named.name] = step
        return await self._commit(target, list(steps.values()), writer)

    @retry_on_conflict
    async def update(
        self, target: Target, edit: Callable[[Document], Any], writer: Writer, verb: str
    ) -> Document:
        """Replace an object with the result of `edit`, which never sees a write-only field."""
        old = await self._existing(target)
        proposed = matched_to_url(target, edit(_redacted_document(target, old)))
        intake.check_preconditions(target, old, proposed["metadata"])
        step = await self._plan_update(target, old, proposed, writer, verb)
        return (await self._commit(target, [step], writer))[0]

    @retry_on_conflict
    async def apply(
        self, target: Target, body: Any, writer: Writer, *, force: bool
    ) -> tuple[Document, bool]:
        """Server-side apply. Returns the object, and whether this created it."""
        await self._store.catch_up()
        await pause_if_due()
        old = self._current(target)
        config = assigned(matched_to_url(target, body), ("metadata", "managedFields"), None)
        if old:
            intake.check_preconditions(target, old, config["metadata"])
        elif target.subresource:
            raise target.not_found()

        live, owners = _redacted_document(target, old) if old else {}, _owners(old)
        intake.check_limits(target, live, config, self._store)
        owner = _owner(writer, "Apply", target, config)
        proposed = ownership.applied(live, config, owner, owners)
        await pause_if_due()
        verb = "patch" if old else "create"
        new, changed = await self._admit(target, old, proposed, writer, verb)
        if not force:
            ownership.refuse_conflicts(changed, owner, owners)
        new = _with_managed_fields(new, ownership.after_write(owners, owner, changed))
        step = _Step(writes.save(old, new), "apply", changed)
        return (await self._commit(target, [step], writer))[0], old is None

    @retry_on_conflict
    async def delete(self, target: Target, preconditions: Any, writer: Writer) -> Document:
        old = await self._existing(target)
        intake.check_preconditions(target, old, preconditions)
        step = _Step(writes.delete(old), "delete", set())
        return (await self._commit(target, [step], writer))[0]

    def _current(self, target: Target) -> Resource | None:
        return self._store.view(target.model).get(target.name, target.namespace)

    async def _existing(self, target: Target) -> Resource:
        await self._store.catch_up()
        await pause_if_due()
        if (current := self._current(target)) is None:
            raise target.not_found()
        return current

    async def _admit(
        self, target: Target, old: Resource | None, proposed: Document, writer: Writer, verb: str
    ) -> tuple[Resource, set[FieldPath]]:
        """Validate and authorize a change. Returns the object to store, and the changed fields."""
        new = intake.admitted(target, old, proposed, self._store)
        await pause_if_due()
        before = old.document() if old else {}
        changed = ownership.changed_fields(before, new.document(), target.subresource)
        # Authorize before the kind's own checks, whose errors could reveal other objects to a user
        # who may not see them.
        self._authorizer.require_change(writer.identity, verb, target.resource, (old, new), changed)
        intake.check_objections(old, new, self._store)
        await pause_if_due()
        return new, changed

    async def _plan_update(
        self, target: Target, old: Resource | None, proposed: Document, writer: Writer, verb: str
    ) -> _Step:
        new, changed = await self._admit(target, old, proposed, writer, verb)
        # A client may rewrite managedFields, as kubectl does to move to server-side apply.
        owners = _owners(new if new.metadata.managed_fields else old)
        owners = ownership.after_write(owners, _owner(writer, "Update", target, proposed), changed)
        return _Step(writes.save(old, _with_managed_fields(new, owners)), verb, changed)

    async def _commit(
        self, target: Target, steps: Sequence[_Step], writer: Writer
    ) -> list[Document]:
        """Store the writes that change anything. Returns every object as the client sees it."""
        results = [step.write.after for step in steps]
        if effective := [step for step in steps if not step.write.is_idle]:
            for step in effective:
                intake.check_managed_fields(step.write.before, step.write.after)
                await intake.check_slow_objections(step.write.before, step.write.after)
            revision = await self._store_steps(target, effective, writer)
            if not writer.dry_run:
                results = [new.with_metadata(resource_version=str(revision)) for new in results]
        return [_redacted_document(target, result) for result in results]

    async def _store_steps(self, target: Target, steps: Sequence[_Step], writer: Writer) -> int:
        changes = [step.write for step in steps]
        records = [writes.create(record) for step in steps for record in _records(step, writer)]
        await self._store.space.require_room(changes)
        if steps[0].verb == "delete":
            return await self._store.commit(*changes, *records, dry_run=writer.dry_run)

        await pause_if_due()
        size = sum(len(orjson.dumps(change.after.document())) for change in changes)
        self._throttle.require_bytes(writer.identity, size)
        if is_counted(target.model):  # The kind counts towards its tenant's storage limits.
            tenant = target.namespace
            revision = await self._storage.commit(tenant, changes, records, dry_run=writer.dry_run)
        else:
            revision = await self._store.commit(*changes, *records, dry_run=writer.dry_run)
        if not writer.dry_run:
            self._throttle.charge_bytes(writer.identity, size)
        return revision


def _redacted_document(target: Target, resource: Resource) -> Document:
    return redacted(resource.kind, resource.document()) | {"apiVersion": target.kind.api_version}


def _owners(resource: Resource | None) -> list[FieldManager]:
    entries = resource.metadata.managed_fields if resource else []
    return [FieldManager.decode(entry) for entry in entries]


def _owner(
    writer: Writer, operation: Literal["Apply", "Update"], target: Target, document: Document
) -> FieldManager:
    fields = ownership.fields_of(document, target.subresource)
    return FieldManager(writer.manager, operation, target.subresource, fields)


def _with_managed_fields(resource: Resource, owners: Sequence[FieldManager]) -> Resource:
    api_version = resource.kind.api_version
    return resource.with_metadata(managed_fields=[owner.encode(api_version) for owner in owners])


def _records(step: _Step, writer: Writer) -> list[Resource]:
    """The audit record of a write, and the Revision that it makes, if it makes one."""
    old, new, actor = step.write.before, step.write.after, writer.identity.user
    roles = (role.name.lower() for role in _AUDITED_ROLES if role in writer.identity.groups)
    author = {"actor": actor, "role": next(roles, "tenant")}
    detail = some(sorted(map(format_path, step.changed - {LAST_APPLIED})), limit=12)
    if new.kind.rolled_out is None or (old and not any(path[0] == "spec" for path in step.changed)):
        return [AuditRecord.of(new, step.verb, detail, **author)]
    revision, undo = revisions_of(new.kind).of(new, actor, detail if old else "created"), ""
    if old and any(path[0] == "spec" and path[1] in new.kind.rolled_out for path in step.changed):
        subject = f"{new.kind.name.lower()}/{new.name}"
        subject += f" -n {new.tenant}" if new.kind.namespaced else ""
        undo = f"tenantry rollout undo {subject} --to-revision {old.metadata.generation}"
    record = AuditRecord.of(new, step.verb, detail, **author, revision=revision.name, undo=undo)
    return [record, revision]
