"""The Restoration kind: the mark of a store that came from a backup."""

from federation.model.base import Model
from federation.model.clock import Timestamp
from federation.model.resource import Column, Kind, Resource, Views

NAME = "pending"
HELD = "nothing is written to members until `tenantry restore accept`"


class RestorationSpec(Model):
    """Which backup it was."""

    backup_taken_at: Timestamp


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


def is_held(views: Views) -> bool:
    return bool(views.view(Restoration).list())
