"""The limits on one request, and on what one user has in flight."""

import gzip
import http.client
import socket
import ssl
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import orjson
import psutil
import pytest
import yaml

from bench import shapes
from e2e.harness import metric, signed_in, unique
from e2e.limits import new_tenant, renamed, workloads
from federation.api import callers
from federation.store.etcd import Etcd
from sync.kube.errors import StatusError
from tenants.history.hub.archive import Archive
from tenants.history.hub.meter import milliseconds
from tenants.history.plan.buckets import HOUR, Interval, Rate, UsageKey
from tenants.kinds.tenant import Tenant
from testbed.etcd import EtcdServer
from testbed.hub import Hub
from testbed.waiting import wait_for

JSON, YAML = "application/json", "application/yaml"
REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


@pytest.fixture(scope="module")
def etcd(programs, tmp_path_factory):
    with EtcdServer(tmp_path_factory.mktemp("limits") / "etcd") as server:
        yield server


@pytest.fixture(scope="module")
def front(etcd, tmp_path_factory):
    """Without controllers, so that objects stay as they are written."""
    with Hub(tmp_path_factory.mktemp("front") / "hub", f"--etcd={etcd.url}", "--roles=api") as hub:
        yield hub
    assert "Traceback" not in hub.log.read_text()


@pytest.fixture(scope="module")
def crowded(front):
    """A tenant whose list of Workloads takes 10 MB."""
    tenant, owner = new_tenant(front)
    for number in range(40):
        document = renamed(shapes.with_text(250_000), tenant, f"app-{number:02}")
        document["metadata"]["annotations"] = {"note": "é: two\n\nlines\n\n"}
        front.api.create(workloads(tenant), document)
    return tenant, owner


def sent(stack, hub, api, method, path, **headers):
    """A connection on which the head of a request was sent, and nothing has been read."""
    tls = ssl.create_default_context(cadata=api.ca)
    connection = stack.enter_context(closing(http.client.HTTPSConnection(hub.address, context=tls)))
    connection.connect()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request(method, path, headers={"Authorization": f"Bearer {api.token}", **named})
    return connection


@pytest.mark.parametrize("unit", shapes.SHAPES)
def test_an_object_at_a_limit_is_stored_and_one_above_it_is_told_the_limit(front, unit):
    shape, tenant = shapes.SHAPES[unit], unique("shape")
    if shape.model is not Tenant:
        tenant, _ = new_tenant(front)
    path = Tenant.kind.path() if shape.model is Tenant else workloads(tenant)

    with pytest.raises(StatusError, match=shape.refusal):
        front.api.create(path, renamed(shape.make(2 * shape.most), tenant, "app"))
    front.api.create(path, renamed(shape.make(shape.most), tenant, "app"))


def test_members_are_limited_together_with_the_namespaces_that_they_are_bound_in(front):
    tenant, owner = new_tenant(front)
    path = Tenant.kind.path(tenant)
    front.api.merge(path, {"spec": {"selfService": {"maxNamespaces": 99}}})
    with pytest.raises(
        StatusError, match="30,000 members times namespaces, and the limit is 10,000"
    ):
        owner.merge(path, {"spec": shapes.with_members(300)["spec"]})
    owner.merge(path, {"spec": shapes.with_members(100)["spec"]})


def test_managers_cannot_pile_up_managed_fields_and_can_be_cleared(front):
    tenant, owner = new_tenant(front)
    path, document = workloads(tenant, "app"), renamed(shapes.with_weights(1150), tenant, "app")

    def apply(manager):
        url = f"{path}?fieldManager={manager}"
        return owner.request("PATCH", url, document, "application/apply-patch+yaml")

    apply("a")
    apply("b")
    with pytest.raises(StatusError, match=r"metadata\.managedFields: .* the limit is 3,000"):
        apply("c")
    owner.merge(path, {"metadata": {"managedFields": [{}]}})
    assert [entry["manager"] for entry in apply("c")["metadata"]["managedFields"]] == ["c"]


