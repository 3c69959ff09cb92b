"""One budget, moving between real members."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager

import orjson
import pytest

from e2e.harness import (
    admitted,
    create_pod,
    deploy,
    hard,
    manifest,
    metric,
    pod_count,
    stalled_controllers,
    unique,
)
from federation.kinds.event import Event
from federation.model.paths import lookup
from federation.model.quantity import exceeding, parse_amounts, total
from federation.runtime.tasks import running
from sync.kube.client import Client
from sync.kube.errors import StatusError
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import CLAIM, NAMESPACE, POD, REPLICA_SET, RESOURCE_QUOTA, SERVICE
from tenants.budget.plan.counting import use_of
from tenants.kinds.ledger import QuotaLedger
from tenants.kinds.tenant import Tenant
from testbed.waiting import wait_for

pytestmark = pytest.mark.both_modes

TWO = {"names": ["eu", "us"]}
GPU = "requests.nvidia.com/gpu"


@contextmanager
def never_above(fleet, tenant, **budget):
    """Check the sum of the published quotas at every event of every member."""
    limit = parse_amounts({name.replace("_", "."): str(it) for name, it in budget.items()})
    sums, watching, done = [], threading.Event(), threading.Event()
    quotas = WatchSpec(
        RESOURCE_QUOTA, selectors={"labelSelector": f"tenant-id={tenant}"}, names=["tenantry"]
    )

    async def watch():
        async with AsyncExitStack() as stack:
            clients = [Client(each.api.connection) for each in fleet.members.values()]
            informers = [Informer(await stack.enter_async_context(it), quotas) for it in clients]

            def check(*_):
                published = (lookup(it, ("status", "hard")) for each in informers for it in each)
                found = total(map(parse_amounts, published))
                sums.append({name: found[name] for name in limit.keys() & found.keys()})

            for informer in informers:
                stack.enter_context(informer.changes.subscribed(check))
            async with running(**{str(at): each.run() for at, each in enumerate(informers)}):
                for informer in informers:
                    await informer.tried.wait()
                watching.set()
                await asyncio.to_thread(done.wait)

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(asyncio.run, watch())
        try:
            assert watching.wait(60)
            yield
        finally:
            done.set()
        watcher.result()
    assert limit in sums
    assert [each for each in sums if exceeding(each, limit)] == []


def await_hard(member, namespace, amount, resource="pods"):
    wait_for(
        f"{resource}={amount}", lambda: (hard(member, namespace) or {}).get(resource) == str(amount)
    )


def await_pods(member, namespace, count):
    wait_for(f"{count} pods", lambda: pod_count(member, namespace) == count, seconds=90)


def shortages(fleet, name):
    return [(it["cluster"], it["state"]) for it in fleet.status(name)["quota"].get("shortages", ())]


def alarm(fleet, name, type_):
    return next((it for it in fleet.status(name)["conditions"] if it["type"] == type_), None)


def await_alarm(fleet, name, type_):
    """Returns its message, once it is a condition, an Event and a metric."""
    message = wait_for(type_, lambda: alarm(fleet, name, type_))["message"]
    events = f"{Event.kind.path(namespace=name)}?fieldSelector=reason={type_}"
    wait_for("its event", lambda: fleet.hub.api.get(events)["items"])
    assert metric(fleet, "tenantry_quota_alarm", tenant=name, condition=type_) == 1
    return message


def test_forty_pods_at_once_in_four_namespaces_never_make_more_than_ten(fleet, eu, us):
    namespaces = [unique(), unique()]
    name = fleet.synced(namespaces=namespaces, quota={"hard": {"pods": 10}}, clusters=TWO)
    slots = [(member, namespace) for member in (eu, us) for namespace in namespaces]

    def pods_after_a_burst():
        list(pool.map(lambda slot: admitted(create_pod, *slot), slots * 10))
        return sum(pod_count(*slot) for slot in slots)

    with never_above(fleet, name, pods=10), ThreadPoolExecutor(40) as pool:
        wait_for("a full budget", lambda: pods_after_a_burst() >= 10)
        assert [pods_after_a_burst() for _ in range(2)] == [10, 10]

    assert "pods" in await_alarm(fleet, name, "QuotaNearLimit")
    assert len(fleet.audited(name, "quota-near-limit")) == 1


def test_the_whole_budget_follows_a_deployment_and_then_another(fleet, eu, us):
    name = fleet.synced(quota={"hard": {"requests.cpu": 3, "requests.memory": "3Gi", "pods": 12}})
    with never_above(fleet, name, requests_cpu=3, pods=12):
        path = deploy(eu, name, 12, cpu="250m", memory="256Mi")
        await_pods(eu, name, 12)

        deploy(us, name, 1, cpu="2500m")
        wait_for("the shortage", lambda: shortages(fleet, name) == [("us", "Denied")])
        assert fleet.status(name)["quota"]["shortages"][0]["reason"] == "BudgetShort"
        assert "of the budget's" in fleet.hub.run("usage", name)

        eu.api.merge(path, {"spec": {"replicas": 2}})
        await_pods(us, name, 1)
    wait_for("no shortage", lambda: "shortages" not in fleet.status(name)["quota"])
    assert fleet.status(name)["conditions"][0]["status"] == "True"


def test_the_one_gpu_goes_to_the_slot_that_asks(fleet, us):
    namespaces = [unique(), unique()]
    fleet.synced(namespaces=namespaces, quota={"hard": {GPU: 1, "pods": 2}})
    assert hard(us, namespaces[1]) == {GPU: "0", "pods": "0"}

    deploy(us, namespaces[1], 1, limits={"nvidia.com/gpu": "1"})

    await_pods(us, namespaces[1], 1)


def test_a_hub_that_is_killed_in_the_middle_of_a_move_finishes_it(fleet, eu, us):
    name = fleet.synced(quota={"hard": {"pods": 30}})
    with never_above(fleet, name, pods=30):
        for member, writes in ((eu, 1), (us, 3)):
            earlier = len(fleet.writes_to(name))
            path = deploy(member, name, 30)
            wait_for("the move", lambda n=earlier + writes: len(fleet.writes_to(name)) >= n)
            fleet.hub.process.kill()
            fleet.hub.start()
            await_hard(member, name, 30)
            member.api.delete(path)
            await_pods(member, name, 0)


def test_a_lost_clusters_share_is_held_and_under_reclaim_lent_and_taken_back(fleet, eu, us):
    name = fleet.synced(quota={"hard": {"requests.cpu": 40}}, clusters=TWO)
    for member in (eu, us):
        create_pod(member, name, resources={"requests": {"cpu": "15"}})
    wait_for("the use", lambda: fleet.status(name)["quota"]["used"] == {"requests.cpu": "30"})

    with fleet.fault("eu", "refuse"):
        assert "eu" in await_alarm(fleet, name, "UsageStale")
        deploy(us, name, 3, cpu="5")
        await_pods(us, name, 2)
        wait_for("the cause", lambda: "held by eu/" in str(fleet.status(name)["quota"]))
        assert hard(us, name) == {"requests.cpu": "20"}

        fleet.edit(name, quota={"onClusterLoss": "Reclaim", "reclaimAfter": "1s"})
        await_pods(us, name, 4)
        await_alarm(fleet, name, "QuotaOverBudget")
        excess = {"requests.cpu": "20"}
        wait_for("the risk", lambda: fleet.status(name)["quota"].get("possibleExcess") == excess)
        assert "may still use requests.cpu=20" in fleet.audited(name, "lend-quota")[0]["detail"]

    wait_for(
        "the excess", lambda: "over by requests.cpu=5" in str(alarm(fleet, name, "QuotaOverBudget"))
    )
    await_hard(eu, name, 15, "requests.cpu")
    wait_for("the return", lambda: int(hard(us, name)["requests.cpu"]) <= 25)
    assert (pod_count(eu, name), pod_count(us, name)) == (1, 4)
    assert len(fleet.audited(name, "count-quota")) == 1


def test_a_budget_lowered_below_use_evicts_nothing_and_says_so(fleet, eu, us):
    name = fleet.synced(quota={"hard": {"pods": 12}}, clusters=TWO)
    pods = [create_pod(eu, name) for _ in range(4)]
    wait_for("the use", lambda: fleet.status(name)["quota"]["used"] == {"pods": "4"})

    fleet.edit(name, quota={"hard": {"pods": 2}})
    fleet.await_tenant(name, "Synced")

    assert "over by pods=2; nothing is evicted" in await_alarm(fleet, name, "QuotaOverBudget")
    assert (hard(eu, name), hard(us, name), pod_count(eu, name)) == (
        {"pods": "2"},
        {"pods": "0"},
        4,
    )
    for pod in pods:
        eu.api.delete(POD.path_of(pod))
    await_hard(us, name, 1)
    wait_for("the all-clear", lambda: not alarm(fleet, name, "QuotaOverBudget"))


def test_static_shares_change_through_the_ledger_and_ignore_demand(fleet, eu, us):
    name = fleet.synced(quota={"hard": {"pods": 8}, "mode": "Static"}, clusters=TWO)
    with never_above(fleet, name, pods=8):
        fleet.edit(name, quota={"clusters": [{"name": "us", "weight": 3}]})
        fleet.await_tenant(name, "Synced")
        assert (hard(eu, name), hard(us, name)) == ({"pods": "2"}, {"pods": "6"})
    deploy(eu, name, 5)
    wait_for("the cause", lambda: "mode is Static" in str(fleet.status(name)["quota"]))
    assert pod_count(eu, name) == 2


def test_a_retained_namespace_counts_until_it_is_released(fleet, eu, us):
    name = fleet.synced(quota={"hard": {"pods": 8}}, clusters=TWO)
    create_pod(us, name)
    wait_for("the use", lambda: fleet.status(name)["quota"]["used"] == {"pods": "1"})

    fleet.edit(name, clusters={"names": ["eu"]})
    fleet.await_tenant(name, "Synced")
    assert hard(eu, name) == hard(us, name) == {"pods": "4"}

    fleet.edit(name, quota={"released": ["us"]})
    await_hard(eu, name, 8)
    assert hard(us, name) == {"pods": "4"}


def test_a_retained_namespace_keeps_its_share_through_restarts_and_gives_it_up_once_empty(
    fleet, eu, us
):
    name = fleet.synced(quota={"hard": {"pods": 8}}, clusters=TWO)
    path = deploy(us, name, 1)
    await_pods(us, name, 1)
    fleet.edit(name, clusters={"names": ["eu"]})
    fleet.await_tenant(name, "Synced")

    for _ in range(3):
        [pod] = wait_for(
            "one pod", lambda: len(it := us.api.get(POD.path("", name))["items"]) == 1 and it
        )
        us.api.delete(POD.path_of(pod))
        wait_for("its end", lambda it=pod: not us.api.find(POD.path_of(it)))
    await_pods(us, name, 1)
    assert hard(us, name) == {"pods": "4"}

    us.api.delete(path)
    await_hard(eu, name, 8)
    assert hard(us, name) == {"pods": "0"}


def test_a_controller_whose_events_have_dried_up_still_gets_quota(fleet, eu, us):
    name = fleet.synced(quota={"hard": {"requests.cpu": 6}})
    path = deploy(eu, name, 4, cpu="2")
    await_pods(eu, name, 3)
    [replica_set] = eu.api.get(REPLICA_SET.path("", name))["items"]
    for number in range(60):
        eu.api.merge(
            REPLICA_SET.path_of(replica_set), {"metadata": {"annotations": {"n": str(number)}}}
        )
    eu.api.merge(path, {"spec": {"replicas": 0}})
    await_pods(eu, name, 0)
    fleet.edit(name, quota={"clusters": [{"name": "us", "weight": 9}]})
    fleet.await_tenant(name, "Synced")

    eu.api.merge(path, {"spec": {"replicas": 3}})

    await_hard(eu, name, 6, "requests.cpu")


def test_a_tenant_that_is_made_again_starts_from_what_the_members_hold(fleet, eu, us):
    spec = {"quota": {"hard": {"pods": 6}}, "clusters": TWO}
    name = fleet.synced(**spec)
    deploy(us, name, 6)
    await_pods(us, name, 6)
    epoch = fleet.hub.api.get(QuotaLedger.kind.path(name))["spec"]["fence"]["epoch"]
    fleet.delete(name)
    fleet.await_gone(name)

    with never_above(fleet, name, pods=6):
        with fleet.fault("us", "refuse"):
            fleet.await_cluster("us", "Unreachable")
            fleet.apply(name, adopt=True, **spec)
            granted = wait_for(
                "the wait",
                lambda: fleet.status(name).get("conditions") and alarm(fleet, name, "QuotaGranted"),
            )
            assert granted["reason"] == "AwaitingClusters"
        fleet.await_tenant(name, "Synced")

    assert (hard(eu, name), hard(us, name)) == ({"pods": "0"}, {"pods": "6"})
    assert fleet.hub.api.get(QuotaLedger.kind.path(name))["spec"]["fence"]["epoch"] > epoch


@pytest.mark.parametrize("part", ["spec", "status"])
def test_a_tampered_quota_is_put_back(fleet, eu, part):
    name = fleet.synced(quota={"hard": {"pods": 6}})
    path = RESOURCE_QUOTA.path("tenantry", name) + ("/status" if part == "status" else "")

    eu.api.merge(path, {part: {"hard": {"pods": "99"}}})

    assert "eu" in await_alarm(fleet, name, "QuotaTampered")
    assert "changed to pods=99" in fleet.audited(name, "quota-tampered")[0]["detail"]
    wait_for("the repair", lambda: hard(eu, name) == {"pods": "2"})


def test_a_stalled_quota_controller_is_named_and_the_others_pay_instead(fleet, eu, us):
    name = fleet.synced(quota={"hard": {"pods": 12}})
    with never_above(fleet, name, pods=12):
        with stalled_controllers(eu):
            deploy(us, name, 12)
            assert f"eu/{name}" in await_alarm(fleet, name, "QuotaStalled")
            await_pods(us, name, 8)
            assert hard(eu, name) == {"pods": "4"}
        await_hard(us, name, 12)
    wait_for("the all-clear", lambda: not alarm(fleet, name, "QuotaStalled"))


def test_our_count_agrees_with_the_members_own(eu):
    name, size = unique("count"), lambda cpu: {"requests": {"cpu": cpu}, "limits": {"cpu": "9"}}
    eu.api.create(NAMESPACE.path(), NAMESPACE.new({"name": name}))
    first = create_pod(eu, name, resources=size("1"))
    inits = [{"restartPolicy": "Always", "resources": size("2")}, {"resources": size("7")}]
    spec = {
        "initContainers": [it | {"name": f"i{at}", "image": "x"} for at, it in enumerate(inits)]
    }
    spec["containers"] = [{"name": "main", "image": "x", "resources": size("3")}]
    eu.api.create(POD.path("", name), POD.new({"name": "sidecars"}, spec=spec))
    eu.api.merge(f"{POD.path_of(first)}/status", {"status": {"phase": "Succeeded"}})
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "3Gi"}}}
    eu.api.create(
        CLAIM.path("", name), CLAIM.new({"name": "c"}, spec=claim | {"storageClassName": "ssd"})
    )
    ports = [{"name": f"p{port}", "port": port} for port in (80, 81)]
    eu.api.create(
        SERVICE.path("", name),
        SERVICE.new({"name": "s"}, spec={"type": "LoadBalancer", "ports": ports}),
    )

    ours = total(use_of(it, eu.api.get(it.path("", name))["items"]) for it in (POD, CLAIM, SERVICE))

    quota = RESOURCE_QUOTA.new({"name": "q"}, spec={"hard": dict.fromkeys(ours, "1T")})
    path = RESOURCE_QUOTA.path_of(eu.api.create(RESOURCE_QUOTA.path("", name), quota))
    assert len(ours) == 14
    assert (
        parse_amounts(wait_for("the count", lambda: eu.api.get(path)["status"].get("used"))) == ours
    )


@pytest.mark.parametrize(
    ("terms", "told"),
    [
        (
            [{"min": {"pods": 6}}, {"min": {"pods": 5}}],
            "minimums of pods sum to 11, above the budget of 10",
        ),
        ([{"min": {"pods": 6}, "max": {"pods": 5}}], r'clusters\[0\].min.pods: "6" is above max'),
        ([{"extra": {"pods": -1}}], 'extra.pods: "-1" is negative'),
        ([{"max": {"pods": "1e99"}}], "max.pods: is larger than Kubernetes can count"),
        ([{"min": {"cpu": 1}}], "cpu is not in the budget"),
    ],
)
def test_impossible_bounds_are_refused_by_name(hub, terms, told):
    clusters = [each | {"name": f"c{at}"} for at, each in enumerate(terms)]
    with pytest.raises(StatusError, match=told):
        hub.api.create(
            Tenant.kind.path(),
            manifest(unique(), quota={"hard": {"pods": 10}, "clusters": clusters}),
        )


def test_a_quota_that_an_earlier_release_left_closed_is_opened_without_an_alarm(fleet, eu):
    name = fleet.synced(quota={"hard": {"pods": 6}})
    path, key = RESOURCE_QUOTA.path("tenantry", name), "tenantry.io/terms"
    note = orjson.loads(eu.api.get(path)["metadata"]["annotations"][key])
    closed = orjson.dumps(note | {"hard": {"pods": "0"}, "closed": True}).decode()

    eu.api.merge(path, {"metadata": {"annotations": {key: closed}}, "spec": {"hard": {"pods": 0}}})

    wait_for("its repair", lambda: "closed" not in eu.api.get(path)["metadata"]["annotations"][key])
    await_hard(eu, name, 2)
    fleet.settle()
    assert not alarm(fleet, name, "QuotaTampered")
