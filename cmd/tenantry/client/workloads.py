"""What the commands on workloads do, through the hub's API."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

from federation.errors import TenantryError, quoted, some
from federation.model.base import Document
from federation.model.paths import assigned, lookup
from sync.kube.client import Client
from tenantry.client import printing
from tenantry.client.files import documents_in
from tenantry.client.lookup import find_in_any_tenant
from workloads.hub.explain import PATH
from workloads.kinds.workload import Workload
from workloads.kinds.workload_move import MoveStatus, WorkloadMove

_DOUBT_SECONDS = 5
"""How long an obstacle to a move must last to be taken for real."""


async def find(client: Client, name: str, tenant: str | None) -> Workload:
    return Workload.from_document(await find_in_any_tenant(client, Workload.kind, name, tenant))


async def explain(
    client: Client,
    name: str | None,
    tenant: str | None,
    file: Path | None,
    output: printing.Style,
) -> None:
    documents = (
        documents_in(file, [Workload.kind.name])
        if file
        else [(await find(client, name or "", tenant)).document()]
    )
    answers = []
    for document in documents:
        stated = lookup(document, ("metadata", "namespace"))
        if tenant and stated not in (None, tenant):
            raise TenantryError(f"the file names the tenant {quoted(stated)}, and -n another")
        answers.append(
            await client.create(
                PATH, assigned(document, ("metadata", "namespace"), stated or tenant)
            )
        )
    if output != "table":
        printing.print_data({"workloads": answers}, output)
        return
    for answer in answers:
        print(f"workload/{answer['workload']}: {answer['problem'] or 'can be placed'}")
        rows = [
            [it["cluster"], str(it["replicas"]), "-", "-", f"refused: {it['refusedBy']}"]
            if it["refusedBy"]
            else [
                it["cluster"],
                str(it["replicas"]),
                str(it["score"]),
                str(it["room"]),
                f"limited by {it['limitedBy']}",
            ]
            for it in answer["clusters"]
        ]
        printing.print_table(["CLUSTER", "REPLICAS", "SCORE", "ROOM", "WHY"], rows)


async def begin_move(
    client: Client,
    workload: Workload,
    source: str | None,
    target: str,
    image: str | None,
    seconds: float,
) -> None:
    clusters = [each.cluster for each in workload.status.placements]
    if source is None and len(clusters) != 1:
        raise TenantryError(
            f"{workload.name} is on {some(clusters) or 'no cluster'}; name one with --from"
        )
    if earlier := await _move_of(client, workload):
        if earlier.status.phase != "Completed":
            raise TenantryError(
                f"a move to {earlier.spec.to} is under way; finish it, or --abort it"
            )
        await client.delete(_path(workload), earlier.metadata.uid)
    source = source or clusters[0]
    request: Document = {
        "metadata": {"name": workload.name},
        "spec": {"from": source, "to": target, "image": image},
    }
    made = await client.create(WorkloadMove.kind.path(namespace=workload.tenant), request)

    status = await _awaited(client, workload, lambda it: it.phase != "Pending", _DOUBT_SECONDS)
    if status.phase == "Pending" and status.message:
        await client.delete(_path(workload), made["metadata"]["uid"])
        raise TenantryError(f"cannot move {workload.name}: {status.message}")
    status = await _awaited(client, workload, lambda it: it.phase == "AwaitingCopy", seconds)
    _require(status, "AwaitingCopy")
    print(f"The writers on {source} have stopped. Copy these claims to {target}:")
    print(*(f"  {workload.target_namespace}/{claim}" for claim in status.claims), sep="\n")
    print(f"Then run: tenantry workload move {workload.name} -n {workload.tenant} --copied")


async def finish_move(
    client: Client, workload: Workload, image: str | None, seconds: float
) -> None:
    move = await _under_way(client, workload)
    copies = move.spec.copies + (move.status.phase != "Verifying")
    await client.merge(
        _path(workload), {"spec": {"copies": copies, "image": image or move.spec.image}}
    )
    status = await _awaited(
        client, workload, lambda it: it.compared == copies and it.phase != "Verifying", seconds
    )
    if status.phase == "AwaitingCopy" and status.compared == copies:
        raise TenantryError(f"{status.message}; the workload stays stopped: try again, or --abort")
    _require(status, "Completed")
    print(f"The data is the same. {workload.name} is starting on {move.spec.to}; {status.message}")


async def abort_move(client: Client, workload: Workload) -> None:
    move = await _under_way(client, workload)
    # On its version, since a cut-over at this moment would make what we print untrue.
    preconditions = {"uid": move.metadata.uid, "resourceVersion": move.metadata.resource_version}
    await client.request("DELETE", _path(workload), {"preconditions": preconditions})
    spec = move.spec
    print(f"{workload.name} is starting again on {spec.from_}; the claims on {spec.to} are kept")


async def await_drained(client: Client, cluster: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while True:
        listed = map(Workload.from_document, (await client.list(Workload.kind.path()))[0])
        left = [
            f"{it.tenant}/{it.name}: {it.status.explanation}"
            for it in listed
            if any(each.cluster == cluster for each in (*it.status.placements, *it.status.leaving))
            and it.status.conditions[0].reason != "Finished"
        ]
        if not left:
            return
        if time.monotonic() > deadline:
            raise TenantryError(f"{cluster} is still draining: {some(left, 5, '; ')}")
        await asyncio.sleep(0.5)


def _path(workload: Workload) -> str:
    return WorkloadMove.kind.path(workload.name, workload.tenant)


async def _move_of(client: Client, workload: Workload) -> WorkloadMove | None:
    found = await client.find(_path(workload))
    return WorkloadMove.from_document(found) if found else None


async def _under_way(client: Client, workload: Workload) -> WorkloadMove:
    move = await _move_of(client, workload)
    if move is None or move.status.phase == "Completed":
        raise TenantryError(f"no move of {workload.name} is under way")
    return move


async def _awaited(
    client: Client, workload: Workload, is_done: Callable[[MoveStatus], bool], seconds: float
) -> MoveStatus:
    """The status once it is as hoped for, or when the time is up."""
    deadline = time.monotonic() + seconds
    with printing.waiting(f"Moving {workload.name}"):
        while True:
            status = WorkloadMove.from_document(await client.get(_path(workload))).status
            if is_done(status) or time.monotonic() > deadline:
                return status
            await asyncio.sleep(0.25)


def _require(status: MoveStatus, phase: str) -> None:
    if status.phase != phase:
        raise TenantryError(f"the move is still {status.phase}: {status.message}")
