"""Isolation on a real kubelet, as the host's cgroups and network show it."""

import asyncio
import base64
import select
import shutil
import socket
import subprocess
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import grpc
import nats
import orjson
import pytest
import urllib3
import yaml

from e2e.harness import Kubectl, metric, run, signed_in
from e2e.isolations import CUT, DESTROY, PAUSE, THROTTLE, Governed
from e2e.real import real_fleet, unless
from federation.model.names import HUB_NAMESPACE
from federation.pki import KeyPair
from federation.runtime.process import Process
from governance.kinds.task import IsolationTask
from governance.member.agents import announcement_on
from governance.node import protocol
from governance.node.protocol import NodeOrder
from sync.kube.errors import StatusError
from sync.kube.objects import LEASE, POD, SECRET, SERVICE_ACCOUNT
from testbed import real_node
from testbed.hub import TENANTRY
from testbed.node_agent import NodeAgent, PodGauge
from testbed.ports import free_port
from testbed.waiting import wait_for

NATS_PORT = free_port()
OWN_LEASE = LEASE.path(protocol.LEASE_PREFIX + real_node.NAME, HUB_NAMESPACE)
# An echo server, and a loop that is as busy as its limit lets it be.
BUSY = "nc -ll -p 80 -e cat & while :; do :; done"
LIMITS = {"cpu": "200m", "memory": "256Mi"}
FREE, THROTTLED = pytest.approx(0.2, abs=0.08), pytest.approx(0.05, abs=0.03)


@pytest.fixture(scope="module")
def bed(programs, tmp_path_factory):
    """The chart is installed, and its agent runs with the arguments and rights that it gives."""
    directory = tmp_path_factory.mktemp("isolation")
    with real_fleet(directory, ["eu"], f"--nats-url=nats://127.0.0.1:{NATS_PORT}") as (
        fleet,
        [node],
    ):
        eu, values = fleet.members["eu"], "--set=hub.enabled=false,nodeAgent.enabled=true"
        run(
            "helm",
            "install",
            "it",
            "manifests/chart",
            values,
            "-n",
            HUB_NAMESPACE,
            "--kubeconfig",
            eu.kubeconfig,
        )
        bound = POD.path("", HUB_NAMESPACE) + f"?fieldSelector=spec.nodeName={real_node.NAME}"
        [pod] = wait_for("the agent's pod", lambda: eu.api.get(bound)["items"])
        token = Kubectl(eu.kubeconfig)(
            *("-n", HUB_NAMESPACE, "create", "token", pod["spec"]["serviceAccountName"]),
            *("--bound-object-kind=Pod", f"--bound-object-name={pod['metadata']['name']}"),
        )
        [container], volumes = pod["spec"]["containers"], pod["spec"]["volumes"]
        hosted = {it["name"]: it["hostPath"]["path"] for it in volumes if "hostPath" in it}
        arguments = "\n".join(container["args"]).replace("$(NODE)", real_node.NAME)
        for mount in (each for each in container["volumeMounts"] if each["name"] in hosted):
            arguments = arguments.replace(mount["mountPath"], hosted[mount["name"]])
        with NodeAgent(eu, node, arguments.split("\n"), token) as agent:
            wait_for(
                "the agent",
                lambda: agent.process.require_alive() or "serving" in agent.log.read_text(),
            )
            team = Governed(fleet, isolation={"podSecurity": "privileged"})
            yield SimpleNamespace(fleet=fleet, node=node, agent=agent, team=team, token=token)
        assert "Traceback" not in agent.log.read_text() + fleet.hub.log.read_text()


@pytest.fixture(scope="module")
def hog(bed):
    return started(bed, "hog")


@pytest.fixture(scope="module")
def neighbour(bed):
    return started(bed, "neighbour")


@pytest.fixture
def team(bed, neighbour):
    yield bed.team
    assert (neighbour.gauge.read("cpu.cfs_quota_us"), answers(neighbour)) == ("20000", True)


def started(bed, name, script=BUSY, namespace=None, **spec):
    eu, namespace = bed.team.eu, namespace or bed.team.name
    container = {"name": "main", "image": real_node.IMAGE, "command": ["sh", "-c", script]}
    container["resources"] = {"limits": LIMITS, "requests": {"cpu": "100m", "memory": "8Mi"}}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 1} | spec
    wait_for("the account", lambda: eu.api.find(SERVICE_ACCOUNT.path("default", namespace)))
    path = POD.path_of(eu.api.create(POD.path("", namespace), POD.new({"name": name}, spec=spec)))
    wait_for(name, lambda: eu.api.get(path)["status"]["phase"] == "Running")
    pod = eu.api.get(path)
    return SimpleNamespace(
        path=path,
        uid=pod["metadata"]["uid"],
        address=(pod["status"].get("podIP"), 80),
        gauge=PodGauge(bed.node, pod),
    )


