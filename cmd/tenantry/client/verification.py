"""`tenantry verify`: has clusters check a tenant's isolation, and prints the results.

The checks test whether a member cluster really confines the tenant. Through the hub, this creates a
Verification for each cluster, which that cluster's worker answers. Given a member's own kubeconfig,
it runs the same checks from here.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from federation.errors import TenantryError, some
from sync.kube.client import Client
from sync.kube.kubeconfig import read_kubeconfig
from tenantry.client import printing
from tenantry.client.lookup import Disconnected, get, wait_for_answer
from tenants.kinds.tenant import Tenant
from tenants.kinds.verification import CheckResult, Verification
from tenants.verify.run import verify

Results = dict[str, list[CheckResult]]
"""The results of the checks, by cluster."""


async def directly(
    tenant: str, kubeconfig: Path, context: str | None, image: str | None
) -> Results:
    async with Client(await read_kubeconfig(kubeconfig, context)) as client:
        return {context or kubeconfig.stem: await verify(client, tenant, image)}


async def through_hub(
    hub: Client, tenant: str, only: Sequence[str] | None, image: str | None
) -> Results:
    clusters = [cluster.name for cluster in (await get(hub, Tenant, tenant)).status.clusters]
    if not clusters:
        raise TenantryError(f"{tenant} is on no cluster")
    if elsewhere := sorted(set(only or ()) - set(clusters)):
        raise TenantryError(f"{tenant} is not on {some(elsewhere)}; it is on {some(clusters)}")
    chosen = list(only or clusters)
    answers = await asyncio.gather(*(_verify_on(hub, tenant, name, image) for name in chosen))
    return dict(zip(chosen, answers, strict=True))


async def _verify_on(
    hub: Client, tenant: str, cluster: str, image: str | None
) -> list[CheckResult]:
    spec = {"cluster": cluster, "networkImage": image}
    request = {"metadata": {"generateName": "verify-"}, "spec": spec}
    metadata = (await hub.create(Verification.kind.path(namespace=tenant), request))["metadata"]
    try:
        answer = await wait_for_answer(hub, cluster, Verification, metadata["name"], tenant)
    except Disconnected as lost:
        await hub.delete(Verification.kind.path(metadata["name"], tenant), metadata["uid"])
        check = CheckResult(check="connection", result="fail", reason=lost.reason, detail=str(lost))
        return [check]
    return answer.status.checks


def show(tenant: str, results: Results, style: printing.Style) -> None:
    """Print the results, and raise an error if any check failed."""
    checks = [(cluster, check) for cluster, found in results.items() for check in found]
    counts = Counter(check.result for _, check in checks)
    if style != "table":
        listed = [{"cluster": on, "benchmark": False, **check.document()} for on, check in checks]
        totals = {"passed": counts["pass"], "failed": counts["fail"], "skipped": counts["skip"]}
        printing.print_data({"tenant": tenant, **totals, "checks": listed}, style)
    else:
        rows = [
            [on, check.check, "yes" if check.benchmark else "", check.result.upper(), check.detail]
            for on, check in checks
        ]
        printing.print_table(["CLUSTER", "CHECK", "BENCHMARK", "RESULT", "DETAIL"], rows)
        print(f"{counts['pass']} passed; {counts['fail']} failed; {counts['skip']} skipped")
    if counts["fail"]:
        raise TenantryError(f"{counts['fail']} of the checks failed")
