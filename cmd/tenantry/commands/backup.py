"""`tenantry backup`, `restore` and `keys`: the CLI commands for the hub's data and keys.

A backup is older than the member clusters' state, so a restored hub writes nothing to them until an
admin accepts the differences. That begins a new quota epoch, in which each tenant's budget is
divided among its clusters again. The keys include those that encrypt secrets in etcd.
"""

from pathlib import Path

from cyclopts import App

from federation.errors import TenantryError
from tenantry.commands.access import AS_KUBECTL, HubAccess
from tenantry.commands.flags import Output
from tenantry.commands.storage import StorageFlags
from tenantry.commands.values import seconds

restore = App(name="restore")
keys = App(name="keys", help="Make and rotate the hub's keys.")


async def backup(file: Path, /, *, hub: HubAccess = AS_KUBECTL) -> None:
    """Save a consistent copy of the whole store. Keep the hub's keys too: a restore needs them.

    Example: `tenantry backup hub.backup`
    """
    from tenantry.client import backups

    async with hub.client() as client:
        await backups.save_backup(client, file)


@restore.default
async def from_file(file: Path, /, *, storage: StorageFlags) -> None:
    """Fill an empty store from a backup. The hub's keys must be in place.

    Example: `tenantry restore hub.backup --data-dir hub`
    """
    from tenantry.server.restore_store import restore_store

    data_dir = storage.data_dir.absolute()
    await restore_store(file, data_dir, storage.keys, storage.urls(), storage.tls())
    print("Restored. Start the hub; it writes nothing to members until you have run")
    print("`tenantry restore diff` and `tenantry restore accept`.")


@restore.command
async def diff(
    *, timeout: str = "60s", output: Output = "table", hub: HubAccess = AS_KUBECTL
) -> None:
    """Show what a restored hub would change in each member.

    Example: `tenantry restore diff`

    Parameters
    ----------
    timeout
        How long to wait for the clusters to be compared.
    """
    from tenantry.client import backups

    limit = seconds("--timeout", timeout)
    async with hub.client() as client:
        await backups.show_differences(client, output, limit)


@restore.command
async def accept(*, force: bool = False, timeout: str = "60s", hub: HubAccess = AS_KUBECTL) -> None:
    """Let a restored hub write to the members, and begin a new quota epoch.

    Example: `tenantry restore accept`

    Parameters
    ----------
    force
        Accept even if a cluster has not been compared, or its differences have changed since
        they were shown.
    timeout
        How long to wait for the clusters to be compared.
    """
    from tenantry.client import backups

    limit = seconds("--timeout", timeout)
    async with hub.client() as client:
        await backups.accept(client, limit, force=force)
    print("accepted")


@keys.command
def create(directory: Path, /) -> None:
    """Make a set of keys, for replicas to share through --keys-dir.

    Example: `tenantry keys create keys`
    """
    from federation.keys import Keys

    if directory.exists() and any(directory.iterdir()):
        raise TenantryError(f"{directory} is not empty")
    Keys.load(directory)
    print(f"made the keys in {directory}")


@keys.command
def rotate(directory: Path, /) -> None:
    """Put a new encryption key first in a keys directory. It is used once every replica has it.

    Example: `tenantry keys rotate hub/keys`
    """
    from federation.keys import add_encryption_key
    from federation.store.sealing import key_id

    series = f'tenantry_objects_under_old_keys{{newest="{key_id(add_encryption_key(directory))}"}}'
    print(f"Added a key. Once every replica shows {series} 0, only old backups need the others.")
