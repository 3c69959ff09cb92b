"""The AccessToken kind: a token that the hub accepts until it expires or is deleted.

`tenantry kubeconfig` creates one for a user. Pull agents, which run beside member clusters and call
the hub, have one too. Only the token's digest is stored.
"""

from typing import Annotated, Self

from pydantic import AfterValidator, Field

from federation.errors import quoted
from federation.model.base import Model, OmitEmpty
from federation.model.clock import Timestamp
from federation.model.names import PrintableName
from federation.model.resource import Column, Kind, Resource, WriteOnly


def _not_reserved(user: str) -> str:
    if user.startswith("system:"):
        raise ValueError(f"{quoted(user)} is reserved: names that start with system: are the hub's")
    return user


class AccessTokenSpec(Model):
    """Whose token it is, and for how long."""

    user: Annotated[PrintableName, AfterValidator(_not_reserved)]
    groups: OmitEmpty[list[PrintableName]] = []
    expires_at: Timestamp
    digest: Annotated[str, Field(pattern="^[0-9a-f]{64}$", repr=False)]
    """The token's SHA-256. Write-only."""


class AccessToken(Resource):
    """A token from `tenantry kubeconfig`. Deleting this object revokes it."""

    kind = Kind(
        "AccessToken",
        "accesstokens",
        write_only=(WriteOnly(("spec", "digest")),),
        selectable=("spec.user",),
        columns=(
            Column("User", lambda token: token.spec.user),
            Column("Groups", lambda token: ",".join(token.spec.groups)),
            Column("Expires", lambda token: token.spec.document()["expiresAt"]),
        ),
    )

    spec: AccessTokenSpec

    def restored(self) -> Self | None:
        """Drop the token, which may have been revoked since the backup, unless it is an agent's.

        The hub needs its agents in order to compare their clusters with the backup.
        """
        return self if self.spec.groups == ["tenantry:agents"] else None