@pytest.mark.parametrize(
    ("media_type", "body", "code", "saying"),
    [
        (JSON, orjson.dumps([0] * 12_000), 413, "limit of 12,000 values"),
        (YAML, b"- 0\n" * 200_000, 413, "limit of 12,000 values"),
        (YAML, b"a: 1\n" + b"#\n" * 5000 + b"a: 2", 400, "line 5002, column 1: duplicate key"),
        (YAML, b"spec: {}\n" + b"#\n" * 5000, 201, "allowed"),
        (YAML, b"#" * (2**20 + 1), 413, "limit of 1 MiB"),
    ],
    ids=["json-values", "yaml-values", "mistake", "large", "bytes"],
)
def test_large_bodies_from_a_token_with_no_role(front, media_type, body, code, saying):
    answer = signed_in(front, unique()).send("POST", REVIEWS, body, Content_Type=media_type)
    assert (answer.status, saying in answer.data.decode()) == (code, True)


def test_a_body_without_a_token_must_be_small(front):
    stranger = replace(front.api, token="")
    answer = stranger.send("POST", "/dashboard/oidc", b"a: b\n" * 2000, Content_Type=YAML)
    assert (answer.status, b"limit of 8 KiB" in answer.data) == (413, True)


def test_a_compressed_body_is_read_up_to_the_limit(front):
    def status(body):
        headers = {"Content_Type": JSON, "Content_Encoding": "gzip"}
        return front.api.send("POST", REVIEWS, body, **headers).status

    assert status(gzip.compress(b'{"spec": {}}')) == 201
    assert status(gzip.compress(b" " * 2**24)) == 413
    assert status(gzip.compress(b'{"spec": {}}')[:-4]) == status(b"not gzip") == 400


def test_the_parser_is_started_again_after_it_has_died(front):
    def review():
        return front.api.send("POST", REVIEWS, b"spec: {}\n" + b"#\n" * 5000, Content_Type=YAML)

    assert review().status == 201
    [parser] = psutil.Process(front.process.pid).children()
    parser.kill()
    wait_for("its end", lambda: parser.status() == psutil.STATUS_ZOMBIE)
    assert review().status == 201


def test_each_object_of_a_post_counts_as_a_write(front):
    tenant, owner = new_tenant(front)
    documents = [renamed(shapes.with_text(1), tenant, f"app-{at}") for at in range(16)]
    body, path = yaml.safe_dump_all(documents).encode(), f"{workloads(tenant)}?dryRun=All"

    answers = [owner.send("POST", path, body, Content_Type=YAML) for _ in range(21)]

    assert {answer.status for answer in answers[:18]} == {201}
    assert (answers[-1].status, b"300 writes at once" in answers[-1].data) == (429, True)


def test_a_streamed_list_is_the_same_in_json_yaml_pages_and_a_table(front, crowded):
    tenant, owner = crowded
    whole = owner.get(workloads(tenant))
    names = [f"app-{number:02}" for number in range(40)]
    assert [item["metadata"]["name"] for item in whole["items"]] == names
    assert whole["items"][0] == owner.get(workloads(tenant, names[0]))
    assert owner.get(workloads(""))["items"] == whole["items"]

    page = f"{workloads(tenant)}?limit=5"
    in_yaml = yaml.load(owner.send("GET", page, Accept=YAML).data, yaml.CSafeLoader)
    assert (in_yaml, in_yaml["items"]) == (owner.get(page), whole["items"][:5])
    one = owner.send("GET", workloads(tenant, names[0]), Accept=YAML)
    assert yaml.load(one.data, yaml.CSafeLoader) == whole["items"][0]

    table = owner.send("GET", workloads(tenant), Accept=f"{JSON};as=Table;v=v1;g=meta.k8s.io")
    rows = orjson.loads(table.data)["rows"]
    assert [row["cells"][0] for row in rows] == names
    assert rows[0]["object"]["metadata"] == whole["items"][0]["metadata"]


