import pytest

from sync.kube.capacity import Restriction
from tests.workloads.fleet import cluster_info, decided, workload
from workloads.kinds.placement import Placement, Spread
from workloads.plan.offers import Offer, OfferQuery, Slot, offers
from workloads.plan.unplaceable import shortfall
from workloads.plan.variant import Variant

A, B, FULL = cluster_info("a", 4), cluster_info("b", 4), cluster_info("full", 0)
LOST = cluster_info("lost", 4, ready=False)
TWO = {"spread": {"minClusters": 2}}


@pytest.mark.parametrize(
    ("asked", "infos", "reason", "subject", "clusters"),
    [
        (workload(2, **TWO), [A], "SpreadUnsatisfiable", "minClusters", {}),
        (
            workload(2, **TWO),
            [A, LOST],
            "SpreadUnsatisfiable",
            "minClusters",
            {"lost": "ClusterNotReady"},
        ),
        (
            workload(9, **TWO),
            [A, FULL],
            "InsufficientCapacity",
            "cpu",
            {"full": "InsufficientCapacity"},
        ),
        (
            workload(6, spread={"maxClusters": 1}),
            [A, B],
            "SpreadUnsatisfiable",
            "maxClusters",
            dict.fromkeys("ab", "InsufficientCapacity"),
        ),
        (workload(5), [A], "InsufficientCapacity", "", {"a": "InsufficientCapacity"}),
        (
            workload(1, requiredAPIs=["x/v1"]),
            [A],
            "NoEligibleCluster",
            "",
            {"a": "RequiredAPIMissing"},
        ),
        (workload(1), [], "NoEligibleCluster", "", {}),
    ],
)
def test_a_problem_names_its_cause_and_the_clusters_to_blame(
    asked, infos, reason, subject, clusters
):
    obstacle = decided(asked, infos).problem_obstacle
    assert (obstacle.reason, obstacle.subject) == (reason, subject)
    assert {blamed.cluster: blamed.reason for blamed in obstacle.clusters} == clusters


def test_a_spread_over_too_few_clusters_is_not_blamed_on_an_ample_budget():
    budget = Restriction("InsufficientBudget", "the budget for pods", "pods")
    error = shortfall(
        Placement(spread=Spread(min_clusters=2)), 2, [Offer("a", 60, budget, score=1)]
    )
    assert str(error) == (
        "cannot place 2 replicas: spread.minClusters needs 2 clusters, and only 1 can be used"
    )


def test_a_spent_budget_says_what_is_needed_and_what_is_free():
    slot = Slot(Variant(pod_cost={"requests.cpu": 8000}), {"requests.cpu": 5500})
    error = shortfall(Placement(), 1, offers(OfferQuery(Placement(), {"a": slot}), [A]))
    assert (error.reason, error.subject) == ("InsufficientBudget", "requests.cpu")
    assert "a: one replica needs 8 of requests.cpu, and the budget has 5500m free" in str(error)


def test_the_obstacle_goes_when_the_problem_does():
    assert decided(workload(5), [A, B], decided(workload(5), [A])).problem_obstacle is None
