"""What a hub knows of its own health. It can say so while etcd is down."""

import asyncio

from federation.errors import Unavailable
from federation.model.base import Document, Model
from federation.replicas import Replica
from federation.store.store import Store

PATH = "/vitals"


class Vitals(Model):
    etcd: dict[str, list[str]]
    """What is wrong with each endpoint."""
    store: str = ""
    """Why nothing can be read from etcd."""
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
    return Vitals(etcd=complaints, store=failure, replicas=roles).document()
