"""Gatekeeper's templates and constraints on the hub, and the webhook for Rego."""

import psutil
import pytest
import yaml

from admission.kinds.constraint import constraint_kind
from admission.kinds.findings import ComplianceReport, PolicyReport
from admission.kinds.inventory import SyncSet
from e2e.harness import signed_in, unique
from e2e.policies import create, ours_in, pod, tried
from sync.kube.errors import StatusError
from sync.kube.objects import CONFIG_MAP, NETWORK_POLICY
from testbed.ports import free_port
from testbed.samples import constraint, template
from testbed.waiting import wait_for
from testbed.webhook import Webhook

NEEDS_LABEL = """
violation[{"msg": msg}] {
    not input.review.object.metadata.labels[input.parameters.label]
    msg := sprintf("it lacks %v", [input.parameters.label])
}
"""
NEEDS_A_POLICY = """
violation[{"msg": "the namespace has no policy of its own"}] {
    not data.inventory.namespace[input.review.namespace]["networking.k8s.io/v1"].NetworkPolicy.own
}
"""
UNIQUE_HOST = """
violation[{"msg": msg}] {
    other := data.inventory.namespace[namespace].v1.ConfigMap[name]
    other.data.host == input.review.object.metadata.labels.host
    msg := sprintf("the host is taken by %v/%v", [namespace, name])
}
"""
ENDLESS = """
violation[{"msg": "never"}] {
    many := numbers.range(1, 3000)
    many[_] + many[_] + many[_] < 0
}
"""
TEXT = {"type": "string"}
APP = {"parameters": {"label": "app"}}


def on(tenant, **more):
    chosen = {"tenants": tenant, "clusters": "eu"} | more
    return {f"policy.tenantry.io/{key.replace('_', '-')}": it for key, it in chosen.items()}


def reasons(policies, path, plan):
    """The reasons and subjects that a constraint's status and its report give for eu."""
    report = policies.status(PolicyReport.kind.path(PolicyReport.name_for(plan, "eu")))
    statuses = report, *policies.status(path)["clusters"]
    return {(status.get("reason", ""), status.get("subject", "")) for status in statuses}


@pytest.fixture
def webhook(fleet, eu, tmp_path):
    with Webhook(eu, tmp_path / "webhook") as running:
        yield running
    assert "Traceback" not in running.log.read_text()


def test_a_template_brings_its_kind_with_its_schema_and_takes_it_away(hub, kubectl):
    definition = template(
        "NeedsLabel", NEEDS_LABEL, label=TEXT, most={"type": "integer", "default": 3}
    )
    good = constraint("NeedsLabel", "app", {}, **APP)
    kubectl("apply", "-f-", stdin=definition | {"apiVersion": "templates.gatekeeper.sh/v1beta1"})
    assert "unchanged" in kubectl(
        "apply", "-f-", stdin=definition | {"apiVersion": "templates.gatekeeper.sh/v1beta1"}
    )
    kubectl("apply", "-f-", stdin=good)

    assert "app" in kubectl("get", "constraints")
    assert (
        yaml.safe_load(kubectl("get", "needslabel", "app", "-oyaml"))["spec"]["parameters"]["most"]
        == 3
    )
    for parameters, cause in (
        ({"label": 1}, "is not of type 'string'"),
        ({"lable": "x"}, 'did you mean "label"'),
    ):
        assert cause in kubectl.refused(
            "apply", "-f-", stdin=constraint("NeedsLabel", "bad", {}, parameters=parameters)
        )
    path = constraint_kind("NeedsLabel").kind.path("app")
    assert signed_in(hub, "robot", "tenantry:gitops").get(path)
    assert signed_in(hub, "nobody").send("GET", path).status == 403

    hub.process.stop()
    hub.start()
    wait_for("its status", lambda: "it selects no cluster" in str(hub.api.get(path)["status"]))
    kubectl("delete", "-f-", stdin=definition)
    assert "needslabel" not in kubectl("api-resources")
    wait_for("its plan to go", lambda: kubectl.attempt("get", "policyplans").stdout == "")
    kubectl("apply", "-f-", stdin=definition)
    assert hub.api.find(path) is None
    kubectl("delete", "-f-", stdin=definition)


@pytest.mark.parametrize(
    ("rego", "cause"),
    [
        ('violation[{"msg": "x"}] {\n  1 +\n}', r"targets\[0\].rego: line 4, column 1: "),
        ('violation[{"msg": http.send({}).body}] { true }', "cannot reach the network"),
        ("allow { true }", "no rule named violation"),
    ],
)
def test_bad_rego_is_refused_with_its_position(policies, rego, cause):
    path = policies.apply(template("Picky", NEEDS_LABEL))
    with pytest.raises(StatusError, match=cause):
        policies.apply(template("Picky", rego))
    assert policies.api.get(path)["metadata"]["generation"] == 1


