import asyncio
from contextlib import AsyncExitStack

import pytest
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from federation.errors import Unavailable
from federation.runtime.tasks import stop
from federation.store.etcd import Etcd
from federation.store.sealing import Sealer
from federation.store.store import Store
from tenantry.server.hub import KINDS
from testbed.etcd import EtcdServer


@pytest.fixture
def server(programs, tmp_path):
    with EtcdServer(tmp_path / "etcd") as running:
        yield running


@pytest.fixture
def patiently():
    """Call a function until etcd is there for it."""

    @retry(
        retry=retry_if_exception_type(Unavailable),
        wait=wait_fixed(0.05),
        stop=stop_after_delay(60),
        reraise=True,
    )
    async def call(function, *arguments):
        return await function(*arguments)

    return call


@pytest.fixture
async def connect():
    async with AsyncExitStack() as stack:

        def connected(*urls, tls=None):
            etcd = Etcd(urls, tls)
            stack.push_async_callback(etcd.close)
            return etcd

        yield connected


@pytest.fixture
async def open_store(connect, patiently):
    async with AsyncExitStack() as stack:

        async def opened(*urls, key=b"k" * 32, tls=None, watching=True):
            etcd = connect(*urls, tls=tls)
            store = await patiently(Store.open, etcd, Sealer([key]), KINDS)
            if watching:
                stack.push_async_callback(stop, asyncio.create_task(store.cache.run()))
            return store

        yield opened
