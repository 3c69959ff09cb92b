"""Writes policy objects to a member, and finds out when its API server enforces them.

The policy controller in the cluster's worker uses it. An API server enforces a policy a moment
after storing it, and does not say when. So after a change, a sentinel is written last: a policy
that only warns about a probe, which is the dry run of a Namespace with a special label. Once the
probe draws that warning, the earlier writes are in effect too. A second sentinel, a webhook
configuration, shows whether the API server can call the Rego webhook.
"""

import time
from collections.abc import Collection, Mapping, Sequence

from admission.plan import objects
from admission.plan.objects import Announcement
from federation.errors import TenantryError
from federation.model.base import Document, digest
from federation.runtime.waiting import wait_until
from sync.kube.applier import Applier, Change
from sync.kube.client import Client
from sync.kube.errors import StatusError
from sync.kube.informer import Informer
from sync.kube.objects import NAMESPACE, name_of

WEBHOOK_CHECK_INTERVAL = 20

_PROBE_INTERVAL = 0.2
_PROBE_TIMEOUT = 10


class PolicyWriter:
    def __init__(self, client: Client, informers: Mapping[str, Informer]) -> None:
        self._client = client
        self._informers = informers
        self._applier = Applier(client, informers)
        self._is_confirmed = True
        self._last_reached: tuple[Document | None, float] = None, 0
        """The address at which the API server last reached the webhook, and when."""

    def exists(self, document: Document) -> bool:
        return self._informers[document["kind"]].get(name_of(document)) is not None

    async def write(self, documents: Sequence[Document]) -> None:
        """Replace each object in place. Deleting it first would leave a gap in enforcement."""
        for wanted in documents:
            informer, metadata = self._informers[wanted["kind"]], wanted["metadata"]
            if live := informer.get(metadata["name"]):
                merged = {
                    key: live["metadata"].get(key, {}) | metadata[key]
                    for key in ("labels", "annotations")
                }
                wanted = wanted | {"metadata": live["metadata"] | merged}
                compared = ("metadata", "spec", "webhooks")
                if all(live.get(key) == wanted.get(key) for key in compared):
                    continue
            elif unlabelled := await self._client.find(informer.type.path_of(wanted)):
                version = {"resourceVersion": unlabelled["metadata"]["resourceVersion"]}
                wanted = wanted | {"metadata": metadata | version}
            self._applier.check_hot_loop(Change("updated", wanted["kind"], "", metadata["name"]))
            await self._applier.put(informer.type, wanted)
            self._is_confirmed = False

    async def prune(self, wanted: Sequence[Document], spared_plans: Collection[str]) -> None:
        """Delete the unwanted objects, except those of the policies named in `spared_plans`."""
        kept = {(document["kind"], name_of(document)) for document in wanted}
        for kind, informer in reversed([*self._informers.items()]):
            for live in informer.list():
                if objects.plan_of(live) not in spared_plans and (kind, name_of(live)) not in kept:
                    await self._applier.delete(informer.type, live)
                    self._is_confirmed = False

    async def confirm(self) -> None:
        """Return once the API server enforces everything that has been written."""
        if self._is_confirmed:
            return
        versions = sorted(
            (live["metadata"]["uid"], live["metadata"].get("generation"))
            for informer in self._informers.values()
            for live in informer
            if objects.plan_of(live)
        )
        await self.write(objects.sentinel(mark := digest(versions)))
        if error := await self._probe(mark):
            raise TenantryError.caused_by(error, "the member does not enforce policies")
        self._is_confirmed = True

    async def check_webhook(self, webhook: Announcement) -> TenantryError | None:
        """Why the API server cannot call the webhook, or None if it can."""
        address, since = self._last_reached
        if address == webhook.client_config and time.monotonic() - since < WEBHOOK_CHECK_INTERVAL:
            return None
        await self.write([objects.webhook_sentinel(webhook)])
        try:
            failure = await self._probe(objects.WEBHOOK_PROBE)
        except StatusError as error:  # A call that fails is an internal error of the API server.
            failure = error
        if failure:
            return TenantryError.caused_by(failure, "its webhook does not answer")
        self._last_reached = webhook.client_config, time.monotonic()
        return None

    async def _probe(self, mark: str) -> TenantryError | None:
        """Send the probe until it draws a warning with this mark. If it never does, returns why."""
        failure: TenantryError | None = None

        async def is_settled() -> bool:
            nonlocal failure
            result = await self._client.trial("POST", NAMESPACE.path(), objects.probe(mark))
            failure = result.refusal or TenantryError("a probe passed", reason="ProbeIgnored")
            if any(mark in warning for warning in result.warnings):
                failure = None
            return failure is None or failure.subject == mark + objects.WEBHOOK_SUFFIX

        await wait_until(is_settled, timeout=_PROBE_TIMEOUT, interval=_PROBE_INTERVAL)
        return failure
