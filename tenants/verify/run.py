"""Runs every check of `tenantry verify` for one tenant on one member cluster.

The checks test the tenant's isolation: they impersonate one of its users, and send dry runs that
ought to be refused. A `Probe` is that user in one namespace. The `BENCHMARK` checks are those of
the Kubernetes Multi-Tenancy Benchmarks, and the `EXTRA` ones are Tenantry's own. This runs in the
cluster's worker, or in the CLI when it is given the member's kubeconfig.
"""

from collections.abc import Mapping
from functools import partial

from federation.model.base import Document
from sync.kube.client import Client
from sync.kube.errors import RemoteError
from sync.kube.objects import NAMESPACE, ROLE_BINDING, name_of
from tenants.kinds.verification import CheckResult
from tenants.labels import BINDING_NAMES, tenant_of
from tenants.verify import claim_checks, object_checks, pod_checks, token_checks
from tenants.verify.network import check_network
from tenants.verify.probe import Check, CheckFailed, CheckInconclusive, CheckSkipped, Probe

NETWORK_CHECK = "network"

_BENCHMARK = object_checks.BENCHMARK | pod_checks.BENCHMARK
_CHECKS = _BENCHMARK | object_checks.EXTRA | claim_checks.EXTRA | pod_checks.EXTRA
_CHECKS |= token_checks.EXTRA
_MAX_NAMESPACES = 5
_SEVERITY = ("skip", "pass", "fail")


async def verify(
    client: Client,
    tenant: str,
    network_image: str | None = None,
    planned: Mapping[str, Document] | None = None,
) -> list[CheckResult]:
    """The worst result of each check over the tenant's first few namespaces.

    `planned` holds the Namespace objects as the hub wants them. Without it, the tenant's settings
    are read from the cluster. With `network_image`, pods of that image also probe the network.
    """
    namespaces, _ = await client.list(NAMESPACE.path())
    if planned is None:
        planned = {name_of(live): live for live in namespaces if tenant_of(live) == tenant}
    probes: list[Probe] = []
    for name, namespace in planned.items():
        if len(probes) < _MAX_NAMESPACES and (found := await _strongest_subject(client, name)):
            probes.append(Probe(client, tenant, namespace, *found, namespaces))
    if not probes:
        detail = "the tenant has no namespace here with an owner or an editor to act as"
        return [CheckResult(check="access", result="fail", reason="NoUserToActAs", detail=detail)]

    results = []
    for name, check in _CHECKS.items():
        outcomes = [await _run_check(name, check, probe) for probe in probes]
        results.append(max(outcomes, key=lambda outcome: _SEVERITY.index(outcome.result)))
    if network_image:
        check = partial(check_network, image=network_image)
        results.append(await _run_check(NETWORK_CHECK, check, probes[0]))
    return results


async def _strongest_subject(client: Client, namespace: str) -> tuple[str, Document] | None:
    """The strongest tenant role that is bound in a namespace, and the first subject that has it."""
    for role in ("owner", "editor"):
        binding = await client.find(ROLE_BINDING.path(BINDING_NAMES[role], namespace))
        if binding and binding.get("subjects"):
            return role, binding["subjects"][0]
    return None


async def _run_check(name: str, check: Check, probe: Probe) -> CheckResult:
    result = CheckResult(check=name, result="pass", benchmark=name in _BENCHMARK)
    try:
        await check(probe)
    except CheckSkipped as skip:
        return result.but(result="skip", reason=skip.reason, detail=str(skip))
    except CheckFailed as failure:
        return result.but(result="fail", reason=failure.reason, detail=f"{probe.name}: {failure}")
    except (CheckInconclusive, RemoteError) as error:
        detail = f"{probe.name}: inconclusive: {error}"
        return result.but(result="fail", reason=CheckInconclusive.reason, detail=detail)
    return result
