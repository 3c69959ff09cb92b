"""Converts a Capsule Tenant (capsule.clastix.io/v1beta2) into a proposed Tenantry Tenant.

This runs in the CLI, for `tenantry import`. Each step pops the fields that it carries over from a
copy of Capsule's spec. Whatever is left in the end is listed in the proposal's notes, so that no
setting is dropped in silence.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from federation.errors import some
from federation.model.base import Document
from federation.model.paths import lookup
from sync.kube.objects import ObjectType, labels_of, name_of
from tenants.importing.proposal import Proposal

CAPSULE_TENANT = ObjectType("capsule.clastix.io/v1beta2", "Tenant", "tenants")

_ALLOW_LISTS = {
    "containerRegistries": "registries",
    "storageClasses": "storageClasses",
    "priorityClasses": "priorityClasses",
    "runtimeClasses": "runtimeClasses",
}
"""Capsule's fields, each with the field of `spec.isolation` that has the same meaning."""
_CAPSULE_DEFAULTS = {
    "ingressOptions.hostnameCollisionScope": "Disabled",
    "permissions.allowOwnerPromotion": True,
    "serviceOptions.allowedServices.externalName": True,
    "serviceOptions.allowedServices.loadBalancer": True,
}


def propose(tenant: Document, cluster: str) -> Proposal:
    spec = deepcopy(tenant.get("spec") or {})
    namespaces = lookup(tenant, ("status", "namespaces")) or []
    proposal = Proposal.new(name_of(tenant), namespaces, cluster)
    if namespaces:
        proposal.note("Capsule's Tenant owns the namespaces: delete it only with --cascade=orphan")
    else:
        proposal.note("its status lists no namespace, so it gets one of its own name")
    _add_members(proposal, spec)
    _add_quota_and_limits(proposal, spec, max(1, len(namespaces)))
    _add_isolation(proposal, spec)
    if labels := sorted(labels_of(tenant).keys() - {"kubernetes.io/metadata.name"}):
        proposal.note(f"its labels are not carried over: {some(labels, 20)}")
    for field in _remaining_fields(spec):
        proposal.note(f"spec.{field} is not carried over")
    return proposal


def _add_members(proposal: Proposal, spec: Document) -> None:
    for owner in spec.pop("owners", None) or ():
        subject = {"kind": owner["kind"], "name": owner["name"]}
        for role in owner.get("clusterRoles", ["admin"]):
            if role != "capsule-namespace-deleter":
                proposal.add_member(subject, role)
        if owner.get("proxySettings"):
            proposal.note("the owners' proxySettings are not carried over")
    for binding in spec.pop("additionalRoleBindings", None) or ():
        for subject in binding["subjects"]:
            proposal.add_member(subject, binding["clusterRoleName"])


def _add_quota_and_limits(proposal: Proposal, spec: Document, namespaces: int) -> None:
    quotas = spec.pop("resourceQuotas", None) or {}
    copies = namespaces if quotas.get("scope") == "Namespace" else 1
    hard = proposal.tightest(quotas.get("items") or ())
    proposal.set_budget({name: amount * copies for name, amount in hard.items()})
    ranges = _pop(spec, "limitRanges", "items") or ()
    items = [item for limit_range in ranges for item in limit_range["limits"]]
    proposal.try_set(("limits",), items)
    if (maximum := _pop(spec, "namespaceOptions", "quota")) is None:
        proposal.note("owners could add any number of namespaces; set selfService.maxNamespaces")
    else:
        proposal.try_set(("selfService", "maxNamespaces"), max(0, maximum - namespaces))


def _add_isolation(proposal: Proposal, spec: Document) -> None:
    for theirs, ours in _ALLOW_LISTS.items():
        rule = spec.get(theirs) or {}
        # With a pattern or a selector beside it, the list alone would refuse what is allowed now.
        has_pattern = any(map(rule.get, ("allowedRegex", "matchLabels", "matchExpressions")))
        if rule.get("allowed") and not has_pattern:
            proposal.try_set(("isolation", ours), rule.pop("allowed"))
    if labels := spec.pop("nodeSelector", None):
        proposal.try_set(("isolation", "nodePool", "labels"), labels)
        proposal.note("pods must state the nodeSelector themselves, unless they are a Workload's")
    if spec.get("imagePullPolicies") == ["Always"]:
        proposal.try_set(("isolation", "alwaysPullImages"), bool(spec.pop("imagePullPolicies")))
    if _pop(spec, "serviceOptions", "allowedServices", "nodePort") is not False:
        proposal.try_set(("isolation", "nodePorts"), True)


def _pop(spec: Document, *path: str) -> Any:
    return (lookup(spec, path[:-1]) or {}).pop(path[-1], None)


def _remaining_fields(rest: Document, prefix: str = "") -> Iterator[str]:
    """The dotted paths of the fields that are neither empty nor at Capsule's default."""
    for key, value in rest.items():
        if isinstance(value, dict) and key not in ("labels", "annotations", "matchLabels"):
            yield from _remaining_fields(value, f"{prefix}{key}.")
        elif value not in (None, "", [], {}, _CAPSULE_DEFAULTS.get(prefix + key, False)):
            yield prefix + key
