import pytest

from sync.kube.objects import LIMIT_RANGE, ROLE_BINDING
from tenants.importing.namespaces import group_namespaces, propose
from tenants.labels import POD_SECURITY


def namespace(name, **labels):
    return {"metadata": {"name": name, "labels": labels}}


def proposed(*namespaces, contents=None):
    proposal = propose("pay", namespaces, contents or {}, "eu")
    return proposal.document["spec"], "\n".join(proposal.notes)


@pytest.mark.parametrize(
    ("other", "level"), [("privileged", "privileged"), (None, "baseline"), ("restricted", None)]
)
def test_pod_security_is_never_lowered_in_silence(other, level):
    key = f"{POD_SECURITY}enforce"
    spec, notes = proposed(
        namespace("prod", **{key: "restricted"}), namespace("dev", **{key: other} if other else {})
    )
    assert spec["isolation"]["podSecurity"] == (level or "restricted")
    assert (f"LOWERED to {level} in prod (restricted)" in notes) == bool(level)


def test_limit_ranges_that_differ_give_way_to_the_defaults_and_not_to_none():
    limits = {"spec": {"limits": [{"type": "Container", "defaultRequest": {"cpu": "1"}}]}}
    spec, _ = proposed(namespace("a"), namespace("b"), contents={(LIMIT_RANGE.kind, "a"): [limits]})
    assert "limits" not in spec


def test_an_account_that_is_bound_as_a_user_is_an_account_and_a_prefix_is_pointed_out():
    subjects = [{"kind": "User", "name": it} for it in ("system:serviceaccount:ci:bot", "oidc:ada")]
    binding = {"roleRef": {"kind": "ClusterRole", "name": "edit"}, "subjects": subjects}
    spec, notes = proposed(namespace("a"), contents={(ROLE_BINDING.kind, "a"): [binding]})
    assert [it["kind"] for it in spec["members"]] == ["User", "ServiceAccount"]
    assert "adds the prefix oidc:" in notes


def test_a_label_that_adoption_changes_and_a_labelled_system_namespace_are_named():
    _, notes = proposed(namespace("a", **{"app.kubernetes.io/managed-by": "Helm"}))
    assert "from Helm to tenantry" in notes
    found = group_namespaces([namespace("default", team="pay"), namespace("kube-system")], "team")
    assert found == ({}, ["left out, as the cluster's own: default"])
