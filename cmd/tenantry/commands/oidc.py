"""The flags by which `tenantry serve` trusts an OpenID Connect issuer."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import Parameter

from federation.errors import UsageError, quoted

if TYPE_CHECKING:
    from federation.auth.oidc import OidcSettings


@Parameter(name="*", group="OpenID Connect")
@dataclass(frozen=True, kw_only=True)
class OidcFlags:
    oidc_issuer: str | None = None
    """The issuer's https URL."""
    oidc_audience: str | None = None
    """The client ID that its tokens must be meant for."""
    oidc_user_claim: str = "sub"
    """The claim that holds the user's name."""
    oidc_groups_claim: str = "groups"
    """The claim that holds the user's groups."""
    oidc_role: list[str] | None = None
    """ROLE=GROUP gives a group admin, auditor, gitops, metrics or reporter. May be repeated."""
    oidc_scopes: str = "openid profile email"
    """What the dashboard asks for when somebody signs in."""
    oidc_ca: Path | None = None
    """The CA of the issuer, in PEM, if not one of the system's."""

    def settings(self) -> "OidcSettings":
        from federation.auth.identity import HubRole
        from federation.auth.oidc import OidcSettings

        if not (self.oidc_issuer and self.oidc_audience):
            raise UsageError("OpenID Connect needs both --oidc-issuer and --oidc-audience")
        known = {role.name.lower(): role for role in HubRole}
        roles: dict[str, frozenset[HubRole]] = {}
        for text in self.oidc_role or ():
            role, _, group = text.partition("=")
            if role not in known or not group:
                raise UsageError(f"--oidc-role: {quoted(text)} is not {'|'.join(known)}=GROUP")
            roles[group] = roles.get(group, frozenset()) | {known[role]}
        return OidcSettings(
            issuer=self.oidc_issuer,
            audience=self.oidc_audience,
            user_claim=self.oidc_user_claim,
            groups_claim=self.oidc_groups_claim,
            roles=roles,
            scopes=self.oidc_scopes,
            ca=self.oidc_ca.read_text() if self.oidc_ca else None,
        )
