from governance.plan.preflight import run_preflight
from tenants.member.pods import trimmed_pod
from testbed.samples import pod_spec
from tests.governance.builders import at, pinned, task


def pod(name, created=-60, uid=None, template=None):
    metadata = {"name": name, "namespace": "team", "uid": uid or name}
    metadata["creationTimestamp"] = at(created).isoformat()
    if template:
        metadata["labels"] = {"pod-template-hash": template}
        metadata["ownerReferences"] = [
            {"kind": "ReplicaSet", "name": f"web-{template}", "controller": True}
        ]
    status = {"conditions": [{"type": "Ready", "status": "True"}]}
    return trimmed_pod(
        {"metadata": metadata, "spec": pod_spec({}) | {"nodeName": "node"}, "status": status}
    )


def test_a_pod_that_is_younger_than_the_breach_is_not_meant():
    assert run_preflight(task(), [pod("web")], []).pods == [pinned("web")]
    newer = run_preflight(task(), [pod("web", created=1)], [])
    assert (newer.reason, "newer than the breach" in newer.missing) == ("PodNewerThanBreach", True)


def test_once_a_pod_is_pinned_no_namesake_is_meant():
    assert (
        run_preflight(task(status={"pods": [pinned("web")]}), [pod("web", uid="other")], []).pods
        == []
    )


def test_the_replicas_of_a_deployment_count_together_during_a_rollout():
    pods = [pod("web", template="a"), pod("new", template="b"), pod("bare")]
    [quorum] = run_preflight(task(budget={"minHealthy": 1}), pods, []).quorums
    assert (quorum.name, quorum.healthy) == ("by budget.minHealthy, Deployment web", ["new", "web"])


def test_a_pod_that_is_being_deleted_can_be_isolated_but_is_not_healthy():
    pods = [pod("web", template="a") | {"ending": True}, pod("new", template="a")]
    seen = run_preflight(task(budget={"minHealthy": 1}), pods, [])
    assert (seen.pods, seen.quorums[0].healthy) == ([pinned("web")], ["new"])
