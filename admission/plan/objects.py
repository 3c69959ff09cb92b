"""The objects by which a member enforces policies. No I/O."""

from collections.abc import Collection, Iterator
from datetime import datetime

import orjson

from admission.kinds.findings import Enforcer
from admission.kinds.native import FailurePolicy
from admission.kinds.plan import AssignedPolicy, Rego
from admission.plan.variants import Variant, variants
from federation.model.base import Document, Model
from federation.model.paths import lookup
from sync.kube.objects import ADMISSION_BINDING, ADMISSION_POLICY, MANAGED_BY, NAMESPACE, WEBHOOK

POLICY_LABEL = "tenantry.io/policy"
PLAN_ANNOTATION = "tenantry.io/policy"
"""The annotation that names the plan."""
POLICY_ANNOTATION = "tenantry.io/duty"
"""The annotation of a webhook configuration that tells the webhook what to do."""
WEBHOOK_NAME = "tenantry-webhook"
"""Of the webhook's Lease and of its CA's Secret."""
ANNOUNCEMENT_ANNOTATION = "tenantry.io/webhook"
WEBHOOK_SUFFIX = ".policy.tenantry.io"
WEBHOOK_TIMEOUT = 5
WEBHOOK_PROBE = "webhook-probe"
"""The webhook answers a request under this name with that very word, as a warning."""

_PROBE_LABEL = "tenantry.io/policy-probe"
_EVERYTHING = {"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}}
_NEW_NAMESPACES = {
    "apiGroups": [""],
    "apiVersions": ["v1"],
    "operations": ["CREATE"],
    "resources": ["namespaces"],
    "scope": "*",
}


class Announcement(Model):
    """What a webhook says of itself, on its Lease."""

    client_config: Document
    inventory_problem: str = ""


class WebhookPolicy(Model):
    """It is kept in the member, so that the webhook needs no hub, even to start."""

    rego: Rego
    denies: bool
    failure_policy: FailurePolicy
    unsynced: list[str]


def enforcer_of(order: AssignedPolicy, webhook: Announcement | None) -> Enforcer:
    program = order.program
    if program.rego:
        return "Webhook" if webhook and program.action in ("Deny", "Warn") else "AuditOnly"
    return "Native" if program.action else "AuditOnly"


def objects_for(
    name: str,
    order: AssignedPolicy,
    webhook: Announcement | None,
    now: datetime,
    hub_users: Collection[str],
) -> Iterator[Document]:
    """In the order in which to write them."""
    program = order.program
    if enforcer_of(order, webhook) == "AuditOnly":
        return
    for at, variant in variants(order, "webhook", now, hub_users).items():
        metadata = _metadata(f"tenantry-policy{f'-{at}' if at else ''}.{name}", name)
        if program.rego and webhook:
            duty = WebhookPolicy(
                rego=program.rego,
                denies=program.action == "Deny",
                failure_policy=variant.policy.failure_policy,
                unsynced=program.unwatched.get("sync", []),
            )
            metadata["annotations"][POLICY_ANNOTATION] = orjson.dumps(duty.document()).decode()
            yield WEBHOOK.new(metadata, webhooks=[_webhook(name, variant, duty, webhook)])
        else:
            selector = {"namespaceSelector": variant.namespaces.document()}
            yield ADMISSION_POLICY.new(metadata, spec=variant.policy.document())
            yield _binding(metadata, str(program.action), selector)


def sentinel(digest: str) -> list[Document]:
    """Written last. Once it warns of a probe with its digest, all before it are in effect too."""
    metadata = _metadata("tenantry-policies", "")
    spec = {
        "failurePolicy": "Ignore",
        "matchConstraints": _EVERYTHING | {"resourceRules": [_NEW_NAMESPACES]},
        "validations": [{"expression": "false", "message": digest}],
    }
    selector = {"objectSelector": {"matchLabels": {_PROBE_LABEL: digest}}}
    return [ADMISSION_POLICY.new(metadata, spec=spec), _binding(metadata, "Warn", selector)]


def webhook_sentinel(announcement: Announcement) -> Document:
    """Has the API server call the webhook for a probe, and for nothing else."""
    selector = {"objectSelector": {"matchLabels": {_PROBE_LABEL: WEBHOOK_PROBE}}}
    fields = {"failurePolicy": "Fail", "rules": [_NEW_NAMESPACES]}
    webhook = _calling(WEBHOOK_PROBE, announcement) | _EVERYTHING | selector | fields
    return WEBHOOK.new(_metadata("tenantry-policies", ""), webhooks=[webhook])


def probe(digest: str) -> Document:
    return NAMESPACE.new({"name": "tenantry-probe", "labels": {_PROBE_LABEL: digest}})


def annotation(document: Document | None, key: str) -> str:
    return lookup(document, ("metadata", "annotations", key)) or ""


def plan_of(document: Document | None) -> str:
    """The name of the plan that an object enforces. It is empty for a sentinel."""
    return annotation(document, PLAN_ANNOTATION)


def _metadata(name: str, plan: str) -> Document:
    return {
        "name": name,
        "labels": MANAGED_BY | {POLICY_LABEL: "true"},
        "annotations": {PLAN_ANNOTATION: plan},
    }


def _binding(metadata: Document, action: str, selectors: Document) -> Document:
    spec = {
        "policyName": metadata["name"],
        "validationActions": [action],
        "matchResources": _EVERYTHING | selectors,
    }
    return ADMISSION_BINDING.new(metadata, spec=spec)


def _webhook(
    name: str, variant: Variant, duty: WebhookPolicy, announcement: Announcement
) -> Document:
    constraints = variant.policy.match_constraints
    own = constraints.namespace_selector
    namespaces = own.but(
        match_expressions=own.match_expressions + variant.namespaces.match_expressions
    )
    return _calling(name, announcement) | {
        "failurePolicy": duty.failure_policy if duty.denies else "Ignore",
        "matchConditions": [each.document() for each in variant.policy.match_conditions],
        "matchPolicy": constraints.match_policy,
        "namespaceSelector": namespaces.document(),
        "objectSelector": constraints.object_selector.document(),
        "rules": [each.document() for each in constraints.resource_rules],
    }


def _calling(name: str, announcement: Announcement) -> Document:
    address, path = announcement.client_config, f"/validate/{name}"
    if "url" in address:
        address = address | {"url": address["url"] + path}
    else:
        address = address | {"service": address["service"] | {"path": path}}
    return {
        "name": name + WEBHOOK_SUFFIX,
        "admissionReviewVersions": ["v1"],
        "clientConfig": address,
        "sideEffects": "None",
        "timeoutSeconds": WEBHOOK_TIMEOUT,
    }