def test_unread_lists_hold_little_memory_stop_only_their_user_and_are_dropped(front, crowded):
    tenant, owner = crowded
    process, path = psutil.Process(front.process.pid), Tenant.kind.path(tenant)
    before = process.memory_info().rss
    lists = metric(front, "tenantry_api_requests_total", verb="list")
    with ExitStack() as stack:
        for _ in range(callers.MAX_REQUESTS):
            assert (
                sent(stack, front, owner, "GET", workloads(tenant)).sock.recv(12).endswith(b"200")
            )
        refusal = owner.send("GET", path)
        assert (refusal.status, b"32 requests in flight" in refusal.data) == (429, True)
        assert signed_in(front, unique()).send("GET", "/apis").status == 200
        assert process.memory_info().rss - before < 100e6  # The lists take 320 MB.

        def are_dropped():
            ended = metric(front, "tenantry_api_requests_total", verb="list") - lists
            return ended == callers.MAX_REQUESTS

        wait_for("the readers to be dropped", are_dropped, seconds=120)
        assert owner.get(path)


def test_a_user_has_a_limited_number_of_watches_and_can_still_read(front):
    tenant, owner = new_tenant(front)
    watch = f"{workloads(tenant)}?watch=true"
    with ExitStack() as stack:
        for _ in range(callers.MAX_WATCHES):
            assert sent(stack, front, owner, "GET", watch).sock.recv(12).endswith(b"200")
        refusal = owner.send("GET", f"{watch}&timeoutSeconds=1")
        assert (refusal.status, b"50 watches in flight" in refusal.data) == (429, True)
        assert owner.get(workloads(tenant))["items"] == []


def test_a_users_oldest_idle_connection_is_closed(front):
    user, connections = signed_in(front, unique()), []
    with ExitStack() as stack:
        for _ in range(callers.MAX_IDLE_CONNECTIONS + 1):
            connections.append(sent(stack, front, user, "GET", "/apis"))
            connections[-1].getresponse().read()
        assert connections[0].sock.recv(1) == b""
        connections[1].request("GET", "/livez")
        assert connections[1].getresponse().status == 200


@pytest.mark.slow
def test_a_body_that_does_not_arrive_is_given_up(front):
    with ExitStack() as stack:
        answer = sent(stack, front, front.api, "POST", REVIEWS, Content_Length="9").getresponse()
        assert (answer.status, b"limit of 30 s" in answer.read()) == (408, True)


def test_a_selector_and_a_grouping_have_a_limited_length(front):
    selector = ",".join(f"!l{at}" for at in range(501))
    with pytest.raises(StatusError, match="labelSelector: has more than the limit of 500 terms"):
        front.api.get(f"{Tenant.kind.path()}?labelSelector={selector}")
    with pytest.raises(StatusError, match="by: has more than the limit of 20 entries"):
        front.api.get("/usage?by=" + ",".join(f"label:l{at}" for at in range(21)))


async def test_a_tenant_users_statement_has_a_limited_number_of_rows(front, etcd):
    tenant, owner = new_tenant(front)
    uid, now = front.api.get(Tenant.kind.path(tenant))["metadata"]["uid"], milliseconds()
    points = [UsageKey(tenant, uid, "eu", f"namespace-{at}") for at in range(101)]
    client = Etcd([etcd.url])
    try:
        await Archive(client).add(
            [Interval(it, Rate({}), now - 100 * HOUR, now) for it in points], now
        )
    finally:
        await client.close()

    since = (datetime.now(UTC) - timedelta(days=5)).date()
    with pytest.raises(StatusError, match="more than the limit of 10,000 rows"):
        owner.get(f"/usage?from={since}&by=hour,namespace")
    assert len(owner.get(f"/usage?from={since}&by=namespace")["rows"]) == 101
