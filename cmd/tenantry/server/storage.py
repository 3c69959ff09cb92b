"""Connects to a hub's etcd, for `tenantry serve` and `tenantry restore`."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from federation.errors import TenantryError, Unavailable
from federation.store import layout
from federation.store.endpoint import EtcdTls
from federation.store.etcd import Etcd
from federation.store.supervised import supervised_etcd

RESTORE_MARKER = "restoring"
"""A file that is in the data directory from the start of a restore until it has succeeded."""

_START_TIMEOUT_SECONDS = 15


@asynccontextmanager
async def connected_etcd(data_dir: Path, urls: list[str], tls: EtcdTls) -> AsyncIterator[Etcd]:
    """A client of the etcd at `urls`, once it answers. Without URLs, this runs the hub's own."""
    async with AsyncExitStack() as stack:
        urls = urls or [await stack.enter_async_context(supervised_etcd(data_dir / "etcd"))]
        etcd = Etcd(urls, tls)
        stack.push_async_callback(etcd.close)
        await _wait_until_reachable(etcd)
        yield etcd


async def require_no_unfinished_restore(data_dir: Path, etcd: Etcd) -> None:
    """Refuse to start after a failed restore, since the next attempt needs an empty store."""
    marker = data_dir / RESTORE_MARKER
    # If etcd has either key, the store is not empty, and opening it makes its own checks.
    if marker.exists() and not (await etcd.get(layout.FORMAT) or await etcd.get(layout.RESTORING)):
        raise TenantryError(
            f"a restore into {data_dir} has not finished; run it again, "
            f"or remove {marker} to start with an empty store"
        )


@retry(
    retry=retry_if_exception_type(Unavailable),
    wait=wait_fixed(0.1),
    stop=stop_after_delay(_START_TIMEOUT_SECONDS),
    reraise=True,
)
async def _wait_until_reachable(etcd: Etcd) -> None:
    await etcd.get(layout.HEAD)
