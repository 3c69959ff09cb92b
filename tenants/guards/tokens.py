"""The guard (a ValidatingAdmissionPolicy in a member) on service account tokens.

A long-lived token would let a person keep access after being removed from the tenant. Kubernetes
issues a token in three ways: for a TokenRequest, into a Secret of a special type, and into a pod's
projected volume. Unless the tenant has `isolation.longLivedTokens`, each is limited to one day.
"""

from federation.kinds.cluster import Exempt
from tenants.guards.changes import platform_variable
from tenants.guards.content import OWN_NAMESPACES
from tenants.guards.guard import CREATING, Guard, Rule, matching, setting_or, unchanged

MAX_SECONDS = 24 * 3600
TOKEN_SECRET_TYPE = "kubernetes.io/service-account-token"
ACCOUNT_ANNOTATION = "kubernetes.io/service-account.name"

_GRANTED = f"{setting_or('long-lived-tokens', 'false')} == 'true'"
_OR_ASK = "or ask the platform team for isolation.longLivedTokens"

PROJECTED_TOKEN_RULE = Rule(
    f"""!({CREATING}) || {_GRANTED}
        || object.spec.?volumes.orValue([]).all(v, v.?projected.?sources.orValue([]).all(source,
          source.?serviceAccountToken.?expirationSeconds.orValue(0) <= {MAX_SECONDS}))""",
    f"""'a projected token may last at most {MAX_SECONDS} seconds; '
        + 'lower expirationSeconds, since the kubelet renews the token, {_OR_ASK}'""",
)
"""Part of the guard on pods. It applies to controllers too, which create pods for tenant users."""


def token_guard(exempt: Exempt) -> Guard:
    variables = {
        # The guard matches two kinds, and the type checker knows only the Secret.
        "spec": "dyn(object).spec",
        "isRequest": "request.kind.kind == 'TokenRequest'",
        "namespaces": OWN_NAMESPACES,
        # Kubelets are exempt: they request what a pod's volume states, which the pod guard checked.
        "unlimited": f"""{_GRANTED} || 'system:nodes' in request.userInfo.?groups.orValue([])
                         || variables.platform""",
    }
    account = f"metadata.?annotations[?'{ACCOUNT_ANNOTATION}']"
    rules = [
        Rule(
            f"""variables.isRequest || object.?type.orValue('') != '{TOKEN_SECRET_TYPE}'
                || {unchanged(account)} || variables.unlimited""",
            f"""'a Secret of type {TOKEN_SECRET_TYPE} holds a token that never expires; '
                + 'use kubectl create token, {_OR_ASK}'""",
        ),
        Rule(
            f"""!variables.isRequest || variables.spec.expirationSeconds <= {MAX_SECONDS}
                || variables.unlimited""",
            f"'a token may last at most {MAX_SECONDS} seconds; use --duration=24h, {_OR_ASK}'",
        ),
        # A pod-bound token would pass the next rule, and the API server may extend it to a year.
        Rule(
            """!variables.isRequest || variables.spec.?boundObjectRef.?kind.orValue('') != 'Pod'
               || variables.unlimited""",
            f"""'only a kubelet may request a token that is bound to a pod; '
                + 'leave out --bound-object-kind, {_OR_ASK}'""",
        ),
        # Otherwise whoever holds a service account's token could use it to get a new one every day.
        Rule(
            """!variables.isRequest
               || !variables.namespaces.exists(name,
                 request.userInfo.username.startsWith('system:serviceaccount:' + name + ':'))
               || request.userInfo.?extra[?'authentication.kubernetes.io/pod-uid'].hasValue()
               || variables.unlimited""",
            f"""'a service account of the tenant may request tokens only with the token of a pod; '
                + 'request it as a member of the Tenant, {_OR_ASK}'""",
        ),
    ]
    matches = [matching("", ["secrets"]), matching("", ["serviceaccounts/token"], "CREATE")]
    return Guard("tokens", matches, rules, platform_variable(exempt) | variables)
