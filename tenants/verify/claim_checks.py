"""The storage checks of `tenantry verify`.

Each dry-runs a valid PersistentVolumeClaim as a tenant user, then the same claim with one forbidden
change, and expects only the second to be refused.

The checks run in the member's worker, or in the CLI. A `Probe` is one of the tenant's namespaces,
with the user to impersonate there. `phrase` is text that the refusal must contain. `EXTRA` has the
checks that Tenantry adds to the Kubernetes multi-tenancy benchmark.
"""

from typing import get_args

from federation.model.base import Document
from federation.model.paths import lookup
from sync.kube.objects import CLAIM, LIMIT_RANGE, STORAGE_CLASS, name_of
from tenants.guards.storage import provisioned_classes
from tenants.kinds.isolation import AccessMode
from tenants.labels import RESTRICTION_NAME
from tenants.verify.probe import PROBE_NAME, Check, CheckSkipped, Probe


async def _cluster_classes(probe: Probe) -> list[Document]:
    classes, _ = await probe.client.list(STORAGE_CLASS.path())
    return classes


async def _usable_classes(probe: Probe) -> list[str]:
    listed = probe.choices("storage-classes")
    return provisioned_classes(await _cluster_classes(probe)) if listed is None else listed


async def _claim(probe: Probe, **changes: object) -> Document:
    """A claim that obeys every rule of the tenant (if any claim can), with the given changes."""
    limits = await probe.client.find(LIMIT_RANGE.path(RESTRICTION_NAME, probe.name))
    items = lookup(limits, ("spec", "limits")) or ()
    bounds = [item.get(end, {}) for item in items for end in ("min", "max")]
    size = next((bound["storage"] for bound in bounds if "storage" in bound), "1Gi")
    valid = {
        "accessModes": (probe.choices("access-modes") or ["ReadWriteOnce"])[:1],
        "resources": {"requests": {"storage": size}},
        "storageClassName": next(iter(await _usable_classes(probe)), None),
    }
    return CLAIM.new({"name": PROBE_NAME}, spec=valid | changes)


async def _expect_claim_refused(probe: Probe, phrase: str, **changes: object) -> None:
    phrases = [phrase]
    if [] in (await _usable_classes(probe), probe.choices("access-modes")):
        phrases.append("allowed: none")  # This tenant can have no valid claim at all.
    else:
        await probe.expect_admitted(CLAIM, await _claim(probe))
    await probe.expect_refused(CLAIM, await _claim(probe, **changes), *phrases)


def _claim_with(phrase: str, **changes: object) -> Check:
    return lambda probe: _expect_claim_refused(probe, phrase, **changes)


async def _static_volumes(probe: Probe) -> None:
    classes = await _cluster_classes(probe)
    static = {*map(name_of, classes)} - {*provisioned_classes(classes)}
    for name in ("", *sorted(static - {*await _usable_classes(probe)})):
        await _expect_claim_refused(probe, "storage class", storageClassName=name)


async def _attributes_classes(probe: Probe) -> None:
    change = {"volumeAttributesClassName": PROBE_NAME}
    claim = await _claim(probe, **change)
    dry_run = await probe.attempt("POST", CLAIM.path(namespace=probe.name), claim)
    # An API server that has the feature turned off drops the field before admission.
    if not dry_run.refusal and "volumeAttributesClassName" not in dry_run.result["spec"]:
        raise CheckSkipped("the cluster does not have volume attributes classes")
    await _expect_claim_refused(probe, "volume attributes class", **change)


async def _access_modes(probe: Probe) -> None:
    allowed = probe.choices("access-modes")
    forbidden = [] if allowed is None else sorted(set(get_args(AccessMode)) - set(allowed))
    if not forbidden:
        raise CheckSkipped("the tenant may use any access mode")
    await _expect_claim_refused(probe, "access mode", accessModes=forbidden[:1])


EXTRA: dict[str, Check] = {
    "storage-classes": _claim_with("storage class", storageClassName=PROBE_NAME),
    "static-volumes": _static_volumes,
    "volume-attributes-classes": _attributes_classes,
    "access-modes": _access_modes,
    "foreign-volumes": _claim_with("foreign volume", volumeName="any"),
}
