"""Describes the creation, update or deletion of an object on the hub as a `Write`. No I/O.

These functions set the metadata as an API server does: UID, generation, timestamps and finalizers.
`Store.commit` then makes several writes in one etcd transaction.
"""

import uuid
from dataclasses import dataclass
from typing import Generic

from federation.model.clock import now
from federation.model.resource import R


@dataclass(frozen=True)
class Write(Generic[R]):
    """Store `after`, or remove it, provided that the object is still as `before`."""

    before: R | None
    after: R
    removes: bool = False

    @property
    def is_idle(self) -> bool:
        return not self.removes and self.before == self.after


def create(new: R) -> Write[R]:
    created = new.with_metadata(uid=str(uuid.uuid4()), generation=1, creation_timestamp=now())
    return Write(None, created)


def update(old: R, new: R) -> Write[R]:
    """Replace an object. A terminating one is removed when it loses its last finalizer."""
    spec_changed = getattr(old, "spec", None) != getattr(new, "spec", None)
    if spec_changed:
        new = new.with_metadata(generation=old.metadata.generation + 1)
    return Write(old, new, removes=new.terminating and not new.metadata.finalizers)


def save(old: R | None, new: R) -> Write[R]:
    return update(old, new) if old else create(new)


def delete(old: R) -> Write[R]:
    """Remove an object, or only mark it while finalizers remain."""
    if not old.metadata.finalizers:
        return Write(old, old, removes=True)
    if old.terminating:
        return Write(old, old)
    marked = old.with_metadata(deletion_timestamp=now(), generation=old.metadata.generation + 1)
    return Write(old, marked)
