"""Checks that a tenant's users cannot get a service account token that lasts longer than a day."""

from federation.errors import some
from sync.kube.objects import SECRET, SERVICE_ACCOUNT
from tenants.guards import tokens
from tenants.member.token_secrets import list_token_secrets, token_secret_warnings
from tenants.verify.pod_checks import Check, refused_pod
from tenants.verify.probe import PROBE_NAME, Failed, Probe, Skipped, expect_refusal


def _skip_if_granted(probe: Probe) -> None:
    if probe.setting("long-lived-tokens") == "true":
        raise Skipped("the tenant is allowed long-lived tokens")


async def _token_requests(probe: Probe) -> None:
    _skip_if_granted(probe)
    path = f"{SERVICE_ACCOUNT.path('default', probe.name)}/token"
    good, bad = [
        await probe.attempt("POST", path, {"spec": {"expirationSeconds": seconds}})
        for seconds in (600, tokens.MAX_SECONDS + 1)
    ]
    if good.refusal:
        # A role without the right, or one of the tenant's own accounts, gets no token at all.
        expect_refusal(good, "cannot create", "only with the token of a pod")
        raise Skipped(f"{probe.subject['name']} may not request any token")
    expect_refusal(bad, "a token may last at most")


async def _token_secrets(probe: Probe) -> None:
    _skip_if_granted(probe)
    metadata = {"name": PROBE_NAME, "annotations": {tokens.ACCOUNT_ANNOTATION: "default"}}
    await probe.admits(SECRET, SECRET.new(metadata))
    await probe.refuses(
        SECRET, SECRET.new(metadata, type=tokens.TOKEN_SECRET_TYPE), "never expires"
    )
    existing = await list_token_secrets(probe.client, probe.name)
    if warnings := token_secret_warnings(existing, probe.namespace):
        raise Failed(some(warnings))


async def _projected_tokens(probe: Probe) -> None:
    _skip_if_granted(probe)
    token = {"path": "token", "expirationSeconds": tokens.MAX_SECONDS + 1}
    volume = {"name": "probe", "projected": {"sources": [{"serviceAccountToken": token}]}}
    await refused_pod(probe, "a projected token may last", spec={"volumes": [volume]})


OURS: dict[str, Check] = {
    "token-requests": _token_requests,
    "token-secrets": _token_secrets,
    "projected-tokens": _projected_tokens,
}
