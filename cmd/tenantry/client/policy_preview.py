"""Asking clusters what some policies would refuse, and showing what they found."""

import asyncio
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from admission.kinds import constraint
from admission.kinds.findings import Audit
from admission.kinds.inventory import Config, SyncSet
from admission.kinds.plan import PolicyPlan, PolicyPreview
from admission.kinds.policy import AdmissionPolicy
from admission.kinds.template import ConstraintTemplate
from admission.plan.planning import Policy, distribute, plan_name, wish_of
from federation.api.intake import (
    Target,
    addressed,
    admitted,
    check_objections,
    check_slow_objections,
)
from federation.errors import TenantryError, quoted
from federation.kinds.cluster import CONNECTED, Cluster
from federation.model.base import Document
from federation.model.clock import now
from federation.model.resource import ObjectMeta, Resource
from federation.runtime.cache import FixedViews
from sync.kube.client import Client
from tenantry.client import printing
from tenantry.client.files import documents_in
from tenants.kinds.plan import TenantPlan
from tenants.kinds.tenant import Tenant

_SUPPORTING = (ConstraintTemplate, Config, SyncSet)

Audits = dict[str, dict[str, Audit]]
"""By cluster and policy."""


async def ask(hub: Client, files: Sequence[Path]) -> Audits:
    known: list[Resource] = []
    for model in (Cluster, Tenant, TenantPlan, *_SUPPORTING):
        known += map(model.from_document, (await hub.list(model.kind.path()))[0])
    documents = [each for path in files for each in documents_in(path)]
    policies = []
    for document in sorted(documents, key=lambda it: _model_for(it) not in _SUPPORTING):
        target = Target(_model_for(document), (document.get("metadata") or {}).get("namespace", ""))
        resource = admitted(
            target,
            None,
            addressed(target, document | {"apiVersion": target.kind.api_version}),
            FixedViews(known),
        )
        check_objections(None, resource, FixedViews(known))
        await check_slow_objections(None, resource)
        known.append(resource)
        policies += [resource] if isinstance(resource, Policy) else []
    if not policies:
        raise TenantryError("the files hold no AdmissionPolicy and no constraint")

    views, orders = FixedViews(known), dict[str, Document]()
    for policy in policies:
        if wish := wish_of(policy, views):
            at_once = replace(
                wish, rollout=None, paused=False, program=wish.program.but(audited=True)
            )
            plan = PolicyPlan(
                metadata=ObjectMeta(), spec=distribute(at_once, None, {}, views, now())
            )
            for cluster in plan.spec.clusters:
                if order := plan.order_for(cluster):
                    orders.setdefault(cluster, {})[plan_name(policy)] = order.document()
    if not orders:
        raise TenantryError("the policies select no cluster")
    answers = await asyncio.gather(*(_ask_one(hub, *each) for each in orders.items()))
    return dict(zip(orders, answers, strict=True))


def show(audits: Audits, style: printing.Style) -> None:
    """Raises if any answer is incomplete, so that a script does not take silence for consent."""
    found = [
        (cluster, name, it) for cluster, own in sorted(audits.items()) for name, it in own.items()
    ]
    total = sum(audit.total for *_, audit in found)
    if style != "table":
        listed = [
            {"cluster": cluster, "policy": name, **it.document()} for cluster, name, it in found
        ]
        printing.print_data({"total": total, "results": listed}, style)
    else:
        rows = [
            [name, *it.rank[:-1], " ".join(it.message.split())]
            for _, name, audit in found
            for it in audit.first
        ]
        if rows:
            printing.print_table(
                ["POLICY", "CLUSTER", "NAMESPACE", "KIND", "NAME", "MESSAGE"], rows
            )
        print(
            f"{total} violations"
            + (f", of which {len(rows)} are listed" if len(rows) < total else "")
        )
    for cluster, name, audit in found:
        if audit.note or audit.idle:
            print(f"{name} on {cluster}: {audit.note or audit.idle}", file=sys.stderr)
    if any(audit.note for *_, audit in found):
        raise TenantryError("the preview is incomplete")


def _model_for(document: Document) -> type[Resource]:
    kind = str(document.get("kind"))
    if str(document.get("apiVersion")).startswith(f"{constraint.GROUP}/"):
        return constraint.constraint_kind(kind)
    for model in (AdmissionPolicy, *_SUPPORTING):
        if model.kind.name == kind:
            return model
    raise TenantryError(
        f"cannot preview a {quoted(kind)}; `tenantry policy import` ports other dialects"
    )


async def _ask_one(hub: Client, cluster: str, orders: Mapping[str, Document]) -> dict[str, Audit]:
    request = {
        "metadata": {"generateName": "preview-"},
        "spec": {"cluster": cluster, "orders": orders},
    }
    metadata = (await hub.create(PolicyPreview.kind.path(), request))["metadata"]
    path = PolicyPreview.kind.path(metadata["name"])
    try:
        while not (status := PolicyPreview.from_document(await hub.get(path)).status).done:
            health = Cluster.from_document(await hub.get(Cluster.kind.path(cluster))).status
            if not health.holds(CONNECTED):
                return dict.fromkeys(orders, Audit(note=health.explanation))
            await asyncio.sleep(0.25)
        return status.audits
    finally:
        await hub.delete(path, metadata["uid"])
