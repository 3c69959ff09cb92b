"""The hub's keys in etcd, and the record of the store's format, hub ID and encryption key ID.

A replica is one of the hub processes that share the store. Each checks the format record when it
starts, and refuses a store that it cannot read.
"""

from collections.abc import Sequence

import orjson

from federation.errors import TenantryError
from federation.model import hub_id
from federation.model.resource import Claim, Kind
from federation.store.etcd import Etcd, KeyValue, Unchanged

FORMAT_VERSION = 2
"""Format 2 adds fields to format 1. A model fills them in when it reads an older object."""

ROOT = "/tenantry/"
FORMAT = f"{ROOT}format"
HEAD = f"{ROOT}head"
"""Written by every transaction, so its revision tells a reader how far a cache must have come."""
OBJECTS = f"{ROOT}objects/"
CLAIMS = f"{ROOT}claims/"
"""Names that only one object may hold, such as a namespace. Each value names the holder."""
REPLICAS = f"{ROOT}replicas/"
"""One leased record for each live replica."""
SERIALIZED = f"{ROOT}serialized/"
"""Empty keys that act as optimistic locks: of two concurrent commits that use one, one fails."""
RESTORING = f"{ROOT}restoring"
"""Present while a restore is writing, and so also after one that was cut short."""
ARCHIVE = "/tenantry-archive/"
"""Data that is too large to cache, such as usage history. It is read from etcd on demand."""

_EVICTION_SECONDS = 6
"""The lease of the record by which `_evict` displaces an old replica."""


def object_key(kind: Kind, namespace: str, name: str) -> str:
    return f"{OBJECTS}{kind.resource}/{namespace}/{name}"


def split_object_key(key: str) -> tuple[str, str, str]:
    """The resource, the namespace and the name."""
    resource, namespace, name = key.removeprefix(OBJECTS).split("/")
    return resource, namespace, name


def claim_key(claim: Claim) -> str:
    return f"{CLAIMS}{claim.space}/{claim.name}"


async def open_format(etcd: Etcd, key_ids: Sequence[str]) -> tuple[str, str]:
    """Mark an empty store as ours, or check that we can read a used one.

    Returns the hub's ID, and that of the key which every replica is known to have.
    """
    if await etcd.get(RESTORING):
        raise TenantryError("a restore into this store has not finished; run it again")
    while (stored := await etcd.get(FORMAT)) is None or stored.value is None:
        record = {"version": FORMAT_VERSION, "hub": hub_id.new(), "key": key_ids[0]}
        await etcd.transact([Unchanged(FORMAT, 0)], {FORMAT: orjson.dumps(record), HEAD: b""})
    return readable_format(stored.value, key_ids)


async def raise_format(etcd: Etcd) -> None:
    """Mark the store with our format, so that older releases refuse it. Call before any write."""
    while (stored := await etcd.get(FORMAT)) and stored.value:
        record = orjson.loads(stored.value)
        if record["version"] >= FORMAT_VERSION:
            return
        _, replicas = await etcd.scan(REPLICAS)
        raised = orjson.dumps(record | {"version": FORMAT_VERSION})
        if await etcd.transact([Unchanged(FORMAT, stored.revision)], {FORMAT: raised, HEAD: b""}):
            for replica in replicas:
                await _evict(etcd, replica)


async def _evict(etcd: Etcd, replica: KeyValue) -> None:
    """Stop a running replica that reads only the previous format.

    This overwrites its record. A replica that finds another process registered under its name can
    no longer commit, and exits.
    """
    record = orjson.loads(replica.value or b"") | {"roles": [], "run": "upgrade"}
    await etcd.put_leased(replica.key, orjson.dumps(record), _EVICTION_SECONDS)


def readable_format(stored: bytes, key_ids: Sequence[str]) -> tuple[str, str]:
    record = orjson.loads(stored)
    if record["version"] > FORMAT_VERSION:
        raise TenantryError(
            f"the store has format {record['version']}, but this version of Tenantry reads "
            f"format {FORMAT_VERSION}; run the newer version that wrote it"
        )
    if record["key"] not in key_ids:
        raise TenantryError(
            "the store was encrypted with another key; "
            "copy the keys directory of the hub that wrote it into the data directory"
        )
    return record["hub"], record["key"]
