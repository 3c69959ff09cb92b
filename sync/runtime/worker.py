"""The member worker: everything that the hub does in one cluster, in one task tree."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NoReturn

import structlog

from federation.errors import ApiError, Invalid, TenantryError
from federation.kinds.cluster import (
    CONNECTED,
    CREDENTIAL_REJECTED,
    OWNED_BY_ANOTHER_HUB,
    WATCHING,
    Cluster,
    ClusterStatus,
)
from federation.kinds.restoration import HELD, Restoration, pending_in
from federation.model.conditions import Finding
from federation.runtime.backoff import Backoff
from federation.runtime.tasks import HandlerFailed, interrupted_by_failed_handlers, running
from sync.kube.client import Client, Connection
from sync.kube.errors import StatusError, Unreachable
from sync.kube.tokens import ExpiringToken
from sync.lifecycle import enrolment
from sync.lifecycle.enrolment import OtherHub
from sync.runtime.comparison import RestoreComparer
from sync.runtime.feature import Feature
from sync.runtime.link import HubLink
from sync.runtime.member import Member, MemberController
from sync.runtime.survey import StartAgain, Survey

_PROBE_INTERVAL = 3.0
_PROBE_TIMEOUT = 5.0
_STATUS_INTERVAL = 0.2
_TOLERATED_HANDLER_FAILURES = 2
_BACKOFF = Backoff(first=0.5, longest=5)

log = structlog.get_logger()


class WrongMember(TenantryError):
    """The endpoint leads to a cluster that this Cluster object cannot stand for."""


class MemberWorker:
    """Connects, proves that the member is ours, and runs the features until the member is lost.

    Nothing outlives a connection. Whatever went wrong, recovery is a fresh start with a full list.
    """

    def __init__(
        self,
        cluster: Cluster,
        connection: Connection,
        hub: HubLink,
        features: Sequence[Feature],
    ) -> None:
        self._cluster = cluster
        self._connection = connection
        self._hub = hub
        self._features = features
        self._member: Member | None = None
        self._failures = 0
        self._restore_request: int | None = None
        """The pending restore's request as of this connection's start. None if none is pending."""

    @property
    def _is_held(self) -> bool:
        return self._restore_request is not None

    async def run(self) -> None:
        structlog.contextvars.clear_contextvars()
        structlog.contextvars.bind_contextvars(cluster=self._cluster.name)
        with self._hub.view(Cluster).subscribed(self._cluster_changed):
            self._cluster_changed(None, self._hub.view(Cluster).get(self._cluster.name))
            while True:
                try:
                    async with interrupted_by_failed_handlers():
                        await self._connect_and_work()
                except StartAgain:
                    continue
                except HandlerFailed as error:
                    # Listing again makes up for the missed event, so one failure loses nothing.
                    if self._failures >= _TOLERATED_HANDLER_FAILURES:
                        await self._report_lost("WorkerCrashed", str(error))
                except TenantryError as error:
                    await self._report_lost(_reason(error), str(error))
                except Exception as error:
                    log.exception("the member worker crashed")
                    await self._report_lost("WorkerCrashed", f"{error!r}; see the hub's log")
                self._failures += 1
                await asyncio.sleep(_BACKOFF.after(self._failures))

    def _cluster_changed(self, _: Cluster | None, new: Cluster | None) -> None:
        if new and new.metadata.uid == self._cluster.metadata.uid:
            self._cluster = new
            if self._member:
                self._member.cluster = new
                self._member.changed.set()

    async def _connect_and_work(self) -> None:
        async with (
            Client(self._connection, timeout=_PROBE_TIMEOUT) as prober,
            Client(self._connection) as client,
        ):
            self._restore_request = _restore_request(self._hub)
            await self._identify(prober)
            member = self._member = Member(self._cluster, self._hub, client)
            survey = Survey(member)
            member.served = await survey.discover()
            controllers = [survey, *self._controllers_for(member)]
            informers = {f"informer-{at}": each.run() for at, each in enumerate(member.informers)}
            async with running(probe=self._probe(prober), **informers):
                for informer in member.informers:
                    await informer.tried.wait()
                work = {f"controller-{at}": each.run() for at, each in enumerate(controllers)}
                async with running(**work):
                    await self._publish(member, controllers)

    def _controllers_for(self, member: Member) -> list[MemberController]:
        if self._restore_request is None:
            return [make(member) for it in self._features for make in it.member_controllers]
        comparisons = [make for it in self._features for make in it.comparisons]
        return [RestoreComparer(member, self._restore_request, comparisons)]

    async def _identify(self, client: Client) -> None:
        """Write nothing to a cluster before it is claimed on the hub and records this hub."""
        found, known = await enrolment.member_id(client), self._cluster.status.id
        if known and found != known:
            raise WrongMember(
                f"{client.server} is now a different cluster from the one that joined; "
                "restore the endpoint, or leave with --force and join again"
            )
        await enrolment.is_recorded(client, self._hub.hub_id)
        try:
            if not known:
                await self._hub.report(Cluster, self._cluster.name, ClusterStatus(id=found))
        except Invalid as error:
            raise WrongMember(f"a cluster cannot join twice: {error.causes[0].message}") from error
        await self._keep_record(client)

    async def _keep_record(self, client: Client) -> None:
        recorded = await enrolment.is_recorded(client, self._hub.hub_id)
        if not (recorded or self._cluster.terminating or self._is_held):
            await enrolment.record_hub(client, self._hub.hub_id)

    async def _probe(self, client: Client) -> NoReturn:
        """One read shows that the member answers, takes our token, and still records this hub."""
        while True:
            await asyncio.sleep(_PROBE_INTERVAL)
            try:
                await self._keep_record(client)
            except Unreachable as error:
                log.info("a probe failed; trying once more", error=str(error))
                await self._keep_record(client)
            self._failures = 0

    async def _publish(self, member: Member, controllers: Sequence[MemberController]) -> NoReturn:
        with ExitStack() as subscriptions:
            restorations = self._hub.view(Restoration)
            subscriptions.enter_context(restorations.subscribed(lambda *_: member.changed.set()))
            for informer in member.informers:
                subscriptions.enter_context(informer.state_changes.subscribed(member.changed.set))
            while True:
                member.changed.clear()
                # A new request lists everything again, since a watch can go silent unnoticed.
                if _restore_request(self._hub) != self._restore_request:
                    raise StartAgain
                problems = [each.problem for each in member.informers if each.problem]
                watching = Finding(WATCHING, True, "Healthy", HELD if self._is_held else "healthy")
                if problems:
                    watching = Finding(WATCHING, False, "WatchFailed", "; ".join(problems))
                facts = {"restore_differences": None} | {
                    key: fact for each in controllers for key, fact in each.cluster_status().items()
                }
                released = self._cluster.terminating and all(
                    c.cleanup_complete() for c in controllers
                )
                findings = [Finding(CONNECTED, True, "Connected"), watching]
                if await self._report(findings, released=released, **facts):
                    await member.changed.wait()
                await asyncio.sleep(_STATUS_INTERVAL)

    async def _report_lost(self, reason: str, message: str) -> None:
        if reason == CREDENTIAL_REJECTED and self._cluster.belongs_elsewhere:
            return  # A takeover also voids our token. The first cause is the one to keep.
        findings = [
            Finding(CONNECTED, False, reason, message),
            Finding(WATCHING, False, "NotConnected"),
        ]
        await self._report(findings, restore_differences=None)

    async def _report(self, findings: Sequence[Finding], **facts: Any) -> bool:
        """Returns whether the hub has it. While the hub is away, work in the member goes on."""
        cluster = self._cluster
        generation = cluster.metadata.generation
        token = ExpiringToken.read(cluster.token)
        status = ClusterStatus(
            observed_generation=generation,
            conditions=cluster.status.concluding(findings, generation),
            token_expires_at=token.expires if token else None,
            **facts,
        )
        try:
            await self._hub.report(Cluster, cluster.name, status)
        except ApiError as error:
            log.warning("cannot report the cluster's status", error=str(error))
            return False
        if status.readiness != cluster.status.readiness:
            reason = status.conditions[0].reason
            self._hub.notify(cluster, reason, status.explanation, warning=not status.ready)
        return True


def _restore_request(hub: HubLink) -> int | None:
    pending = pending_in(hub)
    return pending.spec.request if pending else None


def _reason(error: TenantryError) -> str:
    match error:
        case OtherHub():
            return OWNED_BY_ANOTHER_HUB
        case WrongMember():
            return "WrongCluster"
        case StatusError(code=401):
            return CREDENTIAL_REJECTED
        case StatusError(code=403):
            return "Forbidden"
        case _:
            return "Unreachable"