def echoes(connection):
    with suppress(TimeoutError):
        connection.sendall(b"?")
        return connection.recv(1) == b"?"
    return False


def answers(pod, patience=3):
    with suppress(OSError), socket.create_connection(pod.address, patience) as connection:
        return echoes(connection)
    return False


def uses(pod, cores):
    """Other tests can starve it for a moment, but nothing makes it use more than its limit."""
    return wait_for(f"it to use {cores}", lambda: pod.gauge.cores() == cores, seconds=20)


def is_frozen(pod):
    return pod.gauge.read("freezer.state") == "FROZEN"


def test_a_busy_pod_drops_to_its_throttle_and_comes_back_by_command(bed, team, hog, neighbour):
    assert uses(hog, FREE)
    task = team.isolated(team.policy(THROTTLE), pod="hog")
    assert hog.gauge.cores(1) < 0.07
    assert {it["reason"] for it in team.api.get(task)["status"]["receipts"]} == {"Tightened"}
    assert uses(hog, THROTTLED)
    assert uses(neighbour, FREE)

    said = bed.fleet.hub.run("isolation", "release", task.rpartition("/")[2])

    assert "is Released" in said
    assert uses(hog, FREE)
    steps = team.steps(task)
    assert [f"{it['action']} {it['result']}" for it in steps] == [
        *("match Done", "admit Done", "isolate Ordered", "isolate Done"),
        *("release Ordered", "release Done"),
    ]
    assert all(it["breachedAt"] and it["revision"].endswith(".1") for it in steps)
    assert f"{team.name}/hog cpu: 200m -> 50m" in steps[3]["receipt"]
    assert metric(bed.fleet, "tenantry_isolation_execution_duration_seconds_count") >= 2


def test_it_escalates_to_a_cut_and_a_pause_and_is_released_once_resolved(team, hog, neighbour):
    slo = team.policy(CUT, PAUSE | {"after": "3s"}, release={"whenResolvedFor": "1s"})
    wait_for("its server", lambda: answers(hog))
    with socket.create_connection(hog.address, 0.5) as earlier:
        wait_for("an echo", lambda: echoes(earlier))
        team.until(
            task := team.task_of(violation := team.breach(slo, pod="hog")),
            "Active",
            reason="InForce",
        )
        assert (echoes(earlier), answers(hog, 0.5), answers(neighbour)) == (False, False, True)

    team.until(task, "Active", "in force: IsolateNetwork, Pause", reason="InForce")
    assert (hog.gauge.cores(), is_frozen(neighbour)) == (0, False)

    team.api.merge(violation, {"spec": {"resolved": True}})
    team.until(task, "Released", "the breach has been over for 1s", reason="BreachResolved")
    assert answers(hog)
    assert uses(hog, FREE)


def test_a_cut_also_stops_the_packet_sockets_of_net_raw(bed, team):
    # arping sends through a packet socket, and the node's bridge answers it.
    script = "gateway=$(ip route | awk '/default/ {print $3}'); arping -I eth0 $gateway"
    raw = started(bed, "raw", script)

    def frames_since(before):
        return [now - then for now, then in zip(raw.gauge.frames(), before, strict=True)]

    before = raw.gauge.frames()
    wait_for("its frames", lambda: min(frames_since(before)) >= 2)
    task = team.isolated(team.policy(CUT), pod="raw")

    before = raw.gauge.frames()
    assert not answers(raw, 2.5)
    assert frames_since(before) == [0, 0]

    def nft(*arguments):
        return subprocess.check_output(bed.agent.inside("nft", *arguments), text=True)

    nft("flush", "ruleset", "netdev")
    wait_for("the repair", lambda: "drop" in nft("list", "ruleset", "netdev"))

    before = raw.gauge.frames()
    team.release(task)
    wait_for("its frames again", lambda: min(frames_since(before)) >= 2)
    assert nft("list", "ruleset", "netdev") == ""


