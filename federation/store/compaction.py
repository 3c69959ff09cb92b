"""Keeping etcd's history bounded."""

import asyncio

import structlog

from federation.errors import Unavailable
from federation.store.cache import WatchCache
from federation.store.etcd import Etcd

log = structlog.get_logger()


async def compact_periodically(etcd: Etcd, cache: WatchCache, interval: float) -> None:
    """After each interval, discard the history from before its start."""
    while True:
        revision = cache.revision
        await asyncio.sleep(interval)
        try:
            await etcd.compact(revision)
        except Unavailable as error:
            log.warning("cannot compact etcd", error=str(error))
