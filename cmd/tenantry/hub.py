"""The hub process: what is started, in which order, and how it stops."""

import asyncio
import gc
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import structlog
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed
from yarl import URL

from federation.api.endpoints import Endpoint
from federation.api.server import ApiServer
from federation.audit.keeper import AuditKeeper
from federation.auth.authorizer import HUB_GRANTS, Authorizer
from federation.auth.oidc import Oidc, OidcSettings
from federation.auth.tokens import AdminToken, IssuedTokens
from federation.errors import TenantryError, Unavailable, quoted
from federation.keys import Keys
from federation.kinds.access_token import AccessToken
from federation.kinds.audit import AuditChain, AuditRecord
from federation.kinds.cluster import Cluster
from federation.kinds.event import Event
from federation.kinds.namespace import Namespace
from federation.kinds.revision import NamespacedRevision, Revision
from federation.model.resource import Resource
from federation.recorder import Recorder
from federation.retention import expired_tokens, old_revisions, oldest, sweep_periodically
from federation.runtime.files import exclusive
from federation.runtime.tasks import running
from federation.store.cache import Projection
from federation.store.compaction import compact_periodically
from federation.store.etcd import Etcd, EtcdTls
from federation.store.store import Store
from federation.store.supervised import supervised_etcd
from sync.client import Connection
from sync.fleet import Fleet
from sync.kubeconfig import write_kubeconfig
from tenantry.features import FEATURES
from tenants.access import Memberships
from tenants.kinds.tenant import Tenant

KINDS: list[type[Resource]] = [Cluster, Event, AccessToken, AuditRecord, AuditChain]
KINDS += [Revision, NamespacedRevision]
KINDS += [kind for feature in FEATURES for kind in feature.kinds]

_GRANTS = [*HUB_GRANTS, *(grant for feature in FEATURES for grant in feature.grants)]
_RETENTION = [
    oldest(Event, timedelta(hours=1), max_count=5_000, date=lambda event: event.last_timestamp),
    expired_tokens,
    old_revisions,
    *(rule for feature in FEATURES for rule in feature.retention),
]
_LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")
_ETCD_PATIENCE = 15

log = structlog.get_logger()


@dataclass(frozen=True)
class HubSettings:
    data_dir: Path
    listen: str
    tls_names: list[str]
    etcd_urls: list[str]
    etcd_tls: EtcdTls
    compact_every: timedelta
    oidc: OidcSettings | None
    audit_max_age: timedelta
    audit_max_records: int


async def run_hub(settings: HubSettings) -> None:
    """Serve until SIGINT or SIGTERM, then stop each part in the reverse of this order."""
    stopping = asyncio.Event()
    issuers = [Oidc(settings.oidc)] if settings.oidc else []
    async with AsyncExitStack() as stack:
        host, listener = _listen(settings.listen)
        stack.enter_context(listener)
        stack.enter_context(exclusive(settings.data_dir))
        keys = Keys.load(settings.data_dir / "keys")
        tls = keys.serving_context([host, *settings.tls_names, *_LOCAL_NAMES])
        store = await stack.enter_async_context(_opened_store(settings, keys))

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        recorder = Recorder(store)
        audit = AuditKeeper(
            store, keys.audit_key, settings.audit_max_age, settings.audit_max_records
        )
        fleet = Fleet(
            store, recorder, [each for feature in FEATURES for each in feature.member_controllers]
        )
        sides = [feature.in_hub(store, recorder) for feature in FEATURES]
        controllers = running(
            recorder=recorder.run(),
            retention=sweep_periodically(store, _RETENTION),
            audit=audit.run(),
            fleet=fleet.run(),
            **{name: run() for side in sides for name, run in side.controllers.items()},
        )
        await stack.enter_async_context(controllers)

        readiness = {"etcd": store.catch_up, "cache": store.cache.require_watching}
        memberships = Memberships(store)
        stack.enter_context(memberships.following())
        api = ApiServer(
            store,
            [AdminToken(keys.admin_token), IssuedTokens(store.view(AccessToken)), *issuers],
            Authorizer(_GRANTS, memberships.roles_of),
            readiness,
            [
                Endpoint("/audit/verification", lambda _: audit.verification()),
                *(each for side in sides for each in side.endpoints),
            ],
        )
        await stack.enter_async_context(api.serving(listener, tls))
        url = str(URL.build(scheme="https", host=host, port=listener.getsockname()[1]))
        kubeconfig = settings.data_dir / "admin.kubeconfig"
        itself = Connection(url, keys.authority.certificate_pem.decode())
        write_kubeconfig(kubeconfig, "tenantry", itself, keys.admin_token)

        # What exists by now stays for good, and what comes later is nearly all freed by reference
        # counting, so the collector's default pace only wastes time.
        gc.freeze()
        gc.set_threshold(20_000)
        log.info("serving", url=url, kubeconfig=str(kubeconfig))
        await stopping.wait()
        log.info("stopping")


def _listen(address: str) -> tuple[str, socket.socket]:
    """Bind the address. Returns the host by which this machine reaches it, and the socket."""
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise TenantryError(f"--listen: {quoted(address)} is not HOST:PORT, such as 127.0.0.1:7443")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, int(port)), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0].lower()
        raise TenantryError(f"cannot listen on {address}: {cause}") from error
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), listener


@asynccontextmanager
async def _opened_store(settings: HubSettings, keys: Keys) -> AsyncIterator[Store]:
    async with AsyncExitStack() as stack:
        urls = settings.etcd_urls
        if not urls:
            urls = [await stack.enter_async_context(supervised_etcd(settings.data_dir / "etcd"))]
        etcd = Etcd(urls, settings.etcd_tls)
        stack.push_async_callback(etcd.close)
        store = await _open_patiently(etcd, keys)
        services = {"cache": store.cache.run()}
        if interval := settings.compact_every.total_seconds():
            services["compaction"] = compact_periodically(etcd, store.cache, interval)
        async with running(**services):
            yield store


@retry(
    retry=retry_if_exception_type(Unavailable),
    wait=wait_fixed(0.1),
    stop=stop_after_delay(_ETCD_PATIENCE),
    reraise=True,
)
async def _open_patiently(etcd: Etcd, keys: Keys) -> Store:
    namespaces = Projection(Tenant, Namespace, Namespace.of)
    return await Store.open(etcd, keys.encryption_key, KINDS, [namespaces])
