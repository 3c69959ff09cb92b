from datetime import timedelta

from federation.model.conditions import Finding
from sync.kube.capacity import Capacity
from tests.workloads.fleet import START, cluster_info, decided, ready, running, workload
from workloads.kinds.workload_plan import PodCounts, WorkloadReportStatus
from workloads.plan.cluster_info import ClusterInfo

WEB = workload(4, strategy="Packed", preferences=[{"names": ["a"]}])
A, B, C = cluster_info("a", 9), cluster_info("b", 9), cluster_info("c", 1)
LOST = cluster_info("a", 9, ready=False)


def back(minutes):
    return cluster_info("a", 9, since=START + timedelta(minutes=minutes))


def failed_over():
    return decided(WEB, [LOST, B, C], decided(WEB, [A, B, C]), minutes=5)


def test_replicas_start_elsewhere_at_the_deadline_and_leave_once_those_are_ready():
    assert running(decided(WEB, [LOST, B, C], decided(WEB, [A, B, C]), minutes=4.9)) == {"a": 4}
    moving = failed_over()
    assert (moving.wanted, running(moving)) == ({"b": 4}, {"a": 4, "b": 4})
    assert running(decided(WEB, [LOST, B, C], moving, ready(moving, "b"), minutes=6)) == {"b": 4}


def test_nothing_is_evicted_without_a_destination_and_only_as_many_as_have_one():
    first = decided(WEB, [A])
    stuck = decided(WEB, [LOST], first, minutes=9)
    assert (stuck.allotments, stuck.failovers) == (first.allotments, [])
    assert "no other cluster can take them" in stuck.note
    assert decided(WEB, [A], stuck, minutes=10) == first
    assert decided(WEB, [LOST, C], stuck, minutes=10).wanted == {"a": 3, "c": 1}


def test_a_pending_eviction_is_called_off_when_the_cluster_recovers():
    moving = failed_over()
    after = decided(WEB, [back(6), B, C], moving, ready(moving, "a"), minutes=6)
    assert (after.wanted, running(after), after.home) == ({"a": 4}, {"a": 4}, {})


def test_the_way_back_waits_and_waits_longer_after_each_failover():
    moving = failed_over()
    away = decided(WEB, [LOST, B, C], moving, ready(moving, "b"), minutes=6)
    assert decided(WEB, [back(10), B, C], away, minutes=14).wanted == {"b": 4}
    returning = decided(WEB, [back(10), B, C], away, minutes=15)
    assert (returning.wanted, running(returning)) == ({"a": 4}, {"a": 4, "b": 4})

    twice = away.but(failovers=away.failovers * 2)
    assert decided(WEB, [back(10), B, C], twice, minutes=19).wanted == {"b": 4}
    assert decided(WEB, [back(10), B, C], twice, minutes=20).wanted == {"a": 4}


def test_nothing_moves_while_most_clusters_look_lost():
    after = decided(
        WEB, [LOST, B, cluster_info("c", 1, ready=False)], decided(WEB, [A, B, C]), minutes=9
    )
    assert after.wanted == {"a": 4}
    assert "2 of 3 clusters look lost at once" in after.note


def test_a_duplicated_workload_replaces_a_lost_cluster_only_if_it_is_held_to_a_number():
    everywhere = workload(2, strategy="Duplicated")
    assert decided(everywhere, [LOST, B], decided(everywhere, [A, B]), minutes=9).wanted == {
        "a": 2,
        "b": 2,
    }
    one = workload(2, strategy="Duplicated", spread={"maxClusters": 1})
    away = decided(one, [LOST, B], decided(one, [A, B]), minutes=9)
    assert away.wanted == {"b": 2}
    assert decided(one, [back(10), B], away, minutes=20).wanted == {"a": 2}


