"""Metrics that are read from the cache at each scrape."""

import asyncio

from prometheus_client.registry import REGISTRY, Collector

from federation.model.resource import Views


class ViewCollector(Collector):
    """It is scraped while it runs."""

    def __init__(self, views: Views) -> None:
        self.views = views

    async def run(self) -> None:
        REGISTRY.register(self)
        try:
            await asyncio.Future()
        finally:
            REGISTRY.unregister(self)
