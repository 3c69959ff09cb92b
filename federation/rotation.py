"""Rotates the key that encrypts secrets in etcd, while the hub keeps running.

An administrator adds a key to each replica's key directory. Every replica loads it, and publishes
the IDs of the keys that it has. Once all live replicas have the new key, they encrypt (seal) with
it, and one of them rewrites the objects that are still under an older key.
"""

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

_UNDER_OLD_KEYS = Gauge(
    "tenantry_objects_under_old_keys",
    "Objects that need an earlier key than the newest here.",
    ["newest"],
)

log = structlog.get_logger()


async def follow_keys(store: Store, replica: Replica, directory: Path) -> None:
    """Encrypt with the newest key that every live replica has. Each replica runs this."""
    sealer, problem = store.sealer, None
    while True:
        try:
            sealer.learn(read_encryption_keys(directory))
            problem = None
        except (TenantryError, OSError) as error:
            if str(error) != problem:
                log.error("keeping the old encryption keys", error=str(error))
            problem = str(error)
        if peers := replica.peers:
            shared = set(sealer.key_ids).intersection(*(peer.keys for peer in peers))
            sealer.key_id = min(shared, key=sealer.key_ids.index, default=sealer.key_id)
        newest = sealer.key_ids[0]
        _UNDER_OLD_KEYS.clear()
        used_keys = store.cache.sealed.values()
        _UNDER_OLD_KEYS.labels(newest).set(sum(key_id != newest for key_id in used_keys))
        await asyncio.sleep(_INTERVAL)


async def reseal(store: Store) -> None:
    """Rewrite the objects that are not encrypted with the current key. One replica runs this."""
    models, recorded = {model.kind.resource: model for model in store.cache.models}, None
    while True:
        await asyncio.sleep(_INTERVAL)
        try:
            if (current := store.sealer.key_id) != recorded:
                await _record_key(store, current)
                recorded = current
            outdated = [key for key, used in store.cache.sealed.items() if used != current]
            for key in outdated:
                resource, namespace, name = layout.split_object_key(key)
                if found := store.view(models[resource]).get(name, namespace):
                    await store.commit(Write(found, found))
            if outdated and set(store.cache.sealed.values()) <= {current}:
                log.info("every object is under the current encryption key", key=current)
        except TenantryError as error:
            log.warning("cannot change the encryption key yet", error=str(error))


async def _record_key(store: Store, key_id: str) -> None:
    """Record the key's ID in etcd, so that a replica without this key refuses to start."""
    stored = await store.etcd.get(layout.FORMAT)
    if stored and stored.value and (record := orjson.loads(stored.value))["key"] != key_id:
        changes: dict[str, bytes | None] = {layout.FORMAT: orjson.dumps(record | {"key": key_id})}
        if await store.etcd.transact([Unchanged(layout.FORMAT, stored.revision)], changes) is None:
            raise TenantryError("the store's format record was changed at the same time")
