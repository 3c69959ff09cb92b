"""The objects that a Workload may hold, and the parts of them that the scheduler reads.

Only those parts are checked here. The member has the last word on the rest.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import jsonpatch
import jsonpointer
import orjson
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from federation.errors import BadRequest, quoted, some
from federation.kinds.cluster import ClusterChoice
from federation.model.base import Document, FieldError, Model, OmitEmpty, T, require_unique
from federation.model.names import DnsLabel, DnsSubdomain, Labels
from federation.model.parsing import check_depth
from federation.model.paths import lookup, merge_patched, spelled
from federation.model.quantity import Quantity
from federation.model.validation import blamed
from sync.kube import objects
from sync.kube.objects import ObjectType, name_of
from tenants.labels import TENANT

CONTROLLERS = (objects.DEPLOYMENT, objects.STATEFUL_SET, objects.JOB)
COMPANIONS = (objects.CONFIG_MAP, objects.SECRET, objects.SERVICE, objects.CLAIM)
TYPES = {each.kind: each for each in (*COMPANIONS, *CONTROLLERS)}

_SET_BY_A_SERVER = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
_DROPPED_UNDER = {
    "": ("status",),
    "volumeClaimTemplates": ("status",),
    "metadata": _SET_BY_A_SERVER,
}
_COLLECTIONS = (dict, list)
_MAX_REPLICAS = 100_000


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, strict=True, defer_build=True)


def _not_negative(amount: Quantity) -> Quantity:
    if amount.milli < 0:
        raise ValueError(f"{quoted(amount)} is negative")
    return amount


_Amounts = dict[str, Annotated[Quantity, AfterValidator(_not_negative)]]
_Replicas = Annotated[int, Field(ge=0, le=_MAX_REPLICAS)]


class _Resources(_Part):
    requests: _Amounts = {}
    limits: _Amounts = {}


class _Container(_Part):
    name: str
    resources: _Resources = _Resources()


class _Expression(_Part):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: list[str] = []


class _Term(_Part):
    match_expressions: list[_Expression] = []


class _Terms(_Part):
    node_selector_terms: list[_Term]


class _NodeAffinity(_Part):
    required_during_scheduling_ignored_during_execution: _Terms | None = None


class _Affinity(_Part):
    node_affinity: _NodeAffinity | None = None


class _Toleration(_Part):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class _ClaimReference(_Part):
    claim_name: DnsSubdomain


class _Volume(_Part):
    persistent_volume_claim: _ClaimReference | None = None


class _PodSpec(_Part):
    containers: Annotated[list[_Container], Field(min_length=1)]
    init_containers: list[_Container] = []
    resources: _Resources = _Resources()
    overhead: _Amounts = {}
    node_selector: Labels = {}
    affinity: _Affinity | None = None
    tolerations: list[_Toleration] = []
    runtime_class_name: str = ""
    volumes: list[_Volume] = []


class _Metadata(_Part):
    labels: Labels = {}
    annotations: dict[str, str] = {}

    @model_validator(mode="after")
    def _leaves_our_keys_alone(self) -> Self:
        for field, keys in (("labels", self.labels), ("annotations", self.annotations)):
            if key := next(
                (it for it in keys if it == TENANT or it.startswith("tenantry.io/")), None
            ):
                raise FieldError(field, key, message="is reserved: Tenantry sets it")
        return self


class _ObjectMetadata(_Metadata):
    model_config = ConfigDict(extra="forbid")

    name: DnsSubdomain
    namespace: DnsLabel | None = None


class _Object(_Part):
    metadata: _ObjectMetadata


class _Template(_Part):
    metadata: _Metadata = _Metadata()
    spec: _PodSpec


class _ClaimSpec(_Part):
    resources: _Resources
    storage_class_name: str = ""
    access_modes: list[str] = []

    @model_validator(mode="after")
    def _has_a_size(self) -> Self:
        if "storage" not in self.resources.requests:
            raise FieldError("resources", "requests", "storage", message="is required")
        return self


class _Claim(_Object):
    spec: _ClaimSpec


class _Selector(_Part):
    match_labels: Labels = {}


class _ControllerSpec(_Part):
    replicas: _Replicas = 1
    parallelism: _Replicas = 1
    completions: _Replicas = 1
    selector: _Selector = _Selector()
    template: _Template
    volume_claim_templates: list[_Claim] = []
    ordinals: dict[str, int] = {}
    persistent_volume_claim_retention_policy: dict[str, Literal["Retain"]] = {}
    ttl_seconds_after_finished: int | None = None

    @model_validator(mode="after")
    def _outlasts_its_run(self) -> Self:
        if self.ttl_seconds_after_finished is not None:
            cause = "a Job that is gone before the hub has seen it end would be run again"
            raise FieldError("ttlSecondsAfterFinished", message=f"is not allowed: {cause}")
        return self


class _Controller(_Object):
    spec: _ControllerSpec


class _ServiceSpec(_Part):
    ports: list[Document] = []


class _Service(_Object):
    spec: _ServiceSpec


class _Secret(_Object):
    # What stood under a mistyped field would be stored and shown as it is.
    model_config = ConfigDict(extra="forbid")

    api_version: str
    kind: str
    type: str = ""
    immutable: bool = False
    data: dict[str, str] = {}
    string_data: dict[str, str] = {}


_SHAPES: dict[ObjectType, type[_Object]] = {
    objects.CONFIG_MAP: _Object,
    objects.SECRET: _Secret,
    objects.SERVICE: _Service,
    objects.CLAIM: _Claim,
    **dict.fromkeys(CONTROLLERS, _Controller),
}


def checked(manifest: Document) -> Document:
    """Without what `kubectl get -o yaml` leaves in a file. Raises `FieldError` if it is wrong."""
    manifest = dict(_tidied(manifest))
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
        _SHAPES[type_].model_validate(manifest)
    except ValidationError as error:
        raise blamed(error) from None
    return manifest


def _tidied(value: Any, key: str = "") -> Any:
    if type(value) is list:
        return [_tidied(it, key) if type(it) in _COLLECTIONS else it for it in value]
    dropped = _DROPPED_UNDER.get(key, ())
    return {
        name: _tidied(it, name) if type(it) in _COLLECTIONS else it
        for name, it in value.items()
        if it is not None and name not in dropped
    }


def title(manifest: Document) -> str:
    return f"{manifest['kind']}/{name_of(manifest)}"


def controller_in(manifests: Sequence[Document]) -> Document | None:
    return next((each for each in manifests if TYPES[each["kind"]] in CONTROLLERS), None)


def claims_of(controller: Document) -> list[str]:
    """The claims that all of its pods share."""
    volumes = controller["spec"]["template"]["spec"].get("volumes", ())
    return [name for it in volumes if (name := lookup(it, ("persistentVolumeClaim", "claimName")))]


def is_indivisible(controller: Document) -> bool:
    return controller["kind"] == objects.JOB.kind or bool(claims_of(controller))


def has_volumes(manifests: Sequence[Document]) -> bool:
    controller = controller_in(manifests)
    if controller and (claims_of(controller) or controller["spec"].get("volumeClaimTemplates")):
        return True
    return any(each["kind"] == objects.CLAIM.kind for each in manifests)


def replicas_field(controller: Document) -> tuple[str, str]:
    return "spec", "parallelism" if controller["kind"] == objects.JOB.kind else "replicas"


def replicas_in(manifests: Sequence[Document]) -> int:
    """Without a controller, the objects count as one replica."""
    controller = controller_in(manifests)
    count = lookup(controller, replicas_field(controller)) if controller else None
    return 1 if count is None else int(count)


def _one_controller(manifests: list[Document]) -> list[Document]:
    require_unique(map(title, manifests))
    if len(found := [title(it) for it in manifests if TYPES[it["kind"]] in CONTROLLERS]) > 1:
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
    def _says_one_thing(self) -> Self:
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
        if any(each.get("op") == "copy" for each in self.json_):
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
    """What patches have made of a manifest. Raises `ValueError` if it is not allowed."""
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
        raise ValueError(f"makes {spelled(error.path)} wrong: {error}") from error
    if _claim_names(patched) != _claim_names(manifest):
        raise ValueError("may not add, remove or rename claims, which decide where it stays")
    return patched


def _claim_names(manifest: Document) -> list[str]:
    if TYPES[manifest["kind"]] not in CONTROLLERS:
        return []
    return [*claims_of(manifest), *map(name_of, manifest["spec"].get("volumeClaimTemplates", ()))]
