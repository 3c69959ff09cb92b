"""What a guard is made of, and the pieces of CEL that guards share."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from federation.model.base import Document
from tenants.guards.settings import Setting, key

PROBE_ANNOTATION = "tenantry.io/probe"
"""On an object in a dry run, it asks to be judged as a tenant's, whoever sends it."""

CREATING = "request.operation == 'CREATE'"
TENANT_NAME = "namespaceObject.metadata.labels['tenant-id']"


@dataclass(frozen=True)
class Rule:
    holds: str
    """CEL that is true for what is allowed."""
    refusal: str
    """CEL for the message, which says what is allowed."""


@dataclass(frozen=True)
class Guard:
    name: str
    matches: Sequence[Document]
    rules: Sequence[Rule]
    variables: Mapping[str, str] = field(default_factory=dict)


def matching(group: str, resources: Sequence[str], *operations: str) -> Document:
    return {
        "apiGroups": [group],
        "apiVersions": ["v1"],
        "operations": list(operations or ("CREATE", "UPDATE")),
        "resources": list(resources),
        "scope": "*",
    }


def literal(value: Any) -> str:
    """Printable text, or lists of it, as CEL that can mean nothing else."""
    return json.dumps(value, ensure_ascii=False)


def setting(name: Setting) -> str:
    return f"namespaceObject.metadata.annotations['{key(name)}']"


def setting_or(name: Setting, default: str) -> str:
    """For a setting that is missing from namespaces which an earlier release wrote last."""
    return f"namespaceObject.metadata.annotations[?'{key(name)}'].orValue({literal(default)})"


def items(name: Setting) -> str:
    return _split(setting(name))


def items_or_none(name: Setting) -> str:
    return _split(setting_or(name, ""))


def _split(text: str) -> str:
    return f"{text}.split(',').filter(item, item != '')"


def unrestricted(name: Setting) -> str:
    return f"{setting(name)} == '*'"


def allowed(name: Setting) -> str:
    """The end of a message: which values the tenant may use."""
    return f"'; allowed: ' + ({setting(name)} == '' ? 'none' : {setting(name)})"


def listing(values: str) -> str:
    """The same, for a CEL list."""
    return f"'; allowed: ' + ({values}.size() == 0 ? 'none' : {values}.join(','))"


def unchanged(path: str) -> str:
    """An update that leaves a field alone is not judged by it, so finalizers can always go."""
    return f"(oldObject != null && object.{path} == oldObject.{path})"
