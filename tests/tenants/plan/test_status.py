from tenants.kinds.report import NamespaceUsage, UsageReportStatus
from tenants.plan.boundary_warnings import exhausted_quotas
from tenants.plan.status import tenant_status
from tests.builders import cluster, plan_for, tenant

SYNCED = UsageReportStatus(sequence=7, state="Synced")


def ready_condition(reports, clusters, /, **spec):
    wanted = tenant(**spec)
    plan = plan_for(wanted, clusters, sequence=7)
    status = tenant_status(wanted, plan, {each.name: each for each in clusters}, reports)
    return status.conditions[0].reason, status.explanation


def test_ready_needs_an_answer_to_the_current_plan():
    assert ready_condition({"eu": SYNCED}, [cluster("eu")]) == ("Synced", "in sync on 1 cluster")
    assert ready_condition({"eu": SYNCED.but(sequence=6)}, [cluster("eu")])[0] == "Progressing"


def test_an_old_success_does_not_hide_a_lost_cluster():
    reason, message = ready_condition({"eu": SYNCED}, [cluster("eu", ready=False)])
    assert (reason, message) == ("ClusterNotReady", "eu: cluster not ready: no answer")


def test_a_failure_is_named_before_clusters_that_are_on_their_way():
    reports = {"us": UsageReportStatus(sequence=7, state="Failed", message="refused")}
    reason, message = ready_condition(reports, [cluster("eu"), cluster("us")])
    assert (reason, message) == ("SyncFailed", "us: refused; eu: waiting for its report")


def test_a_mistyped_cluster_name_is_pointed_out():
    reason, message = ready_condition({}, [cluster("eu")], clusters={"names": ["ue"]})
    assert (reason, message) == (
        "NoClusters",
        "no cluster matches spec.clusters; not registered: ue",
    )


def test_settings_that_can_have_no_effect_are_pointed_out():
    quota = {"hard": {"pods": 1}, "clusters": [{"name": "eu", "weight": 0}, {"name": "eu1"}]}
    overrides = [{"clusters": {"names": ["su"]}}]
    _, message = ready_condition({"eu": SYNCED}, [cluster("eu")], quota=quota, overrides=overrides)
    assert message.endswith("every cluster has weight 0; not registered: eu1, su")


def state_on_eu(report, **cluster_fields):
    wanted, eu = tenant(), cluster("eu", **cluster_fields)
    plan = plan_for(wanted, [eu], sequence=7)
    return tenant_status(wanted, plan, {"eu": eu}, {"eu": report}).clusters[0]


def test_a_cluster_shows_the_cause_of_only_its_current_answer():
    denied = UsageReportStatus(sequence=7, state="Failed", reason="WebhookDenied", subject="hook")
    state = state_on_eu(denied)
    assert (state.reason, state.cause, state.subject) == ("SyncFailed", "WebhookDenied", "hook")
    assert state_on_eu(denied.but(sequence=6)).cause == ""
    lost = state_on_eu(denied, ready=False)
    assert (lost.reason, lost.cause, lost.subject) == ("ClusterNotReady", "Probed", "")


def test_only_a_foreign_quota_that_is_used_up_is_listed_as_exhausted():
    quotas = [
        {"metadata": {"namespace": "team", "name": name}, "spent": spent}
        for name, spent in (("full", ["pods"]), ("roomy", []))
    ]
    usage = NamespaceUsage(name="team", phase="Active", exhausted_quotas=exhausted_quotas(quotas))
    [found] = state_on_eu(SYNCED.but(namespaces=[usage])).exhausted_quotas
    assert found.quota == "team/full"
    assert found.message.endswith("has no room for more pods")
