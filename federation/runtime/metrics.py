"""Metrics that are read from the cache at each scrape."""

import asyncio

from prometheus_client.registry import REGISTRY, Collector

from federation.model.resource import Views


class ViewCollector(Collector):
    """A base for Prometheus collectors that read the hub's objects. `run` registers one."""

    def __init__(self, views: Views) -> None:
        self.views = views

    async def run(self) -> None:
        REGISTRY.register(self)
        try:
            await asyncio.Future()
        finally:
            REGISTRY.unregister(self)
