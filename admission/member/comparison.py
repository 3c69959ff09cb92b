"""While a restore is pending: the policies that accepting it would change in a member."""

from collections import defaultdict
from collections.abc import Sequence

from admission.member.policies import orders_for, users_outside_the_hubs_namespace
from admission.plan import objects
from admission.plan.objects import ANNOUNCEMENT, DUTY, LABEL, OWNER, WEBHOOK_NAME, Announcement
from federation.model.base import Document
from federation.model.clock import now
from federation.model.names import HUB_NAMESPACE
from federation.model.paths import lookup
from sync.kube.informer import WatchSpec
from sync.kube.objects import ADMISSION_BINDING, ADMISSION_POLICY, LEASE, WEBHOOK, name_of
from sync.runtime.member import Member


class PolicyComparison:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._informers = {
            type_.kind: member.watch(WatchSpec(type_, selectors={"labelSelector": LABEL}))
            for type_ in (ADMISSION_POLICY, ADMISSION_BINDING, WEBHOOK)
        }
        self._leases = member.watch(WatchSpec(LEASE, HUB_NAMESPACE, names=[WEBHOOK_NAME]))
        self._own_users: list[str] | None = None

    async def differences(self) -> list[str]:
        if self._own_users is None:
            self._own_users = await users_outside_the_hubs_namespace(self._member.client)
        lease = self._leases.get(WEBHOOK_NAME, HUB_NAMESPACE)
        announced = lookup(lease, ("metadata", "annotations", ANNOUNCEMENT))
        webhook = Announcement.model_validate_json(announced) if announced else None
        wanted = {
            name: [*objects.objects_for(name, order, webhook, now(), self._own_users)]
            for name, order in orders_for(self._member).items()
        }
        live = self._live_objects()
        return [
            f"the policy {name} {change}"
            for name in sorted(wanted.keys() | live.keys())
            if (change := _change(live.get(name, []), wanted.get(name, [])))
        ]

    def _live_objects(self) -> dict[str, list[Document]]:
        """By the name of their policy."""
        found = defaultdict(list)
        for kind, informer in self._informers.items():
            for document in informer:
                if name := lookup(document, ("metadata", "annotations", OWNER)):
                    found[name].append(document | {"kind": kind})  # A list's items have no kind.
        return found


def _change(live: Sequence[Document], wanted: Sequence[Document]) -> str | None:
    if _content(live) == _content(wanted):
        return None
    if not wanted:
        return "would be removed, and no longer be enforced"
    if not live:
        return f"would be enforced again ({_action(wanted)})"
    if _action(live) != _action(wanted):
        return f"would be put back to the backup's version ({_action(live)} to {_action(wanted)})"
    return "would be put back to the backup's rules, parameters, tenants and exemptions"


def _content(documents: Sequence[Document]) -> dict[tuple[str, str], object]:
    return {
        (document["kind"], name_of(document)): (
            document.get("spec"),
            document.get("webhooks"),
            _duty(document),
        )
        for document in documents
    }


def _duty(document: Document) -> str | None:
    text: str | None = lookup(document, ("metadata", "annotations", DUTY))
    return text


def _action(documents: Sequence[Document]) -> str:
    actions: set[str] = set()
    for document in documents:
        actions.update(lookup(document, ("spec", "validationActions")) or ())
        if duty := _duty(document):
            actions.add("Deny" if objects.Duty.model_validate_json(duty).denies else "Warn")
    return ", ".join(sorted(actions)) or "unbound"
