"""The boundary, tried on real members by real tenant users."""

from dataclasses import replace

import pytest

from e2e.harness import Kubectl, admitted, can, logged_in, person, unique, without_rights
from federation.kinds.cluster import Cluster
from federation.model.paths import merge_patched
from sync.kube import objects
from sync.kube.errors import StatusError
from sync.kube.objects import CLAIM, NAMESPACE, NETWORK_POLICY, POD, ROLE_BINDING, SERVICE
from testbed.waiting import wait_for
from tests.reachability import Endpoint, Network

ISOLATION = {
    "nodePool": {"labels": {"pool": "ours"}, "dedicated": True},
    "registries": ["registry.example.com", "docker.io/library/nginx"],
    "storageClasses": ["ssd"],
    "accessModes": ["ReadWriteOnce"],
    "priorityClasses": [],
}
ON_EU = {"names": ["eu"]}


@pytest.fixture(scope="module")
def team(shared_fleet):
    """A strict tenant with two namespaces, beside a rival that has a dedicated pool."""
    fleet, name = replace(shared_fleet, tenants=[]), unique("team")
    rival = {"nodePool": {"labels": {"pool": "theirs"}, "dedicated": True}}
    fleet.synced(isolation=rival, clusters=ON_EU)
    fleet.synced(
        name,
        namespaces=[name, f"{name}-b"],
        members=[person("olga", "owner")],
        quota={"hard": {"pods": 100}},
        isolation=ISOLATION,
        clusters=ON_EU,
    )
    eu = fleet.members["eu"]
    wait_for("the account", lambda: eu.api.find(objects.SERVICE_ACCOUNT.path("default", name)))
    wait_for("access", lambda: can(eu, "olga", name))
    yield name
    fleet.clean_up()


@pytest.fixture
def owner(eu):
    return logged_in(eu, "olga")


def container(image="registry.example.com/app", name="app"):
    return [{"name": name, "image": image}]


def towards(pool):
    term = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["x", pool]}]}
    preferred = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]
    }
    return {"affinity": {"nodeAffinity": preferred}}


def peers(*listed):
    return {"spec": {"ingress": [{"from": list(listed)}]}}


