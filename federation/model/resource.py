"""Defines what a kind of the hub's API is: its metadata, its declaration and its hooks.

A kind is a subclass of `Resource`. Its `Kind` says how it is named, served and stored, much as a
CustomResourceDefinition does. Its methods take the place of admission webhooks: `defaulted` fills
in defaults, `objections` validates against other objects, and `claims` reserves unique names.

A `View` is a read-only cache of one kind, like an informer's lister.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Protocol, Self, TypeVar

from federation.errors import Cause, some
from federation.model.base import Document, Model, OmitEmpty
from federation.model.clock import Timestamp, now
from federation.model.index import Index, Key
from federation.model.limits import SizeLimit
from federation.model.names import Annotations, Labels, QualifiedName, dns_label
from federation.model.paths import FieldPath, format_path
from federation.model.unknown_fields import found_in

GROUP = "tenantry.io"
VERSION = "v1alpha1"

FORCE_ANNOTATION = "tenantry.io/force-delete"
"""Set to "true", it lets a deletion finish although some member clusters have not cleaned up."""
_FORCE_GRACE_SECONDS = 5


class ManagedFields(Model):
    """The fields that one client owns."""

    manager: str = ""
    """The client's name."""
    operation: Literal["Apply", "Update"] = "Update"
    """How it wrote them."""
    api_version: str = ""
    time: Timestamp | None = None
    """When it last changed them."""
    subresource: OmitEmpty[str] = ""
    fields_type: Literal["FieldsV1"] = "FieldsV1"
    fields_v1: Document = {}
    """The set of fields, in Kubernetes' notation."""


class ObjectMeta(Model):
    """What every object carries."""

    name: str = ""
    """Unique among objects of this kind in one namespace."""
    generate_name: OmitEmpty[str] = ""
    """A prefix from which the server makes a name, if none is given."""
    namespace: OmitEmpty[str] = ""
    """The tenant that the object belongs to. Empty for global kinds."""
    uid: OmitEmpty[str] = ""
    """Tells this object from earlier ones of the same name. Set by the server."""
    resource_version: OmitEmpty[str] = ""
    """Changes with every write. Send it back to make a write conditional."""
    generation: OmitEmpty[int] = 0
    """Counts changes of the spec. Set by the server."""
    creation_timestamp: Timestamp | None = None
    """When the object was made. Set by the server."""
    deletion_timestamp: Timestamp | None = None
    """When its deletion was asked for. Set by the server."""
    labels: OmitEmpty[Labels] = {}
    """What selectors match."""
    annotations: OmitEmpty[Annotations] = {}
    """Free-form notes for tools."""
    finalizers: OmitEmpty[list[QualifiedName]] = []
    """Clean-ups that must finish before a deleted object disappears."""
    managed_fields: OmitEmpty[list[ManagedFields]] = []
    """Who owns which field, for server-side apply."""


@dataclass(frozen=True)
class Column:
    """A column of `kubectl get`."""

    name: str
    cell: Callable[[Any], str | int]
    wide: bool = False


@dataclass(frozen=True)
class WriteOnly:
    """A secret field: encrypted at rest, never returned, and kept when a write omits it."""

    path: FieldPath
    bound_to: tuple[FieldPath, ...] = ()
    """If one of these changes, the secret must be given again."""


@dataclass(frozen=True)
class Claim:
    """A name that only one object may hold, across all kinds, such as a tenant's namespace."""

    space: str
    """What sort of name it is, such as "namespace". Names must be unique within one space."""
    name: str
    field: str
    """The field that a conflict is reported on."""
    discreet: bool = False
    """A conflict does not name the holder, since the user who asks may be of another tenant."""