def test_a_paused_pod_that_is_deleted_never_runs_again(bed, team):
    script = "nc -ll -p 80 -e sh -c 'while :; do echo; sleep 0.05; done'"
    stubborn = started(bed, "stubborn", script, terminationGracePeriodSeconds=600)

    def connected():
        with suppress(ConnectionRefusedError):
            return socket.create_connection(stubborn.address, 30)

    with wait_for("its server", connected) as ticks:
        assert ticks.recv(1) == b"\n"
        task = team.isolated(team.policy(PAUSE), pod="stubborn")
        while select.select([ticks], [], [], 0.2)[0]:
            assert ticks.recv(4096)

        team.eu.api.delete(stubborn.path)

        assert ticks.recv(1) == b""
    team.until(task, "Completed")


def test_the_memory_limit_binds(bed, team):
    # Each connection takes 48 MiB, and says so if it gets them.
    meal = "head -c1; dd if=/dev/zero of=/dev/null bs=48M count=1 2>/dev/null && echo fed"
    greedy = started(bed, "greedy", f"nc -ll -p 80 -e sh -c '{meal}'")

    def is_fed():
        with suppress(OSError), socket.create_connection(greedy.address, 10) as connection:
            return echoes(connection) and connection.recv(3) == b"fed"

    wait_for("a meal", is_fed)
    task = team.isolated(team.policy({"type": "LimitMemory", "memory": "24Mi"}), pod="greedy")
    assert not is_fed()
    team.release(task)
    assert greedy.gauge.read("memory.limit_in_bytes") == str(256 * 2**20)
    wait_for("another", is_fed)


@pytest.mark.parametrize("first_out", [0, 1])
def test_overlapping_tasks_unwind_in_any_order(team, hog, first_out):
    tasks = [
        team.isolated(team.policy(THROTTLE | {"cpu": cpu}), pod="hog", **target)
        for cpu, target in (("100m", {}), ("30m", {"container": "main"}))
    ]

    def quotas():
        pod = hog.gauge.file("cpu.cfs_quota_us")
        return sorted(int(it.read_text()) for it in (pod, *pod.parent.glob(f"*/{pod.name}")))

    assert quotas() == [3000, 10000, 10000]
    team.release(tasks.pop(first_out))
    assert quotas() == ([10000] * 3 if first_out else [-1, 3000, 20000])
    team.release(tasks.pop())
    assert quotas() == [-1, 20000, 20000]


def test_a_nodes_pods_of_one_tenant_are_taken_together_and_drift_is_put_right(bed, hog):
    other = Governed(bed.fleet)
    pods = [started(bed, name, "sleep 999", other.name) for name in ("one", "two")]
    task = other.isolated(other.policy(PAUSE), node=real_node.NAME)
    assert [*map(is_frozen, (*pods, hog))] == [True, True, False]

    pods[0].gauge.file("freezer.state").write_text("THAWED")
    wait_for("the repair", lambda: is_frozen(pods[0]))

    other.eu.api.delete(pods[1].path)
    wait_for("a frozen pod to go", lambda: not other.eu.api.find(pods[1].path))
    other.api.delete(task)
    wait_for("the orphan's thaw", lambda: not is_frozen(pods[0]))


@pytest.mark.slow
def test_a_release_waits_for_an_agent_whose_lease_was_lost(team, hog):
    task = team.isolated(team.policy(PAUSE), pod="hog")
    team.eu.api.delete(OWN_LEASE)
    team.release(task)
    assert not is_frozen(hog)


def test_a_pod_is_thawed_at_its_deadline_by_a_restarted_agent_with_no_hub(bed, team, hog):
    task = team.isolated(team.policy(PAUSE, THROTTLE, release={"ttl": "4s"}), pod="hog")
    bed.fleet.hub.process.kill()
    bed.agent.kill()
    assert is_frozen(hog)

    bed.agent.start()
    wait_for("the thaw", lambda: not is_frozen(hog))
    assert uses(hog, FREE)

    bed.fleet.hub.start()
    team.until(task, "Released", "its time of 4s is up", reason="Expired")


