"""Turns a policy's exemptions into CEL. No I/O.

An exemption lets some requests through a policy until a set time. A cluster's worker puts this CEL
into a match condition of the policy.

The worker removes an exemption when it ends, but a worker that runs in the hub stops when the hub
is down. CEL has no clock, so the condition also compares `until` with the times that the API server
has stamped on the object: `creationTimestamp` for a create, and `managedFields` for an update.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

from admission.cel.logic import FALSE, TRUE, all_of, any_of
from admission.cel.requests import NAME, NAMESPACE, USER, is_in_a_group, is_one_of
from admission.kinds.policy import Exemption
from federation.cel.text import literal

_LATEST = datetime(9999, 1, 1, tzinfo=UTC)
"""A later time can be out of the range of a CEL timestamp."""
_METADATA = "dyn(object).?metadata"
# A request without an object, or one for a subresource such as an eviction, has no such time.
_OBJECT_TIMESTAMPS = (
    f"(object == null ? [] : [{_METADATA}.?creationTimestamp.orValue(null)]"
    f" + {_METADATA}.?managedFields.orValue([]).map(entry, entry.?time.orValue(null)))"
)


def is_listed(exemptions: Sequence[Exemption]) -> str:
    """CEL that is true if any of the exemptions covers the request, whatever the time."""
    return any_of(*map(_covers, exemptions))


def is_exempt(exemptions: Sequence[Exemption]) -> str:
    """Like `is_listed`, but false once the object's timestamps show that the exemption is over."""
    if not exemptions:
        return FALSE
    ends = ", ".join(
        f"({_covers(exemption)}) ? {literal(min(exemption.until, _LATEST).isoformat())} : ''"
        for exemption in exemptions
    )
    is_before = "stamp == null || timestamp(stamp) < timestamp(until)"
    return f"[{ends}].exists(until, until != '' && {_OBJECT_TIMESTAMPS}.all(stamp, {is_before}))"


def _covers(exemption: Exemption) -> str:
    return all_of(
        TRUE if exemption.namespaces is None else is_one_of(NAMESPACE, exemption.namespaces, ""),
        TRUE if exemption.names is None else is_one_of(NAME, exemption.names, "*"),
        TRUE if exemption.users is None else is_one_of(USER, exemption.users, ""),
        TRUE if exemption.groups is None else is_in_a_group(exemption.groups),
    )
