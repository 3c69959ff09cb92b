"""Lists the policies that would change in a member if a restore of the hub were accepted.

After a restore from a backup, a cluster's worker writes nothing until an admin accepts the restore.
Meanwhile this compares the objects that the restored plans render with those in the member.
"""

from collections import defaultdict
from collections.abc import Sequence

from admission.member.state import PolicyState
from admission.plan.objects import POLICY_ANNOTATION, WebhookPolicy, annotation, plan_of
from federation.model.base import Document
from federation.model.paths import lookup
from sync.kube.objects import name_of
from sync.runtime.member import Member


class PolicyComparison:
    def __init__(self, member: Member) -> None:
        self._state = PolicyState(member)

    async def differences(self) -> list[str]:
        webhook, live = self._state.webhook(), defaultdict(list)
        wanted = {
            name: await self._state.render(name, policy, webhook)
            for name, policy in self._state.assigned().items()
        }
        for kind, informer in self._state.informers.items():
            for document in informer:
                if name := plan_of(document):
                    live[name].append(document | {"kind": kind})  # A list's items have no kind.
        return [
            f"the policy {name} {change}"
            for name in sorted(wanted.keys() | live.keys())
            if (change := _change(live[name], wanted.get(name, [])))
        ]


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
            annotation(document, POLICY_ANNOTATION),
        )
        for document in documents
    }


def _action(documents: Sequence[Document]) -> str:
    actions: set[str] = set()
    for document in documents:
        actions.update(lookup(document, ("spec", "validationActions")) or ())
        if text := annotation(document, POLICY_ANNOTATION):
            actions.add("Deny" if WebhookPolicy.model_validate_json(text).denies else "Warn")
    return ", ".join(sorted(actions)) or "unbound"
