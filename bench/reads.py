"""The hub's rate of reads, beside a kube-apiserver with the same objects as custom resources."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Sequence
from functools import partial
from statistics import median

import aiohttp

from bench.contestants import ThroughHub
from bench.results import Result, quiet
from federation.model.base import Document
from sync.kube.client import Client
from sync.kube.objects import ObjectType
from tenants.kinds.tenant import Tenant
from testbed.api import Api
from testbed.hub import Hub
from testbed.members import MemberCluster
from testbed.samples import definition
from testbed.waiting import wait_for

_CLIENTS = 32
_SECONDS = 4
_KIND = Tenant.kind


async def read_rates(
    hub: Hub, members: Sequence[MemberCluster], tenants: int, rounds: int
) -> AsyncIterator[Result]:
    names, kube_apiserver = [f"team-{index}" for index in range(tenants)], members[0].api
    async with Client(hub.api.connection) as client:
        await ThroughHub(client).provision(names)
    kube_apiserver.create(*definition(ObjectType(_KIND.api_version, _KIND.name, _KIND.plural)))
    wait_for("the definition", lambda: kube_apiserver.find(_KIND.path()))
    for name in names:
        copy = wait_for(name, partial(_if_ready, hub.api, name))
        kube_apiserver.create(
            _KIND.path(), copy | {"metadata": copy["metadata"] | {"resourceVersion": ""}}
        )

    works = {"Get": [*map(_KIND.path, names)], f"List of {tenants}": [_KIND.path()]}
    for work, paths in works.items():
        rates = [
            [await _rate(api, paths) for api in (hub.api, kube_apiserver)] for _ in range(rounds)
        ]
        ours, theirs = (median(samples) for samples in zip(*rates, strict=True))
        measured = f"{ours / theirs:.1f}× ({ours:,.0f} a second; kube-apiserver {theirs:,.0f})"
        yield Result(f"{work}, with {_CLIENTS} clients", measured, "≥ 1×", ours >= theirs)


def _if_ready(api: Api, name: str) -> Document | None:
    tenant = api.get(_KIND.path(name))
    return tenant if Tenant.from_document(tenant).status.ready else None


async def _rate(api: Api, paths: Sequence[str]) -> float:
    """The answers are read, but not parsed: the clients share the cores with the server."""

    async def ask() -> int:
        answers = 0
        while time.perf_counter() < started + _SECONDS:
            async with session.get(next(next_paths)) as response:
                await response.read()
                answers += response.status == 200
        return answers

    await quiet()
    connection, next_paths = api.connection, itertools.cycle(paths)
    headers = dict(connection.headers) | {"Accept-Encoding": "identity"}
    connector = aiohttp.TCPConnector(ssl=connection.tls())
    async with aiohttp.ClientSession(api.server, connector=connector, headers=headers) as session:
        started = time.perf_counter()
        answers = await asyncio.gather(*(ask() for _ in range(_CLIENTS)))
        return sum(answers) / (time.perf_counter() - started)