def test_replicas_that_stay_unschedulable_move_and_do_not_come_straight_back():
    first = decided(WEB, [A, B])
    census = PodCounts(pods=4, bound=1, unschedulable_since=START)
    stuck = {"a": WorkloadReportStatus(sequence=first.allotments["a"].sequence, census=census)}
    assert decided(WEB, [A, B], first, stuck, minutes=4).wanted == {"a": 4}
    moved = decided(WEB, [A, B], first, stuck, minutes=5)
    assert moved.wanted == decided(WEB, [A, B], moved, minutes=6).wanted == {"a": 1, "b": 3}


def test_a_workload_with_a_volume_never_moves_by_itself():
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    database = workload(1, pod={"volumes": volumes})
    first = decided(database, [A, B], claims={"a": ["data"]})
    for trouble in (LOST, cluster_info("a", 9, scheduling="Draining")):
        after = decided(database, [trouble, B], first, minutes=99)
        assert after.allotments == first.allotments
        assert "stays where its data is" in after.note
    orphaned = decided(workload(2, generation=2, pod={"volumes": volumes}), [B], first, minutes=99)
    assert (running(orphaned), "which has left the hub" in orphaned.problem) == ({}, True)

    stopped = decided(
        workload(0, generation=2, pod={"volumes": volumes}), [cluster_info("a", 1), B], first
    )
    again = decided(
        workload(1, generation=3, pod={"volumes": volumes}), [cluster_info("a", 1), B], stopped
    )
    assert (running(stopped), running(again)) == ({"a": 0}, {"a": 1})


def test_a_workload_goes_to_where_its_claim_already_is():
    pod = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    assert decided(workload(1, pod=pod), [A, C], claims={"c": ["data"]}).wanted == {"c": 1}
    assert "it has no claim data" in decided(workload(1, pod=pod), [A, C]).problem
    assert (
        "choose one"
        in decided(workload(1, pod=pod), [A, C], claims=dict.fromkeys("ac", ("data",))).problem
    )

    divided = decided(workload(4), [A, B])
    gathered = decided(workload(4, generation=2, pod=pod), [A, B], divided, claims={"b": ["data"]})
    assert gathered.wanted == {"b": 4}


def test_replicas_that_went_with_a_cluster_and_have_no_room_are_not_passed_over():
    first = decided(workload(2), [cluster_info("a", 1), cluster_info("b", 1)])
    assert "replicas were lost" in decided(workload(2), [cluster_info("a", 0)], first).note


def test_a_finished_job_stays_where_it_ran_when_only_its_placement_changes():
    first = decided(workload(1), [A])
    done = {"a": WorkloadReportStatus(sequence=first.allotments["a"].sequence, state="Finished")}
    edited = workload(1, generation=2, failover={"after": "1s"})
    assert running(
        decided(edited, [cluster_info("a", 9, scheduling="Draining"), B], first, done)
    ) == {"a": 1}


def test_scaling_down_does_not_wait_for_a_replacement():
    smaller = workload(1, generation=2, strategy="Packed", preferences=[{"names": ["a"]}])
    assert running(decided(smaller, [LOST, B, C], failed_over(), minutes=6)) == {"a": 1, "b": 1}


def test_a_drain_keeps_the_spread():
    wide = workload(4, spread={"minClusters": 2})
    drained = decided(wide, [cluster_info("a", 9, scheduling="Draining"), B], decided(wide, [A, B]))
    assert drained.wanted == {"a": 1, "b": 3}
    assert "replicas stay on a" in drained.note


def test_a_cluster_whose_agent_is_too_old_is_not_lost():
    too_old = Finding("Connected", False, "AgentTooOld", is_unknown=True)
    status = A.cluster.status.but(conditions=A.cluster.status.conditions_from([too_old], 1))
    waiting = ClusterInfo(A.cluster.but(status=status), Capacity())
    waiting.since = START
    first = decided(WEB, [A, B, C])
    assert decided(WEB, [waiting, B, C], first, minutes=60) == first
