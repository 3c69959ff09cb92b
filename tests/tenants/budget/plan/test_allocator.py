from dataclasses import replace

from hypothesis import example, given, settings
from hypothesis import strategies as st

from federation.model.quantity import ZERO, parse_amounts, total, written
from tenants.budget.plan.allocator import Demand, allocate
from tenants.kinds.ledger import by_cluster
from tenants.kinds.report import QuotaAsk
from tests.builders import quota

GPU = "requests.nvidia.com/gpu"
SIX = [f"{cluster}/{namespace}" for cluster in "abc" for namespace in "xy"]
THREE = ["a/n", "b/n", "c/n"]


def amounts(**texts):
    return parse_amounts({GPU if name == "gpu" else name: str(it) for name, it in texts.items()})


def asking(count=1, used=None, **each):
    return Demand(used=used or {}, asks=[QuotaAsk(owner="web", each=amounts(**each), count=count)])


def shares(budget, places=THREE, earlier=None, **demands):
    """Demands are given by cluster, for its last namespace."""
    last = {where[0]: where for where in places}
    given = dict.fromkeys(places, Demand()) | {last[name]: it for name, it in demands.items()}
    if earlier:
        given = {at: replace(it, goal=earlier[at]) for at, it in given.items()}
    return allocate(budget, given, afresh=not earlier)


def column(goals, resource):
    return [str(goal[resource]) for goal in goals.values()]


def test_idle_shares_follow_weights_in_round_units():
    budget = quota({"cpu": 1, "memory": "1Gi", "pods": 10}, clusters=[{"name": "a", "weight": 2}])
    goals = shares(budget, THREE[:2])
    assert written(goals["a/n"]) == {"cpu": "667m", "memory": "683Mi", "pods": "7"}
    assert written(goals["b/n"]) == {"cpu": "333m", "memory": "341Mi", "pods": "3"}


def test_two_pods_among_six_slots_take_all_the_cpu_with_them():
    goals = shares(quota({"pods": 2, "cpu": 2}), SIX)
    assert column(goals, "pods") == column(goals, "cpu") == list("101000")


def test_one_gpu_goes_to_whoever_asks_and_then_stays():
    budget = quota({GPU: 1, "pods": 12})
    moved = shares(budget, SIX, shares(budget, SIX), c=asking(gpu=1))
    assert column(moved, GPU) == list("000001")
    in_use = Demand(used=amounts(gpu=1))
    assert column(shares(budget, SIX, moved, c=in_use, a=asking(gpu=1)), GPU) == list("000001")
    assert shares(budget, SIX, moved) == moved


def test_a_pod_larger_than_any_share_gets_room():
    goals = shares(quota({"cpu": 12, "memory": "12Gi"}), b=asking(cpu=11))
    assert goals["b/n"]["cpu"] >= amounts(cpu=11)["cpu"]


def test_of_two_pods_that_do_not_both_fit_one_gets_all_that_it_needs():
    goals = shares(quota({"cpu": 10}), a=asking(cpu=6), b=asking(cpu=6))
    assert sum(goal["cpu"].milli >= 6000 for goal in goals.values()) == 1


def test_a_pod_that_can_never_fit_takes_nothing_from_those_that_run():
    goals = shares(quota({"cpu": 10}), a=Demand(used=amounts(cpu=9)), b=asking(cpu=11))
    assert column(goals, "cpu") == ["10", "0", "0"]


def test_new_demand_gets_only_what_is_free_whatever_its_weight():
    budget = quota({"pods": 10}, clusters=[{"name": "b", "weight": 100}])
    goals = shares(budget, a=Demand(used=amounts(pods=8)), b=asking(20, pods=1))
    assert column(goals, "pods") == ["8", "2", "0"]


def test_what_is_free_is_divided_among_new_demand_by_weight():
    budget = quota({"pods": 12}, clusters=[{"name": "b", "weight": 3}])
    running = Demand(used=amounts(pods=4))
    goals = shares(budget, a=asking(20, pods=1), b=asking(20, pods=1), c=running)
    assert column(goals, "pods") == ["2", "6", "4"]


def test_pods_that_are_being_replaced_come_before_new_demand():
    drained = Demand(used=amounts(pods=4), kept=amounts(pods=8))
    assert column(shares(quota({"pods": 10}), a=drained, b=asking(20, pods=1)), "pods") == list(
        "820"
    )


def test_a_weight_of_0_keeps_what_runs_and_gives_no_more():
    budget = quota({"pods": 10}, clusters=[{"name": "a", "weight": 0}])
    goals = shares(budget, a=asking(5, amounts(pods=3), pods=1), b=asking(20, pods=1))
    assert column(goals, "pods") == list("370")


def test_only_a_minimum_takes_a_share_below_its_use():
    budget = quota({"pods": 10}, clusters=[{"name": "b", "min": {"pods": 6}}])
    assert column(shares(budget, a=Demand(used=amounts(pods=8))), "pods") == list("460")


def test_a_pod_that_can_never_be_paid_for_takes_nothing_from_a_small_one():
    budget = quota({"cpu": 10, "memory": "10Gi"})
    goals = shares(budget, a=asking(cpu=11, memory="9Gi"), b=asking(9, cpu=1, memory="1Gi"))
    assert goals["b/n"]["memory"] >= amounts(memory="9Gi")["memory"]


def test_a_claim_needs_no_room_for_a_pod():
    budget = quota({"pods": 2, "requests.storage": "9Gi"})
    claim = asking(**{"requests.storage": "9Gi"})
    goals = shares(budget, a=Demand(used=amounts(pods=2)), b=claim)
    assert column(goals, "requests.storage") == ["0", "9Gi", "0"]


