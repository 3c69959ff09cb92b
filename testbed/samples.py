"""Ordinary objects, as a tenant would write them."""

from datetime import datetime

from federation.model.base import Document, digest
from sync.kube.objects import DEPLOYMENT, SERVICE, ObjectType


def pod_spec(resources: Document) -> Document:
    return {
        "containers": [
            {"name": "main", "image": "registry.example.com/app:1", "resources": resources}
        ]
    }


def deployment(name: str, replicas: int, resources: Document) -> Document:
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec(resources)}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return DEPLOYMENT.new({"name": name}, spec=spec)


def workload(name: str, tenant: str, *manifests: Document, **spec: object) -> Document:
    return {
        "apiVersion": "tenantry.io/v1alpha1",
        "kind": "Workload",
        "metadata": {"name": name, "namespace": tenant},
        "spec": {"manifests": list(manifests), **spec},
    }


def service(name: str) -> Document:
    return SERVICE.new({"name": name}, spec={"selector": {"app": name}, "ports": [{"port": 80}]})


def definition(type_: ObjectType) -> tuple[str, Document]:
    """The path to create it at, and a CRD for a cluster-scoped kind that takes any fields."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": type_.api_version.partition("/")[2], "served": True, "storage": True}
    spec = {
        "group": type_.group,
        "scope": "Cluster",
        "names": {"kind": type_.kind, "plural": type_.plural},
        "versions": [version | {"schema": schema}],
    }
    path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    return path, {"metadata": {"name": f"{type_.plural}.{type_.group}"}, "spec": spec}


def template(kind: str, rego: str = "", *, cel: str = "", **parameters: Document) -> Document:
    """A ConstraintTemplate. Its Rego needs no package line."""
    target: Document = {"target": "admission.k8s.gatekeeper.sh"}
    target |= {"rego": f"package rule\n{rego}"} if rego else {}
    if cel:
        source = {"validations": [{"expression": cel, "message": f"{kind} says no"}]}
        target["code"] = [{"engine": "K8sNativeValidation", "source": source}]
    schema = {"openAPIV3Schema": {"type": "object", "properties": parameters}}
    return {
        "apiVersion": "templates.gatekeeper.sh/v1",
        "kind": "ConstraintTemplate",
        "metadata": {"name": kind.lower()},
        "spec": {
            "crd": {"spec": {"names": {"kind": kind}, "validation": schema}},
            "targets": [target],
        },
    }


def constraint(kind: str, name: str, annotations: Document, **spec: object) -> Document:
    """A Gatekeeper constraint. It matches pods, unless `spec` has another match."""
    return {
        "apiVersion": "constraints.gatekeeper.sh/v1beta1",
        "kind": kind,
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"match": {"kinds": [{"apiGroups": [""], "kinds": ["Pod"]}]}, **spec},
    }


def policy(name: str, expression: str, resource: str = "pods", **spec: object) -> Document:
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"]}
    native = {
        "matchConstraints": {"resourceRules": [rule | {"resources": [resource]}]},
        "validations": [{"expression": expression, "message": f"{name} says no"}],
    }
    return {
        "apiVersion": "tenantry.io/v1alpha1",
        "kind": "AdmissionPolicy",
        "metadata": {"name": name},
        "spec": {"policy": native, **spec},
    }


def governance_policy(name: str, *actions: Document, **spec: object) -> Document:
    """A policy for the SLO of the same name, with no limit on how many pods it isolates."""
    usual = {"match": {"slo": name}, "actions": list(actions), "budget": {"maxIsolated": "100%"}}
    return {
        "apiVersion": "tenantry.io/v1alpha1",
        "kind": "GovernancePolicy",
        "metadata": {"name": name},
        "spec": usual | spec,
    }


def alert(slo: str, started: datetime, severity: str = "critical", **labels: str) -> Document:
    """A firing alert, as Alertmanager sends it."""
    return {
        "status": "firing",
        "labels": {"alertname": slo, "severity": severity, **labels},
        "annotations": {},
        "startsAt": started.isoformat(),
        "endsAt": "0001-01-01T00:00:00Z",
        "fingerprint": digest([slo, severity, labels]),
    }
