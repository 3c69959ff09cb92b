"""Ordinary objects, as a tenant would write them."""

from federation.model.base import Document
from sync.objects import DEPLOYMENT, SERVICE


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
