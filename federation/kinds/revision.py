"""The Revision kind: an object's spec at one generation, for rollout history and undo."""

from dataclasses import replace
from typing import Self

from federation.kinds.event import ObjectReference
from federation.model.base import Document, Model, OmitEmpty
from federation.model.resource import Column, Kind, ObjectMeta, Resource


class RevisionSpec(Model):
    """What was written, and by whom."""

    object: ObjectReference
    number: int
    """The generation that the change made."""
    actor: str
    change: OmitEmpty[str] = ""
    """The fields that changed."""
    content: Document
    """The whole spec."""


class Revision(Resource):
    """One change of a spec, stored in the same transaction. It never changes."""

    kind = Kind(
        "Revision",
        "revisions",
        read_only=True,
        selectable=("spec.object.kind", "spec.object.name", "spec.object.uid"),
        columns=(
            Column("Object", lambda revision: str(revision.spec.object)),
            Column("Number", lambda revision: revision.spec.number),
            Column("Actor", lambda revision: revision.spec.actor),
            Column("Change", lambda revision: revision.spec.change),
        ),
    )

    spec: RevisionSpec

    @staticmethod
    def name_for(target: Resource) -> str:
        metadata = target.metadata
        return f"{target.kind.name.lower()}.{target.name}.{metadata.uid[:8]}.{metadata.generation}"

    @classmethod
    def of(cls, target: Resource, actor: str, change: str) -> Self:
        spec = RevisionSpec(
            object=ObjectReference.to(target),
            number=target.metadata.generation,
            actor=actor,
            change=change,
            content=dict(target)["spec"].document(),
        )
        metadata = ObjectMeta(name=cls.name_for(target), namespace=target.metadata.namespace)
        return cls(metadata=metadata, spec=spec)


class NamespacedRevision(Revision):
    """A Revision of an object in a tenant's namespace, which that tenant can read."""

    kind = replace(
        Revision.kind, name="NamespacedRevision", plural="namespacedrevisions", namespaced=True
    )


def revisions_of(kind: Kind) -> type[Revision]:
    return NamespacedRevision if kind.namespaced else Revision
