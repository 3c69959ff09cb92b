"""Changing the encryption key while the hub runs."""

import asyncio
from pathlib import Path

import orjson
import structlog
from prometheus_client import Gauge

from federation.errors import TenantryError
from federation.keys import read_encryption_keys
from federation.replicas import Replica
from federation.store import layout
from federation.store.etcd import Unchanged
from federation.store.store import Store
from federation.store.writes import Write

_INTERVAL = 2

_OLD_SEALS = Gauge(
    "tenantry_objects_under_old_keys",
    "Objects that need an earlier key than the newest here.",
    ["newest"],
)

log = structlog.get_logger()


async def follow_keys(store: Store, replica: Replica, directory: Path) -> None:
    """Seal with the newest key that every live replica has. Each replica runs this."""
    sealer, problem = store.sealer, None
    while True:
        try:
            sealer.learn(read_encryption_keys(directory))
            problem = None
        except (TenantryError, OSError) as error:
            if str(error) != problem:
                log.error("keeping the old encryption keys", error=str(error))
            problem = str(error)
        shared = (it for it in sealer.key_ids if all(it in peer.keys for peer in replica.peers))
        sealer.key_id = next(shared, sealer.key_id) if replica.peers else sealer.key_id
        newest = sealer.key_ids[0]
        _OLD_SEALS.clear()
        _OLD_SEALS.labels(newest).set(sum(each != newest for each in store.cache.sealed.values()))
        await asyncio.sleep(_INTERVAL)


async def reseal(store: Store) -> None:
    """Rewrite what is under another key than the current one. One replica runs this."""
    models, recorded = {each.kind.resource: each for each in store.cache.models}, None
    while True:
        await asyncio.sleep(_INTERVAL)
        try:
            if (current := store.sealer.key_id) != recorded:
                await _record_key(store, current)
                recorded = current
            behind = [key for key, used in store.cache.sealed.items() if used != current]
            for key in behind:
                resource, namespace, name = layout.split_object_key(key)
                if found := store.view(models[resource]).get(name, namespace):
                    await store.commit(Write(found, found))
            if behind and set(store.cache.sealed.values()) <= {current}:
                log.info("every object is under the current encryption key", key=current)
        except TenantryError as error:
            log.warning("cannot change the encryption key yet", error=str(error))


async def _record_key(store: Store, key_id: str) -> None:
    """So that a replica without it is turned away at its start."""
    stored = await store.etcd.get(layout.FORMAT)
    if stored and stored.value and (record := orjson.loads(stored.value))["key"] != key_id:
        changes: dict[str, bytes | None] = {layout.FORMAT: orjson.dumps(record | {"key": key_id})}
        if await store.etcd.transact([Unchanged(layout.FORMAT, stored.revision)], changes) is None:
            raise TenantryError("the store's format record was changed at the same time")
