"""`tenantry restore FILE`: fills an empty etcd from a backup, while no hub is running on it.

It needs the keys of the hub that wrote the backup: the audit key authenticates the file, and the
`Sealer` decrypts what is encrypted at rest. A marker file stays in the data directory if the
restore fails, so that a hub does not start there with an empty store.
"""

from pathlib import Path

from federation import backup
from federation.errors import TenantryError
from federation.keys import Keys
from federation.runtime.files import exclusive
from federation.store.endpoint import EtcdTls
from federation.store.sealing import Sealer
from tenantry.server.hub import KINDS
from tenantry.server.storage import RESTORE_MARKER, connected_etcd


async def restore_store(
    file: Path, data_dir: Path, keys_dir: Path, urls: list[str], tls: EtcdTls
) -> None:
    if not (keys_dir / "encryption.key").exists():
        raise TenantryError(f"first copy the keys of the hub that wrote the backup to {keys_dir}")
    keys = Keys.load(keys_dir)
    with exclusive(data_dir):
        marker = data_dir / RESTORE_MARKER
        marker.touch()
        saved = _read_backup(file, keys)
        async with connected_etcd(data_dir, urls, tls) as etcd:
            await backup.restore(etcd, Sealer(keys.encryption_keys), saved, KINDS)
        marker.unlink()


def _read_backup(file: Path, keys: Keys) -> backup.Backup:
    try:
        return backup.read(file.read_bytes(), keys.audit_key)
    except TenantryError as error:
        raise TenantryError.caused_by(error, str(file)) from error
