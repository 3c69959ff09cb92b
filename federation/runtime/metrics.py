"""A base class for the hub's Prometheus metrics that are computed from its cache at each scrape."""

import asyncio

from prometheus_client.registry import REGISTRY, Collector

from federation.model.resource import Views


class ViewCollector(Collector):
    """`views` gives the cached objects of each kind. It is registered while `run` is running."""

    def __init__(self, views: Views) -> None:
        self.views = views

    async def run(self) -> None:
        REGISTRY.register(self)
        try:
            await asyncio.Future()
        finally:
            REGISTRY.unregister(self)
