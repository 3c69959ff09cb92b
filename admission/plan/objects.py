"""Renders the objects by which a member enforces a policy. No I/O.

The cluster's worker calls this for each policy that the hub assigns to it in a PolicyPlan. A CEL
policy becomes a ValidatingAdmissionPolicy and a binding, once for each set of parameters (a
variant). A Rego policy becomes a ValidatingWebhookConfiguration that calls the webhook in the
member's agent. A policy that is only audited needs no object.

The sentinels are two more policies, which match only a probe: the dry run of a Namespace with a
special label. The answer to a probe shows whether the API server enforces what has been written.
"""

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

POLICY_TYPES = (ADMISSION_POLICY, ADMISSION_BINDING, WEBHOOK)
POLICY_LABEL = "tenantry.io/policy"
PLAN_ANNOTATION = "tenantry.io/policy"
"""Names the PolicyPlan that an object belongs to."""
POLICY_ANNOTATION = "tenantry.io/duty"
"""On a webhook configuration, this holds the `WebhookPolicy` as JSON."""
WEBHOOK_NAME = "tenantry-webhook"
"""The name of the webhook's Lease, and of the Secret with its CA."""
ANNOUNCEMENT_ANNOTATION = "tenantry.io/webhook"
"""On the webhook's Lease, this holds the `Announcement` as JSON."""
WEBHOOK_SUFFIX = ".policy.tenantry.io"
WEBHOOK_TIMEOUT = 5
WEBHOOK_PROBE = "webhook-probe"
"""The webhook answers a request for the policy of this name with the name, as a warning."""

_PROBE_LABEL = "tenantry.io/policy-probe"
_MATCH_ALL = {"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}}
_NEW_NAMESPACES = {
    "apiGroups": [""],
    "apiVersions": ["v1"],
    "operations": ["CREATE"],
    "resources": ["namespaces"],
    "scope": "*",
}


class Announcement(Model):
    """What the Rego webhook writes on its Lease: its address, and any inventory problem."""

    client_config: Document
    inventory_problem: str = ""


class WebhookPolicy(Model):
    """A Rego policy as the webhook runs it. It is stored in the member, so no hub is needed."""

    rego: Rego
    denies: bool
    failure_policy: FailurePolicy
    unsynced: list[str]  # The namespaces, as globs, that data.inventory leaves out.


def enforcer_of(assigned: AssignedPolicy, webhook: Announcement | None) -> Enforcer:
    """What enforces the policy: the API server itself (Native), the Rego webhook, or nothing."""
    program = assigned.program
    if program.rego:
        return "Webhook" if webhook and program.action in ("Deny", "Warn") else "AuditOnly"
    return "Native" if program.action else "AuditOnly"


def objects_for(
    name: str,
    assigned: AssignedPolicy,
    webhook: Announcement | None,
    now: datetime,
    hub_users: Collection[str],
) -> Iterator[Document]:
    """The objects of one policy, in the order in which to write them. `hub_users` are exempt."""
    program = assigned.program
    if enforcer_of(assigned, webhook) == "AuditOnly":
        return
    for index, variant in variants(assigned, "webhook", now, hub_users).items():
        prefix = f"tenantry-policy-{index}" if index else "tenantry-policy"
        metadata = _metadata(f"{prefix}.{name}", name)
        if program.rego and webhook:
            settings = WebhookPolicy(
                rego=program.rego,
                denies=program.action == "Deny",
                failure_policy=variant.policy.failure_policy,
                unsynced=program.unwatched.get("sync", []),
            )
            metadata["annotations"][POLICY_ANNOTATION] = orjson.dumps(settings.document()).decode()
            yield WEBHOOK.new(metadata, webhooks=[_webhook(name, variant, settings, webhook)])
        else:
            selector = {"namespaceSelector": variant.namespaces.document()}
            yield ADMISSION_POLICY.new(metadata, spec=variant.policy.document())
            yield _binding(metadata, str(program.action), selector)


def sentinel(digest: str) -> list[Document]:
    """A policy that warns about the probe with this digest. It is written after all the others."""
    metadata = _metadata("tenantry-policies", "")
    spec = {
        "failurePolicy": "Ignore",
        "matchConstraints": _MATCH_ALL | {"resourceRules": [_NEW_NAMESPACES]},
        "validations": [{"expression": "false", "message": digest}],
    }
    selector = {"objectSelector": {"matchLabels": {_PROBE_LABEL: digest}}}
    return [ADMISSION_POLICY.new(metadata, spec=spec), _binding(metadata, "Warn", selector)]


def webhook_sentinel(announcement: Announcement) -> Document:
    """Makes the API server call the webhook for a probe, and for nothing else."""
    selector = {"objectSelector": {"matchLabels": {_PROBE_LABEL: WEBHOOK_PROBE}}}
    fields = {"failurePolicy": "Fail", "rules": [_NEW_NAMESPACES]}
    webhook = _webhook_call(WEBHOOK_PROBE, announcement) | _MATCH_ALL | selector | fields
    return WEBHOOK.new(_metadata("tenantry-policies", ""), webhooks=[webhook])


def probe(digest: str) -> Document:
    return NAMESPACE.new({"name": "tenantry-probe", "labels": {_PROBE_LABEL: digest}})


def annotation(document: Document | None, key: str) -> str:
    return lookup(document, ("metadata", "annotations", key)) or ""


def plan_of(document: Document | None) -> str:
    """The name of the plan that an object enforces. It is empty for a sentinel."""
    return annotation(document, PLAN_ANNOTATION)


def _metadata(name: str, plan: str) -> Document:
    labels = MANAGED_BY | {POLICY_LABEL: "true"}
    return {"name": name, "labels": labels, "annotations": {PLAN_ANNOTATION: plan}}


def _binding(metadata: Document, action: str, selectors: Document) -> Document:
    spec = {
        "policyName": metadata["name"],
        "validationActions": [action],
        "matchResources": _MATCH_ALL | selectors,
    }
    return ADMISSION_BINDING.new(metadata, spec=spec)


def _webhook(
    name: str, variant: Variant, settings: WebhookPolicy, announcement: Announcement
) -> Document:
    constraints = variant.policy.match_constraints
    own = constraints.namespace_selector
    expressions = own.match_expressions + variant.namespaces.match_expressions
    return _webhook_call(name, announcement) | {
        "failurePolicy": settings.failure_policy if settings.denies else "Ignore",
        "matchConditions": [condition.document() for condition in variant.policy.match_conditions],
        "matchPolicy": constraints.match_policy,
        "namespaceSelector": own.but(match_expressions=expressions).document(),
        "objectSelector": constraints.object_selector.document(),
        "rules": [rule.document() for rule in constraints.resource_rules],
    }


def _webhook_call(name: str, announcement: Announcement) -> Document:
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
