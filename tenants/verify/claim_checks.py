"""Checks that each make one change to a good claim, and expect that to be refused."""

from typing import get_args

from federation.model.base import Document
from federation.model.paths import lookup
from sync.kube.objects import CLAIM, LIMIT_RANGE, STORAGE_CLASS, name_of
from tenants.guards.storage import provisioned_classes
from tenants.kinds.isolation import AccessMode
from tenants.labels import FENCE_NAME
from tenants.verify.pod_checks import Check
from tenants.verify.probe import PROBE_NAME, Probe, Skipped


async def _cluster_classes(probe: Probe) -> list[Document]:
    classes, _ = await probe.client.list(STORAGE_CLASS.path())
    return classes


async def _usable_classes(probe: Probe) -> list[str]:
    listed = probe.choices("storage-classes")
    return provisioned_classes(await _cluster_classes(probe)) if listed is None else listed


async def _claim(probe: Probe, **changes: object) -> Document:
    """A claim that keeps to every rule of the tenant, if one can, but for the given changes."""
    limits = await probe.client.find(LIMIT_RANGE.path(FENCE_NAME, probe.name))
    bounds = [
        each.get(end, {})
        for each in lookup(limits, ("spec", "limits")) or ()
        for end in ("min", "max")
    ]
    size = next((bound["storage"] for bound in bounds if "storage" in bound), "1Gi")
    good = {
        "accessModes": (probe.choices("access-modes") or ["ReadWriteOnce"])[:1],
        "resources": {"requests": {"storage": size}},
        "storageClassName": next(iter(await _usable_classes(probe)), None),
    }
    return CLAIM.new({"name": PROBE_NAME}, spec=good | changes)


async def _claim_refused(probe: Probe, reason: str, **changes: object) -> None:
    reasons = [reason]
    if [] in (await _usable_classes(probe), probe.choices("access-modes")):
        reasons.append("allowed: none")  # No claim is a good one.
    else:
        await probe.admits(CLAIM, await _claim(probe))
    await probe.refuses(CLAIM, await _claim(probe, **changes), *reasons)


async def _storage_classes(probe: Probe) -> None:
    await _claim_refused(probe, "storage class", storageClassName=PROBE_NAME)


async def _static_volumes(probe: Probe) -> None:
    classes = await _cluster_classes(probe)
    static = {*map(name_of, classes)} - {*provisioned_classes(classes)}
    for name in ("", *sorted(static - {*await _usable_classes(probe)})):
        await _claim_refused(probe, "storage class", storageClassName=name)


async def _attributes_classes(probe: Probe) -> None:
    claim = await _claim(probe, volumeAttributesClassName=PROBE_NAME)
    trial = await probe.attempt("POST", CLAIM.path(namespace=probe.name), claim)
    # An API server that has the feature turned off drops the field before admission.
    if not trial.refusal and "volumeAttributesClassName" not in trial.result["spec"]:
        raise Skipped("the cluster does not have volume attributes classes")
    await _claim_refused(probe, "volume attributes class", volumeAttributesClassName=PROBE_NAME)


async def _access_modes(probe: Probe) -> None:
    allowed = probe.choices("access-modes")
    forbidden = [] if allowed is None else sorted(set(get_args(AccessMode)) - set(allowed))
    if not forbidden:
        raise Skipped("the tenant may use any access mode")
    await _claim_refused(probe, "access mode", accessModes=forbidden[:1])


async def _foreign_volumes(probe: Probe) -> None:
    await _claim_refused(probe, "foreign volume", volumeName="any")


OURS: dict[str, Check] = {
    "storage-classes": _storage_classes,
    "static-volumes": _static_volumes,
    "volume-attributes-classes": _attributes_classes,
    "access-modes": _access_modes,
    "foreign-volumes": _foreign_volumes,
}
