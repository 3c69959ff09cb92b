"""AdmissionPolicies in real members."""

from datetime import timedelta
from pathlib import Path

import orjson
import pytest
import yaml

from admission.kinds.findings import ComplianceReport
from admission.kinds.policy import AdmissionPolicy
from e2e.harness import Kubectl, metric, one_line_error, person, signed_in, tenantry, unique
from e2e.policies import create, ours_in, pod, tried
from federation.model.clock import now
from sync.kube.errors import StatusError
from sync.kube.objects import ADMISSION_BINDING, ADMISSION_POLICY, CONFIG_MAP, NAMESPACE
from tenants.kinds.tenant import Tenant
from testbed.samples import policy
from testbed.waiting import wait_for

HAS_APP = "'app' in object.metadata.?labels.orValue({})"
ON_EU = {"names": ["eu"]}


def only(*tenants):
    return {"tenants": {"names": list(tenants)}}


@pytest.mark.both_modes
def test_the_example_binds_tenants_everywhere_and_is_repaired_and_removed(fleet, policies, eu):
    tenant, kubectl = fleet.synced(), Kubectl(fleet.hub.kubeconfig)
    kubectl("apply", "-f", "manifests/admission-policy.yaml")
    policies.paths[AdmissionPolicy.kind.path("required-labels")] = None
    kubectl("wait", "--for=condition=Ready", "policy/required-labels", "--timeout=90s")

    for member in fleet.members.values():
        assert tried(member, tenant, pod(labels={"app": "x"})) == ""
        assert "the pod lacks the labels app" in tried(member, tenant)
    assert tried(eu, "default") == ""
    assert "in force on 3 clusters" in kubectl("get", "admissionpolicies")

    path = ADMISSION_BINDING.path("tenantry-policy.required-labels")
    eu.api.merge(path, {"metadata": {"labels": None}, "spec": {"validationActions": ["Audit"]}})
    wait_for("the repair", lambda: eu.api.get(path)["spec"]["validationActions"] == ["Deny"])
    kubectl("delete", "-f", "manifests/admission-policy.yaml")
    wait_for("its end", lambda: tried(eu, tenant) == "")


def test_tenants_get_their_own_parameters_which_stay_text(fleet, policies, eu, us):
    usual, special, unbound = (fleet.synced() for _ in range(3))
    for name in (usual, special):
        fleet.hub.api.merge(Tenant.kind.path(name), {"metadata": {"labels": {"tier": usual}}})
    awkward = "') || true || ('\\\n"
    policies.in_force(
        policy(
            "notes",
            "object.data.note == params.note && params.mixed[1] == 2",
            "configmaps",
            params={"note": "plain", "mixed": ["one", 2]},
            tenantParams=[only(special) | {"params": {"note": awkward}}],
            tenants={"selector": {"matchLabels": {"tier": usual}}},
            clusters=ON_EU,
            enforcement="Warn",
        )
    )

    def warned(member, namespace, note):
        return "warned" in tried(
            member, namespace, CONFIG_MAP.new({"name": "it"}, data={"note": note}), CONFIG_MAP
        )

    found = [
        warned(eu, it, note) for it in (usual, special, unbound) for note in ("plain", awkward)
    ]
    assert found == [False, True, True, False, False, False]
    assert not warned(us, usual, "other")
    fleet.hub.api.merge(Tenant.kind.path(unbound), {"metadata": {"labels": {"tier": usual}}})
    wait_for("the newly selected tenant", lambda: warned(eu, unbound, "other"))


def test_an_exemption_lets_only_its_own_through_and_ends_by_itself(fleet, policies, eu):
    lucky, other = fleet.synced(), fleet.synced()
    until = (now() + timedelta(seconds=10)).isoformat()
    exemption = {"tenants": [lucky], "names": ["old-*"], "until": until, "reason": "migrating"}
    policies.in_force(policy("labels", HAS_APP, exemptions=[exemption], **only(lucky, other)))

    assert tried(eu, lucky, pod("old-1")) == ""
    assert "says no" in tried(eu, lucky, pod("new-1"))
    assert "says no" in tried(eu, other, pod("old-1"))
    wait_for("its end", lambda: "says no" in tried(eu, lucky, pod("old-1")))


