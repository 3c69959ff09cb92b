"""Dropping the objects of kinds that would otherwise only grow."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import chain, groupby

import structlog

from federation.errors import TenantryError
from federation.kinds.access_token import AccessToken
from federation.kinds.revision import NamespacedRevision, Revision
from federation.model.clock import now
from federation.model.resource import R, Resource
from federation.store import writes
from federation.store.store import MAX_WRITES, Store
from federation.store.table import Entry

Rule = Callable[[Store], Iterator[Resource]]
"""Yields what is to go."""

_INTERVAL = 60
_REVISIONS_KEPT = 10
_REVISIONS_OUTLIVE_THEIR_OBJECT = timedelta(days=7)

log = structlog.get_logger()


def oldest(
    model: type[R],
    max_age: timedelta,
    max_count: int,
    date: Callable[[R], datetime | None] = lambda stored: stored.metadata.creation_timestamp,
) -> Rule:
    def rule(store: Store) -> Iterator[Resource]:
        entries = sorted(store.view(model).entries(), key=lambda entry: entry.revision)
        for index, entry in enumerate(entries):
            surplus = index < len(entries) - max_count
            if not surplus and now() - (date(entry.object) or now()) <= max_age:
                return
            yield entry.object

    return rule


def expired_tokens(store: Store) -> Iterator[Resource]:
    return (token for token in store.view(AccessToken).list() if token.spec.expires_at <= now())


def old_revisions(store: Store) -> Iterator[Resource]:
    models = {model.kind.name: model for model in store.cache.models}
    histories: dict[tuple[str, str, str], list[Entry[Revision]]] = {}
    entries = chain.from_iterable(store.view(it).entries() for it in (Revision, NamespacedRevision))
    for entry in sorted(entries, key=lambda entry: int(entry.key[1].rpartition(".")[2])):
        kind, name, uid = (entry.fields[f"spec.object.{key}"] for key in ("kind", "name", "uid"))
        histories.setdefault((kind, name, uid), []).append(entry)
    for (kind, name, uid), history in histories.items():
        owner = store.view(models[kind]).get(name, history[0].key[0]) if kind in models else None
        if owner and owner.metadata.uid == uid:
            kept = history[-_REVISIONS_KEPT:]
            if len(kept) < len(history):
                kept += _last_of_each_boundary(history, owner.kind.rolled_out or ())[
                    -_REVISIONS_KEPT:
                ]
        else:
            written = history[-1].object.metadata.creation_timestamp or now()
            kept = [] if now() - written > _REVISIONS_OUTLIVE_THEIR_OBJECT else history[-1:]
        yield from (entry.object for entry in history if entry not in kept)


def _last_of_each_boundary(
    history: Sequence[Entry[Revision]], fields: Sequence[str]
) -> list[Entry[Revision]]:
    """What an undo goes back to. A run of other edits must not push those out."""
    runs = groupby(history, lambda entry: [entry.object.spec.content.get(it) for it in fields])
    return [list(run)[-1] for _, run in runs]


async def sweep(store: Store, rule: Rule) -> None:
    doomed = list(rule(store))
    for at in range(0, len(doomed), MAX_WRITES):
        await store.commit(*map(writes.delete, doomed[at : at + MAX_WRITES]))


async def sweep_periodically(store: Store, rules: Sequence[Rule]) -> None:
    while True:
        for rule in rules:
            try:
                await sweep(store, rule)
            except TenantryError as error:
                log.warning("cannot drop old objects", error=str(error))
        await asyncio.sleep(_INTERVAL)
