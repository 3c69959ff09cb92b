"""Ordinary objects, as a tenant would write them."""

from federation.model.base import Document
from sync.objects import DEPLOYMENT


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
