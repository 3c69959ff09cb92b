"""The Restoration kind, which marks a hub whose store was restored from a backup.

A backup is older than the member clusters' state, so applying it could undo later changes. While a
Restoration exists, the hub writes nothing to members. An administrator reviews the differences with
`tenantry restore diff`, and deletes the object with `tenantry restore accept`.
"""

from federation.model.base import Model, OmitEmpty
from federation.model.clock import Timestamp
from federation.model.resource import Column, Kind, Resource, Views

NAME = "pending"
WRITES_HELD = "nothing is written to members until `tenantry restore accept`"
NONE_PENDING = "no restore is waiting to be accepted"
COMPARISONS_PATH = "/restore/comparisons"


class RestorationSpec(Model):
    """Which backup it was, and how far it has been compared with the members."""

    backup_taken_at: Timestamp
    request: OmitEmpty[int] = 0
    """Counts the requests for a comparison. On each, every worker reads its member again."""
    shown: OmitEmpty[dict[str, str]] = {}
    """By cluster, the digest of the differences that `tenantry restore diff` last showed."""


class Restoration(Resource):
    """While one exists, nothing is written to any member. Deleting it accepts the differences."""

    kind = Kind(
        "Restoration",
        "restorations",
        columns=(
            Column("Backup", lambda restoration: restoration.spec.document()["backupTakenAt"]),
        ),
    )

    spec: RestorationSpec

    def restored(self) -> None:
        """Leave it out of a restore, since each restore creates its own."""


def pending_restoration(views: Views) -> Restoration | None:
    return next(iter(views.view(Restoration).list()), None)


def is_restore_pending(views: Views) -> bool:
    return pending_restoration(views) is not None