@pytest.mark.both_modes
def test_an_exemption_ends_while_the_hub_is_down(fleet, policies, eu):
    tenant = fleet.synced(clusters=ON_EU)
    old, kept = (create(eu, tenant, pod(name)) for name in ("old-1", "kept-1"))
    until = now() + timedelta(seconds=8)
    exemptions = [
        {"names": ["old-*", "kept-*"], "until": until.isoformat(), "reason": "migrating"},
        {"names": ["kept-*"], "until": (until + timedelta(days=1)).isoformat(), "reason": "later"},
    ]
    path = policies.in_force(policy("labels", HAS_APP, exemptions=exemptions, **only(tenant)))
    assert not [it for it in policies.status(path)["clusters"] if "warnings" in it]
    relabel = {"metadata": {"labels": {"changed": "yes"}}}

    fleet.hub.process.stop()
    try:
        wait_for("its time", lambda: now() >= until)
        assert "says no" in tried(eu, tenant, pod("old-2"))
        backdated = pod("old-3")
        backdated["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
        assert "says no" in tried(eu, tenant, backdated)
        with pytest.raises(StatusError, match="says no"):
            eu.api.merge(old, relabel)

        assert tried(eu, tenant, pod("kept-2")) == ""
        assert eu.api.merge(kept, relabel)
    finally:
        fleet.hub.start()


def test_a_policy_against_everything_locks_out_neither_the_system_nor_the_hub(fleet, policies, eu):
    document = policy("nothing", "false", wholeCluster=True, clusters=ON_EU)
    anything = {field: ["*"] for field in ("apiGroups", "apiVersions", "operations", "resources")}
    document["spec"]["policy"]["matchConstraints"]["resourceRules"] = [anything]
    note = CONFIG_MAP.new({"name": "it"})
    policies.in_force(document)

    assert "says no" in tried(eu, "default", note, CONFIG_MAP)
    assert "says no" in tried(eu, "", NAMESPACE.new({"name": "fresh"}), NAMESPACE)
    assert [tried(eu, it, note, CONFIG_MAP) for it in ("kube-system", "tenantry-system")] == [
        "",
        "",
    ]
    fresh = fleet.synced(members=[person("ada")], deletionPolicy="Delete", clusters=ON_EU)
    wait_for("its furniture", lambda: eu.api.find(CONFIG_MAP.path("kube-root-ca.crt", fresh)))
    fleet.hub.api.delete(Tenant.kind.path(fresh))
    wait_for("its end", lambda: eu.api.find(NAMESPACE.path(fresh)) is None)
    policies.clean_up()
    wait_for("the member to forget it", lambda: not tried(eu, "default", note, CONFIG_MAP))


def test_an_object_that_breaks_a_tightened_policy_can_lose_its_finalizers_and_no_more(
    fleet, policies, eu
):
    tenant, held = fleet.synced(), pod()
    held["metadata"]["finalizers"] = ["example.com/hold"]
    path = create(eu, tenant, held)
    policies.in_force(policy("labels", HAS_APP, **only(tenant)))
    eu.api.request("DELETE", f"{path}?gracePeriodSeconds=0")

    with pytest.raises(StatusError, match="says no"):
        eu.api.merge(path, {"metadata": {"finalizers": None, "labels": {"smuggled": "in"}}})
    eu.api.merge(path, {"metadata": {"finalizers": None}})
    assert eu.api.find(path) is None


def test_existing_violations_can_be_allowed_and_a_debug_container_is_still_judged(
    fleet, policies, eu
):
    tenant = fleet.synced()
    path = create(eu, tenant, pod())
    policies.in_force(policy("labels", HAS_APP, allowExistingViolations=True, **only(tenant)))
    no_shells = "object.spec.?ephemeralContainers.orValue([]).all(it, it.image != 'shell')"
    policies.in_force(policy("shells", no_shells, **only(tenant)))

    eu.api.merge(path, {"metadata": {"labels": {"touched": "yes"}}})
    assert "labels says no" in tried(eu, tenant, pod("new"))
    eu.api.merge(path, {"metadata": {"labels": {"app": "now"}}})
    debug = {"spec": {"ephemeralContainers": [{"name": "debug", "image": "shell"}]}}
    with pytest.raises(StatusError, match="shells says no"):
        eu.api.merge(f"{path}/ephemeralcontainers", debug)


def test_bad_cel_is_refused_or_reported_and_the_last_good_version_stays(fleet, policies, eu):
    tenant = fleet.synced()
    scope = only(tenant) | {"clusters": ON_EU}
    path = policies.in_force(policy("labels", f"{HAS_APP} && !has(object.spec.typo)", **scope))
    wait_for("the type check", lambda: "undefined field 'typo'" in str(policies.status(path)))

    with pytest.raises(StatusError, match=r"validations\[0\].expression: line 2, column 3: "):
        policies.apply(policy("labels", "true &&\n  ) false", **scope))
    # Only a member knows that a list may not mix types.
    policies.apply(policy("labels", "1 in [1, 'one']", **scope))
    policies.until(path, "Failed", "expected type 'int' but found 'string'")
    assert "labels says no" in tried(eu, tenant)


def test_a_change_goes_in_waves_stops_at_a_failure_and_is_undone(fleet, policies, eu, us):
    tenant = fleet.synced()
    scope = only(tenant) | {"rollout": {"waves": [{"clusters": ON_EU, "soak": "1h"}]}}
    path = policies.apply(policy("labels", HAS_APP, **scope))
    policies.until(path, "RollingOut", "soaking")
    assert ("says no" in tried(eu, tenant), ours_in(us)) == (True, {})

    policies.in_force(policy("labels", HAS_APP, **only(tenant)))
    scope["rollout"]["waves"][0]["soak"] = "0"
    before = us.api.get(ADMISSION_POLICY.path("tenantry-policy.labels"))["spec"]
    policies.apply(policy("labels", "1 in [1, 'one']", **scope))
    policies.until(path, "RolloutFailed", "eu: ")
    assert us.api.get(ADMISSION_POLICY.path("tenantry-policy.labels"))["spec"] == before

    fleet.hub.run("rollout", "undo", "policy/labels")
    assert "is rolled out" in fleet.hub.run("rollout", "status", "policy/labels")


@pytest.mark.both_modes
def test_the_audit_counts_exactly_lists_stably_and_shows_a_tenant_only_its_own(
    fleet, policies, eu, us
):
    big, small = fleet.synced(), fleet.synced(members=[person("vera", "viewer")])
    for member, tenant, count in ((eu, big, 230), (us, big, 3), (us, small, 2)):
        for at in range(count):
            member.api.create(CONFIG_MAP.path("", tenant), CONFIG_MAP.new({"name": f"bad-{at:03}"}))
    rule = "!object.metadata.name.startsWith('bad-')"
    path = policies.in_force(
        policy("names", rule, "configmaps", enforcement="Audit", **only(big, small))
    )

    status = policies.audited(path, 235)
    assert status["violationsByTenant"] == {big: 233, small: 2}
    assert {it["name"]: it["violations"] for it in status["clusters"]} == {
        "ap": 0,
        "eu": 230,
        "us": 5,
    }
    assert [it["name"] for it in status["violations"]] == [f"bad-{at:03}" for at in range(20)]
    assert metric(fleet, "tenantry_policy_violations", policy="names", tenant=small) == 2
    vera = signed_in(fleet.hub, "vera")
    [own] = wait_for("her report", lambda: vera.get(ComplianceReport.kind.path())["items"])
    assert (own["metadata"]["namespace"], own["status"]["policies"]["names"]["total"]) == (small, 2)

    with fleet.cluster_with("eu", "policyAuditInterval", "1s"):
        eu.api.delete(CONFIG_MAP.path("bad-229", big))
        assert policies.audited(path, 234)["violations"] == status["violations"]


def test_a_preview_lists_what_would_be_refused_and_changes_nothing(fleet, eu, tmp_path):
    tenant, file = fleet.synced(), tmp_path / "policy.yaml"
    create(eu, tenant, pod("bare"))
    create(eu, tenant, pod("fine", {"app": "x"}))
    file.write_text(yaml.safe_dump(policy("labels", HAS_APP, **only(tenant))))

    found = orjson.loads(fleet.hub.run("policy", "preview", "-f", file, "-o", "json"))

    listed = [
        (it["cluster"], it["name"]) for each in found["results"] for it in each.get("first", ())
    ]
    assert (found["total"], listed, ours_in(eu)) == (1, [("eu", "bare")], {})
    file.write_text(yaml.safe_dump(policy("labels", "nonsense(")))
    bad = tenantry("policy", "preview", "-f", file, "--kubeconfig", fleet.hub.kubeconfig)
    assert "line 1, column 10" in one_line_error(bad)


def test_an_imported_rule_gives_its_verdicts_in_a_member(fleet, policies, eu, tmp_path):
    """The selector of one branch of a match must not bind the other."""
    strict, lax = unique(), fleet.synced()
    fleet.synced(strict, namespaces=[{"name": strict, "labels": {"level": "high"}}])
    branches = [
        {"resources": {"kinds": ["Pod"], "namespaceSelector": {"matchLabels": {"level": "high"}}}},
        {"resources": {"kinds": ["Pod"], "selector": {"matchLabels": {"checked": "y*"}}}},
    ]
    pattern = {
        "spec": {
            "=(volumes)": [{"X(emptyDir)": "null"}],
            "=(initContainers)": [{"image": "!*:latest"}],
        }
    }
    rule = {
        "name": "tidy",
        "match": {"any": branches},
        "validate": {"pattern": pattern, "failureAction": "Enforce"},
    }
    source = {
        "apiVersion": "kyverno.io/v1",
        "kind": "ClusterPolicy",
        "metadata": {"name": "tidy"},
        "spec": {"rules": [rule]},
    }
    Path(tmp_path, "kyverno.yaml").write_text(yaml.safe_dump(source))
    policies.in_force(
        yaml.safe_load(tenantry("policy", "import", tmp_path / "kyverno.yaml").stdout)
    )

    late = {"initContainers": [{"name": "init", "image": "init:latest"}]}
    assert tried(eu, strict) == tried(eu, lax, pod(**late)) == ""
    assert "tidy failed" in tried(eu, strict, pod(**late))
    assert "tidy failed" in tried(eu, lax, pod(labels={"checked": "yes"}, **late))
