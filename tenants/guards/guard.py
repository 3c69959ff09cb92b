"""The parts of a guard, and functions that build the CEL fragments which guards share.

A guard limits what may be done in tenants' namespaces. Each member cluster's worker installs it as
one ValidatingAdmissionPolicy. A setting is one of a tenant's isolation options, which the guard
reads from an annotation on the namespace of the request.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from federation.model.base import Document
from tenants.guards.settings import Setting, key

PROBE_ANNOTATION = "tenantry.io/probe"
"""A dry run with this annotation is judged as a tenant user's request, whoever sends it."""

CREATING = "request.operation == 'CREATE'"


@dataclass(frozen=True)
class Rule:
    expression: str
    """CEL that is true if the request is allowed."""
    message: str
    """CEL for the text of the refusal, which says what is allowed."""


@dataclass(frozen=True)
class Guard:
    name: str
    matches: Sequence[Document]
    rules: Sequence[Rule]
    variables: Mapping[str, str] = field(default_factory=dict)


def matching(group: str, resources: Sequence[str], *operations: str) -> Document:
    """A resource rule for a policy's `matchConstraints`. By default, for creates and updates."""
    return {
        "apiGroups": [group],
        "apiVersions": ["v1"],
        "operations": list(operations or ("CREATE", "UPDATE")),
        "resources": list(resources),
        "scope": "*",
    }


def literal(value: Any) -> str:
    """A printable string, or a list of them, as a safely escaped CEL literal."""
    return json.dumps(value, ensure_ascii=False)


def setting(name: Setting) -> str:
    return f"namespaceObject.metadata.annotations['{key(name)}']"


def setting_or(name: Setting, default: str) -> str:
    """CEL for a setting that a namespace lacks if an earlier release wrote it last."""
    return f"namespaceObject.metadata.annotations[?'{key(name)}'].orValue({literal(default)})"


def setting_list(name: Setting, *, optional: bool = False) -> str:
    """CEL for the list of a comma-separated setting's values. If `optional`, it may be absent."""
    text = setting_or(name, "") if optional else setting(name)
    return f"{text}.split(',').filter(item, item != '')"


def unrestricted(name: Setting) -> str:
    return f"{setting(name)} == '*'"


def allowed_by_setting(name: Setting) -> str:
    """CEL for the end of a refusal, which names the values that a setting allows."""
    return f"'; allowed: ' + ({setting(name)} == '' ? 'none' : {setting(name)})"


def allowed_in_list(values: str) -> str:
    """CEL for the end of a refusal, which names the allowed values in a CEL list."""
    return f"'; allowed: ' + ({values}.size() == 0 ? 'none' : {values}.join(','))"


def unchanged(path: str) -> str:
    """CEL that is true if an update leaves this field alone.

    Rules let such updates pass, so that the finalizers of an old object can always be removed.
    """
    return f"(oldObject != null && object.{path} == oldObject.{path})"
