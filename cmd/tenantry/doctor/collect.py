"""`tenantry doctor`, in the CLI: reads the hub's objects, diagnoses them and prints the result.

Each problem is blamed on a `Link`, a component on the path from the hub's API to a member cluster.
The vitals are the health of the hub's etcd and replicas, which not every user may read. Leftovers
are namespaces in members that carry a tenant's label, but that no tenant uses.
"""

import asyncio
from collections.abc import Sequence

from admission.kinds.findings import PolicyReport
from admission.kinds.policy import AdmissionPolicy
from federation import vitals
from federation.errors import TenantryError, quoted, some, suggestion
from federation.kinds.cluster import Cluster
from federation.kinds.restoration import Restoration
from federation.model.base import Document
from federation.model.resource import Kind, Resource
from federation.runtime.cache import FixedViews
from governance.kinds.task import IsolationTask
from sync.kube.client import Client
from sync.kube.errors import RemoteError, StatusError
from sync.lifecycle.joining import identify_hub
from tenantry.client import printing
from tenantry.client.lookup import parse_subject
from tenantry.doctor import report
from tenantry.doctor.chain import Cause, Link, Problem
from tenantry.doctor.diagnosis import Evidence, diagnose
from tenantry.doctor.leftovers import leftovers_in
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_namespace import TenantNamespace
from workloads.kinds.workload import Workload

_MODELS = (Cluster, Tenant, TenantNamespace, Workload, AdmissionPolicy, IsolationTask)
"""The kinds that a user can ask about."""


async def run_doctor(
    client: Client, words: Sequence[str], tenant: str | None, style: printing.Style
) -> int:
    """Diagnose the object that `words` name, or everything. Returns the number of problems."""
    if tenant and not words:
        words, tenant = [tenant], None
    wanted = parse_subject(words, [model.kind for model in _MODELS], tenant) if words else None
    try:
        await identify_hub(client)
        evidence = await _gather(client)
    except RemoteError as error:
        findings = report.Findings([Problem(_api_failure(error), stops_everything=True)])
    else:
        only = _named_object(evidence.views, *wanted, tenant) if wanted else None
        space = evidence.vitals.space if evidence.vitals else None
        findings = report.Findings(
            diagnose(evidence, only),
            unseen=[] if evidence.vitals else [Link.ETCD, Link.SHARD_OWNER],
            leftovers=leftovers_in(evidence.views, only),
            store_size=space.description if space else "",
        )
    report.show(findings, style)
    return len(findings.problems)


async def _gather(client: Client) -> Evidence:
    """Read from the hub's cache, which works without etcd. Skip what the user may not see."""

    async def read(path: str) -> Document:
        try:
            return await client.get(path, {"resourceVersion": "0"})
        except StatusError as error:
            if error.code != 403 or path == Tenant.kind.path():
                raise
            return {}

    models: list[type[Resource]] = [*_MODELS, PolicyReport, Restoration]
    paths = [vitals.PATH, *(model.kind.path() for model in models)]
    health, *lists = await asyncio.gather(*map(read, paths))
    found = zip(models, lists, strict=True)
    views = FixedViews(
        model.from_document(item) for model, page in found for item in page.get("items", ())
    )
    return Evidence(views, vitals.Vitals.from_stored(health) if health else None)


def _named_object(views: FixedViews, kind: Kind, name: str, tenant: str | None) -> Resource:
    of_kind = (resource for resource in views.resources if resource.kind is kind)
    candidates = [resource for resource in of_kind if tenant in (None, resource.tenant)]
    match [candidate for candidate in candidates if candidate.name == name]:
        case [one]:
            return one
        case []:
            hint = suggestion(name, (candidate.name for candidate in candidates))
            raise TenantryError(f"you can see no {kind.name} {quoted(name)}{hint}")
        case several:
            tenants = some([resource.tenant for resource in several])
            raise TenantryError(f"{tenants} each have one; choose with -n")


def _api_failure(error: RemoteError) -> Cause:
    fix = "see that `tenantry serve` runs there, and that the kubeconfig has its address and its CA"
    if isinstance(error, StatusError) and error.code == 401:
        fix = "get a new token: an admin runs `tenantry kubeconfig --user NAME`"
    elif isinstance(error, StatusError) and error.code == 403:
        fix = "ask an admin for a role on the hub, or to list you as a tenant's member"
    return Cause(Link.API, "", str(error), fix)
