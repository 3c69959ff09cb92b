import pytest

from admission.importing import import_policies
from tests.admission.requests import creation, imported, kyverno, pod


def each_container(pattern):
    return {"pattern": {"spec": {"containers": [pattern]}}}


def memory(amount):
    return pod({"resources": {"limits": {"memory": amount}}})


def port(number):
    return pod({"ports": [{"containerPort": number}]})


def denying(key, operator, value):
    condition = {"key": f"{{{{ {key} }}}}", "operator": operator, "value": value}
    return {"deny": {"conditions": {"all": [condition]}}}


LATEST = {"image": "app:latest"}
RULES = {
    "a wildcard": (each_container({"image": "!*:latest"}), pod(), pod({}, LATEST)),
    "alternatives": (each_container({"image": "a:? | app:1"}), pod(), pod({"image": "a:12"})),
    "a quantity": (
        each_container({"resources": {"limits": {"memory": "<=1Gi"}}}),
        memory("1024Mi"),
        memory("1025Mi"),
    ),
    "a range": (each_container({"ports": [{"containerPort": "80-90"}]}), port(90), port(91)),
    "a conditional anchor": (
        each_container({"(image)": "*:latest", "imagePullPolicy": "Always"}),
        pod({}, LATEST | {"imagePullPolicy": "Always"}),
        pod({}, LATEST),
    ),
    "an equality anchor": ({"pattern": {"spec": {"=(hostPID)": False}}}, pod(), pod(hostPID=True)),
    "a negation anchor": (
        {"pattern": {"spec": {"=(volumes)": [{"X(hostPath)": "null"}]}}},
        pod(),
        pod(volumes=[{"name": "a"}, {"name": "b", "hostPath": {"path": "/"}}]),
    ),
    "an existence anchor": (
        {"pattern": {"spec": {"^(containers)": [{"image": "*:latest"}]}}},
        pod({}, LATEST),
        pod(),
    ),
    "a global anchor": (
        {"pattern": {"spec": {"containers": [{"<(image)": "*:latest"}], "hostname": "?*"}}},
        pod(),
        pod(LATEST),
    ),
    "any pattern": (
        {"anyPattern": [{"metadata": {"labels": {it: "?*"}}} for it in "ab"]},
        pod(labels={"b": "x"}),
        pod(labels={"c": "x"}),
    ),
    "a projection": (
        denying("request.object.spec.containers[].image", "AnyIn", ["*:latest"]),
        pod(),
        pod({}, LATEST),
    ),
    "a function": (
        denying("length(request.object.spec.containers)", "GreaterThan", 1),
        pod(),
        pod({}, {}),
    ),
    "a default": (
        denying("request.object.metadata.labels.tier || 'low'", "Equals", "high"),
        pod(),
        pod(labels={"tier": "high"}),
    ),
    "foreach": (
        {
            "foreach": [
                {"list": "request.object.spec.[initContainers, containers][]"}
                | denying("element.image", "Equals", "*:latest")
            ]
        },
        pod(),
        pod(initContainers=[{"name": "init"} | LATEST]),
    ),
    "cel": (
        {"cel": {"expressions": [{"expression": "size(object.spec.containers) == 1"}]}},
        pod(),
        pod({}, {}),
    ),
}


def in_a_cron_job(document):
    template = {"metadata": document["metadata"], "spec": document["spec"]}
    spec = {"jobTemplate": {"spec": {"template": template}}}
    return {"kind": "CronJob", "metadata": {"name": "it", "namespace": "team"}, "spec": spec}


@pytest.mark.parametrize(("validate", "good", "bad"), RULES.values(), ids=RULES)
def test_a_rule_tells_good_from_bad_in_pods_and_in_their_controllers(validate, good, bad):
    evaluator = imported(kyverno(validate | {"message": "no"}))
    for wrapped in (lambda it: it, in_a_cron_job):
        assert [evaluator.objections(creation(wrapped(it))) for it in (good, bad)] == [[], ["no"]]


def test_preconditions_and_exclusions_spare_what_they_name():
    only_if = {"key": "{{ request.object.spec.hostname || '' }}", "operator": "Equals", "value": ""}
    free = {"any": [{"resources": {"selector": {"matchLabels": {"free": "yes"}}}}]}
    evaluator = imported(kyverno({"deny": {}}, preconditions={"all": [only_if]}, exclude=free))
    pods = pod(), pod(hostname="a"), pod(labels={"free": "yes"})
    assert [bool(evaluator.objections(creation(it))) for it in pods] == [True, False, False]


def test_text_in_a_pattern_stays_text():
    awkward = "a') ; \\ \""
    evaluator = imported(kyverno({"pattern": {"spec": {"hostname": awkward}}}))
    assert [bool(evaluator.objections(creation(pod(hostname=it)))) for it in (awkward, "a")] == [
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (kyverno({"podSecurity": {"level": "baseline"}}), "podSecurity"),
        (kyverno({"deny": {}}, context=[{"name": "a", "apiCall": {}}]), "apiCall"),
        (kyverno({"deny": {}}, match={"any": [{"clusterRoles": ["admin"]}]}), "clusterRoles"),
        (kyverno(denying("time_now()", "Equals", "x")), "time_now"),
        (kyverno(denying("to_upper(request.object.spec.hostname)", "Equals", "É")), "ASCII"),
        (kyverno(None, mutate={}), "not a validate rule"),
        (kyverno({"cel": {"expressions": [{"expression": "1 +"}]}}), "line 1, column"),
    ],
)
def test_what_cannot_be_ported_is_refused_with_the_reason(document, cause):
    [refused] = import_policies([document])
    assert refused.document is None
    assert cause in refused.refusal


def test_a_plain_policy_is_narrowed_by_its_binding_and_gets_its_parameters():
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["pods"]}
    spec = {
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "size(object.spec.containers) <= int(params.data.most)"}],
    }
    binding = {
        "policyName": "few",
        "validationActions": ["Deny"],
        "paramRef": {"name": "limits", "namespace": "default"},
        "matchResources": {"namespaceSelector": {"matchLabels": {"env": "prod"}}},
    }
    documents = [
        {"kind": "ValidatingAdmissionPolicy", "metadata": {"name": "few"}, "spec": spec},
        {"kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": "it"}, "spec": binding},
        {"kind": "ConfigMap", "metadata": {"name": "limits"}, "data": {"most": "1"}},
    ]
    evaluator, prod = imported(*documents), {"env": "prod"}

    requests = creation(pod(), prod), creation(pod({}, {}), prod), creation(pod({}, {}))
    assert [bool(evaluator.objections(it)) for it in requests] == [False, True, False]
    assert "not among the files" in import_policies(documents[:2])[0].refusal
