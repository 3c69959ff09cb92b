"""What the hub keeps in a member: its service account, that account's RBAC, and a record of itself.

The record is a ConfigMap with the hub's ID, which stops two hubs from managing one cluster. A hub
that was restored from a backup has a new ID, which "succeeds" the old one, and may replace it.

`tenantry cluster join` installs these objects, the member worker keeps checking the record, and
they are removed when the cluster leaves the hub.
"""

from collections.abc import Sequence

from federation.errors import TenantryError
from federation.kinds.cluster import OWNED_BY_ANOTHER_HUB
from federation.model.base import Document
from federation.model.hub_id import succeeds
from federation.model.names import HUB_ACCOUNT, HUB_NAMESPACE
from federation.model.paths import lookup
from sync.kube import objects
from sync.kube.client import Client
from sync.kube.errors import StatusError
from sync.kube.objects import CLUSTER_ROLE, CONFIG_MAP, MANAGED_BY, NAMESPACE

ACCOUNT = HUB_ACCOUNT
"""The name of the service account, of its roles and bindings, and of the hub's record."""
AGENT_SECRET = "tenantry-agent-credential"

_RECORD_PATH = CONFIG_MAP.path(ACCOUNT, HUB_NAMESPACE)
_OWN_NAMES = (ACCOUNT,)
_READ = ("get", "list", "watch")


class OtherHub(TenantryError):
    """The member belongs to another hub."""

    reason = OWNED_BY_ANOTHER_HUB