@dataclass(frozen=True)
class Kind:
    """How a kind is named, served and stored."""

    name: str
    plural: str
    group: str = GROUP
    version: str = VERSION
    other_versions: tuple[str, ...] = ()
    """Also served, with the same fields."""
    category: str | None = None
    """The name that authorization rules use in place of the plural. `kubectl get` takes it too."""
    namespaced: bool = False
    names_tenant: bool = False
    """Each object is a tenant, and its name is that tenant's namespace on the hub."""
    rolled_out: tuple[str, ...] | None = None
    """If set, each spec is kept as a Revision, and an undo restores these of its fields."""
    read_only: bool = False
    """Only the hub's own controllers write it."""
    short_names: tuple[str, ...] = ()
    columns: tuple[Column, ...] = ()
    bare_columns: bool = False
    """Leave out the name and the age, which otherwise frame the columns."""
    selectable: tuple[str, ...] = ()
    """Fields for field selectors, beside the name and the namespace."""
    write_only: tuple[WriteOnly, ...] = ()
    sealed: bool = False
    """Encrypted at rest even without a write-only field."""
    finalizer: str | None = None
    """Added to every new object, so that none is deleted before its controller has cleaned up."""
    check_name: Callable[[str], str] = dns_label

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def in_each_version(self) -> list["Kind"]:
        versions = (self.version, *self.other_versions)
        return [
            replace(self, version=version, other_versions=(*versions[:at], *versions[at + 1 :]))
            for at, version in enumerate(versions)
        ]

    @property
    def resource(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def is_encrypted(self) -> bool:
        return self.sealed or bool(self.write_only)

    @property
    def selectable_fields(self) -> tuple[str, ...]:
        return ("metadata.name", "metadata.namespace", *self.selectable)

    def path(self, name: str = "", namespace: str = "") -> str:
        return api_path(self.api_version, self.plural, name, namespace)


def api_path(api_version: str, plural: str, name: str = "", namespace: str = "") -> str:
    root = "apis" if "/" in api_version else "api"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"/{root}/{api_version}{scope}/{plural}" + (f"/{name}" if name else "")


class Resource(Model):
    """An object of the API. A kind is a subclass that sets `kind` and adds its fields."""

    kind: ClassVar[Kind]
    size_limits: ClassVar[tuple[SizeLimit, ...]] = ()
    """Set for the kinds that tenant users can write."""

    metadata: ObjectMeta
    """The object's name, labels and lifecycle."""

    @classmethod
    def from_document(cls, document: Document, context: str | None = None) -> Self:
        fields = {key: item for key, item in document.items() if key not in ("apiVersion", "kind")}
        return cls.model_validate(fields, context=context) if context else cls.from_stored(fields)

    def document(self) -> Document:
        return {"apiVersion": self.kind.api_version, "kind": self.kind.name, **super().document()}

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def tenant(self) -> str:
        return self.name if self.kind.names_tenant else self.metadata.namespace

    @property
    def unknown_fields(self) -> list[str]:
        """The fields that a later release wrote, and that this one does not know."""
        return [format_path(path) for path, _ in found_in(self)]

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def seconds_until_forced(self) -> float | None:
        """How long a forced deletion still waits for reachable clusters. None if not forced."""
        asked = self.metadata.deletion_timestamp
        if asked is None or self.metadata.annotations.get(FORCE_ANNOTATION) != "true":
            return None
        return max(0, _FORCE_GRACE_SECONDS - (now() - asked).total_seconds())

    @property
    def is_finalized(self) -> bool:
        """Whether the object is being deleted, and its kind's own finalizer has been removed."""
        return self.terminating and self.kind.finalizer not in self.metadata.finalizers

    def with_metadata(self, **changes: Any) -> Self:
        return self.but(metadata=self.metadata.but(**changes))

    def finalized(self) -> Self:
        """A copy without the finalizer of its kind."""
        others = [name for name in self.metadata.finalizers if name != self.kind.finalizer]
        return self.with_metadata(finalizers=others)

    def defaulted(self, old: Self | None, views: "Views") -> Self:
        """Fill in what depends on other fields, or on the object that this one replaces."""
        return self

    def objections(self, old: Self | None, views: "Views") -> Iterable[Cause]:
        """The validation errors of a new spec that depend on other objects on the hub."""
        return ()

    async def slow_objections(self) -> Iterable[Cause]:
        """Validation errors that take another program to find. They are checked last."""
        return ()

    def restored(self) -> Self | None:
        """The object as it should come back from a backup, or None to leave it out."""
        return self

    def claims(self) -> Iterable[Claim]:
        """The names that this object holds. They are taken in the transaction that stores it."""
        return ()


UNKNOWN_FIELD = "UnknownField"
"""The reason that a status gives for what `unknown_spec` finds."""


def unknown_spec(*resources: Resource | None) -> str | None:
    """Why a controller must not act on these objects, or None if it knows all of their specs.

    A field from a later release may be a restriction, and ignoring it would lift that restriction.
    """
    for resource in filter(None, resources):
        if fields := [path for path in resource.unknown_fields if path.startswith("spec")]:
            return (
                f'{resource.kind.name} "{resource.name}" has {some(fields)} from a later release '
                "of Tenantry; upgrade to that release"
            )
    return None


@dataclass(frozen=True)
class DynamicKinds:
    """Kinds that are defined at run time by objects of the kind `source`, as CRDs define kinds."""

    group: str
    source: type[Resource]
    kind_defined_by: Callable[[Any], str]
    model_for: Callable[[str], type[Resource]]
    """Returns the model for a kind's name. It must return the same class each time."""


R = TypeVar("R", bound=Resource)
R_co = TypeVar("R_co", bound=Resource, covariant=True)


class View(Protocol[R_co]):
    """All objects of one kind, listed once and kept current by a watch."""

    def get(self, name: str, namespace: str = "") -> R_co | None: ...

    def list(self, namespace: str | None = None) -> Sequence[R_co]: ...

    def list_keys(self, namespace: str | None = None) -> Sequence[Key]:
        """Cheaper than `list`, since no object is decoded."""

    def index(self, name: str, values_of: Callable[[R_co], Iterable[str]]) -> Index:
        """The index of this name. It is built on the first call, and kept current from then on."""

    def subscribed(
        self, callback: Callable[[R_co | None, R_co | None], None]
    ) -> AbstractContextManager[None]:
        """Call back with the old and the new object on each change. It must not block."""


class Views(Protocol):
    def view(self, model: type[R]) -> View[R]: ...
