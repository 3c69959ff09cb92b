"""The checks of `tenantry verify` that a tenant user gets no token lasting longer than a day."""

from federation.errors import some
from sync.kube.objects import SECRET, SERVICE_ACCOUNT
from tenants.guards import tokens
from tenants.member.token_secrets import list_token_secrets, token_secret_warnings
from tenants.verify.pod_checks import expect_pod_refused
from tenants.verify.probe import PROBE_NAME, Check, CheckFailed, CheckSkipped, Probe, expect_refusal


def _skip_if_granted(probe: Probe) -> None:
    if probe.setting("long-lived-tokens") == "true":
        raise CheckSkipped("the tenant is allowed long-lived tokens")


async def _token_requests(probe: Probe) -> None:
    _skip_if_granted(probe)
    path = f"{SERVICE_ACCOUNT.path('default', probe.name)}/token"
    short, too_long = [
        await probe.attempt("POST", path, {"spec": {"expirationSeconds": seconds}})
        for seconds in (600, tokens.MAX_SECONDS + 1)
    ]
    if short.refusal:
        # A role without the right, or one of the tenant's own accounts, gets no token at all.
        expect_refusal(short, "only with the token of a pod", or_by_rbac=True)
        raise CheckSkipped(f"{probe.subject['name']} may not request any token")
    expect_refusal(too_long, "a token may last at most")


async def _token_secrets(probe: Probe) -> None:
    _skip_if_granted(probe)
    metadata = {"name": PROBE_NAME, "annotations": {tokens.ACCOUNT_ANNOTATION: "default"}}
    await probe.expect_admitted(SECRET, SECRET.new(metadata))
    token_secret = SECRET.new(metadata, type=tokens.TOKEN_SECRET_TYPE)
    await probe.expect_refused(SECRET, token_secret, "never expires")
    existing = await list_token_secrets(probe.client, probe.name)
    if warnings := token_secret_warnings(existing, probe.namespace):
        raise CheckFailed(some(warnings))


async def _projected_tokens(probe: Probe) -> None:
    _skip_if_granted(probe)
    token = {"path": "token", "expirationSeconds": tokens.MAX_SECONDS + 1}
    volume = {"name": "probe", "projected": {"sources": [{"serviceAccountToken": token}]}}
    await expect_pod_refused(probe, "a projected token may last", spec={"volumes": [volume]})


EXTRA: dict[str, Check] = {
    "token-requests": _token_requests,
    "token-secrets": _token_secrets,
    "projected-tokens": _projected_tokens,
}
