"""Tenants from a cluster's namespaces, with their quotas, limits and bindings."""

from collections.abc import Mapping, Sequence
from itertools import product

from federation.errors import some
from federation.model.base import Document
from federation.model.names import is_system_namespace
from federation.model.quantity import total
from sync.kube.objects import (
    LIMIT_RANGE,
    NETWORK_POLICY,
    RESOURCE_QUOTA,
    ROLE_BINDING,
    is_terminating,
    labels_of,
    name_of,
)
from tenants.importing.proposal import Proposal
from tenants.labels import BOUNDARY, POD_SECURITY, boundary_labels

TYPES = (RESOURCE_QUOTA, LIMIT_RANGE, ROLE_BINDING, NETWORK_POLICY)

Contents = Mapping[tuple[str, str], Sequence[Document]]
"""The objects of each kind in each namespace."""

_LOOSEST_FIRST = ("privileged", "baseline", "restricted")
_USUAL_LEVEL = "baseline"


def grouped(
    namespaces: Sequence[Document], label: str | None
) -> tuple[dict[str, list[Document]], list[str]]:
    """By the label's value, or each alone; and what is to be said of the others."""
    groups: dict[str, list[Document]] = {}
    skipped: dict[str, list[str]] = {}
    for namespace in namespaces:
        name, labels = name_of(namespace), labels_of(namespace)
        if is_terminating(namespace) or (is_system_namespace(name) and label not in labels):
            continue
        if is_system_namespace(name):
            skipped.setdefault("the cluster's own", []).append(name)
        elif BOUNDARY in labels:
            skipped.setdefault("a tenant's already", []).append(name)
        elif group := labels.get(label) if label else name:
            groups.setdefault(group, []).append(namespace)
        else:
            skipped.setdefault(f"without the label {label}", []).append(name)
    return groups, [f"left out, as {why}: {some(names, 20)}" for why, names in skipped.items()]


def propose(
    title: str, namespaces: Sequence[Document], contents: Contents, cluster: str
) -> Proposal:
    names = [*map(name_of, namespaces)]
    proposal = Proposal.begun(title, names, cluster)
    held = {it.kind: {name: contents.get((it.kind, name), ()) for name in names} for it in TYPES}
    _members(proposal, held[ROLE_BINDING.kind])
    _budget(proposal, held[RESOURCE_QUOTA.kind])
    _limits(proposal, held[LIMIT_RANGE.kind])
    _pod_security(proposal, namespaces)
    if policies := [
        f"{at}/{name_of(it)}" for at, own in held[NETWORK_POLICY.kind].items() for it in own
    ]:
        proposal.note(
            f"the peers of these NetworkPolicies belong in spec.network: {some(policies)}"
        )
    for namespace, (key, ours) in product(namespaces, boundary_labels(proposal.name).items()):
        if (theirs := labels_of(namespace).get(key, ours)) != ours:
            proposal.note(
                f"the label {key} of {name_of(namespace)} will change from {theirs} to {ours}, "
                "also under Observe"
            )
    return proposal


def _pod_security(proposal: Proposal, namespaces: Sequence[Document]) -> None:
    """A tenant has one level. The loosest refuses nothing that runs now."""
    levels = {name_of(it): labels_of(it).get(f"{POD_SECURITY}enforce") for it in namespaces}
    level = next((it for it in _LOOSEST_FIRST if it in levels.values()), _USUAL_LEVEL)
    if None in levels.values() and level != "privileged":
        level = _USUAL_LEVEL
    proposal.offer(("isolation", "podSecurity"), level)
    stricter = _LOOSEST_FIRST[_LOOSEST_FIRST.index(level) + 1 :]
    if lowered := [f"{name} ({it})" for name, it in levels.items() if it in stricter]:
        proposal.note(
            f"Pod Security is LOWERED to {level} in {some(lowered, 20)}; "
            "raise isolation.podSecurity, or make those a tenant of their own"
        )
    pins = {name_of(it): labels_of(it).get(f"{POD_SECURITY}enforce-version") for it in namespaces}
    if pinned := [name for name, it in pins.items() if it not in (None, "latest")]:
        proposal.note(f"the version of Pod Security will no longer be pinned in {some(pinned)}")


def _members(proposal: Proposal, bindings: Mapping[str, Sequence[Document]]) -> None:
    places: dict[tuple[str, str, str, str], dict[str, None]] = {}
    for namespace, own in bindings.items():
        for binding in own:
            role = binding["roleRef"]
            granted = (
                role["name"] if role["kind"] == "ClusterRole" else f"{namespace}/{role['name']}"
            )
            for it in binding.get("subjects", ()):
                home = it.get("namespace", namespace) if it["kind"] == "ServiceAccount" else ""
                if home not in bindings:  # A tenant may bind its own accounts by itself.
                    places.setdefault((it["kind"], it["name"], home, granted), {})[namespace] = None
    for (kind, name, home, granted), where in sorted(places.items()):
        subject = {"kind": kind, "name": name, "namespace": home}
        proposal.admit(subject, granted, [*where] if len(where) < len(bindings) else ())


def _budget(proposal: Proposal, quotas: Mapping[str, Sequence[Document]]) -> None:
    each = [proposal.tightest(it["spec"] for it in own) for own in quotas.values()]
    sums = total(each)
    if partial := [name for name in sums if not all(name in limits for limits in each)]:
        proposal.note(
            f"not in the budget, since some namespace has no limit on it: {some(partial)}"
        )
    proposal.budget({name: amount for name, amount in sums.items() if name not in partial})


def _limits(proposal: Proposal, ranges: Mapping[str, Sequence[Document]]) -> None:
    first, *others = (
        [item for it in own for item in it["spec"]["limits"]] for own in ranges.values()
    )
    if all(each == first for each in others):
        proposal.offer(("limits",), first)
    else:
        proposal.note(
            "the LimitRanges differ between its namespaces; the hub's defaults take their place"
        )
