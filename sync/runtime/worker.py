"""The member worker: everything that Tenantry does in one cluster, in one tree of tasks.

It runs in the hub (for a push cluster), or in an agent inside the cluster (for a pull cluster). It
connects, checks that the cluster is the one that joined and belongs to this hub (a ConfigMap there
records the hub's ID), starts the informers, and then runs the member controllers of every feature.
It also reports the Cluster's status, to which each controller contributes its own fields.

Nothing outlives a connection. Whatever goes wrong, the worker starts again with a full list. While
a restore of the hub awaits acceptance, it runs no controller that writes, and only reports what
accepting the restore would change.
"""

import asyncio
from collections.abc import Coroutine, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NoReturn

import structlog

from federation.errors import ApiError, Invalid, TenantryError
from federation.kinds.cluster import (
    CONNECTED,
    CREDENTIAL_REJECTED,
    WATCHING,
    Cluster,
    ClusterStatus,
)
from federation.kinds.restoration import WRITES_HELD, Restoration, pending_restoration
from federation.model.conditions import Finding
from federation.runtime.backoff import Backoff
from federation.runtime.tasks import HandlerFailed, interrupted_by_failed_handlers, running
from sync.kube.client import Client, Connection
from sync.kube.errors import StatusError, Unreachable
from sync.kube.informer import Informer
from sync.kube.tokens import ExpiringToken
from sync.lifecycle import enrolment
from sync.lifecycle.enrolment import OtherHub
from sync.runtime.comparison import RestoreComparer
from sync.runtime.feature import Feature
from sync.runtime.link import HubLink
from sync.runtime.member import Member, MemberController
from sync.runtime.reporter import Reporter
from sync.runtime.survey import Reconnect, Survey

_PROBE_INTERVAL = 3.0
_PROBE_TIMEOUT = 5.0
_STATUS_INTERVAL = 0.2
_TOLERATED_HANDLER_FAILURES = 2
_BACKOFF = Backoff(first=0.5, longest=5)

log = structlog.get_logger()


class WrongMember(TenantryError):
    """The endpoint leads to a cluster other than the one that this Cluster object describes."""

    reason = "WrongCluster"


