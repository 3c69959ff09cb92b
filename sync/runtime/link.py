"""All that a member worker knows of the hub."""

from typing import Protocol

from federation.model.base import Model
from federation.model.resource import R, Resource, View
from sync.runtime.webhooks import Webhooks


class HubLink(Protocol):
    """Small enough to cross a network, so that a worker can run in the hub or beside its member."""

    @property
    def hub_id(self) -> str: ...

    @property
    def webhooks(self) -> Webhooks:
        """Of this process."""

    def view(self, model: type[R]) -> View[R]:
        """List and watch."""

    async def report(self, model: type[R], name: str, status: Model, namespace: str = "") -> None:
        """Send what the worker has seen, as the status of an object.

        The fields that were set on `status` replace the stored ones, and the rest stay. An object
        that consists only of its status is created on its first report.
        """

    def notify(self, about: Resource, reason: str, message: str, *, warning: bool = False) -> None:
        """Record an Event, on a best-effort basis."""

    def audit(self, about: Resource, action: str, detail: str) -> None:
        """Record a destructive step that was taken in the member."""
