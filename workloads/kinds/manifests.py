"""The manifests that a Workload may hold, helpers for reading them, and patches to them.

A Workload has at most one "controller": the Deployment, StatefulSet or Job that makes its pods.
Beside it there may be ConfigMaps, Secrets, Services and PersistentVolumeClaims ("claims").

The hub's API validates them with this module. The scheduler and the members' workers use it to read
them, and to apply the patches that select a cluster.
"""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Self

import orjson
from jsonpatch import JsonPatchException, apply_patch
from jsonpointer import JsonPointerException
from pydantic import AfterValidator, Field, ValidationError, model_validator

from federation.errors import BadRequest, quoted, some
from federation.kinds.cluster import Cluster, ClusterChoice
from federation.model.base import Document, FieldError, Model, OmitEmpty, T, require_unique
from federation.model.parsing import check_depth
from federation.model.paths import format_path, lookup, merge_patched
from federation.model.validation import as_field_error
from sync.kube import objects
from sync.kube.objects import name_of
from workloads.kinds.manifest_schemas import SCHEMAS

_CONTROLLERS = (objects.DEPLOYMENT, objects.STATEFUL_SET, objects.JOB)
TYPES = {type_.kind: type_ for type_ in SCHEMAS}

_SET_BY_A_SERVER = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
# The server-set fields to drop, by the key of the object that holds them. "" is the top level.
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
        message = f"{quoted(kind)} is not allowed; a Workload takes {', '.join(TYPES)}"
        raise FieldError("kind", message=message)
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


def is_controller(manifest: Document) -> bool:
    return TYPES[manifest["kind"]] in _CONTROLLERS


def controller_in(manifests: Iterable[Document]) -> Document | None:
    return next(filter(is_controller, manifests), None)


def claim_templates(controller: Document | None) -> list[Document]:
    return lookup(controller, ("spec", "volumeClaimTemplates")) or []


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
    if controller and (claims_of(controller) or claim_templates(controller)):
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
    found = [title(manifest) for manifest in manifests if is_controller(manifest)]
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
        return _checked_result(manifest, self.applied_in_place(_copy_of(manifest)))

    def applied_in_place(self, manifest: Document) -> Document:
        """The result is not checked. Raises `ValueError` if the patch does not apply."""
        if any(operation.get("op") == "copy" for operation in self.json_):
            raise ValueError("the operation copy is not supported")
        if not self.json_:
            merged: Document = merge_patched(manifest, _copy_of(self.merge))
            return merged
        try:
            result: Document = apply_patch(manifest, _copy_of(self.json_), in_place=True)
        except (JsonPatchException, JsonPointerException, TypeError, RecursionError) as error:
            raise ValueError(f"does not apply: {quoted(str(error), 120)}") from error
        return result


def patched(manifests: list[Document], patches: list[Patch], cluster: Cluster) -> list[Document]:
    """The manifests with the patches that select this cluster. A bad one raises `ValueError`."""
    by_title = {title(manifest): manifest for manifest in manifests}
    # Each target is checked once, after the last of its patches, whose index is kept with it.
    results: dict[str, tuple[int, Document]] = {}
    try:
        for index, patch in enumerate(patches):
            if patch.clusters.matches(cluster):
                target = patch.target
                so_far = results[target][1] if target in results else _copy_of(by_title[target])
                results[target] = index, patch.applied_in_place(so_far)
        for target in results:
            index, result = results[target]
            by_title[target] = _checked_result(by_title[target], result)
    except ValueError as error:
        raise ValueError(f"patches[{index}] {error}") from error
    return [*by_title.values()]


def _copy_of(value: T) -> T:
    copied: T = orjson.loads(orjson.dumps(value))
    return copied


def _checked_result(manifest: Document, result: Document) -> Document:
    """Validate a manifest after its patches. Raises `ValueError` if it is not allowed."""
    fixed = [("kind",), ("metadata", "name"), ("metadata", "namespace")]
    fixed += [("spec", "replicas"), ("spec", "parallelism")]
    for path in fixed:
        if lookup(result, path) != lookup(manifest, path):
            raise ValueError(f"may not change {'.'.join(path)}")
    try:
        check_depth(result)
        result = checked(result)
    except BadRequest as error:
        raise ValueError(f"is not allowed: {error}") from error
    except FieldError as error:
        raise ValueError(f"makes {format_path(error.path)} wrong: {error}") from error
    if _claim_names(result) != _claim_names(manifest):
        raise ValueError("may not add, remove or rename claims, which decide where it stays")
    return result


def _claim_names(manifest: Document) -> list[str]:
    if not is_controller(manifest):
        return []
    return [*claims_of(manifest), *map(name_of, claim_templates(manifest))]
