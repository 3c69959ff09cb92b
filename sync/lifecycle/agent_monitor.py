"""Marking a pull cluster as disconnected when its agent goes silent, or is too old for the hub.

A pull cluster is one that the hub does not call: an agent inside it connects to the hub, and
reports its Cluster's conditions. This code runs in the hub, and sets them when the agent cannot.
Silence is measured by the hub's clock, from when it first saw each Heartbeat, since clocks may
differ.
"""

import time

from federation.kinds.cluster import AGENT_TOO_OLD, CONNECTED, NO_AGENT, WATCHING, Cluster
from federation.kinds.heartbeat import Heartbeat
from federation.model.conditions import Finding
from federation.recorder import EventRecorder
from federation.status import StatusWriter
from federation.store.store import Store
from sync.pull.protocol import BEAT_INTERVAL, PROTOCOL, SILENCE


class AgentMonitor:
    def __init__(self, store: Store, recorder: EventRecorder) -> None:
        self._store = store
        self._recorder = recorder
        self._statuses = StatusWriter(store, recorder)
        self._last_seen: dict[str, tuple[str, float]] = {}
        """By cluster: the resource version of its Heartbeat, and when we first saw that version."""

    def forget(self, cluster: str) -> None:
        self._last_seen.pop(cluster, None)

    def forget_all(self) -> None:
        """Start counting again, since this replica may have just taken over some clusters."""
        self._last_seen.clear()

    async def check(self, cluster: Cluster) -> float:
        """Returns the seconds after which to check again."""
        await self._store.catch_up()  # If etcd is unreachable, a missing heartbeat proves nothing.
        beat, moment = self._store.view(Heartbeat).get(cluster.name), time.monotonic()
        version = beat.metadata.resource_version if beat else ""
        is_new_beat = self._last_seen.setdefault(cluster.name, (version, moment))[0] != version
        if is_new_beat:
            self._last_seen[cluster.name] = version, moment
        is_silent = moment - self._last_seen[cluster.name][1] > SILENCE
        status = cluster.status
        had_agent = status.holds(CONNECTED) or status.connection_reason == AGENT_TOO_OLD
        if beat and is_new_beat and beat.status.protocol < PROTOCOL:
            cause = (
                f"its agent speaks protocol {beat.status.protocol} and the hub speaks {PROTOCOL}; "
                "upgrade the agent. Until then the cluster keeps enforcing, and takes no changes"
            )
            too_old = Finding(CONNECTED, False, AGENT_TOO_OLD, cause, stalls=True, is_unknown=True)
            await self._mark_disconnected(cluster, too_old, warning=True)
        elif not status.conditions or (is_silent and had_agent):
            cause = f"has been silent for {SILENCE} s" if beat else "has not joined"
            absent = Finding(CONNECTED, False, NO_AGENT, f"its agent {cause}")
            await self._mark_disconnected(cluster, absent, warning=beat is not None)
        return BEAT_INTERVAL / 2

    async def _mark_disconnected(self, cluster: Cluster, why: Finding, *, warning: bool) -> None:
        findings = [why, Finding(WATCHING, False, "NotConnected")]
        status = cluster.status.with_findings(findings, cluster.metadata.generation)
        status = status.but(cause="", subject="", restore_differences=None)
        if await self._statuses.write(cluster, status):
            self._recorder.record(cluster, why.reason, why.message, warning=warning)