@dataclass(eq=False)
class MemberWorker:
    cluster: Cluster
    connection: Connection
    hub: HubLink
    features: Sequence[Feature]

    def __post_init__(self) -> None:
        self._statuses = Reporter(self.hub, Cluster, ClusterStatus())
        self._member: Member | None = None
        self._failures = 0
        self._restore_request: int | None = None
        """If a restore was pending when we connected, its count of requested comparisons."""

    @property
    def _is_restore_pending(self) -> bool:
        return self._restore_request is not None

    async def run(self) -> None:
        structlog.contextvars.clear_contextvars()
        structlog.contextvars.bind_contextvars(cluster=self.cluster.name)
        with self.hub.view(Cluster).subscribed(self._follow_cluster):
            self._follow_cluster(None, self.hub.view(Cluster).get(self.cluster.name))
            while True:
                try:
                    async with interrupted_by_failed_handlers():
                        await self._connect_and_work()
                except Reconnect:
                    continue
                except HandlerFailed as error:
                    # Listing again makes up for the missed event, so one failure loses nothing.
                    if self._failures >= _TOLERATED_HANDLER_FAILURES:
                        await self._report_disconnected("WorkerCrashed", error)
                except TenantryError as error:
                    await self._report_disconnected(_connection_reason(error), error)
                except Exception as error:
                    log.exception("the member worker crashed")
                    crash = TenantryError(f"{error!r}; see the hub's log")
                    await self._report_disconnected("WorkerCrashed", crash)
                self._failures += 1
                await asyncio.sleep(_BACKOFF.after(self._failures))

    def _follow_cluster(self, _: Cluster | None, new: Cluster | None) -> None:
        if new and new.metadata.uid == self.cluster.metadata.uid:
            self.cluster = new
            if self._member:
                self._member.cluster = new
                self._member.changed.set()

    async def _connect_and_work(self) -> None:
        async with (
            Client(self.connection, timeout=_PROBE_TIMEOUT) as prober,
            Client(self.connection) as client,
        ):
            self._restore_request = _restore_request(self.hub)
            await self._verify_identity(prober)
            member = self._member = Member(self.cluster, self.hub, client)
            survey = Survey(member)
            member.served = await survey.discover()
            controllers = [survey, *self._controllers_for(member)]
            async with running(probe=self._probe(prober), **_runs_of(member.informers)):
                for informer in member.informers:
                    await informer.tried.wait()
                async with running(**_runs_of(controllers)):
                    await self._keep_status_reported(member, controllers)

    def _controllers_for(self, member: Member) -> list[MemberController]:
        if self._restore_request is None:
            return [
                make(member) for feature in self.features for make in feature.member_controllers
            ]
        comparisons = [make for feature in self.features for make in feature.comparisons]
        return [RestoreComparer(member, self._restore_request, comparisons)]

    async def _verify_identity(self, client: Client) -> None:
        """Write nothing to a cluster until the hub has stored its ID, and it records this hub."""
        found, known = await enrolment.member_id(client), self.cluster.status.id
        if known and found != known:
            raise WrongMember(
                f"{client.server} is now a different cluster from the one that joined; "
                "restore the endpoint, or leave with --force and join again"
            )
        await enrolment.is_recorded(client, self.hub.hub_id)
        try:
            if not known:
                await self._statuses.send(self.cluster.name, ClusterStatus(id=found))
        except Invalid as error:
            raise WrongMember(f"a cluster cannot join twice: {error.causes[0].message}") from error
        await self._ensure_hub_record(client)

    async def _ensure_hub_record(self, client: Client) -> None:
        recorded = await enrolment.is_recorded(client, self.hub.hub_id)
        if not (recorded or self.cluster.terminating or self._is_restore_pending):
            await enrolment.record_hub(client, self.hub.hub_id)

    async def _probe(self, client: Client) -> NoReturn:
        """One read shows that the member answers, takes our token, and still records this hub."""
        while True:
            await asyncio.sleep(_PROBE_INTERVAL)
            try:
                await self._ensure_hub_record(client)
            except Unreachable as error:
                log.info("a probe failed; trying once more", error=str(error))
                await self._ensure_hub_record(client)
            self._failures = 0

    async def _keep_status_reported(
        self, member: Member, controllers: Sequence[MemberController]
    ) -> NoReturn:
        with ExitStack() as subscriptions:
            restorations = self.hub.view(Restoration)
            subscriptions.enter_context(restorations.subscribed(lambda *_: member.changed.set()))
            for informer in member.informers:
                subscriptions.enter_context(informer.state_changes.subscribed(member.changed.set))
            while True:
                member.changed.clear()
                # Reconnect when a restore begins or ends, or a new comparison is requested.
                # That lists everything again, since a watch can go silent unnoticed.
                if _restore_request(self.hub) != self._restore_request:
                    raise Reconnect
                errors = [informer.error for informer in member.informers if informer.error]
                note = WRITES_HELD if self._is_restore_pending else "healthy"
                watching = Finding(WATCHING, True, "Healthy", note)
                if errors:
                    watching = Finding(WATCHING, False, "WatchFailed", "; ".join(map(str, errors)))
                fields: dict[str, Any] = {"restore_differences": None}
                for controller in controllers:
                    fields |= controller.cluster_status()
                cleanups = (controller.cleanup_complete() for controller in controllers)
                released = self.cluster.terminating and all(cleanups)
                findings = [Finding(CONNECTED, True, "Connected"), watching]
                first_error = errors[0] if errors else None
                if await self._report(findings, first_error, released=released, **fields):
                    await member.changed.wait()
                await asyncio.sleep(_STATUS_INTERVAL)

    async def _report_disconnected(self, reason: str, error: TenantryError) -> None:
        if reason == CREDENTIAL_REJECTED and self.cluster.belongs_elsewhere:
            return  # A takeover also voids our token. The first cause is the one to keep.
        lost = Finding(CONNECTED, False, reason, str(error))
        findings = [lost, Finding(WATCHING, False, "NotConnected")]
        await self._report(findings, error, restore_differences=None)

    async def _report(
        self, findings: Sequence[Finding], error: TenantryError | None, **fields: Any
    ) -> bool:
        """Send the Cluster's status. Returns whether the hub has it. A failure stops no work."""
        cluster = self.cluster
        generation = cluster.metadata.generation
        token = ExpiringToken.read(cluster.token)
        status = ClusterStatus(
            observed_generation=generation,
            conditions=cluster.status.conditions_from(findings, generation),
            token_expires_at=token.expires if token else None,
            cause=error.reason if error else "",
            subject=error.subject if error else "",
            **fields,
        )
        try:
            await self._statuses.send(cluster.name, status)
        except ApiError as error:
            log.warning("cannot report the cluster's status", error=str(error))
            return False
        if status.readiness != cluster.status.readiness:
            reason = status.conditions[0].reason
            self.hub.notify(cluster, reason, status.explanation, warning=not status.ready)
        return True


def _runs_of(parts: Sequence[Informer | MemberController]) -> dict[str, Coroutine[Any, Any, None]]:
    """The `run()` of each, by a task name. Names are numbered, since two may be of one class."""
    return {f"{type(part).__name__}-{number}": part.run() for number, part in enumerate(parts)}


def _restore_request(hub: HubLink) -> int | None:
    pending = pending_restoration(hub)
    return pending.spec.request if pending else None


def _connection_reason(error: TenantryError) -> str:
    match error:
        case OtherHub() | WrongMember():
            return error.reason
        case StatusError(code=401):
            return CREDENTIAL_REJECTED
        case StatusError(code=403):
            return "Forbidden"
        case _:
            return "Unreachable"