@pytest.mark.parametrize(
    ("victim", "step"), [("hub", "Pause"), ("hub", "Destroy"), ("agent", "Destroy")]
)
def test_a_destroy_happens_once_through_a_kill(bed, team, victim, step):
    name = f"{victim}-{step.lower()}"
    doomed = started(bed, name, "sleep 999")
    slo = team.policy(PAUSE, DESTROY | {"after": "1s"}, retryFor="1m", budget={"maxIsolated": 9})
    task = team.task_of(team.breach(slo, pod=name))
    steps = {"Pause": 1, "Destroy": 2}[step]
    wait_for(
        "the order", lambda: team.api.get(task)["status"].get("order", {}).get("steps", 0) >= steps
    )
    if victim == "hub":
        bed.fleet.hub.process.kill()
        bed.fleet.hub.start()
    else:
        bed.agent.kill()
        bed.agent.start()

    team.until(task, "Completed", reason="Destroyed")
    wait_for("its end", lambda: not team.eu.api.find(doomed.path))
    wait_for("its cgroup to go", lambda: not doomed.gauge.file("cpu.shares").exists())
    assert [it["action"] for it in team.steps(task)].count("destroy") == 1


def test_a_pod_that_is_made_again_while_its_destroy_is_ordered_is_spared(bed, team):
    doomed = started(bed, "twice", "sleep 999")
    bed.agent.kill()
    task = team.task_of(team.breach(team.policy(DESTROY, budget={"maxIsolated": 9}), pod="twice"))
    team.until(task, "Active", "is being tried", reason="NodeAgentUnreachable")
    bed.fleet.hub.process.kill()
    team.eu.api.delete(f"{doomed.path}?gracePeriodSeconds=0")
    namesake = started(bed, "twice", "sleep 999")

    bed.agent.start()
    bed.fleet.hub.start()

    team.until(task, "Completed")
    status = team.eu.api.get(namesake.path)["status"]["containerStatuses"][0]
    assert (status["restartCount"], status["ready"]) == (0, True)


def test_what_the_runtime_would_bypass_is_refused_by_name_and_rolled_back(bed, team):
    exposed = started(bed, "exposed", "sleep 999", hostNetwork=True)
    dry_run = team.task_of(team.breach(team.policy(CUT, dryRun=True), pod="exposed"))
    team.until(dry_run, "Simulated", "is on the host's network", reason="ActionUnsupported")
    task = team.task_of(team.breach(team.policy(PAUSE, CUT | {"after": "1s"}), pod="exposed"))
    team.until(task, "Failed", "is on the host's network", reason="ActionUnsupported")
    assert not is_frozen(exposed)


def test_the_agent_obeys_only_the_worker_and_only_for_tenants_and_in_order(bed, team, hog):
    def secret(name):
        data = team.eu.api.get(SECRET.path(name, HUB_NAMESPACE))["data"]
        return {key: base64.b64decode(value) for key, value in data.items()}

    authority = KeyPair.from_pem(secret(protocol.AUTHORITY_SECRET)["ca.pem"])
    address = announcement_on(team.eu.api.get(OWN_LEASE)).address

    def answer(order, pair=None):
        pair = pair or authority.issue(protocol.CALLER)
        tls = grpc.ssl_channel_credentials(
            authority.certificate_pem, pair.key_pem, pair.certificate_pem
        )
        options = [("grpc.ssl_target_name_override", protocol.AGENT), ("grpc.enable_http_proxy", 0)]
        with grpc.secure_channel(address, tls, options) as channel:
            try:
                channel.unary_unary(f"/{protocol.SERVICE}/{protocol.METHOD}")(
                    protocol.encode(order)
                )
            except grpc.RpcError as error:
                return f"{error.code().name}: {error.details()}"
        return "OK"

    deadline = datetime.now(UTC) + timedelta(minutes=1)
    release = NodeOrder(task=hog.uid, pod=hog.uid, sequence=2, deadline=deadline, tenant=team.name)
    pause = NodeOrder.model_validate(dict(release) | {"actions": [PAUSE], "sequence": 3})
    [system] = team.eu.api.get(POD.path("", HUB_NAMESPACE))["items"]

    assert answer(release) == "OK"
    assert "UNAVAILABLE" in answer(pause, KeyPair.authority("stranger").issue(protocol.CALLER))
    assert "PERMISSION_DENIED" in answer(pause, authority.issue(protocol.AGENT))
    assert "order 1 is stale" in answer(pause.but(sequence=1))
    assert "is stale" in answer(pause.but(deadline=deadline - timedelta(hours=1)))
    assert "not a pod of the tenant" in answer(pause.but(tenant="other"))
    assert "not a pod of the tenant" in answer(pause.but(pod=system["metadata"]["uid"]))
    assert not is_frozen(hog)
    with pytest.raises(StatusError, match="only the Lease of its own node"):
        replace(team.eu.api, token=bed.token).create(
            LEASE.path("", HUB_NAMESPACE), LEASE.new({"name": "tenantry-webhook"})
        )


