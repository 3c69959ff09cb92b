"""The interface through which a member worker reads from the hub, and reports to it.

A member worker runs the controllers for one member cluster, either in the hub or in a pull agent
inside that cluster. This interface lets the same controllers run in both places.
"""

from typing import Protocol

from federation.model.base import Model
from federation.model.resource import R, Resource, View
from sync.runtime.webhooks import Webhooks


class HubLink(Protocol):
    """`LocalLink` implements this inside the hub, and `RemoteLink` over HTTP for a pull agent."""

    @property
    def hub_id(self) -> str: ...

    @property
    def webhooks(self) -> Webhooks:
        """The admission webhooks that this process serves."""

    def view(self, model: type[R]) -> View[R]:
        """The objects of a kind that concern this cluster, kept current."""

    async def report(self, model: type[R], name: str, status: Model, namespace: str = "") -> None:
        """Send what the worker has seen, as the status of an object.

        The fields that were set on `status` replace the stored ones, and the rest stay. An object
        that consists only of its status is created on its first report. Controllers call this
        through a `Reporter`.
        """

    def notify(self, about: Resource, reason: str, message: str, *, warning: bool = False) -> None:
        """Record an Event, on a best-effort basis."""

    def audit(self, about: Resource, action: str, detail: str) -> None:
        """Add an audit record of a destructive step that was taken in the member."""
