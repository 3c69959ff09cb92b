"""Violations, policies and isolation limits, on members that have no node agent."""

from datetime import UTC, datetime

import pytest

from e2e.harness import Kubectl, deploy, metric, one_line_error, person, signed_in, tenantry, unique
from e2e.isolations import DESTROY, PAUSE, THROTTLE, Governed
from governance.kinds.policy import SETTINGS, GovernancePolicy, GovernanceSettings
from governance.kinds.task import IsolationTask
from governance.kinds.violation import Violation
from sync.kube.errors import StatusError
from sync.kube.objects import DISRUPTION_BUDGET, POD
from testbed.samples import alert
from testbed.simulated_nodes import add_node
from testbed.waiting import wait_for

pytestmark = pytest.mark.own_members


@pytest.fixture
def team(fleet):
    governed = Governed(fleet, members=[person("ada", "owner")])
    deploy(governed.eu, governed.name, 4)
    governed.pods = [*governed.ready_pods(4)]
    yield governed
    fleet.hub.api.send("DELETE", GovernanceSettings.kind.path(SETTINGS))


@pytest.mark.both_modes
def test_the_example_records_what_it_would_do_within_its_limits(fleet, team):
    kubectl = Kubectl(fleet.hub.kubeconfig)
    kubectl("apply", "-f", "manifests/governance.yaml")
    kubectl("wait", "--for=condition=Ready", "governancepolicy/runaway-cpu")
    first, second = (team.breach("cpu-saturation", pod=it) for it in team.pods[:2])
    wait_for("a verdict", lambda: "neither true nor false" in str(team.api.get(first)["status"]))
    assert metric(fleet, "tenantry_violations", state="Unmatched") >= 1

    team.api.merge(first, {"spec": {"value": 1}})
    team.until(
        team.task_of(first),
        "Simulated",
        "would ThrottleCPU to 250m, IsolateNetwork after 5m",
    )
    team.api.merge(second, {"spec": {"value": 0.97}})
    team.until(
        team.task_of(second),
        "Deferred",
        "budget.maxIsolated allows 1 of",
        reason="MaxIsolatedReached",
    )

    assert "Simulated" in kubectl("get", "isolations", "-n", team.name)
    assert [it["action"] for it in team.steps(team.task_of(first))] == ["match", "simulate"]
    team.api.merge(first, {"spec": {"resolved": True}})
    team.until(team.task_of(second), "Simulated")


def test_a_policy_that_is_armed_takes_up_the_breaches_that_last_and_can_be_undone(fleet, team):
    slo = team.policy(PAUSE, dryRun=True, retryFor="5m")
    violation = team.breach(slo, pod=team.pods[0])
    team.until(simulated := team.task_of(violation), "Simulated", reason="NodeAgentMissing")

    team.api.merge(GovernancePolicy.kind.path(slo), {"spec": {"dryRun": False}})
    wait_for("another task", lambda: team.task_of(violation) != simulated)
    team.until(armed := team.task_of(violation), "Active", reason="NodeAgentMissing")
    assert team.api.get(armed)["spec"]["revision"].endswith(".2")

    fleet.hub.run("rollout", "undo", f"governancepolicy/{slo}")
    team.until(armed, "Released", "its policy became a dry run", reason="PolicyChanged")


def test_a_hundred_reports_of_one_breach_make_one_task(fleet, team):
    slo, reporter = (
        team.policy(PAUSE, dryRun=True),
        signed_in(fleet.hub, "bot", "tenantry:reporters"),
    )
    firing = alert(slo, datetime.now(UTC), cluster="eu", namespace=team.name, pod=team.pods[0])

    answers = [reporter.create("/alertmanager", {"alerts": [firing]}) for _ in range(100)]
    violations = [team.breach(slo, api=reporter, pod=team.pods[0]) for _ in range(100)]

    assert [each["stored"] for each in answers] == [1] + [0] * 99
    assert len({*map(team.task_of, violations)}) == len(team.tasks()) == 1


def test_the_tenant_is_the_one_that_has_the_namespace_whatever_the_sender_says(fleet, team):
    other, moment = fleet.synced(), datetime.now(UTC)
    alerts = [
        alert("it", moment, cluster="eu", namespace=namespace, pod="it", tenant=other)
        for namespace in (team.name, "kube-system")
    ]

    answer = team.api.create("/alertmanager", {"alerts": alerts})

    assert 'no tenant has a namespace "kube-system"' in answer["rejected"][0]["cause"]
    stored = [len(team.api.get(Violation.kind.path("", it))["items"]) for it in (team.name, other)]
    assert stored == [1, 0]
    with pytest.raises(StatusError, match=f'has no namespace "{other}"'):
        team.breach("it", pod="it", namespace=other)
    with pytest.raises(StatusError, match="may not create violations"):
        signed_in(fleet.hub, "ada").create("/alertmanager", {"alerts": alerts})


