"""The hub process: what is started, in which order, and how it stops."""

import asyncio
import gc
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import structlog
from yarl import URL

from federation import backup, vitals
from federation.api.endpoints import Call, Endpoint, Text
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
from tenantry.server.storage import reached_etcd, require_no_unfinished_restore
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
    """The CA of that certificate, for admin.kubeconfig."""
    tls_names: list[str]
    etcd_urls: list[str]
    etcd_tls: EtcdTls
    compact_every: timedelta
    oidc: OidcSettings | None
    nats: "Subject | None"
    audit_max_age: timedelta
    audit_max_records: int


async def run_hub(settings: HubSettings) -> None:
    """Serve until SIGINT or SIGTERM, then stop each part in the reverse of this order."""
    stopping = asyncio.Event()
    issuers = [Oidc(settings.oidc)] if settings.oidc else []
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
        audit = partial(
            AuditLog,
            key=keys.audit_key,
            max_age=settings.audit_max_age,
            max_count=settings.audit_max_records,
        )
        await audit(store).begin()
        # A process that comes back under its old name need not wait for its old lease to run out.
        name = f"{socket.gethostname()}-{digest([own_url, str(settings.data_dir)])[:8]}"
        replica = Replica(store, name, settings.roles)
        await stack.enter_async_context(replica.registered())

        recorder = EventRecorder(store)
        stack.enter_context(store.deferred_records.subscribed(recorder.audit))
        sides = [feature.in_hub(store, recorder) for feature in FEATURES]
        authority = (
            settings.client_ca if settings.certificate else keys.authority.certificate_pem.decode()
        )
        webhooks = Webhooks()
        webhooks.servers.append(WebhookServer.hub(url, authority))
        webhooks.views = store
        webhooks.fallback = next((side.reviewer for side in sides if side.reviewer), None)
        duties = [
            HubService("retention", lambda it: sweep_periodically(it, _RETENTION)),
            HubService("audit", lambda it: audit(it).run()),
            HubService("reseal", reseal),
            *(duty for side in sides for duty in side.duties),
        ]
        if interval := settings.compact_every.total_seconds():
            duties.append(
                HubService(
                    "compaction", lambda it: compact_periodically(it.etcd, it.cache, interval)
                )
            )
        if subject := settings.nats:
            from governance.intake.jetstream import consume  # It needs an extra.

            duties.append(
                HubService("nats", lambda it: consume(it, subject), role="api", sharded=True)
            )
        services = running(
            recorder=restarted_on_failure("recorder", recorder.run),
            certificate=certificate.run(),
            space=store.space.run(lambda: replica.owns("controllers", "etcd-space")),
            keys=follow_keys(store, replica, settings.keys_dir),
            fleet=restarted_on_failure(
                "fleet", lambda: Fleet(replica, recorder, FEATURES, webhooks).run()
            ),
            duties=replica.perform(duties),
        )
        await stack.enter_async_context(services)

        async def back_up(_: Call) -> Text:
            with store.space.keeping_history():
                content = await backup.take(store.etcd, keys.audit_key)
            return Text(content.decode(), "application/jsonl")

        memberships, gateway = (
            Memberships(store),
            AgentGateway(store, recorder, shared_kinds(FEATURES)),
        )
        stack.enter_context(memberships.following())
        api = ApiServer(
            store,
            [
                AdminToken(keys.admin_token),
                IssuedTokens(store.view(AccessToken), store.catch_up),
                *issuers,
            ],
            Authorizer(_GRANTS, memberships.roles_of),
            {
                "etcd": store.catch_up,
                "cache": store.cache.require_watching,
                "etcd-space": partial(vitals.check_space, store),
            },
            [
                Endpoint("/audit/verification", lambda _: audit(store).verification()),
                Endpoint(backup.PATH, back_up),
                comparison_endpoint(store),
                Endpoint(vitals.PATH, lambda _: vitals.vitals(store, replica)),
                *(each for side in sides for each in side.endpoints),
            ],
            gateway.routes(),
            public=dashboard_routes(next(iter(issuers), None)),
            webhooks=webhooks.routes(),
            has_api="api" in settings.roles,
        )
        await stack.enter_async_context(api.serving(listener, certificate.context))
        stack.callback(gateway.close_feeds)
        kubeconfig = settings.data_dir / "admin.kubeconfig"
        write_kubeconfig(kubeconfig, "tenantry", Connection(url, authority), keys.admin_token)

        gc.freeze()  # What exists by now stays for good.
        log.info("serving", url=url, replica=name, roles=settings.roles, kubeconfig=str(kubeconfig))
        await stopping.wait()
        log.info("stopping")


@asynccontextmanager
async def _opened_store(settings: HubSettings, keys: Keys) -> AsyncIterator[Store]:
    async with reached_etcd(settings.data_dir, settings.etcd_urls, settings.etcd_tls) as etcd:
        namespaces = Projection(Tenant, Namespace, Namespace.of)
        families = [each for feature in FEATURES for each in feature.families]
        await require_no_unfinished_restore(settings.data_dir, etcd)
        space = SpaceManager(
            etcd,
            compacts=bool(settings.compact_every),
            directory=None if settings.etcd_urls else settings.data_dir,
        )
        await space.maintain(defragment=not (await etcd.scan(layout.REPLICAS))[1])
        sealer = Sealer(keys.encryption_keys)
        store = await Store.open(etcd, sealer, KINDS, [namespaces], families, space)
        async with running(cache=store.cache.run()):
            yield store
