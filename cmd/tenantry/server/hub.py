"""The hub process of `tenantry serve`: what it starts, in which order, and how it stops.

Several replicas can share one etcd. Each has some of the roles api, controllers and scheduler, and
runs those background services (`HubService`) that its roles and the leases in etcd give it.
"""

import asyncio
import gc
import signal
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import structlog
from yarl import URL

from federation import backup, vitals
from federation.api.endpoints import Endpoint, Text
from federation.api.server import ApiServer
from federation.audit.log import AuditLog
from federation.auth.authorizer import HUB_GRANTS, Authorizer
from federation.auth.oidc import Oidc, OidcSettings
from federation.auth.tokens import AdminToken, IssuedTokens
from federation.certificates import CertificateFiles, ServingCertificate
from federation.keys import Keys
from federation.kinds.access_token import AccessToken
from federation.kinds.audit import AuditChain, AuditRecord
from federation.kinds.cluster import Cluster
from federation.kinds.event import Event
from federation.kinds.heartbeat import Heartbeat
from federation.kinds.namespace import Namespace
from federation.kinds.restoration import Restoration
from federation.kinds.revision import NamespacedRevision, Revision
from federation.kinds.secret import Secret
from federation.model.base import digest
from federation.model.resource import Resource
from federation.recorder import EventRecorder
from federation.replicas import HubService, Replica, Role
from federation.retention import expired_tokens, old_revisions, oldest, sweep_periodically
from federation.rotation import follow_keys, reseal
from federation.runtime.files import exclusive
from federation.runtime.tasks import restarted_on_failure, running
from federation.store import layout
from federation.store.cache import Projection
from federation.store.compaction import compact_periodically
from federation.store.endpoint import EtcdTls
from federation.store.sealing import Sealer
from federation.store.space import SpaceManager
from federation.store.store import Store
from sync.kube.client import Connection
from sync.kube.kubeconfig import write_kubeconfig
from sync.kube.webhook_server import WebhookServer
from sync.lifecycle.fleet import Fleet
from sync.lifecycle.restore_requests import comparison_endpoint
from sync.pull.gateway import AgentGateway
from sync.runtime.feature import shared_kinds
from sync.runtime.webhooks import Webhooks
from tenantry.dashboard.routes import dashboard_routes
from tenantry.server.features import FEATURES
from tenantry.server.listening import listen
from tenantry.server.storage import connected_etcd, require_no_unfinished_restore
from tenants.hub.access import Memberships
from tenants.kinds.tenant import Tenant

if TYPE_CHECKING:
    from governance.intake.jetstream import Subject

KINDS: list[type[Resource]] = [Cluster, Event, AccessToken, AuditRecord, AuditChain]
KINDS += [Revision, NamespacedRevision, Heartbeat, Restoration, Secret]
KINDS += [kind for feature in FEATURES for kind in feature.kinds]

_GRANTS = [*HUB_GRANTS, *(grant for feature in FEATURES for grant in feature.grants)]
_RETENTION = [
    oldest(Event, timedelta(hours=1), max_count=5_000, date=lambda event: event.last_timestamp),
    expired_tokens,
    old_revisions,
    *(rule for feature in FEATURES for rule in feature.retention),
]
_LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")

log = structlog.get_logger()


@dataclass(frozen=True)
class HubSettings:
    data_dir: Path
    keys_dir: Path
    roles: list[Role]
    listen: str
    external_url: str | None
    certificate: CertificateFiles | None
    client_ca: str | None
    """The CA of `certificate`, which is written into admin.kubeconfig."""
    tls_names: list[str]
    etcd_urls: list[str]
    etcd_tls: EtcdTls
    compact_every: timedelta
    oidc: OidcSettings | None
    nats: "Subject | None"
    audit_max_age: timedelta
    audit_max_records: int


