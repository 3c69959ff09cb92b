"""Asking clusters to try a tenant's boundary, and showing what they found."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from federation.errors import TenantryError, some
from federation.kinds.cluster import CONNECTED, Cluster
from sync.kube.client import Client
from sync.kube.kubeconfig import read_kubeconfig
from tenantry.client import printing
from tenants.kinds.tenant import Tenant
from tenants.kinds.verification import CheckResult, Verification
from tenants.verify.run import verify

Results = dict[str, list[CheckResult]]


async def directly(
    tenant: str, kubeconfig: Path, context: str | None, image: str | None
) -> Results:
    async with Client(await read_kubeconfig(kubeconfig, context)) as client:
        return {context or kubeconfig.stem: await verify(client, tenant, image)}


async def through_hub(
    hub: Client, tenant: str, only: Sequence[str] | None, image: str | None
) -> Results:
    status = Tenant.from_document(await hub.get(Tenant.kind.path(tenant))).status
    clusters = [each.name for each in status.clusters]
    if not clusters:
        raise TenantryError(f"{tenant} is on no cluster")
    if elsewhere := sorted(set(only or ()) - set(clusters)):
        raise TenantryError(f"{tenant} is not on {some(elsewhere)}; it is on {some(clusters)}")
    chosen = list(only or clusters)
    answers = await asyncio.gather(*(_ask(hub, tenant, each, image) for each in chosen))
    return dict(zip(chosen, answers, strict=True))


async def _ask(hub: Client, tenant: str, cluster: str, image: str | None) -> list[CheckResult]:
    request = {
        "metadata": {"generateName": "verify-"},
        "spec": {"cluster": cluster, "networkImage": image},
    }
    metadata = (await hub.create(Verification.kind.path(namespace=tenant), request))["metadata"]
    while True:
        answer = await hub.get(Verification.kind.path(metadata["name"], tenant))
        if (status := Verification.from_document(answer).status).done:
            return status.checks
        health = Cluster.from_document(await hub.get(Cluster.kind.path(cluster))).status
        if not health.holds(CONNECTED):
            await hub.delete(Verification.kind.path(metadata["name"], tenant), metadata["uid"])
            return [CheckResult(check="connection", result="fail", detail=health.explanation)]
        await asyncio.sleep(0.25)


def show(tenant: str, results: Results, style: printing.Style) -> int:
    """Print the results, and return how many checks failed."""
    checks = [(cluster, check) for cluster, found in results.items() for check in found]
    counts = Counter(check.result for _, check in checks)
    if style != "table":
        listed = [
            {"cluster": cluster, "benchmark": False, **check.document()}
            for cluster, check in checks
        ]
        totals = {"passed": counts["pass"], "failed": counts["fail"], "skipped": counts["skip"]}
        printing.print_data({"tenant": tenant, **totals, "checks": listed}, style)
    else:
        rows = [
            [cluster, it.check, "yes" if it.benchmark else "", it.result.upper(), it.detail]
            for cluster, it in checks
        ]
        printing.print_table(["CLUSTER", "CHECK", "BENCHMARK", "RESULT", "DETAIL"], rows)
        print(f"{counts['pass']} passed; {counts['fail']} failed; {counts['skip']} skipped")
    return counts["fail"]
