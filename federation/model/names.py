"""Validates names, labels and annotations by Kubernetes' rules, and image registries.

The hub's API models use the annotated types at the end. The module also names the service account
that Tenantry has in each member cluster, and says which namespaces belong to the system.
"""

import re
from typing import Annotated

from pydantic import AfterValidator

from federation.errors import quoted

_DNS_LABEL_PATTERN = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DNS_LABEL = re.compile(_DNS_LABEL_PATTERN)
_DNS_SUBDOMAIN = re.compile(rf"{_DNS_LABEL_PATTERN}(?:\.{_DNS_LABEL_PATTERN})*")
_REGISTRY = re.compile(
    rf"(?=[^/]*[.:]|localhost(?:/|$)){_DNS_SUBDOMAIN.pattern}(?::[0-9]+)?(?:/[a-z0-9._-]+)*"
)
_LABEL_VALUE = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_LABEL_VALUE_RULE = (
    "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
)
_MAX_ANNOTATION_BYTES = 256 * 1024

HUB_ACCOUNT = "tenantry-hub"
HUB_NAMESPACE = "tenantry-system"
"""The namespace in each member cluster that holds the hub's service account."""


def dns_label(name: str) -> str:
    if len(name) > 63 or not _DNS_LABEL.fullmatch(name):
        raise ValueError(
            f"{quoted(name)} is not a valid name: use at most 63 lowercase letters, digits or '-', "
            "with a letter or digit at each end"
        )
    return name


def dns_subdomain(name: str) -> str:
    if not _is_subdomain(name):
        raise ValueError(
            f"{quoted(name)} is not a valid name: use at most 253 lowercase letters, digits, '-' "
            "or '.', with a letter or digit at each end"
        )
    return name


def qualified_name(key: str) -> str:
    prefix, slash, name = key.rpartition("/")
    if not _LABEL_VALUE.fullmatch(name) or (slash and not _is_subdomain(prefix)):
        raise ValueError(
            f"{quoted(key)} is not a valid key: use an optional DNS prefix and '/', "
            f"then {_LABEL_VALUE_RULE}"
        )
    return key


def label_value(value: str) -> str:
    if value and not _LABEL_VALUE.fullmatch(value):
        raise ValueError(f"{quoted(value)} is not a valid label value: use {_LABEL_VALUE_RULE}")
    return value


def _registry(text: str) -> str:
    if len(text) > 253 or not _REGISTRY.fullmatch(text):
        raise ValueError(
            f"{quoted(text)} is not a registry: give a host, with an optional port and path, "
            'such as "registry.example.com/team" or "docker.io"'
        )
    return text


def is_system_namespace(name: str) -> bool:
    reserved = name in ("default", "openshift", HUB_NAMESPACE)
    return reserved or name.startswith(("kube-", "openshift-"))


def _is_subdomain(name: str) -> bool:
    return len(name) <= 253 and _DNS_SUBDOMAIN.fullmatch(name) is not None


def _printable(text: str) -> str:
    if not 0 < len(text) <= 253 or not text.isprintable() or text != text.strip():
        raise ValueError(
            f"{quoted(text)} is not a valid name: use 1 to 253 printable characters, "
            "with no space at either end"
        )
    return text


def _within_annotation_limit(annotations: dict[str, str]) -> dict[str, str]:
    size = sum(len(key) + len(value.encode()) for key, value in annotations.items())
    if size > _MAX_ANNOTATION_BYTES:
        raise ValueError(f"{size} bytes of annotations exceed the limit of 256 KiB")
    return annotations


DnsLabel = Annotated[str, AfterValidator(dns_label)]
DnsSubdomain = Annotated[str, AfterValidator(dns_subdomain)]
QualifiedName = Annotated[str, AfterValidator(qualified_name)]
LabelValue = Annotated[str, AfterValidator(label_value)]
PrintableName = Annotated[str, AfterValidator(_printable)]
Registry = Annotated[str, AfterValidator(_registry)]
Labels = dict[QualifiedName, LabelValue]
Annotations = Annotated[dict[QualifiedName, str], AfterValidator(_within_annotation_limit)]
