import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.workloads.fleet import cluster_info, decided, workload

ABC = [cluster_info("a", 12), cluster_info("b", 6), cluster_info("c", 2)]


def placed(wanted, infos=ABC, **more):
    plan = decided(wanted, infos, **more)
    return plan.problem or plan.wanted


@pytest.mark.parametrize(
    ("replicas", "placement", "expected"),
    [
        (10, {}, {"a": 6, "b": 3, "c": 1}),
        (6, {"weights": {"a": 1, "b": 2}}, {"a": 2, "b": 4}),
        (9, {"weights": {"b": 1, "c": 5}}, {"a": 1, "b": 6, "c": 2}),
        (10, {"strategy": "Packed"}, {"a": 10}),
        (14, {"strategy": "Packed"}, {"a": 12, "b": 2}),
        (4, {"strategy": "Packed", "spread": {"minClusters": 2}}, {"a": 3, "b": 1}),
        (3, {"strategy": "Duplicated"}, {"a": 3, "b": 3}),
        (2, {"strategy": "Duplicated", "spread": {"maxClusters": 1}}, {"a": 2}),
        (5, {"preferences": [{"names": ["c"]}, {"names": ["b"]}]}, {"b": 3, "c": 2}),
        (17, {"spread": {"maxClusters": 2}, "preferences": [{"names": ["c"]}]}, {"a": 11, "b": 6}),
    ],
)
def test_each_strategy_divides_as_it_says(replicas, placement, expected):
    assert placed(workload(replicas, **placement)) == expected


def test_a_spread_over_regions_looks_past_the_roomiest_clusters():
    regions = {"a": "eu", "b": "eu", "c": "us"}
    infos = [
        cluster_info(name, 9 if it == "eu" else 1, labels={"region": it})
        for name, it in regions.items()
    ]
    wanted = workload(2, strategy="Packed", spread={"by": "region", "minGroups": 2})
    assert placed(wanted, infos) == {"a": 1, "c": 1}


def test_a_replica_must_fit_on_one_node():
    assert "no node has 3 free cpu (the most is 2)" in placed(
        workload(1, "3"), [cluster_info("a", 2, 2, 2)]
    )
    assert "no node is large enough" in placed(workload(1, "5"), [cluster_info("a", 4, 4)])


POOL = {"nodePool": {"labels": {"pool": "ours"}, "dedicated": True}}
CLAIM = {"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "1Gi"}}}}
GPU_ONLY = {"matchExpressions": [{"key": "gpu", "operator": "Exists"}]}
AFFINITY = {
    "nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [GPU_ONLY]}
    }
}


def with_claims():
    manifest = workload(1).spec.manifests[0]
    return {"kind": "StatefulSet", "spec": manifest["spec"] | {"volumeClaimTemplates": [CLAIM]}}


def storing(*classes):
    return {"status": {"storageClasses": list(classes), "defaultStorageClass": classes[0]}}


@pytest.mark.parametrize(
    ("asked", "isolation", "good", "bad", "told"),
    [
        ({}, {}, {}, {"ready": False}, "not ready"),
        ({}, {}, {}, {"scheduling": "Cordoned"}, "cordoned"),
        (
            {"clusters": {"selector": {"matchLabels": {"x": "y"}}}},
            {},
            {"labels": {"x": "y"}},
            {},
            "does not select",
        ),
        (
            {"tolerations": [{"key": "x"}]},
            {},
            {"taints": [{"key": "x", "effect": "NoExecute"}]},
            {"taints": [{"key": "y", "effect": "NoSchedule"}]},
            "taint y",
        ),
        ({"requiredAPIs": ["x/v1"]}, {}, {"status": {"apis": ["x/v1"]}}, {}, "does not serve x/v1"),
        (
            {},
            POOL,
            {"node_labels": {"pool": "ours"}, "node_taints": ["pool=ours:NoSchedule"]},
            {},
            "no node matches",
        ),
        ({}, {}, {}, {"node_taints": ["pool=theirs:NoSchedule"]}, "pool=theirs"),
        (
            {"pod": {"tolerations": [{"key": "a", "operator": "Exists"}]}},
            {},
            {},
            {"node_taints": ["a:NoSchedule", "b:NoSchedule"]},
            "not tolerated: b:NoSchedule",
        ),
        ({"pod": {"affinity": AFFINITY}}, {}, {"node_labels": {"gpu": ""}}, {}, "no node matches"),
        (
            {"pod": {"runtimeClassName": "kata"}},
            {},
            {"status": {"runtimeClasses": ["kata"]}},
            {},
            "no runtime class",
        ),
        (
            {"controller": with_claims()},
            {"storageClasses": ["ssd"]},
            storing("ssd"),
            storing("hdd", "ssd"),
            'may not use the storage class "hdd"',
        ),
    ],
)
def test_each_filter_admits_the_good_cluster_and_names_what_the_bad_one_lacks(
    asked, isolation, good, bad, told
):
    wanted, refused = workload(1, **asked), cluster_info("bad", 9, **bad)
    assert placed(wanted, [cluster_info("good", 1, **good), refused], isolation=isolation) == {
        "good": 1
    }
    assert told in placed(wanted, [refused], isolation=isolation)


