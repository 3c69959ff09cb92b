"""Finding the Secrets in a member that hold service account tokens, which never expire.

An admission policy refuses new ones in a tenant's namespaces. The member's worker only reports
existing ones, as warnings in the tenant's status.
"""

from collections.abc import Iterable

from federation.model.base import Document
from federation.model.paths import lookup
from sync.kube.client import Client
from sync.kube.informer import WatchSpec
from sync.kube.objects import SECRET, metadata_only, name_of
from tenants.guards.settings import key
from tenants.guards.tokens import TOKEN_SECRET_TYPE

TOKEN_SECRETS = WatchSpec(
    SECRET, selectors={"fieldSelector": f"type={TOKEN_SECRET_TYPE}"}, trim=metadata_only
)


async def list_token_secrets(client: Client, namespace: str) -> list[Document]:
    """Only their metadata is kept."""
    path = SECRET.path(namespace=namespace)
    secrets, _ = await client.list(path, TOKEN_SECRETS.selectors, TOKEN_SECRETS.trim)
    return secrets


def token_secret_warnings(secrets: Iterable[Document], namespace: Document) -> list[str]:
    """Name the token Secrets that the policy would refuse. One that exists keeps working."""
    if lookup(namespace, ("metadata", "annotations", key("long-lived-tokens"))) == "true":
        return []
    return sorted(
        f"Secret {name_of(namespace)}/{name_of(secret)} holds a token that never expires; "
        "delete it, or set isolation.longLivedTokens"
        for secret in secrets
    )