def test_the_self_test_passes_on_the_node(bed):
    command = bed.agent.inside(*TENANTRY, "node-agent", "--self-test")
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stderr, done.stdout.count(" ok\n")) == ("", 6), done.stdout


def test_alertmanager_begins_an_isolation_and_ends_it(bed, team, hog, tmp_path):
    unless(
        not shutil.which("prometheus-alertmanager")
        and "this needs Debian's prometheus-alertmanager"
    )
    slo, address = team.policy(PAUSE, release={"whenResolvedFor": "0"}), f"127.0.0.1:{free_port()}"
    client = {
        "authorization": {
            "credentials": signed_in(bed.fleet.hub, "am", "tenantry:reporters").token
        },
        "tls_config": {"ca_file": str(bed.fleet.hub.directory / "keys/ca.crt")},
    }
    hook = {"url": f"{team.api.server}/alertmanager?cluster=eu", "http_config": client}
    config = {
        "route": {"receiver": "hub", "group_wait": "0s", "group_interval": "1s"},
        "receivers": [{"name": "hub", "webhook_configs": [hook]}],
    }
    (tmp_path / "alertmanager.yml").write_text(yaml.safe_dump(config))
    flags = ["--config.file=alertmanager.yml", "--storage.path=data", "--cluster.listen-address="]
    program = [shutil.which("prometheus-alertmanager"), *flags, f"--web.listen-address={address}"]
    labels = {"alertname": slo, "severity": "critical", "namespace": team.name, "pod": "hog"}
    firing = {"labels": labels, "startsAt": datetime.now(UTC).isoformat()}

    def posted(alert):
        with suppress(urllib3.exceptions.HTTPError):
            return (
                urllib3.request("POST", f"http://{address}/api/v2/alerts", json=[alert]).status
                == 200
            )

    alertmanager = Process(program, tmp_path / "log", cwd=tmp_path)
    try:
        wait_for("Alertmanager", lambda: alertmanager.require_alive() or posted(firing))
        wait_for("the pause", lambda: is_frozen(hog))
        assert posted(firing | {"endsAt": datetime.now(UTC).isoformat()})
        wait_for("the release", lambda: not is_frozen(hog))
    finally:
        alertmanager.kill()


async def test_jetstream_does_too_and_loses_nothing_while_the_hub_is_away(bed, team, hog, tmp_path):
    program = shutil.which("nats-server") or shutil.which("/usr/sbin/nats-server")
    unless(not program and "this needs Debian's nats-server")
    slo = team.policy(PAUSE, release={"whenResolvedFor": "0"})
    spec = {"slo": slo, "severity": "Critical", "startedAt": datetime.now(UTC)}
    spec["target"] = {"cluster": "eu", "namespace": team.name, "pod": "hog"}
    bed.fleet.hub.process.kill()
    server = Process(
        [program, "-js", "-sd", tmp_path, "-a", "127.0.0.1", "-p", str(NATS_PORT)], tmp_path / "log"
    )
    try:
        async with await nats.connect(
            f"nats://127.0.0.1:{NATS_PORT}", reconnect_time_wait=0.1
        ) as it:
            stream = it.jetstream()
            await stream.add_stream(name="breaches", subjects=["tenantry.*"])
            await stream.add_consumer(
                "breaches", durable_name="tenantry", filter_subject="tenantry.old"
            )
            past = spec | {"target": spec["target"] | {"pod": "neighbour"}}
            for body in ("not a spec", past, *[spec] * 300, past | {"resolved": True}):
                await stream.publish("tenantry.violations", orjson.dumps(body))

            await asyncio.to_thread(bed.fleet.hub.start)
            await asyncio.to_thread(wait_for, "the pause", lambda: is_frozen(hog))
            await stream.publish("tenantry.violations", orjson.dumps(spec | {"resolved": True}))
            await asyncio.to_thread(wait_for, "the release", lambda: not is_frozen(hog))

            consumer = await stream.consumer_info("breaches", "tenantry")
            assert (consumer.num_pending, consumer.num_ack_pending) == (0, 0)
    finally:
        server.kill()
    tasks = team.api.get(f"{IsolationTask.kind.path()}?fieldSelector=spec.policy={slo}")["items"]
    assert len(tasks) == 1
    assert metric(bed.fleet, "tenantry_violations_received_total", result="rejected") == 1
