"""Finding an object by its name alone."""

from federation.errors import TenantryError, quoted, some
from federation.model.base import Document
from federation.model.names import dns_label
from federation.model.resource import Kind
from federation.model.selectors import field_selector
from sync.client import Client


async def find_in_any_tenant(client: Client, kind: Kind, name: str, tenant: str | None) -> Document:
    try:
        path = kind.path(dns_label(name), dns_label(tenant) if tenant else "")
    except ValueError as error:
        raise TenantryError(str(error)) from error
    if tenant and not kind.namespaced:
        raise TenantryError(f"a {kind.name} is in no namespace; leave out -n")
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
