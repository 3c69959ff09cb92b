"""`tenantry policy preview`: lists the existing objects that some policies would refuse.

The policies are validated and assigned to clusters here, with the hub's own code, and are never
stored. Each selected cluster gets its compiled policies in a short-lived PolicyPreview, audits its
objects against them, and answers in that object's status. The API calls those policies the
preview's `orders`.
"""

import asyncio
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from admission.kinds import constraint
from admission.kinds.findings import Audit
from admission.kinds.inventory import Config, SyncSet
from admission.kinds.plan import PolicyPlan, PolicyPreview
from admission.kinds.policy import AdmissionPolicy
from admission.kinds.template import ConstraintTemplate
from admission.plan.planning import Policy, desired_policy, next_plan, plan_name
from federation.api import intake
from federation.errors import TenantryError, quoted
from federation.kinds.cluster import Cluster
from federation.model.base import Document
from federation.model.clock import now
from federation.model.resource import ObjectMeta, Resource, Views
from federation.runtime.cache import FixedViews
from sync.kube.client import Client
from tenantry.client import printing
from tenantry.client.files import documents_in_all
from tenantry.client.lookup import Disconnected, list_all, wait_for_answer
from tenants.kinds.plan import TenantPlan
from tenants.kinds.tenant import Tenant

_SUPPORTING = (ConstraintTemplate, Config, SyncSet)
"""The kinds that policies depend on. The files may hold these too."""

Audits = dict[str, dict[str, Audit]]
"""What the clusters found, by cluster and then by policy."""


async def audit_fleet(hub: Client, files: Sequence[Path]) -> Audits:
    known: list[Resource] = []
    for model in (Cluster, Tenant, TenantPlan, *_SUPPORTING):
        known += await list_all(hub, model)
    policies, documents = [], documents_in_all(files)
    for document in sorted(documents, key=lambda doc: _model_for(doc) not in _SUPPORTING):
        known.append(resource := await _validated(document, FixedViews(known)))
        policies += [resource] if isinstance(resource, Policy) else []
    if not policies:
        raise TenantryError("the files hold no AdmissionPolicy and no constraint")
    if not (orders := _policies_by_cluster(policies, FixedViews(known))):
        raise TenantryError("the policies select no cluster")
    answers = await asyncio.gather(*(_audit_cluster(hub, name, orders[name]) for name in orders))
    return dict(zip(orders, answers, strict=True))


def show(audits: Audits, style: printing.Style) -> None:
    """Raises an error if any audit is incomplete, so that a script cannot mistake it for clean."""
    found = [(cluster, *entry) for cluster in sorted(audits) for entry in audits[cluster].items()]
    total = sum(audit.total for *_, audit in found)
    if style != "table":
        listed = [
            {"cluster": cluster, "policy": name, **audit.document()}
            for cluster, name, audit in found
        ]
        printing.print_data({"total": total, "results": listed}, style)
    else:
        if rows := [
            [name, *finding.rank[:-1], " ".join(finding.message.split())]
            for _, name, audit in found
            for finding in audit.first
        ]:
            titles = ["POLICY", "CLUSTER", "NAMESPACE", "KIND", "NAME", "MESSAGE"]
            printing.print_table(titles, rows)
        partly = f", of which {len(rows)} are listed" if len(rows) < total else ""
        print(f"{total} violations{partly}")
    for cluster, name, audit in found:
        if audit.note or audit.idle:
            print(f"{name} on {cluster}: {audit.note or audit.idle}", file=sys.stderr)
    if any(audit.note for *_, audit in found):
        raise TenantryError("the preview is incomplete")


async def _validated(document: Document, views: Views) -> Resource:
    """The object as the hub would store it. Raises whatever error the hub's API would."""
    namespace = (document.get("metadata") or {}).get("namespace", "")
    target = intake.Target(_model_for(document), namespace)
    proposed = intake.matched_to_url(target, document | {"apiVersion": target.kind.api_version})
    resource = intake.admitted(target, None, proposed, views)
    intake.check_objections(None, resource, views)
    await intake.check_slow_objections(None, resource)
    return resource


def _policies_by_cluster(policies: Sequence[Policy], views: Views) -> dict[str, Document]:
    """What each cluster would be told to run if the policies were rolled out everywhere at once."""
    orders: dict[str, Document] = {}
    for policy in policies:
        if desired := desired_policy(policy, views):
            program = desired.program.but(audited=True)
            desired = replace(desired, rollout=None, paused=False, program=program)
            spec = next_plan(desired, None, {}, views, now())
            plan = PolicyPlan(metadata=ObjectMeta(), spec=spec)
            for cluster in spec.clusters:
                if order := plan.assigned_to(cluster):
                    orders.setdefault(cluster, {})[plan_name(policy)] = order.document()
    return orders


def _model_for(document: Document) -> type[Resource]:
    kind = str(document.get("kind"))
    if str(document.get("apiVersion")).startswith(f"{constraint.GROUP}/"):
        return constraint.constraint_kind(kind)
    for model in (AdmissionPolicy, *_SUPPORTING):
        if model.kind.name == kind:
            return model
    hint = "`tenantry policy import` ports other dialects"
    raise TenantryError(f"cannot preview a {quoted(kind)}; {hint}")


async def _audit_cluster(hub: Client, cluster: str, orders: Document) -> dict[str, Audit]:
    spec = {"cluster": cluster, "orders": orders}
    request = {"metadata": {"generateName": "preview-"}, "spec": spec}
    metadata = (await hub.create(PolicyPreview.kind.path(), request))["metadata"]
    try:
        answer = await wait_for_answer(hub, cluster, PolicyPreview, metadata["name"])
        return answer.status.audits
    except Disconnected as error:
        return dict.fromkeys(orders, Audit(note=str(error)))
    finally:
        await hub.delete(PolicyPreview.kind.path(metadata["name"]), metadata["uid"])