def test_a_template_with_cel_runs_in_the_api_server_under_every_match_field(fleet, policies, eu):
    name = unique()
    inside, outside, unlabelled = (f"{name}-{it}" for it in ("in", "out", "plain"))
    labelled = [
        {"name": it, "labels": {"strict": "yes"}} for it in (inside, outside, f"other-{name}")
    ]
    fleet.synced(name, namespaces=[*labelled, unlabelled])
    policies.apply(
        template("Never", NEEDS_LABEL, cel="variables.params.label == 'none'", label=TEXT)
    )
    match = {
        "kinds": [{"apiGroups": [""], "kinds": ["Pod"]}],
        "scope": "Namespaced",
        "namespaces": [f"{name}-*"],
        "excludedNamespaces": ["*-out"],
        "namespaceSelector": {"matchLabels": {"strict": "yes"}},
        "labelSelector": {"matchExpressions": [{"key": "free", "operator": "DoesNotExist"}]},
        "name": "web-*",
    }
    path = policies.in_force(constraint("Never", "it", on(name), match=match, **APP))

    assert "Never says no" in tried(eu, inside, pod("web-1"))
    assert policies.status(path)["clusters"][0]["enforcer"] == "Native"
    spared = [tried(eu, it, pod("web-1")) for it in (outside, unlabelled, f"other-{name}")]
    spared += [tried(eu, inside, pod("db-1")), tried(eu, inside, pod("web-1", {"free": "y"}))]
    spared.append(tried(eu, inside, CONFIG_MAP.new({"name": "web-1"}), CONFIG_MAP))
    assert spared == [""] * 6


@pytest.mark.parametrize(
    ("match", "cause"),
    [
        ({"kinds": [{"apiGroups": [""], "kinds": ["Node"]}]}, "in no namespace"),
        ({"kinds": [{"apiGroups": [""], "kinds": ["Deployment"]}]}, "no kind that it matches"),
        ({"namespaces": ["elsewhere"], "kinds": [{"kinds": ["Pod"]}]}, "none of the namespaces"),
    ],
)
def test_status_says_when_a_constraint_can_match_nothing(fleet, policies, match, cause):
    policies.apply(template("Never", cel="false"))
    path = policies.apply(constraint("Never", "it", on(fleet.synced()), match=match))
    policies.until(path, "InForce", cause)


def test_rego_is_only_audited_until_a_webhook_runs_which_needs_no_hub(
    fleet, policies, eu, tmp_path
):
    tenant = fleet.synced()
    create(eu, tenant, pod("bare"))
    policies.apply(template("NeedsLabel", NEEDS_LABEL, label=TEXT))
    path = policies.apply(constraint("NeedsLabel", "app", on(tenant), **APP))
    policies.until(path, "AuditOnly", "tenantry agent --webhook-url")
    assert reasons(policies, path, "needslabel.app") == {("RegoWebhookMissing", "")}
    assert policies.audited(path, 1)["violations"][0]["message"] == "it lacks app"
    assert tried(eu, tenant) == ""

    with Webhook(eu, tmp_path / "webhook") as webhook:
        policies.until(path, "InForce")
        assert reasons(policies, path, "needslabel.app") == {("", "")}
        assert "[app] it lacks app" in tried(eu, tenant)
        fleet.hub.process.stop()
        try:
            webhook.process.kill()
            webhook.start()
            wait_for("the webhook", lambda: tried(eu, tenant, pod(labels={"app": "x"})) == "")
            [opa] = psutil.Process(webhook.process.pid).children()
            opa.kill()
            assert "[app] it lacks app" in tried(eu, tenant)
        finally:
            fleet.hub.start()
    policies.until(path, "AuditOnly")
    assert ours_in(eu) == {}


def test_a_stopped_webhook_blocks_nothing_that_is_only_audited_or_warned_of(
    fleet, policies, eu, webhook
):
    tenant = fleet.synced()
    policies.apply(template("NeedsLabel", NEEDS_LABEL, label=TEXT))
    scoped = [{"action": "deny", "enforcementPoints": [{"name": "audit.gatekeeper.sh"}]}]
    actions = {"dryrun": {}, "warn": {}, "scoped": {"scopedEnforcementActions": scoped}}
    for action, more in actions.items():
        policies.in_force(
            constraint("NeedsLabel", action, on(tenant), enforcementAction=action, **APP, **more)
        )

    assert tried(eu, tenant) == 'warned: 299 - "[warn] it lacks app"'
    webhook.process.kill()
    assert tried(eu, tenant) == ""


