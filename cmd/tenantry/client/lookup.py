"""Reading objects from the hub's API: by model, by the name that a user typed, or by polling.

The CLI's commands share these helpers. A model is the Python class of a kind. On the hub, a
tenant's objects are in a namespace that is named after the tenant.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar, cast

from federation.errors import TenantryError, UsageError, quoted, some
from federation.kinds.cluster import CONNECTED, Cluster
from federation.model.base import Document
from federation.model.names import dns_label
from federation.model.resource import Kind, R
from federation.model.selectors import field_selector
from federation.runtime.waiting import wait_until
from sync.kube.client import Client

T = TypeVar("T")


class Disconnected(TenantryError):
    """The hub is not connected to a cluster whose answer is awaited."""

    reason = "Disconnected"


async def get(client: Client, model: type[R], name: str, namespace: str = "") -> R:
    return model.from_document(await client.get(model.kind.path(name, namespace)))


async def list_all(
    client: Client, model: type[R], fields: Mapping[str, str | None] = {}, namespace: str = ""
) -> list[R]:
    """Every object whose fields have these values. A value of None matches anything."""
    query = {"fieldSelector": field_selector(fields)} if fields else None
    documents, _ = await client.list(model.kind.path(namespace=namespace), query)
    return [*map(model.from_document, documents)]


async def poll(
    read: Callable[[], Awaitable[T]],
    is_done: Callable[[T], object],
    timeout: float,
    interval: float = 0.25,
) -> T:
    """What `read` returns once `is_done` is true of it, or else when the time is up."""
    latest: T

    async def check() -> object:
        nonlocal latest
        return is_done(latest := await read())

    await wait_until(check, timeout=timeout, interval=interval)
    return latest


async def wait_for_answer(
    client: Client, cluster: str, model: type[R], name: str, namespace: str = ""
) -> R:
    """A request to a cluster's worker, such as a Verification, once its `status.done` is set."""

    async def answer() -> R | None:
        request = await get(client, model, name, namespace)
        if dict(request)["status"].done:
            return request
        if not (status := (await get(client, Cluster, cluster)).status).holds(CONNECTED):
            raise Disconnected(status.explanation)
        return None

    return cast("R", await wait_until(answer, timeout=None, interval=0.25))


def parse_subject(
    words: Sequence[str], kinds: Sequence[Kind], tenant: str | None
) -> tuple[Kind, str]:
    """Parse `KIND NAME`, `KIND/NAME`, or the `NAME` of a tenant."""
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
    """Without a tenant, the name must be unique among the tenants that the user can see."""
    try:
        path = kind.path(dns_label(name), dns_label(tenant) if tenant else "")
    except ValueError as error:
        raise UsageError(str(error)) from error
    if tenant or not kind.namespaced:
        return await client.get(path)
    selector = field_selector({"metadata.name": name})
    found, _ = await client.list(kind.path(), {"fieldSelector": selector})
    if not found:
        raise TenantryError(f"no tenant that you can see has a {kind.name} {quoted(name)}")
    if len(found) > 1:
        tenants = some([document["metadata"]["namespace"] for document in found])
        raise TenantryError(f"{tenants} each have a {kind.name} {quoted(name)}; choose with -n")
    return found[0]