def test_the_pause_switch_and_the_rate_hold_and_the_most_severe_goes_first(fleet, team):
    slo = team.policy(PAUSE, dryRun=True)
    fleet.hub.run("isolation", "pause")
    severities = zip(("Info", "Warning", "Critical"), team.pods, strict=False)
    info, warning, critical = (
        team.task_of(team.breach(slo, it, pod=pod)) for it, pod in severities
    )
    team.until(critical, "Deferred", reason="IsolationPaused")
    for task in team.api.get(IsolationTask.kind.path())["items"]:
        if "startedAt" in task["status"]:  # Another test's, which would count against the rate.
            team.api.delete(
                IsolationTask.kind.path(task["metadata"]["name"], task["metadata"]["namespace"])
            )

    team.api.merge(GovernanceSettings.kind.path(SETTINGS), {"spec": {"maxPerMinute": 1}})
    fleet.hub.run("isolation", "resume")

    team.until(critical, "Simulated")
    for task in (warning, info):
        team.until(task, "Deferred", "rate of 1 a minute", reason="RateLimited")


def test_healthy_replicas_and_disruption_budgets_are_kept(team):
    team.until(
        team.task_of(team.breach(team.policy(PAUSE, budget={"minHealthy": 4}), pod=team.pods[0])),
        "Deferred",
        "needs 4 healthy, and would have 3",
        reason="TooFewHealthy",
    )
    budget = DISRUPTION_BUDGET.new({"name": "all"}, spec={"minAvailable": 4, "selector": {}})
    path = DISRUPTION_BUDGET.path_of(
        team.eu.api.create(DISRUPTION_BUDGET.path("", team.name), budget)
    )
    wait_for("its count", lambda: team.eu.api.get(path)["status"].get("observedGeneration"))
    task = team.task_of(team.breach(team.policy(PAUSE, dryRun=True), pod=team.pods[1]))
    team.until(task, "Deferred", "PodDisruptionBudget all needs 4", reason="TooFewHealthy")

    team.eu.api.merge(path, {"spec": {"minAvailable": 3}})
    team.until(task, "Simulated")


def test_nothing_is_destroyed_whose_replacement_would_have_no_room(fleet):
    team = Governed(fleet)
    rare = {"example.com/rare": "1"}
    node = add_node(team.eu.api, unique(), size=rare)
    try:
        deploy(team.eu, team.name, 1, limits=rare)
        [pod] = team.ready_pods(1)
        task = team.task_of(team.breach(team.policy(DESTROY), pod=pod))
        team.until(task, "Deferred", reason="NoRoomForReplacement")
    finally:
        team.eu.api.delete(node)


def test_what_cannot_be_done_is_rolled_back_and_raised(fleet, team):
    task = team.task_of(team.breach(team.policy(THROTTLE, retryFor="1s"), pod=team.pods[0]))

    status = team.until(task, "Failed", "has no node agent", reason="NodeAgentMissing")

    assert status["subject"] == status["pods"][0]["node"]
    steps = [(it["action"], it["result"]) for it in team.steps(task)]
    assert steps[-2:] == [("roll-back", "Ordered"), ("roll-back", "Failed")]
    assert metric(fleet, "tenantry_isolation_tasks", phase="Failed") >= 1
    name = task.rpartition("/")[2]
    done = tenantry("isolation", "release", name, "--kubeconfig", fleet.hub.kubeconfig)
    assert f"look at the pods of {name}" in one_line_error(done)


@pytest.mark.both_modes
def test_a_destroy_that_the_node_does_not_carry_out_is_forced(team):
    task = team.task_of(team.breach(team.policy(DESTROY, retryFor="1s"), pod=team.pods[0]))
    team.until(task, "Failed", reason="ForceDeleted")
    assert "force-destroy" in [each["action"] for each in team.steps(task)]
    assert team.eu.api.find(POD.path(team.pods[0], team.name)) is None
    assert set(team.pods[1:]) < team.ready_pods(4).keys()


def test_a_task_takes_no_change_but_its_release_and_not_that_from_its_tenant(fleet, team):
    task = team.task_of(team.breach(team.policy(PAUSE, dryRun=True), pod=team.pods[0]))
    with pytest.raises(StatusError, match="the only change"):
        team.api.merge(task, {"spec": {"rules": {"dryRun": False}}})
    owner = signed_in(fleet.hub, "ada")
    assert owner.get(task)["spec"]["target"]["pod"] == team.pods[0]
    with pytest.raises(StatusError, match="may not patch"):
        owner.merge(task, {"spec": {"released": True}})
