"""Reports the health of the hub's etcd and replicas, for `tenantry doctor` and /readyz.

The report does not depend on etcd, so the hub can give it while etcd is down.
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

    complaints, failure = await asyncio.gather(store.etcd.complaints(), read())
    roles = {peer.name: [*peer.roles] for peer in replica.peers}
    report = Vitals(etcd=complaints, store=failure, space=store.space.space, replicas=roles)
    return report.document()


async def check_space(store: Store) -> CheckNote | None:
    """Check etcd's space for /readyz. A nearly full hub stays ready, to serve deletions."""
    space = store.space.space
    if space and space.has_alarm:
        raise Unavailable(space.problem)
    return CheckNote(space.problem or space.description, bool(space.problem)) if space else None
