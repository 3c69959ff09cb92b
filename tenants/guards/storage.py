"""The admission rules for tenants' PersistentVolumeClaims, and for the volumes of their pods.

A guard is a ValidatingAdmissionPolicy that a member cluster's worker installs. It reads the
tenant's settings, such as `storage-classes`, from annotations on the namespace of the request.

A claim of a class without a provisioner, or of no class, binds any free volume that fits, whoever
that volume was made for. A policy cannot read StorageClasses, so the names of those that have a
provisioner are written into it.
"""

from collections.abc import Iterable, Sequence

from federation.model.base import Document
from sync.kube.objects import name_of
from tenants.guards.content import IS_CONTROLLER
from tenants.guards.guard import (
    CREATING,
    Guard,
    Rule,
    allowed_by_setting,
    allowed_in_list,
    literal,
    matching,
    setting_list,
    unchanged,
    unrestricted,
)

NO_PROVISIONER = "kubernetes.io/no-provisioner"

_VOLUMES = "object.spec.?volumes.orValue([])"
_CLASS_ANNOTATION = "annotations[?'volume.beta.kubernetes.io/storage-class']"
_ALLOWED_CLASSES = f"""
    {allowed_in_list("variables.storageClasses")} + ({unrestricted("storage-classes")}
      ? '. A class without a provisioner must be listed in isolation.storageClasses' : '')
"""


def provisioned_classes(classes: Iterable[Document]) -> list[str]:
    """The names of the StorageClasses that make a new volume for each claim."""
    return sorted(name_of(class_) for class_ in classes if class_["provisioner"] != NO_PROVISIONER)


def claim_guard(provisioned: Sequence[str]) -> Guard:
    variables = {
        "storageClass": _class_of("object"),
        "storageClasses": _usable_classes(provisioned),
        # `dyn` hides the spec from Kubernetes 1.30's type checker, which lacks some of its fields.
        "spec": "dyn(object.spec)",
        "attributesClass": "string(variables.spec.?volumeAttributesClassName.orValue(''))",
        "attributesClasses": setting_list("volume-attributes-classes", optional=True),
    }
    rules = [
        # By now the server has filled in its default class, which is judged like any other.
        Rule(
            f"""variables.storageClass in variables.storageClasses
                || (oldObject != null && variables.storageClass == {_class_of("oldObject")})""",
            f"""(variables.storageClass == '' ? 'a claim must name its storage class'
                 : 'storage class ' + variables.storageClass + ' is not allowed')
                + {_ALLOWED_CLASSES}""",
        ),
        Rule(
            f"""!({CREATING}) || {unrestricted("access-modes")}
                || object.spec.accessModes.all(mode, mode in {setting_list("access-modes")})""",
            f"'an access mode is not allowed' + {allowed_by_setting('access-modes')}",
        ),
        Rule(
            f"""{CREATING}
                ? object.spec.?volumeName.orValue('') == '' && !has(object.spec.selector)
                : {unchanged("spec.?volumeName")} || {IS_CONTROLLER}""",
            "'volumeName and selector could take a foreign volume; ask for a storage class'",
        ),
        Rule(
            """variables.spec.?dataSourceRef.?namespace.orValue(request.namespace)
               == request.namespace""",
            "'a data source must be in the namespace of the claim'",
        ),
        Rule(
            """variables.attributesClass == ''
               || variables.attributesClass in variables.attributesClasses
               || (oldObject != null && variables.attributesClass
                   == dyn(oldObject.spec).?volumeAttributesClassName.orValue(''))""",
            f"""'volume attributes class ' + variables.attributesClass
                + ' is not in isolation.volumeAttributesClasses'
                + {allowed_in_list("variables.attributesClasses")}""",
        ),
    ]
    return Guard("claims", [matching("", ["persistentvolumeclaims"])], rules, variables)


def volume_variables(provisioned: Sequence[str], platform_drivers: Sequence[str]) -> dict[str, str]:
    """The variables that `VOLUME_RULES` read."""
    own_drivers = setting_list("csi-drivers", optional=True)
    return {
        "storageClasses": _usable_classes(provisioned),
        "csiDrivers": f"{own_drivers} + {_text_list(platform_drivers)}",
        "refusedDrivers": f"""
            {_VOLUMES}.map(v, has(v.csi), v.csi.driver)
              .filter(driver, !(driver in variables.csiDrivers))
        """,
        "refusedClasses": f"""
            {_VOLUMES}.map(v, has(v.ephemeral), v.ephemeral.volumeClaimTemplate)
              .filter(claim, has(claim.spec.storageClassName)
                             || claim.?metadata.?{_CLASS_ANNOTATION}.hasValue())
              .map(claim, {_class_of("claim")})
              .filter(name, !(name in variables.storageClasses))
        """,
    }


VOLUME_RULES = [
    Rule(
        f"!({CREATING}) || variables.refusedDrivers.size() == 0",
        f"""'inline CSI driver ' + variables.refusedDrivers[0] + ' is not in isolation.csiDrivers'
            + {allowed_in_list("variables.csiDrivers")}""",
    ),
    # The claim guard would refuse the claim later. Refusing the pod tells its author why.
    Rule(
        f"!({CREATING}) || variables.refusedClasses.size() == 0",
        f"""'storage class "' + variables.refusedClasses[0]
            + '" of an ephemeral volume is not allowed' + {_ALLOWED_CLASSES}""",
    ),
]
"""Part of the guard on pods."""


def _class_of(claim: str) -> str:
    """CEL for a claim's storage class. The deprecated annotation still overrides the field."""
    field = f"{claim}.spec.?storageClassName.orValue('')"
    return f"{claim}.?metadata.?{_CLASS_ANNOTATION}.orValue({field})"


def _usable_classes(provisioned: Sequence[str]) -> str:
    listed = setting_list("storage-classes")
    return f"{unrestricted('storage-classes')} ? {_text_list(provisioned)} : {listed}"


def _text_list(names: Sequence[str]) -> str:
    """A CEL list that has the type list(string) even when it is empty."""
    return f"{literal([*names, ''])}.filter(name, name != '')"
