"""`tenantry restore FILE`: filling an empty store from a backup."""

from pathlib import Path

from federation import backup
from federation.errors import TenantryError
from federation.keys import Keys
from federation.runtime.files import exclusive
from federation.store.sealing import Sealer
from tenantry.commands.storage import StorageFlags
from tenantry.server.hub import KINDS
from tenantry.server.storage import RESTORE_MARKER, reached_etcd


async def restore_store(file: Path, storage: StorageFlags) -> None:
    keys, urls, tls = _old_keys(storage.keys), storage.urls(), storage.tls()
    with exclusive(storage.data_dir):
        marker = storage.data_dir / RESTORE_MARKER
        marker.touch()
        saved = _read(file, keys)
        async with reached_etcd(storage.data_dir.absolute(), urls, tls) as etcd:
            await backup.restore(etcd, Sealer(keys.encryption_keys), saved, KINDS)
        marker.unlink()


def _old_keys(directory: Path) -> Keys:
    if not (directory / "encryption.key").exists():
        raise TenantryError(f"first copy the keys of the hub that wrote the backup to {directory}")
    return Keys.load(directory)


def _read(file: Path, keys: Keys) -> backup.Backup:
    try:
        return backup.read(file.read_bytes(), keys.audit_key)
    except TenantryError as error:
        raise TenantryError(f"{file}: {error}") from error
