"""Lists the policies that would change in a member if a restore of the hub were accepted.

After a restore from a backup, a cluster's worker writes nothing until an admin accepts the restore.
Meanwhile it renders the admission objects that the restored PolicyPlans (the hub's record of what
each cluster is to enforce) call for, and compares them with those in the member. `tenantry restore
diff` shows the result.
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
            if (change := _describe_change(live[name], wanted.get(name, [])))
        ]


def _describe_change(live: Sequence[Document], wanted: Sequence[Document]) -> str | None:
    if _comparable_content(live) == _comparable_content(wanted):
        return None
    if not wanted:
        return "would be removed, and no longer be enforced"
    if not live:
        return f"would be enforced again ({_actions(wanted)})"
    if _actions(live) != _actions(wanted):
        return f"would be put back to the backup's version ({_actions(live)} to {_actions(wanted)})"
    return "would be put back to the backup's rules, parameters, tenants and exemptions"


def _comparable_content(documents: Sequence[Document]) -> dict[tuple[str, str], object]:
    return {
        (document["kind"], name_of(document)): (
            document.get("spec"),
            document.get("webhooks"),
            annotation(document, POLICY_ANNOTATION),
        )
        for document in documents
    }


def _actions(documents: Sequence[Document]) -> str:
    """What these objects do about a violation, such as Deny, or "unbound" without a binding."""
    actions: set[str] = set()
    for document in documents:
        actions.update(lookup(document, ("spec", "validationActions")) or ())
        if text := annotation(document, POLICY_ANNOTATION):
            actions.add("Deny" if WebhookPolicy.model_validate_json(text).denies else "Warn")
    return ", ".join(sorted(actions)) or "unbound"
