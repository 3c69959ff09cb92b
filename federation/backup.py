"""The whole store at one revision, as a file, and the way back into an empty store.

A backup is JSON lines: a header, one line for each key, and an HMAC of all that came before.
What is sealed in etcd stays sealed, so a backup is of use only together with the hub's keys.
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
_BYTES_A_WRITE = 1024 * 1024
_NOT_KEPT = (layout.REPLICAS, layout.SERIALIZED, layout.HEAD)


@dataclass(frozen=True)
class Backup:
    revision: int
    taken_at: datetime
    entries: dict[str, bytes]


@retry(retry=retry_if_exception_type(Expired), stop=stop_after_attempt(3), reraise=True)
async def take(etcd: Etcd, key: bytes) -> bytes:
    """Starts again if another replica compacts the revision away meanwhile."""
    revision, found = await etcd.scan(layout.ROOT)
    found += (await etcd.scan(layout.ARCHIVE, revision))[1]
    return await asyncio.to_thread(_encode, revision, found, key)


def _encode(revision: int, found: Sequence[KeyValue], key: bytes) -> bytes:
    header = {"tenantryBackup": _VERSION, "revision": revision, "takenAt": now().isoformat()}
    # In the order of their writing, by which retention goes.
    kept = sorted(
        (it for it in found if not it.key.startswith(_NOT_KEPT)), key=lambda it: it.revision
    )
    lines = [header, *([it.key, base64.b64encode(it.value or b"").decode()] for it in kept)]
    body = b"".join(orjson.dumps(each, option=orjson.OPT_APPEND_NEWLINE) for each in lines)
    seal = {"sha256": hashlib.sha256(body).hexdigest(), "hmac": _mac(key, body)}
    return body + orjson.dumps(seal, option=orjson.OPT_APPEND_NEWLINE)


def read(content: bytes, key: bytes | None = None) -> Backup:
    """Without the audit key this shows only that it is whole, and not who wrote it."""
    end = content.rstrip(b"\n").rfind(b"\n") + 1
    body = content[:end]
    try:
        header, seal = orjson.loads(content.partition(b"\n")[0]), orjson.loads(content[end:])
        version, is_whole = (
            header["tenantryBackup"],
            seal["sha256"] == hashlib.sha256(body).hexdigest(),
        )
    except (ValueError, LookupError, TypeError):
        raise TenantryError("it is not a Tenantry backup, or is cut short") from None
    if version != _VERSION:
        raise TenantryError(
            f"it has the format {version}; use the version of Tenantry that wrote it"
        )
    if not is_whole:
        raise TenantryError("it is damaged: its content does not match its checksum")
    if key and not hmac.compare_digest(str(seal.get("hmac")).encode(), _mac(key, body).encode()):
        raise TenantryError("it was altered, or these are not the keys of the hub that wrote it")
    entries = {
        name: base64.b64decode(value) for name, value in map(orjson.loads, body.splitlines()[1:])
    }
    return Backup(header["revision"], datetime.fromisoformat(header["takenAt"]), entries)


async def restore(
    etcd: Etcd, sealer: Sealer, backup: Backup, models: Iterable[type[Resource]]
) -> None:
    """Everything is checked before the first write, and the store opens only after the last."""
    old_id, sealer.key_id = layout.readable_format(backup.entries[layout.FORMAT], sealer.key_ids)
    entries = dict(_as_restored(backup, sealer, {each.kind.resource: each for each in models}))
    renamed = {"hub": hub_id.heir_of(old_id), "version": layout.FORMAT_VERSION}
    entries[layout.FORMAT] = orjson.dumps(orjson.loads(entries[layout.FORMAT]) | renamed)
    if await etcd.get(layout.RESTORING):
        await etcd.delete_between(layout.ARCHIVE, f"{layout.ARCHIVE}~")
        await etcd.delete_between(layout.ROOT, layout.RESTORING)
    else:
        nothing = [NothingNew(each, f"{each}~", 0) for each in (layout.ROOT, layout.ARCHIVE)]
        if await etcd.transact(nothing, {layout.RESTORING: b""}) is None:
            raise TenantryError("the store is not empty, and a restore never overwrites one")
    for batch in _batches(list(entries.items())):
        await etcd.transact([], batch)
    await etcd.transact([], {layout.RESTORING: None, layout.HEAD: b""})


def _as_restored(
    backup: Backup, sealer: Sealer, models: dict[str, type[Resource]]
) -> Iterator[tuple[str, bytes]]:
    for key, value in backup.entries.items():
        model = (
            models.get(layout.split_object_key(key)[0]) if key.startswith(layout.OBJECTS) else None
        )
        plain = sealer.unseal(key, value)
        if model is None or model.restored is Resource.restored:
            yield key, value
        elif kept := model.from_document(orjson.loads(plain)).restored():
            plain = orjson.dumps(kept.document())
            yield key, sealer.seal(key, plain) if model.kind.is_encrypted else plain
    spec = RestorationSpec(backup_taken_at=backup.taken_at)
    mark = writes.create(Restoration(metadata=ObjectMeta(name=restoration.NAME), spec=spec)).after
    record = writes.create(
        AuditRecord.of(mark, "restore", f"from revision {backup.revision}")
    ).after
    for each in (mark, record):
        yield layout.object_key(each.kind, "", each.name), orjson.dumps(each.document())


def _batches(entries: Sequence[tuple[str, bytes]]) -> Iterator[dict[str, bytes | None]]:
    batch: dict[str, bytes | None] = {}
    size = 0
    for key, value in entries:
        if batch and (len(batch) == MAX_GUARDS or size + len(value) > _BYTES_A_WRITE):
            yield batch
            batch, size = {}, 0
        batch[key], size = value, size + len(value)
    yield batch


def _mac(key: bytes, body: bytes) -> str:
    return hmac.new(key, b"backup\n" + body, "sha256").hexdigest()