async def run_hub(settings: HubSettings) -> None:
    """Serve until SIGINT or SIGTERM, then stop the parts in the reverse order of their start."""
    stopping = asyncio.Event()
    oidc = Oidc(settings.oidc) if settings.oidc else None
    async with AsyncExitStack() as stack:
        host, listener = listen(settings.listen)
        stack.enter_context(listener)
        stack.enter_context(exclusive(settings.data_dir))
        keys = Keys.load(settings.keys_dir)
        own_url = str(URL.build(scheme="https", host=host, port=listener.getsockname()[1]))
        url = settings.external_url or own_url
        names = [host, str(URL(url).host), *settings.tls_names, *_LOCAL_NAMES]
        certificate = ServingCertificate(keys.authority, names, settings.certificate)
        store = await stack.enter_async_context(_opened_store(settings, keys))

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)

        def audit_log(store: Store) -> AuditLog:
            max_age, max_count = settings.audit_max_age, settings.audit_max_records
            return AuditLog(store, key=keys.audit_key, max_age=max_age, max_count=max_count)

        await audit_log(store).begin()
        # The name is stable, so that a restarted process need not wait for its old lease to expire.
        name = f"{socket.gethostname()}-{digest([own_url, str(settings.data_dir)])[:8]}"
        replica = Replica(store, name, settings.roles)
        await stack.enter_async_context(replica.registered())

        recorder = EventRecorder(store)
        stack.enter_context(store.deferred_records.subscribed(recorder.audit))
        features = [feature.in_hub(store, recorder) for feature in FEATURES]
        own_ca = keys.authority.certificate_pem.decode()
        authority = settings.client_ca if settings.certificate else own_ca
        webhooks = Webhooks()
        webhooks.servers.append(WebhookServer.hub(url, authority))
        webhooks.views = store
        webhooks.fallback = next((part.reviewer for part in features if part.reviewer), None)
        services = [
            HubService("retention", lambda store: sweep_periodically(store, _RETENTION)),
            HubService("audit", lambda store: audit_log(store).run()),
            HubService("reseal", reseal),
            *(service for feature in features for service in feature.services),
            *_optional_services(settings),
        ]
        background = running(
            recorder=restarted_on_failure("recorder", recorder.run),
            certificate=certificate.run(),
            space=store.space.run(lambda: replica.owns("controllers", "etcd-space")),
            keys=follow_keys(store, replica, settings.keys_dir),
            fleet=restarted_on_failure(
                "fleet", lambda: Fleet(replica, recorder, FEATURES, webhooks).run()
            ),
            services=replica.perform(services),
        )
        await stack.enter_async_context(background)

        memberships = Memberships(store)
        gateway = AgentGateway(store, recorder, shared_kinds(FEATURES))
        stack.enter_context(memberships.following())
        issued_tokens = IssuedTokens(store.view(AccessToken), store.catch_up)
        endpoints = [
            Endpoint("/audit/verification", lambda _: audit_log(store).verification()),
            Endpoint(backup.PATH, lambda _: _take_backup(store, keys)),
            comparison_endpoint(store),
            Endpoint(vitals.PATH, lambda _: vitals.vitals(store, replica)),
            *(endpoint for feature in features for endpoint in feature.endpoints),
        ]
        api = ApiServer(
            store,
            [AdminToken(keys.admin_token), issued_tokens, *([oidc] if oidc else [])],
            Authorizer(_GRANTS, memberships.roles_of),
            {  # The checks behind /readyz.
                "etcd": store.catch_up,
                "cache": store.cache.require_watching,
                "etcd-space": partial(vitals.check_space, store),
            },
            endpoints,
            gateway.routes(),
            public=dashboard_routes(oidc),
            webhooks=webhooks.routes(),
            has_api="api" in settings.roles,
        )
        await stack.enter_async_context(api.serving(listener, certificate.context))
        stack.callback(gateway.close_feeds)
        kubeconfig = settings.data_dir / "admin.kubeconfig"
        write_kubeconfig(kubeconfig, "tenantry", Connection(url, authority), keys.admin_token)

        gc.freeze()  # What exists by now is never freed, so the collector can skip it.
        log.info("serving", url=url, replica=name, roles=settings.roles, kubeconfig=str(kubeconfig))
        await stopping.wait()
        log.info("stopping")


def _optional_services(settings: HubSettings) -> Iterator[HubService]:
    if every := settings.compact_every.total_seconds():
        yield HubService(
            "compaction", lambda store: compact_periodically(store.etcd, store.cache, every)
        )
    if subject := settings.nats:
        from governance.intake.jetstream import consume  # This needs the `nats` extra.

        yield HubService("nats", lambda store: consume(store, subject), role="api", sharded=True)


async def _take_backup(store: Store, keys: Keys) -> Text:
    with store.space.keeping_history():
        content = await backup.take(store.etcd, keys.audit_key)
    return Text(content.decode(), "application/jsonl")


@asynccontextmanager
async def _opened_store(settings: HubSettings, keys: Keys) -> AsyncIterator[Store]:
    async with connected_etcd(settings.data_dir, settings.etcd_urls, settings.etcd_tls) as etcd:
        # The API shows each Tenant as a Namespace too, so that `kubectl -n TENANT` works.
        namespaces = Projection(Tenant, Namespace, Namespace.of)
        families = [family for feature in FEATURES for family in feature.families]
        await require_no_unfinished_restore(settings.data_dir, etcd)
        own_directory = None if settings.etcd_urls else settings.data_dir
        space = SpaceManager(etcd, compacts=bool(settings.compact_every), directory=own_directory)
        # Defragmenting blocks etcd, so it is done only while no other replica is registered.
        await space.maintain(defragment=not (await etcd.scan(layout.REPLICAS))[1])
        sealer = Sealer(keys.encryption_keys)
        store = await Store.open(etcd, sealer, KINDS, [namespaces], families, space)
        async with running(cache=store.cache.run()):
            yield store
