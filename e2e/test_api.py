"""The hub's API over plain HTTPS, as curl and client libraries use it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import orjson
import pytest
import yaml

from e2e.harness import await_reason, manifest, unique
from federation.kinds.audit import AuditRecord
from federation.kinds.cluster import Cluster
from sync.kube.errors import StatusError
from tenants.kinds.tenant import Tenant
from testbed.ports import free_port

TENANTS = Tenant.kind.path()


def settled(hub, labels=None, **spec):
    name = unique()
    hub.api.create(TENANTS, manifest(name, labels, **spec))
    await_reason(hub.api, f"{TENANTS}/{name}", "NoClusters")
    return hub.api.get(f"{TENANTS}/{name}")


def events(hub, query):
    body = hub.api.send("GET", f"{TENANTS}?watch=true&timeoutSeconds=1&{query}").data
    return [orjson.loads(line) for line in body.splitlines()]


def relabel(hub, name, **labels):
    return hub.api.merge(f"{TENANTS}/{name}", {"metadata": {"labels": labels}})


@pytest.mark.parametrize("path", [TENANTS, "/apis", "/metrics", "/identity", "/nowhere"])
@pytest.mark.parametrize("token", ["", "wrong", "é"])
def test_without_the_token_there_is_no_way_in(hub, path, token):
    assert replace(hub.api, token=token).send("GET", path).status == 401


def test_yaml_goes_in_and_comes_out(hub):
    name = unique()
    body = yaml.safe_dump(manifest(name)).encode()
    answer = hub.api.send(
        "POST", TENANTS, body, Content_Type="application/yaml", Accept="application/yaml"
    )
    assert answer.status == 201
    assert yaml.safe_load(answer.data)["spec"]["namespaces"] == [name]


def test_several_documents_are_created_together_or_not_at_all(hub):
    first, second = unique(), unique()

    def post(*documents):
        body = yaml.safe_dump_all(documents).encode()
        return hub.api.send("POST", TENANTS, body, Content_Type="application/yaml").status

    assert post(manifest(first), manifest(second, namespaces=[first])) == 422
    assert hub.api.find(f"{TENANTS}/{first}") is None
    assert post(manifest(first), manifest(second)) == 201
    assert post(manifest(first)) == 409


def encoded(name="x", **spec):
    return orjson.dumps(manifest(name, **spec))


BULKY = [{"kind": "User", "name": f"{'語' * 200}{n}", "role": "viewer"} for n in range(1000)]
LIMITED = {"kind": "User", "name": "a", "role": "viewer", "namespaces": ["y"]}
BAD_REQUESTS = [
    ("POST", "", b'{"metadata": {"name": "a", "name": "b"}}', 400, "metadata.name: duplicate key"),
    ("POST", "", b"", 400, "the body is empty"),
    ("POST", "", b"[]", 400, "must be a Tenant object"),
    ("POST", "", b'{"kind": "Cluster"}', 400, 'this URL takes "Tenant"'),
    ("POST", "", b"{}", 422, "metadata.name: is required"),
    ("POST", "", b'{"metadata": {"name": ["x"]}}', 422, "metadata.name: must be a string"),
    ("POST", "", encoded("Big_Team"), 422, 'metadata.name: "Big_Team" is not a valid name'),
    ("POST", "", encoded("kube-system"), 422, "is a system namespace"),
    ("POST", "", encoded(members=[LIMITED]), 422, "is not one of the tenant's namespaces"),
    (
        "POST",
        "",
        encoded(namespaces=[f"n{n}" for n in range(2001)]),
        422,
        "2000 (cluster, namespace)",
    ),
    ("POST", "", encoded(members=BULKY), 413, "512 KiB"),
    ("POST", "", b" " * (1024 * 1024 + 1), 413, "1 MiB"),
    ("POST", "", b"[" * 65 + b"]" * 65, 400, "64"),
    ("POST", "?dryRun=Some", encoded(), 400, "dryRun"),
    ("PUT", "/x", encoded("y"), 400, "the URL names"),
    ("PUT", "/x", encoded("x"), 404, '"x" not found'),
    ("DELETE", "", None, 405, "DELETE is not allowed"),
    ("DELETE", "/x", b'{"propagationPolicy": "Orphan"}', 400, "propagationPolicy"),
    ("GET", "/x/scale", None, 404, "has nothing at"),
    ("GET", "?labelSelector=a+in+b", None, 400, "labelSelector:"),
    ("GET", "?fieldSelector=spec.adopt=true", None, 400, 'cannot select by "spec.adopt"'),
    ("GET", "?limit=-1", None, 400, "limit:"),
    ("GET", "?continue=nonsense", None, 400, "continue:"),
    ("GET", "?watch=true&resourceVersion=x", None, 400, "resourceVersion:"),
    ("GET", "?resourceVersion=99999999", None, 410, "Too large resource version"),
]


@pytest.mark.parametrize(
    ("method", "path", "body", "code", "cause"),
    BAD_REQUESTS,
    ids=[each[-1] for each in BAD_REQUESTS],
)
def test_a_bad_request_gets_a_status_that_names_the_cause(hub, method, path, body, code, cause):
    answer = hub.api.send(method, TENANTS + path, body, Content_Type="application/json")
    status = orjson.loads(answer.data)
    assert (answer.status, status["kind"], status["code"]) == (code, "Status", code)
    assert cause in status["message"]
    assert hub.api.find(f"{TENANTS}/x") is None


def test_replace_is_conditional_on_the_version_that_was_read(hub):
    read = settled(hub)
    path = f"{TENANTS}/{read['metadata']['name']}"
    changed = read | {"spec": read["spec"] | {"adopt": True}}
    assert hub.api.request("PUT", path, changed)["metadata"]["generation"] == 2
    with pytest.raises(StatusError, match="the object has been modified"):
        hub.api.request("PUT", path, read)


def test_concurrent_patches_are_all_kept(hub):
    name = settled(hub)["metadata"]["name"]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: relabel(hub, name, **{f"k{number}": "v"}), range(24)))
    metadata = hub.api.get(f"{TENANTS}/{name}")["metadata"]
    assert (len(metadata["labels"]), metadata["generation"]) == (24, 1)


def test_spec_and_status_are_written_apart(hub):
    path = f"{TENANTS}/{settled(hub)['metadata']['name']}"
    both = {"spec": {"adopt": True}, "status": {"observedGeneration": 9}}

    through_status = hub.api.merge(f"{path}/status", both)
    assert (through_status["spec"]["adopt"], through_status["status"]["observedGeneration"]) == (
        False,
        9,
    )
    through_object = hub.api.merge(path, both | {"status": {"observedGeneration": 77}})
    assert through_object["spec"]["adopt"]
    assert through_object["status"]["observedGeneration"] != 77


def test_each_change_has_an_audit_record_from_the_same_transaction(hub):
    name = settled(hub)["metadata"]["name"]
    changed = relabel(hub, name, a="b")
    assert relabel(hub, name, a="b") == changed

    records = hub.api.get(f"{AuditRecord.kind.path()}?fieldSelector=spec.object.name={name}")[
        "items"
    ]
    assert [each["spec"]["action"] for each in records] == ["create", "patch"]
    assert records[1]["spec"]["detail"] == "metadata.labels.a"
    then = f"resourceVersion={changed['metadata']['resourceVersion']}&resourceVersionMatch=Exact"
    newest = hub.api.get(f"{AuditRecord.kind.path()}?{then}")["items"][-1]
    assert newest["metadata"]["name"] == records[1]["metadata"]["name"]
    assert newest["metadata"]["resourceVersion"] == changed["metadata"]["resourceVersion"]
    assert (
        hub.api.send("DELETE", AuditRecord.kind.path(records[0]["metadata"]["name"])).status == 405
    )


def test_pages_come_from_one_snapshot(hub):
    group = {"group": unique()}
    names = sorted(
        hub.api.create(TENANTS, manifest(unique(), group))["metadata"]["name"] for _ in range(5)
    )
    query = f"{TENANTS}?labelSelector=group={group['group']}&limit=3"

    first = hub.api.get(query)
    relabel(hub, names[4], group="moved")
    hub.api.create(TENANTS, manifest(unique("z"), group))
    second = hub.api.get(f"{query}&continue={first['metadata']['continue']}")

    assert [each["metadata"]["name"] for each in first["items"] + second["items"]] == names
    assert "continue" not in second["metadata"]


def test_a_watch_resumes_and_sees_objects_enter_and_leave_its_selector(hub):
    metadata, group = settled(hub)["metadata"], unique()
    versions = [
        relabel(hub, metadata["name"], **labels)["metadata"]["resourceVersion"]
        for labels in ({"group": group}, {"more": "x"}, {"group": "other"})
    ]
    query = f"labelSelector=group={group}&resourceVersion={metadata['resourceVersion']}"

    *changes, bookmark = events(hub, f"{query}&allowWatchBookmarks=true")

    seen = [(each["type"], each["object"]["metadata"]["resourceVersion"]) for each in changes]
    assert seen == list(zip(["ADDED", "MODIFIED", "DELETED"], versions, strict=True))
    assert bookmark["type"] == "BOOKMARK"
    assert int(bookmark["object"]["metadata"]["resourceVersion"]) >= int(versions[-1])


def test_initial_events_end_with_their_bookmark(hub):
    only = f"fieldSelector=metadata.name={settled(hub)['metadata']['name']}"
    streaming = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"

    added, end, *_ = events(hub, f"{only}&{streaming}")

    assert added["type"] == "ADDED"
    assert end["object"]["metadata"]["annotations"] == {"k8s.io/initial-events-end": "true"}
    assert [each["type"] for each in events(hub, f"{only}&resourceVersion=0")] == ["ADDED"]


def test_a_watch_from_before_the_kept_history_gets_410(hub):
    [event] = events(hub, "resourceVersion=1")
    assert (event["type"], event["object"]["code"]) == ("ERROR", 410)


def test_a_token_can_be_neither_read_nor_redirected(hub, kubectl):
    name, token = unique("c"), "very-secret-token"
    path, spec = (
        Cluster.kind.path(name),
        {"endpoint": f"https://127.0.0.1:{free_port()}", "token": token},
    )
    cluster = {"apiVersion": "tenantry.io/v1alpha1", "kind": "Cluster", "metadata": {"name": name}}
    kubectl("apply", "-f-", stdin=cluster | {"spec": spec})
    await_reason(hub.api, path, "Unreachable", "connection refused")

    copy = orjson.dumps([{"op": "copy", "from": "/spec/token", "path": "/spec/tlsServerName"}])
    answers = [
        hub.api.send("GET", path),
        hub.api.send("GET", Cluster.kind.path()),
        hub.api.send("GET", Cluster.kind.path(), Accept="application/json;as=Table;v=v1"),
        hub.api.send("GET", f"{Cluster.kind.path()}?watch=true&timeoutSeconds=1"),
        hub.api.send("GET", AuditRecord.kind.path()),
        hub.api.send("PATCH", path, copy, Content_Type="application/json-patch+json"),
    ]
    on_disk = [file.read_bytes() for file in (hub.log, *hub.directory.rglob("*")) if file.is_file()]
    assert [each.status for each in answers] == [200] * 5 + [422]
    assert not any(token.encode() in each for each in on_disk + [each.data for each in answers])

    kubectl("label", "cluster", name, "keeps=its-token")
    with pytest.raises(
        StatusError, match=r"spec\.token: give it again when spec\.endpoint changes"
    ):
        hub.api.merge(path, {"spec": {"endpoint": "https://127.0.0.1:1"}})
    kubectl("delete", "cluster", name)
