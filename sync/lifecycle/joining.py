"""What `tenantry cluster join`, `invite` and `leave` do, with the user's own credentials.

These run in the CLI. `join` gives the hub a service account in a member cluster, so that the hub
can call it (the mode Push), and records the hub's ID there, so that no second hub manages it.
`invite` issues a one-time token for an agent that will call the hub from inside the cluster (the
mode Pull). `leave` deletes the Cluster object, upon which the hub cleans up.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from yarl import URL

from federation.auth.identity import INVITED
from federation.auth.tokens import new_token
from federation.errors import TenantryError
from federation.kinds.access_token import AccessToken
from federation.kinds.cluster import CONNECTED, CREDENTIAL_REJECTED, Cluster
from federation.kinds.restoration import Restoration
from federation.model.base import Document
from federation.model.names import HUB_NAMESPACE
from federation.model.resource import FORCE_ANNOTATION
from federation.runtime.waiting import wait_until
from sync.kube.client import Client, Connection
from sync.kube.tokens import request_token
from sync.lifecycle import enrolment

_POLL_INTERVAL = 0.1
_OWN_ENDPOINT = "tenantry.io/own-endpoint"
"""Marks a Cluster that the hub reaches by another address than the user's kubeconfig has."""


async def join(
    hub: Client,
    member: Connection,
    name: str,
    rules: Sequence[Document],
    *,
    labels: Mapping[str, str],
    endpoint: str | None = None,
    takeover: bool = False,
) -> None:
    """Register a member, or refresh the account and token of one that is registered.

    Everything that can be refused is tried before anything is changed. While a restore is pending,
    the hub that made the backup keeps its tokens and its record in the member. With `takeover`, a
    member is taken from any other hub.
    """
    hub_id = await identify_hub(hub)
    is_restoring = bool((await hub.list(Restoration.kind.path()))[0])
    async with Client(member, timeout=10) as client:
        known = await _find_registered(hub, name, await enrolment.member_id(client))
        keeps_address = known and not endpoint and _needs_only_a_token(known, is_restoring)
        if known and _OWN_ENDPOINT in known.metadata.annotations:
            endpoint = endpoint or known.spec.endpoint
        reached = replace(member, server=endpoint, proxy=None) if endpoint else member
        address = {} if keeps_address else _address_fields(reached)
        annotations = {_OWN_ENDPOINT: "true"} if endpoint else {}
        metadata = {"name": name, "labels": dict(labels), "annotations": annotations}
        try:
            must_record_hub = not (await enrolment.is_recorded(client, hub_id) or is_restoring)
        except enrolment.OtherHub:
            if not takeover:
                raise
            must_record_hub = True
        await _register(hub, known, metadata, address | {"token": "placeholder"}, dry_run=True)

        await enrolment.install_account(client, rules, anew=must_record_hub)
        if must_record_hub:
            await enrolment.erase_record(client)
            await enrolment.record_hub(client, hub_id)
        token = await request_token(client, HUB_NAMESPACE, enrolment.ACCOUNT)
    await _register(hub, known, metadata, address | {"token": token})


async def invite(hub: Client, name: str, labels: Mapping[str, str], life: timedelta) -> str:
    """Register a cluster in the mode Pull, if it is not. Returns a token that works once."""
    path, metadata = Cluster.kind.path(name), {"name": name, "labels": dict(labels)}
    if (found := await hub.find(path)) is None:
        wanted = {"metadata": metadata, "spec": {"mode": "Pull"}}
        found = await hub.create(Cluster.kind.path(), wanted)
    elif not Cluster.from_document(found).is_pulled:
        raise TenantryError(f'"{name}" has joined in the mode Push; let it leave first')
    elif labels:
        await hub.merge(path, {"metadata": metadata})
    token, document = new_token(Cluster.from_document(found).agent, [INVITED], life)
    await hub.create(AccessToken.kind.path(), document)
    return token


async def leave(hub: Client, name: str, *, force: bool = False) -> None:
    path = Cluster.kind.path(name)
    uid = (await hub.get(path))["metadata"]["uid"]
    if force:
        await hub.merge(path, {"metadata": {"annotations": {FORCE_ANNOTATION: "true"}}})
    await hub.delete(path, uid)


async def wait_for_cluster(
    hub: Client, name: str, done: Callable[[Cluster | None], bool], seconds: float
) -> Cluster | None:
    """The Cluster once `done` holds for it, or as it is when the time is up."""
    cluster: Cluster | None = None

    async def is_done() -> bool:
        nonlocal cluster
        document = await hub.find(Cluster.kind.path(name))
        cluster = Cluster.from_document(document) if document else None
        return done(cluster)

    await wait_until(is_done, timeout=seconds, interval=_POLL_INTERVAL)
    return cluster


def is_settled(cluster: Cluster | None) -> bool:
    """Whether the cluster is Ready with its current spec."""
    if cluster is None or not cluster.status.ready:
        return False
    return cluster.status.observed_generation == cluster.metadata.generation


async def identify_hub(hub: Client) -> str:
    identity = await hub.find("/identity")
    if identity is None:
        raise TenantryError(f"{hub.server} is not a Tenantry hub; check --kubeconfig and --context")
    return str(identity["hub"])


async def _find_registered(hub: Client, name: str, member_id: str) -> Cluster | None:
    """The Cluster of that name, if any. Refuses a name or a member that another Cluster has."""
    documents, _ = await hub.list(Cluster.kind.path())
    clusters = [Cluster.from_document(document) for document in documents]
    for cluster in clusters:
        if cluster.name != name and cluster.status.id == member_id:
            raise TenantryError(f'that cluster has already joined as "{cluster.name}"')
        if cluster.name == name and cluster.status.id not in (None, member_id):
            raise TenantryError(f'"{name}" is the name of a different cluster; choose another')
        if cluster.name == name and cluster.terminating:
            raise TenantryError(f'"{name}" is leaving; wait for that, or finish it with --force')
    return next((cluster for cluster in clusters if cluster.name == name), None)


def _needs_only_a_token(cluster: Cluster, is_restoring: bool) -> bool:
    """Whether the stored address works, and so must not be replaced by the kubeconfig's."""
    status = cluster.status
    is_rejected = status.connection_reason == CREDENTIAL_REJECTED
    return not cluster.is_pulled and (is_rejected or (is_restoring and status.holds(CONNECTED)))


def _address_fields(address: Connection) -> Document:
    proxy = URL(address.proxy) if address.proxy else None
    return {
        "endpoint": address.server,
        "caBundle": None if address.insecure else address.ca,
        "insecureSkipTLSVerify": address.insecure,
        "tlsServerName": address.server_name,
        "proxyURL": proxy and str(proxy.with_user(None)),
        "proxyLogin": f"{proxy.user}:{proxy.password or ''}" if proxy and proxy.user else "",
    }


async def _register(
    hub: Client, known: Cluster | None, metadata: Document, spec: Document, *, dry_run: bool = False
) -> None:
    document = {"metadata": metadata, "spec": spec}
    if known:
        await hub.merge(Cluster.kind.path(known.name), document, dry_run=dry_run)
    else:
        await hub.create(Cluster.kind.path(), document, dry_run=dry_run)
