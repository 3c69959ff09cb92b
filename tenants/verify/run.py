"""Running every check for one tenant on one cluster."""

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
from tenants.verify.pod_checks import Check
from tenants.verify.probe import Failed, Probe, Skipped

NETWORK_CHECK = "network"
INCONCLUSIVE = "inconclusive"

_BENCHMARK = object_checks.BENCHMARK | pod_checks.BENCHMARK
_CHECKS = _BENCHMARK | object_checks.OURS | claim_checks.OURS | pod_checks.OURS | token_checks.OURS
_MAX_NAMESPACES = 5
_SEVERITY = ("skip", "pass", "fail")


async def verify(
    client: Client,
    tenant: str,
    network_image: str | None = None,
    planned: Mapping[str, Document] | None = None,
) -> list[CheckResult]:
    """The worst result of each check over the tenant's first few namespaces.

    `planned` are those namespaces as they ought to be. Without it, the cluster's word is taken.
    """
    namespaces, _ = await client.list(NAMESPACE.path())
    if planned is None:
        planned = {name_of(each): each for each in namespaces if tenant_of(each) == tenant}
    probes: list[Probe] = []
    for name, namespace in planned.items():
        if len(probes) < _MAX_NAMESPACES and (actor := await _actor(client, name)):
            probes.append(Probe(client, tenant, namespace, *actor, namespaces))
    if not probes:
        detail = "the tenant has no namespace here with an owner or an editor to act as"
        return [CheckResult(check="access", result="fail", detail=detail)]

    results = []
    for name, check in _CHECKS.items():
        outcomes = [await _outcome(name, check, probe) for probe in probes]
        results.append(max(outcomes, key=lambda each: _SEVERITY.index(each.result)))
    if network_image:
        check = partial(check_network, image=network_image)
        results.append(await _outcome(NETWORK_CHECK, check, probes[0]))
    return results


async def _actor(client: Client, namespace: str) -> tuple[str, Document] | None:
    """The strongest role that somebody has, and that somebody."""
    for role in ("owner", "editor"):
        binding = await client.find(ROLE_BINDING.path(BINDING_NAMES[role], namespace))
        if binding and binding.get("subjects"):
            return role, binding["subjects"][0]
    return None


async def _outcome(name: str, check: Check, probe: Probe) -> CheckResult:
    result = CheckResult(check=name, result="pass", benchmark=name in _BENCHMARK)
    try:
        await check(probe)
    except Skipped as reason:
        return result.but(result="skip", detail=str(reason))
    except Failed as failure:
        return result.but(result="fail", detail=f"{probe.name}: {failure}")
    except RemoteError as error:
        return result.but(result="fail", detail=f"{probe.name}: {INCONCLUSIVE}: {error}")
    return result
