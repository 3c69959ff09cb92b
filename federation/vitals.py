"""What a hub knows of its own health. It can say so while etcd is down."""

import asyncio

from federation.api.health import Remark
from federation.errors import Unavailable
from federation.model.base import Document, Model
from federation.replicas import Replica
from federation.store.space import StoreSpace
from federation.store.store import Store

PATH = "/vitals"


class Vitals(Model):
    etcd: dict[str, list[str]]
    """What is wrong with each endpoint."""
    store: str = ""
    """Why nothing can be read from etcd."""
    space: StoreSpace | None = None
    replicas: dict[str, list[str]]
    """The roles of each that is live."""


async def vitals(store: Store, replica: Replica) -> Document:
    async def read() -> str:
        try:
            await store.catch_up()
        except Unavailable as error:
            return str(error)
        return ""

    complaints, failure = await asyncio.gather(store.etcd.complaints(), read())
    roles = {peer.name: [*peer.roles] for peer in replica.peers}
    return Vitals(
        etcd=complaints, store=failure, space=store.space.space, replicas=roles
    ).document()


async def check_space(store: Store) -> Remark | None:
    """For /readyz. A hub that only refuses growth stays ready, since it must serve deletions."""
    space = store.space.space
    if space and space.has_alarm:
        raise Unavailable(space.problem)
    return Remark(space.problem or space.description, bool(space.problem)) if space else None
