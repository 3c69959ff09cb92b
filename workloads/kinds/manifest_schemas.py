"""The parts of a Workload's manifests that the hub validates: those that the scheduler reads.

These models are used only for checking, and the manifests stay plain documents. Unless a model
forbids them, other fields pass unchecked, and the member's API server validates them on apply.
"""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from federation.errors import quoted
from federation.model.base import Document, FieldError
from federation.model.names import DnsLabel, DnsSubdomain, Labels
from federation.model.quantity import Quantity
from sync.kube import objects
from tenants.labels import TENANT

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
    def _has_no_reserved_keys(self) -> Self:
        for field, keys in (("labels", self.labels), ("annotations", self.annotations)):
            for key in keys:
                if key == TENANT or key.startswith("tenantry.io/"):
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
    def _has_no_ttl(self) -> Self:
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
    # A value under a mistyped field would not be hidden, and so be stored and shown in the clear.
    model_config = ConfigDict(extra="forbid")

    api_version: str
    kind: str
    type: str = ""
    immutable: bool = False
    data: dict[str, str] = {}
    string_data: dict[str, str] = {}


SCHEMAS: dict[objects.ObjectType, type[BaseModel]] = {
    objects.CONFIG_MAP: _Object,
    objects.SECRET: _Secret,
    objects.SERVICE: _Service,
    objects.CLAIM: _Claim,
    **dict.fromkeys((objects.DEPLOYMENT, objects.STATEFUL_SET, objects.JOB), _Controller),
}