GOOD = {
    POD: {
        "spec": {
            "containers": container(),
            "initContainers": container("nginx:1.27", "init"),
            "nodeSelector": {"pool": "ours"},
            "tolerations": [{"key": "pool", "value": "ours"}, {"key": "gpu", "operator": "Exists"}],
            "volumes": [{"name": "scratch", "emptyDir": {}}],
        }
    },
    CLAIM: {
        "spec": {
            "storageClassName": "ssd",
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        }
    },
    SERVICE: {"spec": {"ports": [{"port": 80}]}},
    NETWORK_POLICY: {"spec": {"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]}},
    ROLE_BINDING: {
        "roleRef": {"kind": "ClusterRole", "name": "admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "default"}],
    },
}
REGISTRIES = "allowed: registry.example.com,docker.io/library/nginx"
OLD_CLASS = {"metadata": {"annotations": {"volume.beta.kubernetes.io/storage-class": "hdd"}}}
NFS = [{"name": "v", "nfs": {"server": "nfs.invalid", "path": "/"}}]
BAD = [
    (POD, {"spec": {"containers": container("evil.example.com/app")}}, REGISTRIES),
    (POD, {"spec": {"containers": container("registry.example.com.evil.io/app")}}, REGISTRIES),
    (POD, {"spec": {"containers": container("registry.example.com:5000/app")}}, REGISTRIES),
    (
        POD,
        {"spec": {"initContainers": container("nginx-evil", "init")}},
        "docker.io/library/nginx-evil",
    ),
    (POD, {"spec": {"volumes": NFS}}, "allowed types: persistentVolumeClaim"),
    (POD, {"spec": {"nodeName": "any"}}, "use a nodeSelector"),
    (POD, {"spec": {"nodeSelector": None}}, "put pool=ours in nodeSelector"),
    (POD, {"spec": {"tolerations": [{"operator": "Exists"}]}}, "must name the key"),
    (POD, {"spec": {"tolerations": [{"key": "pool", "value": "theirs"}]}}, "of another tenant"),
    (POD, {"spec": {"tolerations": [{"key": "pool", "operator": "Exists"}]}}, "of another tenant"),
    (POD, {"spec": towards("theirs")}, "selects the node pool of another tenant"),
    (POD, {"spec": {"priorityClassName": "system-node-critical"}}, "allowed: none"),
    (CLAIM, {"spec": {"storageClassName": "hdd"}}, "hdd is not allowed; allowed: ssd"),
    (CLAIM, {"spec": {"storageClassName": None}}, "simulated is not allowed; allowed: ssd"),
    (CLAIM, merge_patched(OLD_CLASS, {"spec": {"storageClassName": None}}), "hdd is not allowed"),
    (CLAIM, {"spec": {"accessModes": ["ReadWriteMany"]}}, "allowed: ReadWriteOnce"),
    (CLAIM, {"spec": {"volumeName": "theirs"}}, "could take a foreign volume"),
    (CLAIM, {"spec": {"selector": {"matchLabels": {"a": "b"}}}}, "could take a foreign volume"),
    (SERVICE, {"spec": {"type": "NodePort"}}, "use ClusterIP"),
    (SERVICE, {"spec": {"externalIPs": ["192.0.2.1"]}}, "externalIPs are not allowed"),
    (NETWORK_POLICY, {"spec": {"ingress": [{}]}}, "reaches outside the tenant"),
    (NETWORK_POLICY, {"spec": {"egress": [{"ports": [{"port": 53}]}]}}, "reaches outside"),
    (NETWORK_POLICY, peers({"podSelector": {}}, {"namespaceSelector": {}}), "reaches outside"),
    (NETWORK_POLICY, peers({"ipBlock": {"cidr": "10.0.0.0/8"}}), "reaches outside"),
    (NETWORK_POLICY, {"metadata": {"labels": {"tenantry.io/boundary": "true"}}}, "of the boundary"),
    (ROLE_BINDING, {"subjects": [{"kind": "User", "name": "olga"}]}, "only service accounts"),
    (
        ROLE_BINDING,
        {"subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": "default"}]},
        "only service accounts",
    ),
    (ROLE_BINDING, {"metadata": {"name": "tenantry-viewer"}}, "part of the boundary"),
]


def submit(api, namespace, type_, change=None, *, for_real=False):
    document = merge_patched(type_.new({"name": unique("o")}, **GOOD[type_]), change or {})
    return api.create(
        type_.path(namespace=namespace) + ("" if for_real else "?dryRun=All"), document
    )


@pytest.mark.parametrize(
    ("type_", "change", "told"), BAD, ids=[f"{t.kind}: {m}" for t, _, m in BAD]
)
def test_a_guard_refuses_and_says_what_is_allowed(team, owner, type_, change, told):
    submit(owner, team, type_)
    with pytest.raises(StatusError) as refusal:
        submit(owner, team, type_, change)
    assert told in str(refusal.value)


def test_policies_and_bindings_may_span_the_tenants_own_namespaces(team, owner):
    for labels in ({"tenant-id": team}, {"kubernetes.io/metadata.name": f"{team}-b"}):
        assert submit(
            owner, team, NETWORK_POLICY, peers({"namespaceSelector": {"matchLabels": labels}})
        )
    sibling = {"kind": "ServiceAccount", "name": "default", "namespace": f"{team}-b"}
    assert submit(owner, team, ROLE_BINDING, {"subjects": [sibling]})


def test_an_object_cannot_be_turned_bad_after_it_is_made(team, owner, eu):
    pod, claim = (submit(owner, team, each, for_real=True) for each in (POD, CLAIM))
    debugger = {"spec": {"ephemeralContainers": container("evil.example.com/debug", "debug")}}

    with pytest.raises(StatusError, match="not from an allowed registry"):
        eu.api.merge(f"{POD.path_of(pod)}/ephemeralcontainers", debugger)
    swap = [{"op": "replace", "path": "/spec/containers/0/image", "value": "evil.example.com/x"}]
    with pytest.raises(StatusError, match="not from an allowed registry"):
        owner.request("PATCH", POD.path_of(pod), swap, "application/json-patch+json")
    with pytest.raises(StatusError, match="foreign volume"):
        owner.merge(CLAIM.path_of(claim), {"spec": {"volumeName": "theirs"}})


def test_the_default_storage_class_is_judged_like_any_other(team, owner, eu):
    default = {
        "name": "hdd",
        "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
    }
    eu.api.create(objects.STORAGE_CLASS.path(), objects.STORAGE_CLASS.new(default, provisioner="x"))

    def refusal():
        with pytest.raises(StatusError) as error:
            submit(owner, team, CLAIM, {"spec": {"storageClassName": None}})
        return str(error.value)

    try:
        wait_for("the default to apply", lambda: "hdd is not allowed" in refusal())
    finally:
        eu.api.delete(objects.STORAGE_CLASS.path("hdd"))


def test_even_the_strongest_role_cannot_change_the_boundary(team, eu):
    """Here RBAC allows everything in the namespace, so only the guards stand in the way."""
    grant = ROLE_BINDING.new(
        {"name": "almighty"},
        roleRef={"kind": "ClusterRole", "name": "cluster-admin"},
        subjects=[{"kind": "User", "name": "root"}],
    )
    eu.api.create(ROLE_BINDING.path(namespace=team), grant)
    wait_for("access", lambda: can(eu, "root", team))
    root = logged_in(eu, "root")

    restrictions = (objects.RESOURCE_QUOTA, objects.LIMIT_RANGE, NETWORK_POLICY)
    paths = [each.path("tenantry", team) for each in restrictions] + [
        ROLE_BINDING.path("tenantry-owner", team)
    ]
    for path in paths:
        with pytest.raises(StatusError, match="part of the boundary"):
            root.merge(path, {"metadata": {"labels": None}})
        with pytest.raises(StatusError, match="part of the boundary"):
            root.delete(path)
    with pytest.raises(StatusError, match="part of the boundary"):
        root.delete(NETWORK_POLICY.path(namespace=team))

    root.merge(NAMESPACE.path(team), {"metadata": {"labels": {"harmless": "yes"}}})
    for section, key in (
        ("labels", "tenant-id"),
        ("labels", "pod-security.kubernetes.io/enforce"),
        ("annotations", "tenantry.io/registries"),
    ):
        for value in ("privileged", None):
            with pytest.raises(StatusError, match="follow the Tenant"):
                root.merge(NAMESPACE.path(team), {"metadata": {section: {key: value}}})

    pod = submit(root, team, POD, for_real=True)
    binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": "their-node"}}
    with pytest.raises(StatusError, match="only a scheduler"):
        root.create(f"{POD.path_of(pod)}/binding", binding)


def test_the_guards_are_fixed_in_number_and_type_check(team, eu):
    policies = eu.api.get(objects.ADMISSION_POLICY.path())["items"]
    assert len(policies) == 8
    assert [each["status"].get("typeChecking") for each in policies] == [{}] * 8


def test_a_removed_owner_has_left_no_way_back_in(fleet, eu):
    name = fleet.synced(members=[person("olga", "owner")], clusters=ON_EU)
    olga = logged_in(eu, "olga")
    wait_for("access", lambda: can(eu, "olga", name))
    with pytest.raises(StatusError, match="only service accounts"):
        submit(
            olga,
            name,
            ROLE_BINDING,
            {"subjects": [{"kind": "User", "name": "olga"}]},
            for_real=True,
        )
    fleet.synced(name, clusters=ON_EU)
    wait_for("the access to end", lambda: not can(eu, "olga", name))


def test_a_tightened_rule_still_lets_old_objects_be_finalized(fleet, eu):
    name = fleet.synced(clusters=ON_EU, isolation={"storageClasses": ["ssd"]})
    held = submit(
        eu.api, name, CLAIM, {"metadata": {"finalizers": ["example.com/x"]}}, for_real=True
    )
    fleet.synced(name, clusters=ON_EU, isolation={"storageClasses": ["other"]})
    eu.api.delete(CLAIM.path_of(held))
    eu.api.merge(CLAIM.path_of(held), {"metadata": {"finalizers": None}})
    wait_for("the claim to go", lambda: not eu.api.find(CLAIM.path_of(held)))


@pytest.fixture
def platform(fleet):
    def set_platform(**settings):
        fleet.hub.api.merge(Cluster.kind.path("eu"), {"spec": {"platform": settings or None}})
        fleet.await_cluster("eu", "Healthy")

    yield set_platform
    set_platform()


def test_the_platform_can_exempt_identities_and_add_registries(fleet, eu, platform):
    awkward = "git\"ops\\' || true"
    name = fleet.synced(
        members=[person(awkward, "owner")], isolation={"registries": []}, clusters=ON_EU
    )
    user = logged_in(eu, awkward)
    wait_for("the account", lambda: eu.api.find(objects.SERVICE_ACCOUNT.path("default", name)))
    path = f"{NETWORK_POLICY.path('tenantry', name)}?dryRun=All"
    sidecar = {"spec": {"initContainers": None, "tolerations": None, "nodeSelector": None}}
    assert not admitted(lambda: user.delete(path))
    assert not admitted(lambda: submit(user, name, POD, sidecar))

    platform(exempt={"users": [awkward]}, registries=["registry.example.com"])

    wait_for("the exemption", lambda: admitted(lambda: user.delete(path)))
    wait_for("the registry", lambda: admitted(lambda: submit(user, name, POD, sidecar)))


def test_access_waits_for_the_guards(fleet, eu):
    guard = objects.ADMISSION_POLICY.path("tenantry-pods")
    with without_rights(eu, objects.ADMISSION_POLICY, "patch"):
        eu.api.delete(guard)
        wait_for(
            "the hub to notice", lambda: b"cannot write Validating" in fleet.hub.log.read_bytes()
        )
        name = fleet.apply(members=[person("ada")], clusters=ON_EU)
        fleet.await_tenant(name, "SyncFailed", "the guards are not in place")
        assert eu.api.get(ROLE_BINDING.path(namespace=name))["items"] == []
    fleet.await_tenant(name, "Synced")
    assert eu.api.find(guard)


ORDINARY_APP = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: nginx, volumeMounts: [{name: data, mountPath: /data}]}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
"""


def test_an_ordinary_application_just_works(fleet, eu, platform):
    prometheus = {"namespace": "monitoring", "podSelector": {"matchLabels": {"app": "prometheus"}}}
    platform(ingress=[{"namespace": "ingress-nginx"}, prometheus])
    quota = {"hard": {"requests.cpu": 8, "requests.memory": "16Gi", "pods": 40}}
    name = fleet.synced(members=[{"kind": "Group", "name": "team", "role": "owner"}], quota=quota)
    other = fleet.synced(network={"egress": [{"tenant": name}]})
    wait_for("access", lambda: can(eu, "ada", name, groups=["team"]))

    Kubectl(eu.kubeconfig)(
        "--as=ada", "--as-group=team", "-n", name, "apply", "-f-", stdin=ORDINARY_APP
    )

    wait_for("the pods", lambda: len(eu.api.get(POD.path(namespace=name))["items"]) == 2)
    network = Network(
        {each: eu.api.get(NAMESPACE.path(each))["metadata"]["labels"] for each in (name, other)},
        [eu.api.get(NETWORK_POLICY.path("tenantry", each)) for each in (name, other)],
    )
    web = Endpoint(name, {"app": "web"})
    assert network.allows(web, Endpoint("kube-system", {"k8s-app": "kube-dns"}), 53, "UDP")
    assert network.allows(web, Endpoint(address="10.96.0.1"), 443)
    assert network.allows(Endpoint("ingress-nginx"), web, 80)
    assert network.allows(Endpoint("monitoring", {"app": "prometheus"}), web, 9090)
    assert not network.allows(Endpoint(other), web, 80)

    uid = eu.api.delete(NAMESPACE.path(name))["metadata"]["uid"]
    wait_for("its end", lambda: uid not in str(eu.api.find(NAMESPACE.path(name))), seconds=120)