def account_objects(feature_rules: Sequence[Document]) -> list[tuple[objects.ObjectType, Document]]:
    """The hub's account and its rights, in the order in which they can be made."""
    classes = (objects.STORAGE_CLASS, objects.RUNTIME_CLASS, objects.PRIORITY_CLASS)
    surveyed = (objects.NODE, *classes, objects.SERVICE, objects.ENDPOINT_SLICE)
    cluster_rules = [
        *(type_.rule(*_READ) for type_ in surveyed),
        NAMESPACE.rule("get", names=("kube-system",)),
        CLUSTER_ROLE.rule("get", "delete", names=_OWN_NAMES),
        objects.CLUSTER_ROLE_BINDING.rule("patch", names=_OWN_NAMES),
        *feature_rules,
    ]
    account_parts = (objects.SERVICE_ACCOUNT, objects.ROLE, objects.ROLE_BINDING)
    local_rules = [
        *(type_.rule("patch", names=_OWN_NAMES) for type_ in account_parts),
        CONFIG_MAP.rule("create"),
        # Where an agent keeps its credential for the hub.
        objects.SECRET.rule("create"),
        objects.SECRET.rule("get", "patch", "delete", names=(AGENT_SECRET,)),
        CONFIG_MAP.rule("get", "update", "delete", names=_OWN_NAMES),
        objects.SERVICE_ACCOUNT.rule("create", names=_OWN_NAMES)
        | {"resources": ["serviceaccounts/token"]},
    ]
    subjects = [{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": HUB_NAMESPACE}]
    everywhere = {"name": ACCOUNT, "labels": MANAGED_BY}
    local = everywhere | {"namespace": HUB_NAMESPACE}

    def bound_to(role: objects.ObjectType) -> Document:
        reference = {"apiGroup": role.group, "kind": role.kind, "name": ACCOUNT}
        return {"roleRef": reference, "subjects": subjects}

    parts: list[tuple[objects.ObjectType, Document, Document]] = [
        (NAMESPACE, {"name": HUB_NAMESPACE, "labels": MANAGED_BY}, {}),
        (CLUSTER_ROLE, everywhere, {"rules": cluster_rules}),
        (objects.SERVICE_ACCOUNT, local, {"automountServiceAccountToken": False}),
        (objects.CLUSTER_ROLE_BINDING, everywhere, bound_to(CLUSTER_ROLE)),
        (objects.ROLE, local, {"rules": local_rules}),
        (objects.ROLE_BINDING, local, bound_to(objects.ROLE)),
    ]
    return [(type_, type_.new(metadata, **fields)) for type_, metadata, fields in parts]


async def install_account(client: Client, feature_rules: Sequence[Document], *, anew: bool) -> None:
    """Make the hub's account. With `anew`, it is deleted first, which voids every earlier token."""
    for type_, wanted in account_objects(feature_rules):
        if anew and type_ is not NAMESPACE:
            await _remove(client, type_.path_of(wanted))
        await client.apply(type_.path_of(wanted), wanted)


async def uninstall_account(client: Client, hub_id: str) -> bool:
    """Erase the hub's record, and delete its account. Returns whether it had an account."""
    if _hub_id_in(await client.find(_RECORD_PATH)) not in (None, hub_id):
        return False
    await erase_record(client)
    role = await client.find(CLUSTER_ROLE.path(ACCOUNT))
    if role is None:
        return False
    # Deleting any part would end our right to delete the rest, so we make the ClusterRole their
    # owner, and let the member's garbage collector delete them.
    uid = role["metadata"]["uid"]
    owner = {"apiVersion": role["apiVersion"], "kind": role["kind"], "name": ACCOUNT, "uid": uid}
    for type_, part in account_objects([]):
        if type_ not in (NAMESPACE, CLUSTER_ROLE):
            await client.merge(type_.path_of(part), {"metadata": {"ownerReferences": [owner]}})
    await client.delete(CLUSTER_ROLE.path(ACCOUNT), uid)
    return True


async def member_id(client: Client) -> str:
    system = await client.find(NAMESPACE.path("kube-system"))
    if system is None:
        raise TenantryError(f"{client.server} is not a Kubernetes cluster: it has no kube-system")
    return str(system["metadata"]["uid"])


async def is_recorded(client: Client, hub_id: str) -> bool:
    """Whether the member records this hub. Raises `OtherHub` if it records a different one."""
    recorded = _hub_id_in(await client.find(_RECORD_PATH))
    if recorded is None or succeeds(hub_id, recorded):
        return False
    if recorded != hub_id:
        owner = "a hub restored from this one" if succeeds(recorded, hub_id) else "another hub"
        raise OtherHub(
            f"the cluster belongs to {owner} ({recorded}); "
            "to move it here, run `tenantry cluster join` with --takeover"
        )
    return True


async def record_hub(client: Client, hub_id: str) -> None:
    """Record this hub in an unclaimed member. Of two hubs that try at once, one is refused."""
    if (found := await client.find(_RECORD_PATH)) and succeeds(hub_id, str(_hub_id_in(found))):
        await client.request("PUT", _RECORD_PATH, found | {"data": {"hub": hub_id}})
        return
    metadata = {"name": ACCOUNT, "namespace": HUB_NAMESPACE, "labels": MANAGED_BY}
    if await client.find(NAMESPACE.path(HUB_NAMESPACE)) is None:
        namespace = NAMESPACE.new({"name": HUB_NAMESPACE, "labels": MANAGED_BY})
        await client.create(NAMESPACE.path(), namespace)
    try:
        record = CONFIG_MAP.new(metadata, data={"hub": hub_id})
        await client.create(CONFIG_MAP.path(namespace=HUB_NAMESPACE), record)
    except StatusError as error:
        if error.code != 409 or not await is_recorded(client, hub_id):
            raise


async def take_over(client: Client, hub_id: str) -> None:
    """Erase another hub's record, unless this hub was restored from a backup of that one."""
    recorded = _hub_id_in(await client.find(_RECORD_PATH))
    if recorded and recorded != hub_id and not succeeds(hub_id, recorded):
        await erase_record(client)


async def erase_record(client: Client) -> None:
    await _remove(client, _RECORD_PATH)


async def erase_agent_credential(client: Client) -> None:
    await _remove(client, objects.SECRET.path(AGENT_SECRET, HUB_NAMESPACE))


async def _remove(client: Client, path: str) -> None:
    if found := await client.find(path):
        await client.delete(path, found["metadata"]["uid"])


def _hub_id_in(record: Document | None) -> str | None:
    return None if record is None else str(lookup(record, ("data", "hub")))
