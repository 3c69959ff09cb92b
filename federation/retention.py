"""The hub's garbage collection for kinds that would only grow, such as Events and Revisions.

A rule yields the objects to delete, and the hub runs every rule once a minute.

A Revision is a copy of an object's spec at one generation, named `kind.name.uid.generation`. A live
object keeps its last 10 Revisions, and the last 10 that `tenantry rollout undo` could go back to. A
deleted object keeps only its last Revision, for a week.
"""

import asyncio
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby

import structlog

from federation.errors import TenantryError
from federation.fairness import charged_to, pause_if_due
from federation.kinds.access_token import AccessToken
from federation.kinds.revision import NamespacedRevision, Revision
from federation.model.base import digest
from federation.model.clock import now
from federation.model.resource import R, Resource
from federation.store import writes
from federation.store.store import MAX_WRITES, Store
from federation.store.table import Entry

Rule = Callable[[Store], Iterator[Resource | None]]
"""Yields the objects to delete. A slow rule also yields None now and then, to allow a pause."""

_INTERVAL = 60
_REVISIONS_KEPT = 10
_KEPT_AFTER_DELETION = timedelta(days=7)

log = structlog.get_logger()


def oldest(
    model: type[R],
    max_age: timedelta,
    max_count: int,
    date: Callable[[R], datetime | None] = lambda stored: stored.metadata.creation_timestamp,
) -> Rule:
    """A rule that limits a kind by age and by count. Each tenant's objects count separately."""

    def rule(store: Store) -> Iterator[Resource | None]:
        by_tenant: dict[str, list[Entry[R]]] = {}
        for entry in store.view(model).entries():
            by_tenant.setdefault(entry.key[0], []).append(entry)
        for entries in by_tenant.values():
            entries.sort(key=lambda entry: entry.revision)
            for index, entry in enumerate(entries):
                surplus = index < len(entries) - max_count
                if not surplus and now() - (date(entry.object) or now()) <= max_age:
                    break
                yield entry.object
            yield None

    return rule


def expired_tokens(store: Store) -> Iterator[Resource]:
    return (token for token in store.view(AccessToken).list() if token.spec.expires_at <= now())


def history_of(revision_name: str) -> str:
    """What the names of one object's Revisions have in common: its kind, name and short UID."""
    return revision_name.rpartition(".")[0]


def number_of(revision_name: str) -> int:
    return int(revision_name.rpartition(".")[2])


def old_revisions(store: Store) -> Iterator[Resource | None]:
    models = {model.kind.name.lower(): model for model in store.cache.models}
    histories: dict[tuple[str, str], list[Entry[Revision]]] = {}
    tables = [store.view(model) for model in (Revision, NamespacedRevision)]
    for entry in [entry for table in tables for entry in table.entries()]:
        histories.setdefault((entry.key[0], history_of(entry.key[1])), []).append(entry)
        yield None
    for (namespace, prefix), history in histories.items():
        history.sort(key=lambda entry: number_of(entry.key[1]))
        kind, _, name_and_uid = prefix.partition(".")
        name, _, uid = name_and_uid.rpartition(".")
        owner = store.view(models[kind]).get(name, namespace) if kind in models else None
        if owner and owner.metadata.uid.startswith(uid):
            kept = history[-_REVISIONS_KEPT:]
            if len(kept) < len(history):
                undo_targets = yield from _undo_targets(history, owner.kind.rolled_out or ())
                kept += undo_targets[-_REVISIONS_KEPT:]
        else:
            written = history[-1].decode().metadata.creation_timestamp or now()
            kept = [] if now() - written > _KEPT_AFTER_DELETION else history[-1:]
        yield from (entry.decode() for entry in history if entry not in kept)
        yield None


def _undo_targets(
    history: Sequence[Entry[Revision]], fields: Sequence[str]
) -> Generator[None, None, list[Entry[Revision]]]:
    """The last Revision before each change of `fields`, which are those that an undo restores.

    They are counted separately, so that edits of other fields do not push them out of the history.
    """
    digests = {}
    for entry in history:
        content = entry.decode().spec.content
        digests[entry] = digest([content.get(field) for field in fields])
        yield None
    return [list(run)[-1] for _, run in groupby(history, digests.get)]


async def drop(store: Store, expired: Iterable[Resource | None]) -> None:
    batch = []
    for resource in expired:
        if resource:
            batch.append(writes.delete(resource))
        if len(batch) == MAX_WRITES:
            await store.commit(*batch)
            batch = []
        await pause_if_due()
    if batch:
        await store.commit(*batch)


async def sweep(store: Store, rule: Rule) -> None:
    """Run one rule, with pauses so that it does not block the event loop."""
    await charged_to(None, drop(store, rule(store)))


async def sweep_periodically(store: Store, rules: Sequence[Rule]) -> None:
    while True:
        for rule in rules:
            try:
                await sweep(store, rule)
            except TenantryError as error:
                log.warning("cannot drop old objects", error=str(error))
        await asyncio.sleep(_INTERVAL)
