"""Requests to judge, and policies to judge them by."""

from admission.importing import import_policies
from admission.plan.builtin_kinds import BUILT_IN
from admission.plan.evaluator import Request
from admission.suites.kyverno import evaluator_of


def pod(*containers, labels=None, **spec):
    listed = [{"name": "main", "image": "app:1"} | each for each in containers or [{}]]
    metadata = {"name": "it", "namespace": "team"} | ({"labels": labels} if labels else {})
    return {"kind": "Pod", "metadata": metadata, "spec": {"containers": listed, **spec}}


def creation(document, namespace_labels=None, **more):
    namespace = {"metadata": {"name": "team", "labels": namespace_labels or {}}}
    return Request(BUILT_IN[document["kind"]], document, namespace, **more)


def kyverno(validate, **rule):
    match = {"any": [{"resources": {"kinds": ["Pod"]}}]}
    return {
        "apiVersion": "kyverno.io/v1",
        "kind": "ClusterPolicy",
        "metadata": {"name": "it"},
        "spec": {
            "validationFailureAction": "Enforce",
            "rules": [{"name": "rule", "match": match, "validate": validate, **rule}],
        },
    }


def imported(*documents):
    [port] = import_policies(documents)
    assert port.refusal == ""
    return evaluator_of(port.document)
