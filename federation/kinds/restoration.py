"""The Restoration kind: the mark of a store that came from a backup."""

from federation.model.base import Model, OmitEmpty
from federation.model.clock import Timestamp
from federation.model.resource import Column, Kind, Resource, Views

NAME = "pending"
HELD = "nothing is written to members until `tenantry restore accept`"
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
        columns=(Column("Backup", lambda it: it.spec.document()["backupTakenAt"]),),
    )

    spec: RestorationSpec

    def restored(self) -> None:
        """Each restore makes its own."""


def pending_in(views: Views) -> Restoration | None:
    return next(iter(views.view(Restoration).list()), None)


def is_held(views: Views) -> bool:
    return pending_in(views) is not None
