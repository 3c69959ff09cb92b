from hypothesis import given
from hypothesis import strategies as st

from federation.model.quantity import total, written
from tenants.shares import split
from tests.builders import tenant


def quota(hard, **weights):
    clusters = [{"name": name, "weight": weight} for name, weight in weights.items()]
    return tenant(quota={"hard": hard, "clusters": clusters}).spec.quota


def test_shares_follow_weights_in_round_units():
    shares = split(quota({"cpu": 1, "memory": "1Gi", "pods": 10}, a=2), ["a", "b"], ["n"])
    assert written(shares["a", "n"]) == {"cpu": "667m", "memory": "683Mi", "pods": "7"}
    assert written(shares["b", "n"]) == {"cpu": "333m", "memory": "341Mi", "pods": "3"}


def test_a_share_of_nothing_is_stated_because_an_omitted_resource_is_unlimited():
    shares = split(quota({"requests.nvidia.com/gpu": 1}), ["a", "b"], ["n"])
    assert written(shares["b", "n"]) == {"requests.nvidia.com/gpu": "0"}


@given(
    amount=st.integers(0, 10**6),
    suffix=st.sampled_from(["", "k", "Ki", "Mi", "G"]),
    weights=st.lists(st.integers(0, 100), min_size=1, max_size=7).filter(any),
    namespaces=st.integers(1, 7),
)
def test_shares_sum_to_the_budget_exactly(amount, suffix, weights, namespaces):
    clusters = {f"c{at}": weight for at, weight in enumerate(weights)}
    budget = quota({"cpu": f"{amount}m", "memory": f"{amount}{suffix}", "pods": amount}, **clusters)

    shares = split(budget, list(clusters), [f"n{at}" for at in range(namespaces)])

    assert total(shares.values()) == budget.hard
    for name, weight in clusters.items():
        pods = [share["pods"] for (cluster, _), share in shares.items() if cluster == name]
        assert all(each.is_whole for each in pods)
        assert abs(sum(map(float, pods)) - amount * weight / sum(weights)) < 1
