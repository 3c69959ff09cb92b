"""Replacing a namespace's service accounts, which is the only way to void their tokens.

A member's worker does this when a namespace passes from one tenant to another.

A token names the UID of its account, so each account is deleted and created again. Copies of all
are first saved in an annotation of the namespace, so that an interrupted reconcile loses none.
"""

import orjson

from federation.model.base import Document
from sync.kube.applier import ApplyError, Change
from sync.kube.client import Client
from sync.kube.errors import HELD_BY_FINALIZER, RemoteError, StatusError
from sync.kube.objects import NAMESPACE, SERVICE_ACCOUNT, name_of
from tenants.member.context import SyncContext
from tenants.member.steps import Steps
from tenants.plan.ownership import annotations_of

SAVED_ACCOUNTS = "tenantry.io/replacing-service-accounts"

_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "ownerReferences")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


async def copy_accounts(client: Client, namespace: str) -> str:
    """The value of the annotation: JSON that maps the UID of each account to a copy of it."""
    try:
        accounts, _ = await client.list(SERVICE_ACCOUNT.path(namespace=namespace))
    except RemoteError as error:
        context = f"cannot list the service accounts of {namespace}"
        raise ApplyError.caused_by(error, context) from error
    return orjson.dumps({live["metadata"]["uid"]: _copy(live) for live in accounts}).decode()


def has_old_accounts(namespace: Document) -> bool:
    return SAVED_ACCOUNTS in annotations_of(namespace)


async def replace_old_accounts(context: SyncContext, steps: Steps, name: str) -> bool:
    """Returns whether the namespace is rid of the accounts of its earlier tenant."""
    namespace = context.namespaces.get(name)
    if namespace is None or not has_old_accounts(namespace):
        return True
    saved = orjson.loads(annotations_of(namespace)[SAVED_ACCOUNTS])
    replaced: list[bool] = []

    async def replace_all() -> None:
        for uid, account in saved.items():
            replaced.append(await steps.attempt(_replace(context.client, uid, account)))

    if not (await steps.attempt(context.rights.run_as_admin(name, replace_all)) and all(replaced)):
        return False
    done = {"metadata": {"annotations": {SAVED_ACCOUNTS: None}}}
    return await steps.attempt(context.applier.patch(NAMESPACE, namespace, done))


def _copy(account: Document) -> Document:
    metadata = {key: value for key, value in account["metadata"].items() if key in _KEPT_METADATA}
    # This annotation repeats the whole object, and a namespace's annotations hold only 256 KiB.
    metadata.get("annotations", {}).pop(_LAST_APPLIED, None)
    return account | SERVICE_ACCOUNT.new(metadata)


async def _replace(client: Client, old_uid: str, account: Document) -> Change | None:
    path, namespace = SERVICE_ACCOUNT.path_of(account), account["metadata"]["namespace"]
    change = Change("deleted", SERVICE_ACCOUNT.kind, namespace, name_of(account))
    try:
        live = await client.find(path)
        is_old = live is not None and live["metadata"]["uid"] == old_uid
        if live and is_old:
            if live["metadata"].get("finalizers"):
                await client.merge(path, {"metadata": {"uid": old_uid, "finalizers": None}})
            await client.delete(path, old_uid)
        # An earlier attempt may have made the new account, and a full quota would refuse a create.
        is_there = live is not None and not is_old
        new = await (client.merge(path, account) if is_there else _create(client, account))
    except RemoteError as error:
        raise ApplyError.caused_by(error, f"cannot replace {change}") from error
    if new["metadata"]["uid"] == old_uid:
        message = f"cannot replace {change}: a finalizer keeps it from being deleted"
        finalizer = next(iter(new["metadata"].get("finalizers", ())), "")
        raise ApplyError(message, reason=HELD_BY_FINALIZER, subject=finalizer)
    return change if is_old else None


async def _create(client: Client, account: Document) -> Document:
    """Kubernetes creates `default` by itself, and may be quicker."""
    try:
        collection = SERVICE_ACCOUNT.path(namespace=account["metadata"]["namespace"])
        return await client.create(collection, account)
    except StatusError as error:
        if error.code != 409:
            raise
        return await client.merge(SERVICE_ACCOUNT.path_of(account), account)
