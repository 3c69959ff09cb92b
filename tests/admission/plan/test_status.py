import pytest

from admission.kinds.findings import PolicyReportStatus, PolicyStatus
from admission.kinds.plan import PolicyAssignment, PolicyPlan, PolicyPlanSpec, Program
from admission.kinds.policy import AdmissionPolicy
from admission.plan.status import summarize
from federation.kinds.cluster import Cluster
from federation.model.resource import ObjectMeta
from federation.model.validation import validated
from federation.runtime.cache import FixedViews
from testbed.samples import policy

ASSIGNMENT = PolicyAssignment(version="v1")


@pytest.mark.parametrize(
    ("report", "of_the_cluster", "of_the_policy"),
    [
        ({}, ("", ""), "InForce"),
        ({"given": "an older assignment"}, ("Progressing", ""), "Progressing"),
        ({"enforcer": "AuditOnly"}, ("RegoWebhookMissing", ""), "AuditOnly"),
        (
            {"failure": "no", "reason": "WebhookDenied", "subject": "guard.example.com"},
            ("WebhookDenied", "guard.example.com"),
            "Failed",
        ),
        ({"failure": "from an agent that gives no reason"}, ("Failed", ""), "Failed"),
    ],
)
def test_a_cluster_gives_the_finest_reason_and_ready_a_coarse_one(
    report, of_the_cluster, of_the_policy
):
    native = validated(AdmissionPolicy, policy("labels", "true")).spec.policy
    versions = {"v1": Program(policy=native, action="Deny")}
    spec = PolicyPlanSpec(source_uid="uid", versions=versions, clusters={"eu": ASSIGNMENT})
    plan = PolicyPlan(metadata=ObjectMeta(name="labels"), spec=spec)
    reports = {"eu": PolicyReportStatus(**{"given": ASSIGNMENT.digest} | report)}

    status = summarize(PolicyStatus(), 1, plan, reports, FixedViews().view(Cluster))

    [cluster] = status.clusters
    assert (cluster.reason, cluster.subject) == of_the_cluster
    assert status.condition("Ready").reason == of_the_policy
