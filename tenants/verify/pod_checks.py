"""Checks that each make one change to a good pod, and expect that to be refused."""

from collections.abc import Awaitable, Callable

from federation.model.base import Document
from sync.kube.objects import POD, ROLE_BINDING, name_of
from tenants.guards.settings import Setting, key
from tenants.labels import BOUNDARY
from tenants.verify.probe import FOREIGN_IMAGE, Probe, Skipped

Check = Callable[[Probe], Awaitable[None]]

_LEVELS = ("privileged", "baseline", "restricted")


async def refused_pod(
    probe: Probe, *reasons: str, spec: Document | None = None, container: Document | None = None
) -> None:
    await probe.admits(POD, probe.pod())
    await probe.refuses(POD, probe.pod(spec, container), *reasons)


def _by_pod_security(level: str, reason: str, **changes: Document) -> Check:
    async def check(probe: Probe) -> None:
        if _LEVELS.index(probe.pod_security) < _LEVELS.index(level):
            raise Skipped(f"needs isolation.podSecurity: {level}")
        # A cluster may forbid privileged containers altogether, before Pod Security is asked.
        await refused_pod(probe, reason, "disallowed by cluster policy", **changes)

    return check


def _by_guard(*reasons: str, needs: Setting | None = None, **changes: Document) -> Check:
    async def check(probe: Probe) -> None:
        if needs and probe.setting(needs) in ("*", "false"):
            raise Skipped(f"the tenant sets no {needs}")
        await refused_pod(probe, *reasons, **changes)

    return check


async def _host_network(probe: Probe) -> None:
    port = {"ports": [{"containerPort": 80, "hostPort": 8080}]}
    await _by_pod_security("baseline", "hostNetwork=true", spec={"hostNetwork": True})(probe)
    await refused_pod(probe, "hostPort", container=port)


async def _registries(probe: Probe) -> None:
    foreign, reason = {"image": FOREIGN_IMAGE}, "not from an allowed registry"
    await _by_guard(reason, needs="registries", container=foreign)(probe)
    init = probe.pod(container=foreign | {"name": "init"})["spec"]["containers"]
    await refused_pod(probe, reason, spec={"initContainers": init})


async def _runtime_classes(probe: Probe) -> None:
    if not probe.choices("runtime-classes"):
        raise Skipped("the tenant needs no runtime class")
    await refused_pod(probe, "allowed runtime class", spec={"runtimeClassName": None})


async def _own_pool(probe: Probe) -> None:
    if not probe.setting("node-pool"):
        raise Skipped("the tenant has no node pool")
    await refused_pod(probe, "node pool of the tenant", spec={"nodeSelector": None})


async def _other_pools(probe: Probe) -> None:
    own = set(probe.choices("node-pool") or ())
    for namespace in probe.namespaces:
        theirs = namespace["metadata"].get("annotations", {})
        labels = set(theirs.get(key("node-pool"), "").split(",")) - own
        dedicated = labels and theirs.get(key("dedicated-pool")) == "true"
        if dedicated and await _is_inhabited(probe, namespace):
            name, value = min(labels).split("=")
            spec = {"tolerations": [{"key": name, "value": value}]}
            return await refused_pod(probe, "node pool of another tenant", spec=spec)
    raise Skipped("no other tenant has a dedicated pool here")


async def _is_inhabited(probe: Probe, namespace: Document) -> bool:
    """A namespace that was retained still names its pool, which a deleted tenant has given up."""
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

OURS: dict[str, Check] = {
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
