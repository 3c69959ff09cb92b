"""Reports the health of the hub's etcd and replicas, for `tenantry doctor` and /readyz.

A replica is one of the hub processes that share the etcd. The hub can give the report even while
etcd is down, and then lists what failed.
"""

import asyncio

from federation.api.health import CheckNote
from federation.errors import Unavailable
from federation.model.base import Document, Model
from federation.replicas import Replica
from federation.store.space import StoreSpace
from federation.store.store import Store

PATH = "/vitals"


class Vitals(Model):
    etcd: dict[str, list[str]]
    """The problems of each etcd endpoint, by its URL."""
    silent: list[str] = []
    """The URLs of the endpoints that do not answer."""
    has_quorum: bool = True
    """False if an endpoint says that it has no leader."""
    store: str = ""
    """Why the hub cannot read from etcd. Empty if it can."""
    space: StoreSpace | None = None
    replicas: dict[str, list[str]]
    """The roles of each live replica of the hub, by its name."""


async def vitals(store: Store, replica: Replica) -> Document:
    async def read() -> str:
        try:
            await store.catch_up()
        except Unavailable as error:
            return str(error)
        return ""

    (statuses, silent), failure = await asyncio.gather(store.etcd.statuses_and_errors(), read())
    problems = {endpoint.url: status.errors for endpoint, status in statuses.items()}
    return Vitals(
        etcd={url: ["it does not answer"] for url in silent} | problems,
        silent=list(silent),
        has_quorum=all(status.has_leader for status in statuses.values()),
        store=failure,
        space=store.space.space,
        replicas={peer.name: [*peer.roles] for peer in replica.peers},
    ).document()


async def check_space(store: Store) -> CheckNote | None:
    """Check etcd's space for /readyz. A nearly full hub stays ready, to serve deletions."""
    space = store.space.space
    if space and space.has_alarm:
        raise Unavailable(space.problem)
    return CheckNote(space.problem or space.description, bool(space.problem)) if space else None
