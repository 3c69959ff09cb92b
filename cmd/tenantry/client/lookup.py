"""Finding an object by what a person calls it."""

from collections.abc import Sequence

from federation.errors import TenantryError, UsageError, quoted, some
from federation.model.base import Document
from federation.model.names import dns_label
from federation.model.resource import Kind
from federation.model.selectors import field_selector
from sync.kube.client import Client


def named(words: Sequence[str], kinds: Sequence[Kind], tenant: str | None) -> tuple[Kind, str]:
    """From KIND NAME, KIND/NAME, or the NAME of a tenant."""
    *before, name = "/".join(words).split("/")
    wanted = "/".join(before).lower() or "tenant"
    for kind in kinds:
        if wanted in (kind.name.lower(), kind.plural, *kind.short_names):
            if tenant and not kind.namespaced:
                raise UsageError(f"a {kind.name} is in no namespace; leave out -n")
            return kind, name
    known = ", ".join(kind.name.lower() for kind in kinds)
    raise UsageError(f"this does not take a {quoted(wanted)}; KIND is one of {known}")


async def find_in_any_tenant(client: Client, kind: Kind, name: str, tenant: str | None) -> Document:
    try:
        path = kind.path(dns_label(name), dns_label(tenant) if tenant else "")
    except ValueError as error:
        raise UsageError(str(error)) from error
    if tenant or not kind.namespaced:
        return await client.get(path)
    found, _ = await client.list(
        kind.path(), {"fieldSelector": field_selector({"metadata.name": name})}
    )
    if not found:
        raise TenantryError(f"no tenant that you can see has a {kind.name} {quoted(name)}")
    if len(found) > 1:
        tenants = some([each["metadata"]["namespace"] for each in found])
        raise TenantryError(f"{tenants} each have a {kind.name} {quoted(name)}; choose with -n")
    return found[0]
