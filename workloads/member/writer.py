"""Writing a workload's objects to a member, with the rights of the tenant and never the hub's."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import orjson

from federation.model.base import Document
from federation.model.paths import assigned, lookup
from sync.kube import drift
from sync.kube.applier import NO_SUCH_VERSION, Action, ApplyError, Change, StaleCache
from sync.kube.client import Client
from sync.kube.errors import RemoteError, StatusError
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import CLAIM, JOB, SECRET, is_terminating, labels_of, name_of
from tenants.labels import WORKLOAD
from workloads.kinds import secrets
from workloads.kinds.manifests import CONTROLLERS, TYPES, title
from workloads.plan.objects import JOB_SPEC

_COSTLY_OWNED_BYTES = 4096
_KEPT_METADATA = (
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "deletionTimestamp",
    "labels",
)


def _trimmed(live: Document) -> Document:
    """No content is kept, and so no Secret's. Who owns each field shows all drift."""
    metadata = {key: it for key, it in live["metadata"].items() if key in _KEPT_METADATA}
    strategy = lookup(live, ("spec", "updateStrategy")) or {}
    return {
        "metadata": metadata,
        "digest": drift.digest_of(live),
        "job_spec": lookup(live, ("metadata", "annotations", JOB_SPEC)),
        "owned": orjson.dumps(drift.owned_fields(live)),  # As maps, they take six times the room.
        "status": live.get("status", {}),
        "updates_itself": strategy.get("type") != "OnDelete"
        and not lookup(strategy, ("rollingUpdate", "partition")),
    }


def _is_large(trimmed: Document) -> bool:
    return len(trimmed["owned"]) > _COSTLY_OWNED_BYTES


WATCHED = [
    WatchSpec(type_, selectors={"labelSelector": WORKLOAD}, trim=_trimmed, indexed_by=WORKLOAD)
    for type_ in TYPES.values()
]


@dataclass
class Writer:
    """For one pass over one workload."""

    client: Client
    informers: Mapping[str, Informer]
    namespace: str
    workload: str
    vault: secrets.Vault
    as_mutated: dict[str, tuple[str | None, Document]]
    """By path: an object that is known to be as wanted, and need not be compared again.

    That is a large one, or what a mutating webhook left of an apply, which is the nearest that we
    can get.
    """
    changes: list[Change]

    def live(self, wanted: Document) -> Document | None:
        return self.informers[wanted["kind"]].get(name_of(wanted), self.namespace)

    def leftovers(self, kept: Collection[str] = ()) -> list[tuple[str, Document]]:
        """Claims are never among them: data is deleted only by its owner."""
        return [
            (kind, each)
            for kind, informer in self.informers.items()
            for each in informer.labelled(self.workload)
            if each["metadata"]["namespace"] == self.namespace
            and kind != CLAIM.kind
            and f"{kind}/{name_of(each)}" not in kept
        ]

    async def converge(self, wanted: Sequence[Document], kept: Collection[str] = ()) -> None:
        """What pods need comes before the pods, and nothing goes until all else is there."""
        for informer in self.informers.values():
            informer.require_synced()
        for is_controller in (False, True):
            stage = [
                each for each in wanted if (TYPES[each["kind"]] in CONTROLLERS) == is_controller
            ]
            outcomes = await asyncio.gather(*map(self._ensure, stage), return_exceptions=True)
            for failure in filter(None, outcomes):
                raise failure
        for kind, live in self.leftovers({*map(title, wanted), *kept}):
            await self._delete(kind, live)

    async def _ensure(self, wanted: Document) -> None:
        kind, live = wanted["kind"], self.live(wanted)
        path, mark = TYPES[kind].path_of(wanted), drift.digest_of(wanted)
        # A claim outlives its Workload, and the hub lets only one at a time name it.
        if live and labels_of(live)[WORKLOAD] != self.workload and kind != CLAIM.kind:
            raise ApplyError(f"{title(wanted)} belongs to the Workload {labels_of(live)[WORKLOAD]}")
        if (
            live
            and kind == JOB.kind
            and live["job_spec"] != lookup(wanted, ("metadata", "annotations", JOB_SPEC))
        ):
            await self._delete(kind, live)
            raise StaleCache(f"{title(wanted)} is being made anew")
        if live and is_terminating(live):
            raise StaleCache(f"{title(wanted)} is being deleted, and will be made again")
        is_current = live is not None and live["digest"] == mark
        if live and is_current and self._is_as_wanted(path, wanted, live):
            return

        stored = await self._apply(path, wanted, is_new=live is None)
        trimmed = _trimmed(stored)
        if _is_large(trimmed) or not drift.is_owned(wanted, drift.owned_fields(stored)):
            self.as_mutated[path] = mark, trimmed
        self.informers[kind].wrote(stored)
        action: Action = "created" if live is None else "restored" if is_current else "updated"
        self.changes.append(Change(action, kind, self.namespace, name_of(wanted)))

    def _is_as_wanted(self, path: str, wanted: Document, live: Document) -> bool:
        mark, known = self.as_mutated.get(path, (None, {}))
        if (mark, known.get("owned")) == (live["digest"], live["owned"]):
            return True
        is_owned = drift.is_owned(wanted, orjson.loads(live["owned"]))
        if is_owned and _is_large(live):
            self.as_mutated[path] = live["digest"], live
        return is_owned

    async def _apply(self, path: str, wanted: Document, *, is_new: bool) -> Document:
        try:
            document = secrets.revealed(wanted, self.vault)
        except KeyError:
            raise ApplyError(f"the values of {title(wanted)} are no longer kept") from None
        try:
            if is_new:
                try:
                    return await self.client.apply(
                        path, assigned(document, ("metadata", "resourceVersion"), NO_SUCH_VERSION)
                    )
                except StatusError as error:
                    if error.code != 409:
                        raise
                # It is ours if somebody has only taken our label off, or the cache is behind.
                if not drift.digest_of(await self.client.get(path)):
                    raise ApplyError(f"{title(wanted)} exists, and is not this workload's")
            return await self.client.apply(path, document)
        except RemoteError as error:
            # A member's complaint about a Secret can quote its values.
            is_quoting = (
                wanted["kind"] == SECRET.kind
                and isinstance(error, StatusError)
                and error.code in (400, 422, 500)
            )
            cause = "the member finds it invalid" if is_quoting else error
            raise ApplyError(f"cannot write {title(wanted)}: {cause}") from error

    async def _delete(self, kind: str, live: Document) -> None:
        if is_terminating(live):
            return
        try:
            await self.client.delete(TYPES[kind].path_of(live), live["metadata"]["uid"])
        except RemoteError as error:
            raise ApplyError(f"cannot delete {kind}/{name_of(live)}: {error}") from error
        self.as_mutated.pop(TYPES[kind].path_of(live), None)
        self.changes.append(Change("deleted", kind, self.namespace, name_of(live)))
