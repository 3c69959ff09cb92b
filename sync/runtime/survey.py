"""The member controller that finds what a cluster offers, for the status of its Cluster object.

That is its version, APIs, node pools and classes, and the addresses of its DNS and API server (the
`Essentials`, to which tenants' NetworkPolicies allow traffic). An optional type is one that only
some clusters serve, such as Cilium's network policy.
"""

import asyncio
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import structlog

from federation.kinds.cluster import Essentials
from federation.model.base import Document
from federation.model.paths import assigned
from sync.kube import inventory, objects
from sync.kube.errors import RemoteError
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import name_of
from sync.runtime.member import Member, MemberController

_DISCOVERY_INTERVAL = 15

NODES = WatchSpec(objects.NODE, trim=inventory.trimmed_node)

log = structlog.get_logger()


class Reconnect(Exception):
    """The worker must start again, for instance because the member now serves an optional type."""


class Survey(MemberController):
    def __init__(self, member: Member) -> None:
        self._member = member
        self._discovered: dict[str, Any] = {}
        self._informers: list[Informer] = []
        self._nodes = self._watch(NODES)
        self._storage = self._watch(WatchSpec(objects.STORAGE_CLASS))
        self._runtimes = self._watch(WatchSpec(objects.RUNTIME_CLASS))
        self._priorities = self._watch(WatchSpec(objects.PRIORITY_CLASS))
        self._system_services = self._watch(WatchSpec(objects.SERVICE, "kube-system"))
        self._api_service = self._watch(WatchSpec(objects.SERVICE, "default", names=["kubernetes"]))
        selector = {"labelSelector": "kubernetes.io/service-name=kubernetes"}
        self._api_slices = self._watch(WatchSpec(objects.ENDPOINT_SLICE, "default", selector))

    def _watch(self, spec: WatchSpec) -> Informer:
        self._informers.append(self._member.watch(spec))
        return self._informers[-1]

    async def run(self) -> None:
        with ExitStack() as subscriptions:
            for informer in self._informers:
                subscriptions.enter_context(informer.changes.subscribed(self._changed))
            while True:
                await asyncio.sleep(_DISCOVERY_INTERVAL)
                try:
                    if await self.discover() != self._member.served:
                        raise Reconnect
                except RemoteError as error:
                    log.warning("cannot refresh the member's version and APIs", error=str(error))

    async def discover(self) -> frozenset[objects.ObjectType]:
        """Read what cannot be watched. Returns the optional types that are served."""
        version = await self._member.client.get("/version")
        groups = (await self._member.client.get("/apis"))["groups"]
        served = [entry["groupVersion"] for group in groups for entry in group["versions"]]
        self._discovered = {"version": version["gitVersion"], "apis": ["v1", *sorted(served)]}
        self._member.changed.set()
        candidates = [type_ for type_ in objects.OPTIONAL_TYPES if type_.api_version in served]
        return frozenset([type_ for type_ in candidates if await self._is_served(type_)])

    async def _is_served(self, type_: objects.ObjectType) -> bool:
        listed = await self._member.client.find(f"/apis/{type_.api_version}") or {}
        return any(resource["name"] == type_.plural for resource in listed.get("resources", ()))

    def cluster_status(self) -> Mapping[str, Any]:
        """The fields of a failing informer are left out, so that their last good values stay."""
        spec, status = self._member.cluster.spec, dict(self._discovered)
        if not self._nodes.problem:
            status |= inventory.node_status_fields(list(self._nodes), spec.node_pool_label)
        if not self._storage.problem:
            status["default_storage_class"] = inventory.default_storage_class(self._storage)
        classes = {
            "storage_classes": self._storage,
            "runtime_classes": self._runtimes,
            "priority_classes": self._priorities,
        }
        for field, informer in classes.items():
            if not informer.problem:
                status[field] = sorted(map(name_of, informer))
        sources = (self._system_services, self._api_service, self._api_slices)
        if not any(informer.problem for informer in sources):
            service = self._api_service.get("kubernetes", "default")
            url = self._member.client.server
            status["essentials"] = Essentials(
                dns=inventory.dns_peers(self._system_services),
                api_server=inventory.api_server_peers(service, [*self._api_slices], url),
            )
        return status

    def _changed(self, old: Document | None, new: Document | None) -> None:
        version = ("metadata", "resourceVersion")
        if assigned(old or {}, version, None) != assigned(new or {}, version, None):
            self._member.changed.set()
