import pytest

from workloads.plan.health import health_of


def live(type_, message):
    conditions = [{"type": type_, "status": "True", "message": message}]
    status = {"observedGeneration": 1, "conditions": conditions}
    return {"metadata": {"generation": 1}, "status": status, "updates_itself": True}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            'pods "web-1" is forbidden: exceeded quota: tenantry, requested: pods=1',
            ("Progressing", "QuotaExceeded", "tenantry"),
        ),
        (
            'admission webhook "gate.example.com" denied the request: no',
            ("Failed", "WebhookDenied", "gate.example.com"),
        ),
        ("violates PodSecurity", ("Failed", "ReplicaFailure", "")),
    ],
)
def test_refused_pods_fail_a_deployment_unless_a_quota_refused_them(message, expected):
    health = health_of("Deployment", live("ReplicaFailure", message), 1)
    assert (health.state, health.reason, health.subject) == expected


def test_a_failed_job_has_its_own_reason():
    health = health_of("Job", live("Failed", "backoff limit"), 1)
    assert (health.state, health.reason) == ("Failed", "JobFailed")
