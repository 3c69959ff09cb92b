import pytest

from federation.errors import Invalid
from tests.builders import tenant


def hard(**amounts):
    return {"quota": {"hard": {name.replace("_", "."): each for name, each in amounts.items()}}}


def member(**fields):
    return {"members": [{"kind": "User", "name": "ada", "role": "owner", **fields}]}


def limit(**fields):
    return {"limits": [{"type": "Container", **fields}]}


def peer(**fields):
    return {"network": {"egress": [fields]}}


CASES = [
    ({"qouta": {}}, 'spec.qouta: unknown field; did you mean "quota"?'),
    ({"deletion_policy": "Delete"}, 'unknown field; did you mean "deletionPolicy"?'),
    ({"rollout": {"waves": [{"clusters": {}, "soak": "5"}]}}, 'soak: "5" is not a duration'),
    ({"isolation": {"registries": ["https://a.io"]}}, '"https://a.io" is not a registry'),
    ({"isolation": {"registries": ["library"]}}, '"library" is not a registry'),
    ({"isolation": {"storageClasses": ["a,b"]}}, 'storageClasses[0]: "a,b" is not a valid name'),
    ({"enforcement": "Warn"}, 'spec.enforcement: "Warn" is not supported; use "Enforce" or'),
    ({"quota": {"hard": {"pods": 1}, "mode": "dynamic"}}, 'spec.quota.mode: "dynamic" is not'),
    ({"adopt": "yes"}, "spec.adopt: must be true or false, but is a string"),
    (
        hard(requests_memory="4GB"),
        'spec.quota.hard[requests.memory]: "4GB" is not a quantity; did you mean "4G" or "4Gi"?',
    ),
    (hard(requests_memory="512m"), 'did you mean "512Mi"?'),
    (hard(request_cpu=1), 'did you mean "requests.cpu"?'),
    ({"quota": {"hard": {"nvidia.com/gpu": 1}}}, 'did you mean "requests.nvidia.com/gpu"?'),
    (hard(pods=-1), 'spec.quota.hard.pods: "-1" is negative'),
    (hard(pods=1.5), "is not a whole number"),
    (hard(pods="1e30"), "larger than Kubernetes can count"),
    (hard(pods=True), "must be a quantity"),
    (hard(pods=None), "spec.quota.hard.pods: must be a quantity"),
    ({"quota": {}}, "spec.quota.hard: is required"),
    ({"namespaces": ["Team_A"]}, 'spec.namespaces[0]: "Team_A" is not a valid name'),
    ({"namespaces": ["a", {"name": "a"}]}, 'spec.namespaces[1]: "a" is listed twice'),
    ({"namespaces": ["kube-system"]}, "is a system namespace"),
    ({"namespaces": [{"name": "default"}]}, 'spec.namespaces[0].name: "default" is a system'),
    ({"namespaces": []}, "spec.namespaces: List should have at least 1"),
    ({"namespaces": [{"name": "a", "labels": {"tenant-id": "b"}}]}, "[tenant-id]: is reserved"),
    ({"namespaces": [{"name": "a", "labels": {"v": 1.10}}]}, "put it in quotes"),
    (member(role="admin"), 'spec.members[0].role: "admin" is not supported'),
    (member(kind="ServiceAccount"), "spec.members[0].namespace: is required"),
    (member(namespace="a"), 'did you mean "namespaces"?'),
    (member(name="a\nb"), "printable characters"),
    ({"clusters": {"selector": {"env": "prod"}}}, "spec.clusters.selector.env: unknown field"),
    (
        {"clusters": {"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}},
        "matchExpressions[0].values: operator In takes at least one value",
    ),
    (limit(min={"cpu": 2}, max={"cpu": 1}), 'spec.limits[0].min.cpu: "2" is above max, "1"'),
    (limit(max={"memroy": "1Gi"}), 'did you mean "memory"?'),
    (limit(type="Pod", default={"cpu": 1}), "only the type Container has defaults"),
    (peer(cidr="10.0.0.5/24"), 'did you mean "10.0.0.0/24"?'),
    (peer(cidr="10.0.0.0/8", tenant="b"), "give exactly one of tenant, namespace, cidr"),
    (peer(tenant="b", ports=[{"port": 70000}]), "ports[0].port: must be less than or equal"),
]


@pytest.mark.parametrize(("spec", "message"), CASES, ids=[message for _, message in CASES])
def test_a_mistake_is_named_with_its_field_and_cause(spec, message):
    with pytest.raises(Invalid) as error:
        tenant(**spec)
    assert message in str(error.value)


def test_unquoted_numbers_and_blank_fields_mean_what_clean_ones_do():
    loose = tenant(members=None, **hard(requests_cpu=0.5, pods=10))
    assert loose == tenant(**hard(requests_cpu="500m", pods="10"))


def test_by_default_there_is_one_namespace_and_nothing_is_deleted():
    expected = {"namespaces": ["team"], "adopt": False, "deletionPolicy": "Retain"}
    assert tenant("team").spec.document() == expected