def test_a_reservation_is_served_before_new_demand():
    goals = shares(quota({"pods": 12}), a=asking(20, pods=1), c=Demand(reserved=amounts(pods=10)))
    assert column(goals, "pods") == ["2", "0", "10"]


def test_min_max_and_extra_bound_a_cluster():
    terms = [
        {"name": "a", "max": {"cpu": 4}, "extra": {"cpu": 1}},
        {"name": "b", "min": {"cpu": 3}},
    ]
    budget = quota({"cpu": 12}, clusters=terms)
    assert column(shares(budget, a=asking(99, cpu=1)), "cpu")[0] == "5"
    assert column(shares(budget, c=asking(99, cpu=1)), "cpu") == ["1", "3", "9"]


def test_static_ignores_demand():
    assert (
        column(shares(quota({"pods": 9}, mode="Static"), a=asking(9, pods=1)), "pods") == ["3"] * 3
    )


def test_load_that_wavers_moves_nothing():
    budget = quota({"cpu": 100})
    goals = shares(budget, THREE[:2])
    for used in (43, 47, 44, 46, 43):
        busy = {"a": Demand(used=amounts(cpu=used)), "b": Demand(used=amounts(cpu=45))}
        assert shares(budget, THREE[:2], goals, **busy) == goals


def test_one_hungry_slot_among_many_disturbs_few():
    budget, places = quota({"cpu": 2000}), [f"{name}/n{at}" for name in "ab" for at in range(100)]
    before = shares(budget, places)
    after = shares(budget, places, before, a=Demand(used=amounts(cpu=10)))
    assert 1 < sum(before[where] != after[where] for where in places) < 10


def test_what_is_tied_up_elsewhere_is_not_handed_out():
    goals = allocate(quota({"cpu": 40}), {"b/n": asking(99, cpu=1)}, {"a": amounts(cpu=20)})
    assert column(goals, "cpu") == ["20"]


counts = st.integers(0, 40)
sizes = st.builds(
    lambda cpu, memory: amounts(cpu=f"{cpu * 150}m", memory=f"{memory}00Mi"), counts, counts
)
asks = st.lists(
    st.builds(QuotaAsk, owner=st.just("web"), each=sizes, count=st.integers(1, 5)), max_size=2
)
demands = st.builds(Demand, goal=sizes, used=sizes, reserved=st.just({}) | sizes, asks=asks)
terms = st.fixed_dictionaries(
    {"weight": st.integers(0, 5)},
    optional={
        "min": st.just({"cpu": 2}),
        "max": st.just({"cpu": 3, "memory": "1Gi"}),
        "extra": st.just({"memory": "512Mi"}),
    },
)


@given(st.dictionaries(st.sampled_from(SIX), demands, min_size=1), terms, terms, st.booleans())
def test_goals_keep_every_bound_and_come_to_rest(wanted, first, second, afresh):
    clusters = [{"name": "a"} | first, {"name": "b"} | second]
    budget = quota({"cpu": 12, "memory": "8Gi", "pods": 5}, clusters=clusters)

    goals = allocate(budget, wanted, afresh=afresh)

    assert min(budget.unspent(by_cluster(goals)).values()) >= ZERO
    for cluster, got in by_cluster(goals).items():
        bounds = budget.terms(cluster)
        assert all(got[name] >= it for name, it in total([bounds.min, bounds.extra]).items())
        assert all(
            got[name] <= it + bounds.extra.get(name, ZERO) for name, it in bounds.max.items()
        )
    history = [goals]
    for _ in range(4):
        again = {
            at: Demand(history[-1][at], it.used, it.reserved, it.asks) for at, it in wanted.items()
        }
        history.append(allocate(budget, again, afresh=False))
    assert history[-1] == history[-2]


@given(st.lists(sizes, min_size=6, max_size=6), st.integers(1, 8))
def test_unused_budget_is_never_parked_and_never_cpu_without_memory(use, pods):
    budget = quota({"cpu": 40, "memory": "24Gi", "pods": pods})
    busy = [each | amounts(pods=1) for each in use if ZERO not in each.values()][:pods]
    wanted = dict.fromkeys(SIX, Demand()) | {
        at: Demand(used=it) for at, it in zip(SIX, busy, strict=False)
    }

    goals = allocate(budget, wanted)

    assert total(goals.values()) == budget.hard
    assert all(len({amount == ZERO for amount in goal.values()}) == 1 for goal in goals.values())


def test_a_namespace_can_have_a_minimum_of_its_own():
    terms = [{"name": "b", "namespaces": [{"name": "y", "min": {"services": 1}}]}]
    assert column(shares(quota({"services": 1}, clusters=terms), SIX), "services") == list("000100")


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.sampled_from([100, 250, 500]), st.sampled_from([128, 512, 1024])),
        min_size=3,
        max_size=3,
    ),
    st.lists(st.integers(0, 2), max_size=9),
    st.integers(1, 3),
)
@example([(500, 512), (100, 1024), (100, 128)], [1, 2, 1, 0, 2, 0], 1)
def test_shares_come_to_rest_after_each_new_pod(pod_sizes, arrivals, weight):
    budget = quota(
        {"pods": 10, "cpu": 2, "memory": "16Gi"}, clusters=[{"name": "a", "weight": weight}]
    )
    goals, used = shares(budget), {name: {} for name in "abc"}
    for at in arrivals:
        cpu, memory = pod_sizes[at]
        used["abc"[at]] = total(
            [used["abc"[at]], amounts(pods=1, cpu=f"{cpu}m", memory=f"{memory}Mi")]
        )
        demands = {name: Demand(used=each) for name, each in used.items()}
        for _ in range(2):
            goals = shares(budget, THREE, goals, **demands)
        assert shares(budget, THREE, goals, **demands) == goals