def test_a_runtime_class_that_the_tenant_may_not_use_is_refused():
    wanted, there = (
        workload(1, pod={"runtimeClassName": "runc"}),
        cluster_info("a", 1, status={"runtimeClasses": ["runc"]}),
    )
    assert "runtime classes here are: kata" in placed(
        wanted, [there], isolation={"runtimeClasses": ["kata"]}
    )


clusters = st.lists(
    st.fixed_dictionaries(
        {
            "cores": st.lists(st.integers(0, 4), min_size=1, max_size=4),
            "ready": st.sampled_from([True, True, True, False]),
            "scheduling": st.sampled_from(["Open", "Open", "Open", "Cordoned", "Draining"]),
            "labels": st.fixed_dictionaries({"region": st.sampled_from("xy")}),
        }
    ),
    min_size=1,
    max_size=6,
)
placements = st.fixed_dictionaries(
    {"strategy": st.sampled_from(["Divided", "Packed", "Duplicated"])},
    optional={
        "spread": st.sampled_from(
            [{"minClusters": 2}, {"maxClusters": 2}, {"by": "region", "minGroups": 2}]
        ),
        "preferences": st.just([{"names": ["c2"]}, {"selector": {"matchLabels": {"region": "y"}}}]),
    },
)


def fleet(described):
    return [
        cluster_info(f"c{at}", *it["cores"], **{key: it[key] for key in it.keys() - {"cores"}})
        for at, it in enumerate(described)
    ]


@settings(max_examples=400)
@given(clusters, placements, st.integers(2, 12), st.integers(1, 3), st.randoms())
def test_replicas_add_up_break_no_filter_and_depend_on_the_input_alone(
    described, placement, replicas, cpu, dice
):
    wanted, infos = workload(replicas, cpu, **placement), fleet(described)
    rooms = {
        f"c{at}": sum(cores // cpu for cores in it["cores"])
        * (it["ready"] and it["scheduling"] == "Open")
        for at, it in enumerate(described)
    }

    plan = decided(wanted, infos)

    counts, spread = plan.wanted, wanted.spec.placement.spread
    assert counts == decided(wanted, dice.sample(fleet(described), len(infos))).wanted
    assert all(0 < count <= rooms[name] for name, count in counts.items())
    is_duplicated = placement["strategy"] == "Duplicated"
    if plan.problem:
        enough = max(rooms.values()) if is_duplicated else sum(rooms.values())
        assert not counts
        assert enough < replicas or "spread" in placement
    else:
        assert sum(counts.values()) == replicas * (len(counts) if is_duplicated else 1)
        assert spread.least <= len(counts) <= (spread.max_clusters or 99)
        assert len({it.labels["region"] for it in infos if it.name in counts}) >= (
            spread.min_groups or 1
        )
        assert decided(wanted, infos, plan).wanted == counts


@settings(max_examples=300)
@given(
    clusters,
    placements.filter(lambda it: it["strategy"] != "Duplicated"),
    st.integers(2, 9),
    st.integers(2, 9),
)
def test_scaling_only_adds_or_only_takes_away(described, placement, first, then):
    before = decided(workload(first, **placement), fleet(described))
    after = decided(workload(then, generation=2, **placement), fleet(described), before)
    moved = sum(
        abs(after.wanted.get(it, 0) - before.wanted.get(it, 0))
        for it in after.wanted | before.wanted
    )
    if not (before.problem or after.problem or "maxClusters" in placement.get("spread", {})):
        assert moved == abs(then - first)
