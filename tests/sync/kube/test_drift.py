import pytest

from federation.model.paths import assigned
from sync.kube.drift import is_owned, must_be_replaced, satisfies, with_digest
from sync.kube.objects import NETWORK_POLICY, RESOURCE_QUOTA

WANTED = with_digest(
    NETWORK_POLICY.new(
        {"name": "p", "labels": {"ours": "1"}}, spec={"podSelector": {}, "ingress": [{"a": 1}]}
    )
)


@pytest.mark.parametrize(
    ("path", "value", "is_drift"),
    [
        (("metadata", "labels", "theirs"), "1", False),
        (("metadata", "annotations", "theirs"), "1", False),
        (("status",), {"x": 1}, False),
        (("metadata", "labels", "ours"), None, True),
        (("spec", "ingress"), [{"a": 1}, {}], True),
        (("spec", "ingress"), [{"a": 1, "b": 2}], True),
        (("spec", "podSelector"), {"matchLabels": {"only": "these"}}, True),
    ],
)
def test_only_a_change_to_what_we_want_is_drift(path, value, is_drift):
    assert satisfies(assigned(WANTED, path, value), WANTED) is not is_drift


def test_a_field_that_is_no_longer_wanted_calls_for_a_write():
    less = with_digest(assigned(WANTED, ("metadata", "labels"), None))
    assert not satisfies(WANTED, less)


def test_a_quota_that_was_given_a_scope_must_be_made_anew():
    wanted = RESOURCE_QUOTA.new({"name": "q"}, spec={"hard": {"pods": "1"}})
    assert not must_be_replaced(RESOURCE_QUOTA, wanted, wanted)
    scoped = assigned(wanted, ("spec", "scopes"), ["BestEffort"])
    assert must_be_replaced(RESOURCE_QUOTA, scoped, wanted)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"ports": [{"port": 80, "name": "web"}, {"port": 53, "protocol": "UDP"}]}, True),
        ({"ports": [{"port": 80, "protocol": "UDP"}]}, False),
        ({"ports": [{"port": 53, "name": "dns"}]}, False),
        ({"ports": [{"port": 443}]}, False),
        ({"finalizers": ["a"]}, True),
        ({"finalizers": ["a", "b"]}, False),
    ],
)
def test_the_items_of_a_list_are_owned_by_their_key_or_value(spec, expected):
    ports = {
        'k:{"port":53,"protocol":"UDP"}': {".": {}, "f:port": {}, "f:protocol": {}},
        'k:{"port":80,"protocol":"TCP"}': {".": {}, "f:port": {}, "f:name": {}},
    }
    fields = {"f:spec": {"f:ports": ports, "f:finalizers": {'v:"a"': {}}}}
    assert is_owned({"metadata": {}, "spec": spec}, fields | {"f:metadata": {}}) is expected
