"""Where things are in etcd, and the record that says which format they have."""

import uuid

import orjson

from federation.errors import TenantryError
from federation.model.resource import Claim, Kind
from federation.store.etcd import Etcd, Unchanged

FORMAT_VERSION = 1

ROOT = "/tenantry/"
FORMAT = f"{ROOT}format"
HEAD = f"{ROOT}head"
"""Written by every transaction, so its revision tells a reader how far a cache must have come."""
OBJECTS = f"{ROOT}objects/"
CLAIMS = f"{ROOT}claims/"
ARCHIVE = "/tenantry-archive/"
"""What is too large to cache, and is read from etcd when somebody asks."""


def object_key(kind: Kind, namespace: str, name: str) -> str:
    return f"{OBJECTS}{kind.resource}/{namespace}/{name}"


def split_object_key(key: str) -> tuple[str, str, str]:
    """The resource, the namespace and the name."""
    resource, namespace, name = key.removeprefix(OBJECTS).split("/")
    return resource, namespace, name


def claim_key(claim: Claim) -> str:
    return f"{CLAIMS}{claim.space}/{claim.name}"


async def open_format(etcd: Etcd, key_id: str) -> str:
    """Mark an empty store as ours, or check that we can read a used one. Returns the hub's ID."""
    while (stored := await etcd.get(FORMAT)) is None or stored.value is None:
        record = {"version": FORMAT_VERSION, "hub": str(uuid.uuid4()), "key": key_id}
        await etcd.transact([Unchanged(FORMAT, 0)], {FORMAT: orjson.dumps(record), HEAD: b""})
    record = orjson.loads(stored.value)
    if record["version"] != FORMAT_VERSION:
        raise TenantryError(
            f"the store has format {record['version']}, but this version of Tenantry reads "
            f"format {FORMAT_VERSION}; run the newer version that wrote it"
        )
    if record["key"] != key_id:
        raise TenantryError(
            "the store was encrypted with another key; "
            "copy the keys directory of the hub that wrote it into the data directory"
        )
    return str(record["hub"])
