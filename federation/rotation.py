"""Changing the serving certificate and the encryption key while the hub runs."""

import asyncio
import ssl
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import orjson
import structlog
from cryptography import x509
from prometheus_client import Gauge

from federation.errors import TenantryError
from federation.keys import Keys, read_encryption_keys
from federation.model.clock import now
from federation.replicas import Replica
from federation.store import layout
from federation.store.etcd import Unchanged
from federation.store.store import Store
from federation.store.writes import Write

_INTERVAL = 2
_WARNING_AHEAD = timedelta(days=30)
_WARNING_INTERVAL = timedelta(hours=1)

_EXPIRY = Gauge("tenantry_certificate_expiry_seconds", "When it expires, in Unix time.", ["name"])
_OLD_SEALS = Gauge("tenantry_objects_under_old_keys", "Objects that still need an earlier key.")

log = structlog.get_logger()


@dataclass(frozen=True)
class CertificateFiles:
    certificate: Path
    key: Path


class ServingCertificate:
    """From files, which are read again when they change, or else issued by the hub's own CA."""

    def __init__(self, keys: Keys, hosts: Sequence[str], files: CertificateFiles | None) -> None:
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._keys = keys
        self._hosts = hosts
        self._files = files
        self._pem = b""
        self._warned_at = now() - _WARNING_INTERVAL
        self.refresh()

    async def run(self) -> None:
        problem = None
        while True:
            await asyncio.sleep(_INTERVAL)
            try:
                self.refresh()
                problem = None
            except (TenantryError, OSError) as error:
                if str(error) != problem:
                    log.error("keeping the old serving certificate", error=str(error))
                problem = str(error)

    def refresh(self) -> None:
        if self._files:
            pem = self._files.certificate.read_bytes() + b"\n" + self._files.key.read_bytes()
        elif self._pem and not _is_past_two_thirds(x509.load_pem_x509_certificate(self._pem)):
            pem = self._pem
        else:
            pem = self._keys.authority.issue("tenantry", self._hosts).pem
        if pem != self._pem:
            self._load(pem)
        self._watch_expiry()

    def _load(self, pem: bytes) -> None:
        with tempfile.NamedTemporaryFile() as file:
            file.write(pem)
            file.flush()
            try:
                # Tried on a spare first, since a pair that is half written would spoil ours.
                for context in (ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), self.context):
                    context.load_cert_chain(file.name, password="")
            except ssl.SSLError as error:
                raise TenantryError(
                    f"the serving certificate and its key are unusable: {error}"
                ) from error
        self._pem = pem

    def _watch_expiry(self) -> None:
        certificates = {"serving": x509.load_pem_x509_certificate(self._pem)}
        certificates |= {} if self._files else {"ca": self._keys.authority.certificate}
        for name, certificate in certificates.items():
            expires = certificate.not_valid_after_utc
            _EXPIRY.labels(name).set(expires.timestamp())
            is_near = expires - now() < _WARNING_AHEAD and _is_past_two_thirds(certificate)
            if is_near and now() - self._warned_at >= _WARNING_INTERVAL:
                log.warning("a certificate expires soon", name=name, expires=expires.isoformat())
                self._warned_at = now()


def _is_past_two_thirds(certificate: x509.Certificate) -> bool:
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return now() > start + (end - start) * 2 / 3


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
        _OLD_SEALS.set(sum(each != sealer.key_ids[0] for each in store.cache.sealed.values()))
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
