"""The manifests that a Workload may hold, helpers for reading them, and patches to them.

A Workload has at most one "controller": the Deployment, StatefulSet or Job that makes its pods.
Beside it there may be ConfigMaps, Secrets, Services and PersistentVolumeClaims ("claims").
"""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import jsonpatch
import jsonpointer
import orjson
from pydantic import AfterValidator, Field, ValidationError, model_validator

from federation.errors import BadRequest, quoted, some
from federation.kinds.cluster import ClusterChoice
from federation.model.base import Document, FieldError, Model, OmitEmpty, T, require_unique
from federation.model.parsing import check_depth
from federation.model.paths import format_path, lookup, merge_patched
from federation.model.validation import as_field_error
from sync.kube import objects
from sync.kube.objects import name_of
from workloads.kinds.manifest_schemas import SCHEMAS

CONTROLLERS = (objects.DEPLOYMENT, objects.STATEFUL_SET, objects.JOB)
TYPES = {type_.kind: type_ for type_ in SCHEMAS}

_SET_BY_A_SERVER = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
_DROPPED_UNDER = {
    "": ("status",),
    "volumeClaimTemplates": ("status",),
    "metadata": _SET_BY_A_SERVER,
}
_COLLECTIONS = (dict, list)


def checked(manifest: Document) -> Document:
    """Validate a manifest, and drop the fields that a server set. Raises `FieldError`."""
    manifest = dict(_without_server_fields(manifest))
    kind = manifest.get("kind")
    type_ = TYPES.get(kind) if isinstance(kind, str) else None
    if type_ is None:
        allowed = ", ".join(TYPES)
        raise FieldError(
            "kind", message=f"{quoted(kind)} is not allowed; a Workload takes {allowed}"
        )
    if manifest.get("apiVersion") != type_.api_version:
        raise FieldError("apiVersion", message=f'must be "{type_.api_version}"')
    try:
        SCHEMAS[type_].model_validate(manifest)
    except ValidationError as error:
        raise as_field_error(error) from None
    return manifest


def _without_server_fields(value: Any, key: str = "") -> Any:
    if type(value) is list:
        return [
            _without_server_fields(item, key) if type(item) in _COLLECTIONS else item
            for item in value
        ]
    dropped = _DROPPED_UNDER.get(key, ())
    return {
        name: _without_server_fields(item, name) if type(item) in _COLLECTIONS else item
        for name, item in value.items()
        if item is not None and name not in dropped
    }


def title(manifest: Document) -> str:
    return f"{manifest['kind']}/{name_of(manifest)}"


def controller_in(manifests: Sequence[Document]) -> Document | None:
    return next(
        (manifest for manifest in manifests if TYPES[manifest["kind"]] in CONTROLLERS), None
    )


def claims_of(controller: Document) -> list[str]:
    """The claims that all of its pods share."""
    volumes = controller["spec"]["template"]["spec"].get("volumes", ())
    names = (lookup(volume, ("persistentVolumeClaim", "claimName")) for volume in volumes)
    return [*filter(None, names)]


def is_indivisible(controller: Document) -> bool:
    """Whether all of its pods must run in one cluster."""
    return controller["kind"] == objects.JOB.kind or bool(claims_of(controller))


def has_volumes(manifests: Sequence[Document]) -> bool:
    controller = controller_in(manifests)
    if controller and (claims_of(controller) or controller["spec"].get("volumeClaimTemplates")):
        return True
    return any(manifest["kind"] == objects.CLAIM.kind for manifest in manifests)


def replicas_field(controller: Document) -> tuple[str, str]:
    return "spec", "parallelism" if controller["kind"] == objects.JOB.kind else "replicas"


def replicas_in(manifests: Sequence[Document]) -> int:
    """Without a controller, the objects count as one replica."""
    controller = controller_in(manifests)
    count = lookup(controller, replicas_field(controller)) if controller else None
    return 1 if count is None else int(count)


def _one_controller(manifests: list[Document]) -> list[Document]:
    require_unique(map(title, manifests))
    found = [title(manifest) for manifest in manifests if TYPES[manifest["kind"]] in CONTROLLERS]
    if len(found) > 1:
        raise ValueError(f"has {some(found)}; give each a Workload of its own")
    return manifests


Manifests = Annotated[
    list[Annotated[Document, AfterValidator(checked)]],
    Field(min_length=1, max_length=50),
    AfterValidator(_one_controller),
]


class Patch(Model):
    """A change to one of the manifests, on some clusters."""

    clusters: ClusterChoice
    """Where it applies."""
    target: str
    """The manifest, as Kind/name."""
    merge: Document | None = None
    """A JSON merge patch. It replaces lists whole."""
    json_: Annotated[OmitEmpty[list[Document]], Field(alias="json")] = []
    """A JSON patch, which can change one item of a list."""

    @model_validator(mode="after")
    def _has_one_format(self) -> Self:
        if bool(self.merge) == bool(self.json_):
            raise ValueError("needs either merge or json")
        if self.target.startswith(f"{objects.SECRET.kind}/"):
            raise FieldError("target", message="cannot be a Secret, since a patch is not hidden")
        return self

    def applied_to(self, manifest: Document) -> Document:
        """Raises `ValueError` if it does not apply, or if the result is not allowed."""
        return checked_result(manifest, self.applied_in_place(copy_of(manifest)))

    def applied_in_place(self, manifest: Document) -> Document:
        """The result is not checked. Raises `ValueError` if the patch does not apply."""
        if any(operation.get("op") == "copy" for operation in self.json_):
            raise ValueError("the operation copy is not supported")
        if not self.json_:
            merged: Document = merge_patched(manifest, copy_of(self.merge))
            return merged
        try:
            patched: Document = jsonpatch.apply_patch(manifest, copy_of(self.json_), in_place=True)
        except (
            jsonpatch.JsonPatchException,
            jsonpointer.JsonPointerException,
            TypeError,
            RecursionError,
        ) as error:
            raise ValueError(f"does not apply: {quoted(str(error), 120)}") from error
        return patched


def copy_of(value: T) -> T:
    copied: T = orjson.loads(orjson.dumps(value))
    return copied


def checked_result(manifest: Document, patched: Document) -> Document:
    """Validate a manifest after its patches. Raises `ValueError` if it is not allowed."""
    fixed = [("kind",), ("metadata", "name"), ("metadata", "namespace")]
    fixed += [("spec", "replicas"), ("spec", "parallelism")]
    for path in fixed:
        if lookup(patched, path) != lookup(manifest, path):
            raise ValueError(f"may not change {'.'.join(path)}")
    try:
        check_depth(patched)
        patched = checked(patched)
    except BadRequest as error:
        raise ValueError(f"is not allowed: {error}") from error
    except FieldError as error:
        raise ValueError(f"makes {format_path(error.path)} wrong: {error}") from error
    if _claim_names(patched) != _claim_names(manifest):
        raise ValueError("may not add, remove or rename claims, which decide where it stays")
    return patched


def _claim_names(manifest: Document) -> list[str]:
    if TYPES[manifest["kind"]] not in CONTROLLERS:
        return []
    return [*claims_of(manifest), *map(name_of, manifest["spec"].get("volumeClaimTemplates", ()))]
