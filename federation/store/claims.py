"""Claims: names that only one object may hold, such as a namespace that belongs to one tenant.

Each claim is an etcd key, which is written or deleted in the same transaction as its holder. The
hub's store calls this module to build that transaction, with its guards: the comparisons that must
hold for etcd to commit it.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from federation.errors import Cause, Invalid
from federation.model.resource import Claim, Resource
from federation.store import layout
from federation.store.etcd import NothingNew
from federation.store.writes import Write


def claim_changes(writes: Iterable[Write[Any]], held: Mapping[str, str]) -> dict[str, bytes | None]:
    """The claim keys to put and delete. Raises `Invalid` if another object holds a wanted name."""
    changes: dict[str, bytes | None] = {}
    taken_here: dict[str, str] = {}
    for write in writes:
        target = write.after
        before = _by_key(write.before)
        after = _by_key(None if write.removes else target)
        causes = []
        for key, claim in after.items():
            if key in before:
                continue
            if holder := held.get(key) or taken_here.get(key):
                message = f'{claim.space} "{claim.name}" already belongs to {holder}'
                if claim.discreet:
                    message = f'{claim.space} "{claim.name}" is not available'
                causes.append(Cause(claim.field, message, "FieldValueDuplicate"))
            taken_here[key] = holder_name(target)
            changes[key] = taken_here[key].encode()
        if causes:
            raise Invalid(target.kind.name, target.name, causes[:20])
        changes |= dict.fromkeys(before.keys() - after.keys())
    return changes


def claim_guards(keys: Sequence[str], free_at: int, at_most: int) -> list[NothingNew]:
    """Guards that fail if any of the keys was taken after the revision at which all were free.

    When there are more keys than guards, each guard covers a range of keys. It can then fail
    because of an unrelated key in that range, which costs only a retry.
    """
    ordered = sorted(keys)
    size = math.ceil(len(ordered) / at_most) or 1
    runs = (ordered[at : at + size] for at in range(0, len(ordered), size))
    return [NothingNew(run[0], run[-1], free_at) for run in runs]


def holder_name(holder: Resource) -> str:
    return f'{holder.kind.name} "{holder.name}"'


def _by_key(holder: Resource | None) -> dict[str, Claim]:
    return {layout.claim_key(claim): claim for claim in holder.claims()} if holder else {}
