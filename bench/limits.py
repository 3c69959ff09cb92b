"""How time and memory grow up to each limit, and how quickly more is refused."""

import asyncio
import time
import timeit
import tracemalloc
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

import orjson
import yaml

from bench import shapes
from bench.noisy import resident_megabytes
from bench.results import Result, duration, quiet
from bench.shapes import SHAPES, Shape
from federation.api import ownership, wire
from federation.api.intake import Target, admitted, check_objections, matched_to_url
from federation.api.storage import MAX_OBJECTS
from federation.kinds.cluster import Cluster
from federation.model.parsing import parse_json, parse_yaml
from federation.runtime.cache import FixedViews
from tenants.kinds.isolation import Isolation
from tenants.kinds.tenant import Tenant
from testbed.hub import Hub
from workloads.kinds.manifests import replicas_in
from workloads.kinds.workload import Workload
from workloads.kinds.workload_plan import WorkloadVersion
from workloads.plan.variant import TenantRules, claims_for, variant_of

_ROUNDS = 7
_MAX_GROWTH = 15
"""Ten times the size may cost this many times as much. Quadratic work would cost a hundred."""
_WORKLOADS = Workload.kind.path(namespace=shapes.TENANT)


async def limit_costs(hub: Hub) -> AsyncIterator[Result]:
    hub.api.create(Tenant.kind.path(), shapes.with_members(1))
    views = FixedViews([Tenant.from_document(hub.api.get(Tenant.kind.path(shapes.TENANT)))])
    await quiet()
    for unit, shape in SHAPES.items():
        bodies = [orjson.dumps(shape.make(size)) for size in (shape.most // 10, shape.most)]
        works = [partial(_admit_and_size, shape, body, views) for body in bodies]
        refusal = f"twice as many are refused in {duration(_refusal_time(hub, shape))}"
        yield _compared(f"{shape.most:,} {unit}", works, refusal)
    texts = [yaml.safe_dump(shapes.deployment(count)).encode() for count in (400, 4000)]
    yield _compared("Parsing 12,000 values of YAML", [partial(parse_yaml, text) for text in texts])
    for result in await asyncio.to_thread(_with_a_full_tenant, hub):
        yield result


def _admit_and_size(shape: Shape, body: bytes, views: FixedViews) -> None:
    """What the API does with a write, and the scheduler with a Workload for one cluster."""
    target = Target(shape.model, shapes.TENANT if shape.model.kind.namespaced else "")
    new = admitted(target, None, matched_to_url(target, parse_json(body)), views)
    check_objections(None, new, views)
    changed = ownership.changed_fields({}, new.document())
    ownership.FieldManager("bench", "Update", fields=frozenset(changed)).encode("v1")
    if isinstance(new, Workload):
        cluster = Cluster.from_document({"metadata": {"name": "c"}, "spec": {"mode": "Pull"}})
        variant_of(WorkloadVersion.of(new.spec), cluster, TenantRules(Isolation(), []))
        claims_for(new.spec.manifests, replicas_in(new.spec.manifests))


def _refusal_time(hub: Hub, shape: Shape) -> float:
    body = orjson.dumps(shape.make(2 * shape.most))
    path = _WORKLOADS if shape.model is Workload else shape.model.kind.path()

    def refused() -> None:
        answer = hub.api.send("POST", path, body, Content_Type=wire.JSON)
        if shape.refusal.encode() not in answer.data:
            raise AssertionError(f"expected {shape.refusal!r}, but got {answer.data[:200]!r}")

    return _seconds(refused)


def _compared(title: str, works: list[partial[Any]], note: str = "") -> Result:
    """The work at a tenth of the size, and at the whole size."""
    (short, long), (small, large) = map(_cpu_seconds, works), map(_peak_bytes, works)
    measured = (
        f"{duration(long)} ({long / short:.1f}×), {large / 1e6:.2f} MB ({large / small:.1f}×)"
    )
    is_linear = max(long / short, large / small) <= _MAX_GROWTH
    return Result(title, "; ".join(filter(None, [measured, note])), f"≤ {_MAX_GROWTH}×", is_linear)


def _with_a_full_tenant(hub: Hub) -> list[Result]:
    body, times, memory = orjson.dumps(shapes.workload(shapes.deployment(20))), [], []
    create = partial(hub.api.send, "POST", Content_Type=wire.JSON)
    works: dict[str, Callable[[], object]] = {
        "A write": partial(create, f"{_WORKLOADS}?dryRun=All", body),
        "A list in JSON": partial(hub.api.send, "GET", _WORKLOADS),
        "A list in YAML": partial(hub.api.send, "GET", _WORKLOADS, Accept=wire.YAML),
    }
    before = resident_megabytes(hub)
    for count in range(1, MAX_OBJECTS):
        answer = create(_WORKLOADS, body.replace(shapes.NAME.encode(), b"app-%d" % count))
        if answer.status != 201:
            raise AssertionError(f"Workload {count} was refused: {answer.data[:200]!r}")
        if count in (MAX_OBJECTS // 10, MAX_OBJECTS - 1):
            times.append([_seconds(work) for work in works.values()])
            memory.append(resident_megabytes(hub) - before)
    costs = [
        (title, duration(long), long / short)
        for title, short, long in zip(works, *times, strict=True)
    ]
    costs.append(("Growth of the hub", f"{memory[1]:.0f} MB", memory[1] / memory[0]))
    return [
        Result(
            f"{title}, with {MAX_OBJECTS:,} Workloads",
            f"{cost} ({ratio:.1f}×)",
            f"≤ {_MAX_GROWTH}×",
            ratio <= _MAX_GROWTH,
        )
        for title, cost, ratio in costs
    ]


def _seconds(work: Callable[[], object]) -> float:
    """The best of several rounds."""
    return min(timeit.repeat(work, number=1, repeat=_ROUNDS))


def _cpu_seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=_ROUNDS))


def _peak_bytes(work: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
