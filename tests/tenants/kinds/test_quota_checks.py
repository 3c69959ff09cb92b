import pytest
from hypothesis import given
from hypothesis import strategies as st

from federation.model.quantity import parse_amounts
from tenants.budget.plan.defaulting import defaulted, defaults_set_on, valid_under
from tenants.kinds.limits import Limit
from tenants.kinds.pod_defaults import effective_limits
from tenants.kinds.quota_checks import budget_objections
from tenants.kinds.spec import RolledOutSettings
from tests.builders import cluster, quota

DEFAULTS = effective_limits(None, parse_amounts({"limits.memory": "9Gi"}))


def objections(hard, limits=None, fleet=(), namespaces=1, **terms):
    settings = RolledOutSettings(limits=limits and [*map(Limit.model_validate, limits)])
    return "; ".join(map(str, budget_objections(quota(hard, **terms), settings, fleet, namespaces)))


@pytest.mark.parametrize(
    ("resource", "told"),
    [
        ("count/deployments", 'did you mean "count/deployments.apps"'),
        ("count/deployment.apps", 'did you mean "count/deployments.apps"'),
        ("count/deployments.v1.apps", 'did you mean "count/deployments.apps"'),
        ("count/Deployments.apps", 'did you mean "count/deployments.apps"'),
        ("count/jobs", 'did you mean "count/jobs.batch"'),
        ("count/ingresses.extensions", 'did you mean "count/ingresses.networking.k8s.io"'),
        ("count/widgets", "names no namespaced resource"),
        ("count/Widgets.example.com", "lower case"),
        ("count/clusterroles.rbac.authorization.k8s.io", "names no namespaced resource"),
        ("count/namespaces", "never counted"),
        ("count/events", "never counted"),
        ("count/events.events.k8s.io", "never counted"),
        ("requests.kubernetes.io/batch-cpu", "not the name of an extended resource"),
        ("requests.ssd.storageclass.storage.k8s.io/requests.storage", "must start with the name"),
        ("example.k8s.io/things", 'did you mean "requests.example.k8s.io/things"'),
        ("hugepages-2MB", "names no page size"),
        ("requests.hugepages-2048Ki", "names no page size"),
    ],
)
def test_a_line_that_would_count_nothing_is_refused(resource, told):
    assert told in objections(
        {resource: "2Gi" if "hugepages" in resource or "storage" in resource else 2}
    )


def test_lines_that_count_something_pass():
    counts = ["count/pods", "count/widgets.example.com", "count/jobs.batch.volcano.sh", "secrets"]
    counts += ["requests.nvidia.com/gpu", "gpu.nvidia.com.deviceclass.resource.k8s.io/devices"]
    sizes = ["hugepages-1Gi", "ssd.storageclass.storage.k8s.io/requests.storage"]
    assert objections(dict.fromkeys(counts, 2) | dict.fromkeys(sizes, "2Gi") | {"pods": 0}) == ""


@pytest.mark.parametrize(
    ("hard", "more", "told"),
    [
        ({"requests.memory": 2048}, {}, 'did you mean "2048Mi"'),
        ({"requests.storage": 100}, {}, "is 100 bytes"),
        ({"limits.memory": "2Mi"}, {}, "gets 16Mi by default"),
        ({"configmaps": 5}, {"namespaces": 6}, "must be at least 6"),
        ({"count/serviceaccounts": 0}, {}, "must be at least 1"),
        ({"cpu": "250m"}, {"namespaces": 3, "mode": "Static"}, "more than 83m"),
        (
            {"cpu": 9},
            {"fleet": [cluster("a")], "clusters": [{"name": "a", "max": {"cpu": "50m"}}]},
            "more than 50m",
        ),
        (
            {"pods": 9},
            {"limits": [{"type": "Container", "max": {"a.io/gpu": 1}}]},
            "must name requests.a.io/gpu",
        ),
        ({"cpu": 4}, {"limits": [{"type": "Container", "max": {"cpu": 8}}]}, "gets 8 by default"),
        ({"pods": 4}, {"limits": [{"type": "Container", "default": {"memory": 512}}]}, '"512Mi"'),
        (
            {"pods": 4},
            {
                "limits": [
                    {"type": "Container", "default": {"cpu": 2}},
                    {"type": "Pod", "max": {"cpu": 1}},
                ]
            },
            "a Pod's max is 1",
        ),
    ],
)
def test_a_tenant_in_which_no_plain_pod_could_start_is_refused(hard, more, told):
    assert told in objections(hard, **more)


def test_a_name_beats_a_selector_and_the_minimums_of_all_matches_must_fit():
    fleet = [cluster(name, labels={"env": env}) for name, env in ("ap", "bp", "cp", "dd")]
    entries = [{"selector": {"matchLabels": {"env": "p"}}, "min": {"pods": 4}}, {"name": "c"}]
    resolved = quota({"pods": 8}, clusters=entries).resolved(fleet)

    assert [bool(resolved.terms(name).min) for name in "abcd"] == [True, True, False, False]
    assert "sum to 8, above the budget of 7" in objections(
        {"pods": 7}, fleet=fleet, clusters=entries
    )


def test_limits_that_already_serve_the_budget_are_left_as_stated():
    stated = [Limit.model_validate({"type": "Container", "default": {"cpu": 1}})]
    assert effective_limits(stated, parse_amounts({"limits.cpu": 4, "pods": 4})) == stated
    assert effective_limits([], parse_amounts({"pods": 4})) == []


def test_the_api_servers_note_says_what_was_defaulted():
    note = "LimitRanger plugin set: cpu, memory request for container a"
    note += "; cpu limit for init container b"
    pod = {"metadata": {"annotations": {"kubernetes.io/limit-ranger": note}}}
    expected = {("a", "requests", "cpu"), ("a", "requests", "memory"), ("b", "limits", "cpu")}
    assert defaults_set_on(pod) == expected


@given(
    st.lists(st.none() | st.integers(1, 2000), min_size=1, max_size=4),
    st.none() | st.integers(1, 600),
    st.booleans(),
)
def test_a_valid_pod_is_valid_with_the_defaults_and_keeps_what_it_states(
    requests, spare, has_limit
):
    containers = [
        {"name": f"c{at}", "resources": {"requests": {"memory": f"{size}Mi"} if size else {}}}
        for at, size in enumerate(requests)
    ]
    whole = {"memory": f"{sum(filter(None, requests)) + (spare or 0)}Mi"}
    pod_level = {"requests": whole} | ({"limits": whole} if has_limit else {})
    spec = {"containers": containers} | ({"resources": pod_level} if spare else {})

    result = defaulted(spec, DEFAULTS)

    def memory(holder, side):
        return parse_amounts(holder["resources"][side])["memory"].milli

    assert defaulted(valid_under(spec, DEFAULTS), DEFAULTS) == result
    for stated, container in zip(containers, result["containers"], strict=True):
        assert memory(container, "requests") <= memory(container, "limits")
        assert stated["resources"]["requests"].items() <= container["resources"]["requests"].items()
        assert not (spare and has_limit) or memory(container, "limits") <= memory(spec, "limits")
    assert not spare or sum(memory(it, "requests") for it in result["containers"]) <= memory(
        spec, "requests"
    )
