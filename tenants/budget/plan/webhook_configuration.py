"""The webhook configurations that register the quota webhook in a member. No I/O.

The validating one has the quota hooks, which delay a create until the hub has moved enough of the
tenant's budget to its namespace. It also has a probe hook for each server (the agent or the hub),
to test whether the API server can call it. The mutating one has a hook that corrects LimitRange
defaults which would make a pod invalid.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from federation.model.base import Document, digest
from sync.kube.objects import CLAIM, MANAGED_BY, MUTATING_WEBHOOK, NAMESPACE, POD, SERVICE, WEBHOOK
from sync.kube.webhook_server import WebhookServer
from tenants.budget.plan.counting import objects_counted
from tenants.budget.plan.defaulting import LIMIT_RANGER_NOTE
from tenants.guards.content import IS_CONTROLLER
from tenants.labels import BUDGETED, ENFORCEMENT

NAME = "tenantry-quota"
QUOTA_HOOK, DEFAULTS_HOOK, PROBE_HOOK = "quota", "defaults", "probe"
PROBE_ANSWER = "the quota webhook answers"
TIMEOUT_SECONDS = 5

_SHORT_TIMEOUT_SECONDS = 2
_MAX_NAME_IN_A_LABEL = 50
_PROBE_LABEL = "tenantry.io/quota-probe"
_ALWAYS_COVERED = {(type_.group, type_.plural) for type_ in (POD, CLAIM, SERVICE)}
_CAN_GROW = "request.operation == 'CREATE' || object.spec != oldObject.spec"
_CONTAINERS = "(object.spec.containers + object.spec.?initContainers.orValue([]))"
_POD_LEVEL = "dyn(object.spec).?resources"


def _amount(holder: str, side: str) -> str:
    return f"quantity({holder}.?{side}[?name].orValue('0')).asApproximateFloat()"


_IS_INVALID_BY_DEFAULTS = f"""
    object.metadata.?annotations[?'{LIMIT_RANGER_NOTE}'].hasValue()
    && ['cpu', 'memory', 'ephemeral-storage'].exists(name,
      {_CONTAINERS}.exists(c, c.?resources.?limits[?name].hasValue()
        && ({_amount("c.?resources", "requests")} > {_amount("c.?resources", "limits")}
          || ({_POD_LEVEL}.?limits[?name].hasValue()
            && {_amount("c.?resources", "limits")} > {_amount(_POD_LEVEL, "limits")})))
      || ({_POD_LEVEL}.?requests[?name].hasValue()
        && {_CONTAINERS}.map(c, {_amount("c.?resources", "requests")}).sum()
           > {_amount(_POD_LEVEL, "requests")}))
"""


@dataclass(frozen=True)
class WebhookConfiguration:
    cluster: str
    token: str
    servers: Sequence[WebhookServer]

    def validating(
        self, active: WebhookServer | None, counted: Collection[tuple[str, str]]
    ) -> Document:
        """A probe hook for each server, and the quota hooks once `active` has passed its probe.

        `counted` holds the API group and plural of each kind that some tenant's budget counts.
        """
        webhooks = [*map(self._probe_hook, self.servers)]
        if active:
            webhooks.append(self._quota_hook(QUOTA_HOOK, active, BUDGETED, _CORE_RULES))
            # Each other kind has its own hook and namespace label. So Secrets, for example, are
            # sent to the webhook only from the namespaces of tenants whose budget counts them.
            for group, plural in sorted({*counted} - _ALWAYS_COVERED):
                label, rules = _label_for(group, plural), [_rule(group, [plural], "CREATE")]
                webhooks.append(self._quota_hook(digest(label), active, label, rules))
        return WEBHOOK.new({"name": NAME, "labels": MANAGED_BY}, webhooks=webhooks)

    def mutating(self, active: WebhookServer) -> Document:
        """The defaults hook, which is called only for a pod that would be refused without it."""
        hook = self._hook(DEFAULTS_HOOK, active, DEFAULTS_HOOK) | {
            "matchConditions": [_condition("invalid-by-defaults", _IS_INVALID_BY_DEFAULTS)],
            "namespaceSelector": {"matchLabels": {ENFORCEMENT: "Enforce"}},
            "reinvocationPolicy": "IfNeeded",
            "rules": [_rule("", [POD.plural], "CREATE")],
        }
        return MUTATING_WEBHOOK.new({"name": NAME, "labels": MANAGED_BY}, webhooks=[hook])

    def probe(self, server: WebhookServer) -> Document:
        """The only Namespace that this server's probe hook matches, to be created in a dry run."""
        labels = {_PROBE_LABEL: digest([server.address, self.token])}
        return NAMESPACE.new({"name": "tenantry-probe", "labels": labels})

    def _probe_hook(self, server: WebhookServer) -> Document:
        return self._hook(f"{server.name.lower()}-probe", server, PROBE_HOOK) | {
            "failurePolicy": "Fail",
            "objectSelector": {"matchLabels": self.probe(server)["metadata"]["labels"]},
            "rules": [_rule("", [NAMESPACE.plural], "CREATE") | {"scope": "Cluster"}],
        }

    def _quota_hook(
        self, name: str, server: WebhookServer, label: str, rules: Sequence[Document]
    ) -> Document:
        return self._hook(name, server, QUOTA_HOOK) | {
            "matchConditions": [
                # Skip Kubernetes' controllers, so that an unreachable hub cannot slow them. They
                # retry, and their Events tell the hub that more quota is needed.
                _condition("not-a-controller", f"!({IS_CONTROLLER})"),
                _condition("can-grow", _CAN_GROW),
            ],
            "namespaceSelector": {"matchLabels": {label: "true"}},
            "rules": list(rules),
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": TIMEOUT_SECONDS,
        }

    def _hook(self, name: str, server: WebhookServer, hook: str) -> Document:
        """A hook with the API server's defaults filled in, so that it equals the stored one."""
        return {
            "name": f"{name}.budget.tenantry.io",
            "admissionReviewVersions": ["v1"],
            "clientConfig": server.client_config(self.cluster, self.token, hook),
            "failurePolicy": "Ignore",
            "matchPolicy": "Equivalent",
            "namespaceSelector": {},
            "objectSelector": {},
            "sideEffects": "None",
            "timeoutSeconds": _SHORT_TIMEOUT_SECONDS,
        }


def namespace_labels(budget: Iterable[str]) -> dict[str, str]:
    """The labels by which the quota hooks select a namespace of a tenant with a Dynamic budget."""
    counted = set(map(objects_counted, budget)) - _ALWAYS_COVERED
    return dict.fromkeys([BUDGETED, *(_label_for(*kind) for kind in sorted(counted))], "true")


def _label_for(group: str, plural: str) -> str:
    name = f"{plural}.{group}".removesuffix(".")
    return f"{BUDGETED}-{name if len(name) <= _MAX_NAME_IN_A_LABEL else digest(name)}"


def _condition(name: str, expression: str) -> Document:
    return {"name": name, "expression": " ".join(expression.split())}


def _rule(group: str, resources: list[str], *operations: str) -> Document:
    return {
        "apiGroups": [group],
        "apiVersions": ["*"],
        "operations": list(operations),
        "resources": resources,
        "scope": "Namespaced",
    }


_CORE_RULES = (
    _rule("", [POD.plural], "CREATE"),
    _rule("", [f"{POD.plural}/resize"], "UPDATE"),
    _rule("", [CLAIM.plural, SERVICE.plural], "CREATE", "UPDATE"),
)
