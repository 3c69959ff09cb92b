"""Another tenant's GET latency, and the hub's memory, while one tenant's user floods the hub."""

import asyncio
import math
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import psutil

from bench import shapes
from bench.bystander import getting
from bench.noise import SCENARIOS, NoisyUser, session_of
from bench.results import Result, duration, quiet
from federation.auth.tokens import new_token
from federation.kinds.access_token import AccessToken
from federation.runtime.tasks import running
from tenants.kinds import sizes
from tenants.kinds.tenant import Tenant
from testbed.api import Api
from testbed.hub import Hub
from testbed.waiting import wait_for

_QUIET_TENANT = "quiet"
_AFTERMATH_SECONDS = 1


def signed_in(hub: Hub, user: str, *groups: str) -> Api:
    token, document = new_token(user, list(groups), timedelta(hours=1))
    hub.api.create(AccessToken.kind.path(), document)
    return replace(hub.api, token=token)


def resident_megabytes(hub: Hub) -> float:
    """The memory of the hub and its parser process, without etcd."""
    process = psutil.Process(hub.process.pid)
    parsers = [child for child in process.children() if child.name() != "etcd"]
    return sum(part.memory_info().rss for part in (process, *parsers)) / 1e6


@dataclass(frozen=True)
class _Period:
    title: str
    start: float
    end: float
    answers: Counter[int]
    """How often the noisy user got each status code."""
    peak_megabytes: float


class NoisyTenantBenchmark:
    def __init__(self, hub: Hub, clusters: int) -> None:
        self._hub = hub
        self._clusters = clusters
        self._peak = 0.0

    async def run(self) -> AsyncIterator[Result]:
        await asyncio.to_thread(self._create_tenants)
        await asyncio.to_thread(self._lower_the_members_priority)
        await quiet()
        before, periods = resident_megabytes(self._hub), []
        bystander = signed_in(self._hub, "bystander")
        with getting(bystander, Tenant.kind.path(_QUIET_TENANT)) as gets:
            async with running(memory=self._follow_memory()):
                usual = await self._timed("No noise", asyncio.sleep(3), Counter())
                for number, (title, scenario) in enumerate(SCENARIOS.items()):
                    # A new user each time, so that each scenario starts with its whole allowance.
                    groups = [shapes.OWNERS["name"]] if number else []
                    api = signed_in(self._hub, f"noisy-{number}", *groups)
                    async with session_of(api) as session:
                        user = NoisyUser(api, session)
                        periods.append(await self._timed(title, scenario(user), user.answers))

        for period in (usual, *periods):
            taken = [get.seconds for get in gets if period.start <= get.due < period.end]
            answers = ", ".join(
                f"{count:,} × {code}" for code, count in sorted(period.answers.items())
            )
            measured = f"p99 {duration(_p99(taken))}, longest {duration(max(taken))}"
            yield Result(
                f"{period.title} ({answers})" if answers else period.title,
                f"{measured}; +{period.peak_megabytes - before:.0f} MB",
                "no 5xx" if answers else "",
                all(code < 500 for code in period.answers),
            )
        taken = [get.seconds for get in gets if get.due >= usual.end]
        p99, longest, growth = _p99(taken), max(taken), self._peak - before
        yield Result(f"p99 of all {len(taken):,} GETs", duration(p99), "< 100 ms", p99 < 0.1)
        yield Result("The longest", duration(longest), "< 500 ms", longest < 0.5)
        yield Result("Growth of the hub, at its peak", f"{growth:.0f} MB", "< 200 MB", growth < 200)

    async def _timed(self, title: str, noise: Awaitable[None], answers: Counter[int]) -> _Period:
        start = time.monotonic()
        await noise
        await asyncio.sleep(_AFTERMATH_SECONDS)
        return _Period(title, start, time.monotonic(), answers, self._peak)

    def _create_tenants(self) -> None:
        count = sizes.MAX_SUBJECTS // sizes.MAX_MEMBERS
        specs = {
            _QUIET_TENANT: {"members": [{"kind": "User", "name": "bystander", "role": "viewer"}]},
            shapes.TENANT: {
                "members": [shapes.OWNERS],
                "namespaces": [f"{shapes.TENANT}-{index}" for index in range(count)],
            },
        }
        for name, spec in specs.items():
            self._hub.api.create(Tenant.kind.path(), {"metadata": {"name": name}, "spec": spec})
            if self._clusters:
                wait_for(name, partial(self._is_ready, name), seconds=120)

    def _lower_the_members_priority(self) -> None:
        """Real members have machines of their own. Here they must not take the hub's cores."""
        hub = psutil.Process(self._hub.process.pid)
        for process in set(psutil.Process().children(recursive=True)) - {hub, *hub.children()}:
            with suppress(psutil.NoSuchProcess, ProcessLookupError):  # It has ended meanwhile.
                for thread in process.threads():
                    os.setpriority(os.PRIO_PROCESS, thread.id, 19)
                # Linux first shares the cores among sessions, each with a priority of its own.
                session = Path(f"/proc/{process.pid}/autogroup")
                if os.getsid(process.pid) == process.pid and session.exists():
                    session.write_text("19")
                    time.sleep(0.15)  # It takes ten such changes a second.

    def _is_ready(self, name: str) -> bool:
        return Tenant.from_document(self._hub.api.get(Tenant.kind.path(name))).status.ready

    async def _follow_memory(self) -> None:
        while True:
            self._peak = max(self._peak, await asyncio.to_thread(resident_megabytes, self._hub))
            await asyncio.sleep(0.2)


def _p99(latencies: list[float]) -> float:
    return sorted(latencies)[math.ceil(0.99 * len(latencies)) - 1]
