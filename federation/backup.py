"""Writes the hub's whole store at one revision to a file, and restores it into an empty etcd.

A backup is JSON lines: a header, one line for each etcd key, and a checksum and an HMAC of all that
came before. Values that are encrypted in etcd stay encrypted, so a backup is usable only together
with the hub's keys.

A restore gives the hub a new ID, so that member clusters can reject the old hub. It also creates
a Restoration object, which stops all writes to members until an administrator accepts it.
"""

import asyncio
import base64
import hashlib
import hmac
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import orjson
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from federation.errors import Expired, TenantryError
from federation.kinds import restoration
from federation.kinds.audit import AuditRecord
from federation.kinds.restoration import Restoration, RestorationSpec
from federation.model import hub_id
from federation.model.clock import now
from federation.model.resource import ObjectMeta, Resource
from federation.store import layout, writes
from federation.store.etcd import MAX_GUARDS, Etcd, KeyValue, NothingNew
from federation.store.sealing import Sealer

PATH = "/backup"

_VERSION = 1
_MAX_TRANSACTION_BYTES = 1024 * 1024
_EXCLUDED_PREFIXES = (layout.REPLICAS, layout.SERIALIZED, layout.HEAD)
"""Keys by which the running hub processes coordinate. They hold nothing to restore."""


@dataclass(frozen=True)
class Backup:
    revision: int
    taken_at: datetime
    entries: dict[str, bytes]


@retry(retry=retry_if_exception_type(Expired), stop=stop_after_attempt(3), reraise=True)
async def take(etcd: Etcd, key: bytes) -> bytes:
    """Take a backup, signed with the audit key. It starts again if etcd compacts its revision."""
    revision, found = await etcd.scan(layout.ROOT)
    found += (await etcd.scan(layout.ARCHIVE, revision))[1]
    return await asyncio.to_thread(_encode, revision, found, key)


def _encode(revision: int, found: Sequence[KeyValue], key: bytes) -> bytes:
    header = {"tenantryBackup": _VERSION, "revision": revision, "takenAt": now().isoformat()}
    # Keep the order in which the keys were written, since retention drops the oldest first.
    kept = [pair for pair in found if not pair.key.startswith(_EXCLUDED_PREFIXES)]
    kept.sort(key=lambda pair: pair.revision)
    lines = [header, *([pair.key, base64.b64encode(pair.value or b"").decode()] for pair in kept)]
    body = b"".join(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE) for line in lines)
    trailer = {"sha256": hashlib.sha256(body).hexdigest(), "hmac": _mac(key, body)}
    return body + orjson.dumps(trailer, option=orjson.OPT_APPEND_NEWLINE)


def read(content: bytes, key: bytes | None = None) -> Backup:
    """Parse and check a backup. Without the audit key, this cannot check who wrote it."""
    end = content.rstrip(b"\n").rfind(b"\n") + 1
    body = content[:end]
    try:
        header, trailer = orjson.loads(content.partition(b"\n")[0]), orjson.loads(content[end:])
        version, checksum = header["tenantryBackup"], trailer["sha256"]
    except (ValueError, LookupError, TypeError):
        raise TenantryError("it is not a Tenantry backup, or is cut short") from None
    if version != _VERSION:
        advice = "use the version of Tenantry that wrote it"
        raise TenantryError(f"it has the format {version}; {advice}")
    if checksum != hashlib.sha256(body).hexdigest():
        raise TenantryError("it is damaged: its content does not match its checksum")
    if key and not hmac.compare_digest(str(trailer.get("hmac")).encode(), _mac(key, body).encode()):
        raise TenantryError("it was altered, or these are not the keys of the hub that wrote it")
    pairs = map(orjson.loads, body.splitlines()[1:])
    entries = {name: base64.b64decode(value) for name, value in pairs}
    return Backup(header["revision"], datetime.fromisoformat(header["takenAt"]), entries)


async def restore(
    etcd: Etcd, sealer: Sealer, backup: Backup, models: Iterable[type[Resource]]
) -> None:
    """Write a backup into an empty etcd, or into one where an earlier restore was cut short.

    Every value is decrypted, as a check, before the first write. The key `RESTORING` keeps hubs
    from opening the store until the last write.
    """
    old_id, sealer.key_id = layout.readable_format(backup.entries[layout.FORMAT], sealer.key_ids)
    entries = dict(_as_restored(backup, sealer, {model.kind.resource: model for model in models}))
    renamed = {"hub": hub_id.successor_of(old_id), "version": layout.FORMAT_VERSION}
    entries[layout.FORMAT] = orjson.dumps(orjson.loads(entries[layout.FORMAT]) | renamed)
    if await etcd.get(layout.RESTORING):
        await etcd.delete_between(layout.ARCHIVE, f"{layout.ARCHIVE}~")
        await etcd.delete_between(layout.ROOT, layout.RESTORING)
    else:
        is_empty = [NothingNew(root, f"{root}~", 0) for root in (layout.ROOT, layout.ARCHIVE)]
        if await etcd.transact(is_empty, {layout.RESTORING: b""}) is None:
            raise TenantryError("the store is not empty, and a restore never overwrites one")
    for batch in _batches(list(entries.items())):
        await etcd.transact([], batch)
    await etcd.transact([], {layout.RESTORING: None, layout.HEAD: b""})


def _as_restored(
    backup: Backup, sealer: Sealer, models: dict[str, type[Resource]]
) -> Iterator[tuple[str, bytes]]:
    """The keys to write: what each kind's `restored` hook keeps, and the audited Restoration."""
    for key, value in backup.entries.items():
        is_object = key.startswith(layout.OBJECTS)
        model = models.get(layout.split_object_key(key)[0]) if is_object else None
        plain = sealer.unseal(key, value)
        if model is None or model.restored is Resource.restored:
            yield key, value
        elif kept := model.from_document(orjson.loads(plain)).restored():
            plain = orjson.dumps(kept.document())
            yield key, sealer.seal(key, plain) if model.kind.is_encrypted else plain
    spec = RestorationSpec(backup_taken_at=backup.taken_at)
    pending = Restoration(metadata=ObjectMeta(name=restoration.NAME), spec=spec)
    pending = writes.create(pending).after
    record = AuditRecord.of(pending, "restore", f"from revision {backup.revision}")
    for resource in (pending, writes.create(record).after):
        yield layout.object_key(resource.kind, "", resource.name), orjson.dumps(resource.document())


def _batches(entries: Sequence[tuple[str, bytes]]) -> Iterator[dict[str, bytes | None]]:
    batch: dict[str, bytes | None] = {}
    size = 0
    for key, value in entries:
        if batch and (len(batch) == MAX_GUARDS or size + len(value) > _MAX_TRANSACTION_BYTES):
            yield batch
            batch, size = {}, 0
        batch[key], size = value, size + len(value)
    yield batch


def _mac(key: bytes, body: bytes) -> str:
    return hmac.new(key, b"backup\n" + body, "sha256").hexdigest()
