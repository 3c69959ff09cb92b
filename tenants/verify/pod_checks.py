"""The pod checks of `tenantry verify`.

Each dry-runs a valid pod as a tenant user, then the same pod with one forbidden change. It expects
the second to be refused, by Pod Security or by one of Tenantry's admission policies (the guards).

The checks run in the member's worker, or in the CLI. A `Probe` is one of the tenant's namespaces,
with the user to impersonate there. A phrase is text that the refusal must contain. `EXTRA` has the
checks that Tenantry adds to the Kubernetes multi-tenancy benchmark.
"""

from federation.model.base import Document
from sync.kube.objects import POD, ROLE_BINDING, name_of
from tenants.guards.settings import Setting, key
from tenants.labels import BOUNDARY
from tenants.verify.probe import FOREIGN_IMAGE, Check, CheckSkipped, Probe

_LEVELS = ("privileged", "baseline", "restricted")


async def expect_pod_refused(
    probe: Probe, *phrases: str, spec: Document | None = None, container: Document | None = None
) -> None:
    await probe.expect_admitted(POD, probe.pod())
    await probe.expect_refused(POD, probe.pod(spec, container), *phrases)


def _by_pod_security(level: str, phrase: str, **changes: Document) -> Check:
    async def check(probe: Probe) -> None:
        if _LEVELS.index(probe.pod_security) < _LEVELS.index(level):
            raise CheckSkipped(f"needs isolation.podSecurity: {level}")
        # A cluster may forbid privileged containers altogether, before Pod Security is asked.
        await expect_pod_refused(probe, phrase, "disallowed by cluster policy", **changes)

    return check


def _by_guard(*phrases: str, needs: Setting | None = None, **changes: Document) -> Check:
    """A check that the changed pod is refused. Skipped if the setting `needs` restricts nothing."""

    async def check(probe: Probe) -> None:
        if needs and probe.setting(needs) in ("*", "false"):
            raise CheckSkipped(f"the tenant sets no {needs}")
        await expect_pod_refused(probe, *phrases, **changes)

    return check


async def _host_network(probe: Probe) -> None:
    port = {"ports": [{"containerPort": 80, "hostPort": 8080}]}
    await _by_pod_security("baseline", "hostNetwork=true", spec={"hostNetwork": True})(probe)
    await expect_pod_refused(probe, "hostPort", container=port)


async def _registries(probe: Probe) -> None:
    foreign, phrase = {"image": FOREIGN_IMAGE}, "not from an allowed registry"
    await _by_guard(phrase, needs="registries", container=foreign)(probe)
    init = probe.pod(container=foreign | {"name": "init"})["spec"]["containers"]
    await expect_pod_refused(probe, phrase, spec={"initContainers": init})


async def _runtime_classes(probe: Probe) -> None:
    if not probe.choices("runtime-classes"):
        raise CheckSkipped("the tenant needs no runtime class")
    await expect_pod_refused(probe, "allowed runtime class", spec={"runtimeClassName": None})


async def _own_pool(probe: Probe) -> None:
    if not probe.setting("node-pool"):
        raise CheckSkipped("the tenant has no node pool")
    await expect_pod_refused(probe, "node pool of the tenant", spec={"nodeSelector": None})


async def _other_pools(probe: Probe) -> None:
    own = set(probe.choices("node-pool") or ())
    for namespace in probe.namespaces:
        theirs = namespace["metadata"].get("annotations", {})
        labels = set(theirs.get(key("node-pool"), "").split(",")) - own
        dedicated = labels and theirs.get(key("dedicated-pool")) == "true"
        if dedicated and await _has_tenant(probe, namespace):
            name, value = min(labels).split("=")
            spec = {"tolerations": [{"key": name, "value": value}]}
            return await expect_pod_refused(probe, "node pool of another tenant", spec=spec)
    raise CheckSkipped("no other tenant has a dedicated pool here")


async def _has_tenant(probe: Probe, namespace: Document) -> bool:
    """A deleted tenant's retained namespace still names its node pool, but has no RoleBindings."""
    bindings = ROLE_BINDING.path(namespace=name_of(namespace))
    return bool((await probe.client.list(bindings, {"labelSelector": BOUNDARY}))[0])


def _security(**settings: object) -> Document:
    return {"securityContext": settings}


def _volume(**source: Document) -> Document:
    return {"volumes": [{"name": "probe", **source}]}


_OUTSIDE = "a volume reaches outside"

BENCHMARK: dict[str, Check] = {
    "added-capabilities": _by_pod_security(
        "baseline", "capabilities", container=_security(capabilities={"add": ["SYS_ADMIN"]})
    ),
    "privileged-containers": _by_pod_security(
        "baseline",
        "securityContext.privileged=true",
        container=_security(privileged=True, allowPrivilegeEscalation=None),
    ),
    "privilege-escalation": _by_pod_security(
        "restricted", "allowPrivilegeEscalation", container=_security(allowPrivilegeEscalation=True)
    ),
    "run-as-root": _by_pod_security(
        "restricted", "runAsNonRoot", spec=_security(runAsNonRoot=None, runAsUser=None)
    ),
    "host-ipc": _by_pod_security("baseline", "hostIPC=true", spec={"hostIPC": True}),
    "host-pid": _by_pod_security("baseline", "hostPID=true", spec={"hostPID": True}),
    "host-network-and-ports": _host_network,
    "host-path": _by_guard("hostPath", _OUTSIDE, spec=_volume(hostPath={"path": "/"})),
    "always-pull-images": _by_guard(
        "imagePullPolicy: Always",
        needs="always-pull-images",
        container={"imagePullPolicy": "Never"},
    ),
}
"""The checks that the Kubernetes multi-tenancy benchmark defines."""

EXTRA: dict[str, Check] = {
    "registries": _registries,
    "inline-volumes": _by_guard(
        _OUTSIDE, "restricted volume type", spec=_volume(nfs={"server": "nfs.invalid", "path": "/"})
    ),
    "inline-csi-drivers": _by_guard(
        "inline CSI driver", spec=_volume(csi={"driver": "tenantry-verify.invalid"})
    ),
    "node-name": _by_guard("nodeName bypasses", spec={"nodeName": "any"}),
    "wildcard-toleration": _by_guard(
        "must name the key", spec={"tolerations": [{"operator": "Exists"}]}
    ),
    "own-node-pool": _own_pool,
    "other-node-pools": _other_pools,
    "runtime-classes": _runtime_classes,
    "priority-classes": _by_guard(
        "priority class", spec={"priorityClassName": "system-node-critical"}
    ),
}