def test_a_webhook_that_the_api_server_cannot_reach_is_reported_and_blocks_nothing(
    fleet, policies, eu, tmp_path
):
    tenant, miswired = fleet.synced(), Webhook(eu, tmp_path / "webhook")
    miswired.flags = [f"--webhook-listen=127.0.0.1:{free_port()}"]
    policies.apply(template("NeedsLabel", NEEDS_LABEL, label=TEXT))
    path = policies.apply(constraint("NeedsLabel", "app", on(tenant), **APP))
    with miswired:
        policies.until(path, "Failed", "its webhook does not answer")
        blamed = "WebhookUnavailable", "webhook-probe.policy.tenantry.io"
        assert reasons(policies, path, "needslabel.app") == {blamed}
        assert tried(eu, tenant) == ""


def test_a_constraint_that_its_changed_template_refuses_stays_as_it_was(fleet, policies, eu):
    tenant, rule = fleet.synced(), "variables.params.label == 'none'"
    policies.apply(template("Never", cel=rule, label=TEXT))
    path = policies.in_force(constraint("Never", "it", on(tenant), **APP))
    policies.apply(template("Never", cel="true", renamed=TEXT))
    policies.until(path, "Failed", "the last plan stays in force")
    assert "Never says no" in tried(eu, tenant)


def test_the_inventory_follows_the_member_and_a_long_rule_is_cut_off(fleet, policies, eu, webhook):
    tenant, other = fleet.synced(), fleet.synced()
    create(eu, tenant, pod("early"))
    kinds = [{"group": "networking.k8s.io", "version": "v1", "kind": "NetworkPolicy"}]
    policies.api.create(SyncSet.kind.path(), {"metadata": {"name": "it"}, "spec": {"gvks": kinds}})
    policies.paths[SyncSet.kind.path("it")] = None
    policies.apply(template("Fenced", NEEDS_A_POLICY))
    path = policies.in_force(constraint("Fenced", "it", on(tenant)))
    told = wait_for(
        "its report", lambda: policies.api.find(ComplianceReport.kind.path("eu", tenant))
    )
    assert ("early" in str(told), "no policy of its own" in str(told)) == (True, False)
    own = NETWORK_POLICY.new({"name": "own"}, spec={"podSelector": {}})

    eu.api.create(NETWORK_POLICY.path("", tenant), own)
    wait_for("the pod to be admitted", lambda: tried(eu, tenant) == "")
    eu.api.delete(NETWORK_POLICY.path("own", tenant))
    wait_for("it to be refused", lambda: "no policy of its own" in tried(eu, tenant))
    assert "warnings" not in policies.status(path)["clusters"][0]

    policies.apply(template("Endless", ENDLESS))
    policies.in_force(constraint("Endless", "it", on(other)))
    assert "was cut off" in tried(eu, other)
    assert "no policy of its own" in tried(eu, tenant)


@pytest.mark.both_modes
def test_a_tenant_is_never_told_of_another_tenants_object(fleet, policies, eu, webhook):
    tenant, other = fleet.synced(), fleet.synced()
    for namespace, name, host in ((other, "secret-plan", "theirs"), (tenant, "mine", "ours")):
        claim = CONFIG_MAP.new({"name": name}, data={"host": host})
        eu.api.create(CONFIG_MAP.path("", namespace), claim)
    create(eu, tenant, pod("early", {"host": "theirs"}))
    kinds = [{"version": "v1", "kind": "ConfigMap", "group": ""}]
    policies.api.create(SyncSet.kind.path(), {"metadata": {"name": "it"}, "spec": {"gvks": kinds}})
    policies.paths[SyncSet.kind.path("it")] = None
    policies.apply(template("UniqueHost", UNIQUE_HOST))
    path = policies.in_force(constraint("UniqueHost", "warn", on(tenant), enforcementAction="warn"))
    warning = tried(eu, tenant, pod(labels={"host": "theirs"}))
    policies.in_force(constraint("UniqueHost", "deny", on(tenant)))
    refusal = tried(eu, tenant, pod(labels={"host": "theirs"}))
    report = wait_for("it", lambda: policies.api.find(ComplianceReport.kind.path("eu", tenant)))

    assert (warning.split(":")[0], refusal.split(":")[0]) == ("warned", "refused")
    for told in (warning, refusal, str(report)):
        assert "secret-plan" not in told
        assert "shown only to the platform" in told
    assert f"taken by {tenant}/mine" in tried(eu, tenant, pod(labels={"host": "ours"}))
    assert f"taken by {other}/secret-plan" in webhook.log.read_text()
    assert f"taken by {other}/secret-plan" in str(policies.audited(path, 1)["violations"])
