"""Runs a single etcd as a child of the hub, when the hub is given no external etcd.

Its data lives under the hub's data directory, and it is restarted whenever it exits.
"""

import asyncio
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import structlog

from federation.errors import TenantryError, Unavailable
from federation.runtime.backoff import Backoff
from federation.runtime.process import Exited, Process
from federation.runtime.programs import start_program
from federation.runtime.tasks import running
from federation.runtime.waiting import wait_until
from federation.store.etcd_program import choose_etcd

# etcd wants host:port in a unix URL, and makes a socket of that name in its working directory.
_CLIENT_SOCKET = "client:0"
_PEER_URL = "unix://peer:0"
_MAX_SOCKET_PATH = 100
_HEALTHY_AFTER_SECONDS = 30
_QUOTA_BYTES = 3 * 1024**3
"""Above etcd's default of 2 GiB, so that a store which has filled that opens with room to spare."""
_SNAPSHOT_COUNT = 5000
"""etcd keeps every write since its last snapshot in memory and in its log, outside the quota."""
_LOG_FILE_BYTES = 128 * 1024**2
"""etcd allocates its current log file and the next one in advance."""
_BACKOFF = Backoff(first=0.5, longest=10)

log = structlog.get_logger()


@asynccontextmanager
async def supervised_etcd(directory: Path) -> AsyncIterator[str]:
    """Run etcd, restarting it whenever it exits, and yield its URL.

    It listens only on sockets in a private directory, so no other user of the machine reaches it.
    """
    directory.mkdir(mode=0o700, exist_ok=True)  # noqa: ASYNC240 - nothing else runs yet
    with _explaining_a_full_disk(directory), closing(_Supervisor(directory)) as supervisor:
        await wait_until(supervisor.is_listening, timeout=None, interval=0.02)
        with _short_path(directory) as reachable:
            async with running(etcd=supervisor.keep_running()):
                yield f"unix://{quote(str(reachable))}/{_CLIENT_SOCKET}"


def single_member_flags(client_url: str, peer_url: str) -> dict[str, object]:
    return {
        "data-dir": "etcd-data",
        "listen-client-urls": client_url,
        "advertise-client-urls": client_url,
        "listen-peer-urls": peer_url,
        "initial-advertise-peer-urls": peer_url,
        "initial-cluster": f"default={peer_url}",
        "enable-grpc-gateway": "false",
        # A lone member has only itself to elect, and need not wait long to do it.
        "heartbeat-interval": 50,
        "election-timeout": 250,
        "logger": "zap",
        "log-level": "warn",
    }


class _Supervisor:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._executable = choose_etcd(directory)
        self.process = self._start()

    def _start(self) -> Process:
        (self._directory / _CLIENT_SOCKET).unlink(missing_ok=True)
        flags = single_member_flags(f"unix://{_CLIENT_SOCKET}", _PEER_URL)
        flags |= {"quota-backend-bytes": _QUOTA_BYTES, "snapshot-count": _SNAPSHOT_COUNT}
        return start_program("etcd", flags, self._directory, executable=self._executable)

    def close(self) -> None:
        self.process.stop()

    def is_listening(self) -> bool:
        self.process.require_alive()
        return (self._directory / _CLIENT_SOCKET).exists()

    async def keep_running(self) -> None:
        failures = 0
        while True:
            started = time.monotonic()
            await wait_until(lambda: self.process.exit_code is not None, timeout=None, interval=0.2)
            failures = 1 if time.monotonic() - started > _HEALTHY_AFTER_SECONDS else failures + 1
            cause = _lack_of_disk(self._directory) or f"see {self.process.log}"
            log.error("etcd exited", status=self.process.exit_code, cause=cause)
            await asyncio.sleep(_BACKOFF.after(failures))
            self.process = self._start()


@contextmanager
def _explaining_a_full_disk(directory: Path) -> Iterator[None]:
    """On a full disk etcd exits, and cannot even log why."""
    try:
        yield
    except (Unavailable, Exited) as error:
        if cause := _lack_of_disk(directory):
            raise TenantryError(f"{cause}: {error}") from error
        raise


def _lack_of_disk(directory: Path) -> str | None:
    free = shutil.disk_usage(directory).free
    if free >= _LOG_FILE_BYTES:
        return None
    return f"the disk of {directory} is too full for etcd, with {free // 1024**2} MiB free"


@contextmanager
def _short_path(directory: Path) -> Iterator[Path]:
    """The directory, by a path that leaves room for a socket's name within the kernel's limit."""
    directory = directory.absolute()
    if len(bytes(directory / _CLIENT_SOCKET)) <= _MAX_SOCKET_PATH:
        yield directory
        return
    with tempfile.TemporaryDirectory(prefix="tenantry-") as scratch:
        link = Path(scratch, "etcd")
        link.symlink_to(directory)
        yield link
