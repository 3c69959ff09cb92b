"""`tenantry explain workload` and `tenantry workload move`, through the hub's API.

A Workload is a set of manifests that the hub's scheduler places on member clusters.

A move takes a Workload with volumes to another cluster. The hub drives it through a WorkloadMove:
it stops the writers and creates the PersistentVolumeClaims on the target, waits while the user
copies the data (AwaitingCopy), compares checksums of both sides (Verifying), and cuts over
(Completed).
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from federation.errors import TenantryError, quoted, some
from federation.model.base import Document
from federation.model.paths import assigned, lookup
from sync.kube.client import Client
from tenantry.client import printing
from tenantry.client.files import documents_in
from tenantry.client.lookup import find_in_any_tenant, get, poll
from workloads.hub.explain import PATH
from workloads.kinds.workload import Workload
from workloads.kinds.workload_move import MoveStatus, WorkloadMove

_PENDING_SECONDS = 5
"""A move that is still Pending after this long, with a message, is deleted as failed."""


async def find(client: Client, name: str, tenant: str | None) -> Workload:
    return Workload.from_document(await find_in_any_tenant(client, Workload.kind, name, tenant))


async def explain(
    client: Client, name: str | None, tenant: str | None, file: Path | None, output: printing.Style
) -> None:
    """Show how the scheduler judges each cluster for a stored Workload, or for those in a file."""
    if file:
        documents = documents_in(file, [Workload.kind.name])
    else:
        documents = [(await find(client, name or "", tenant)).document()]
    answers = []
    for document in documents:
        in_file = lookup(document, ("metadata", "namespace"))
        if tenant and in_file not in (None, tenant):
            raise TenantryError(f"the file names the tenant {quoted(in_file)}, and -n another")
        request = assigned(document, ("metadata", "namespace"), in_file or tenant)
        answers.append(await client.create(PATH, request))
    if output != "table":
        printing.print_data({"workloads": answers}, output)
        return
    for answer in answers:
        print(f"workload/{answer['workload']}: {answer['problem'] or 'can be placed'}")
        rows = [*map(_explanation_row, answer["clusters"])]
        printing.print_table(["CLUSTER", "REPLICAS", "SCORE", "ROOM", "WHY"], rows)


def _explanation_row(verdict: Document) -> list[str]:
    start = [verdict["cluster"], str(verdict["replicas"])]
    if verdict["refusedBy"]:
        return [*start, "-", "-", f"refused: {verdict['refusedBy']}"]
    why = f"limited by {verdict['limitedBy']}"
    return [*start, str(verdict["score"]), str(verdict["room"]), why]


async def begin_move(
    client: Client,
    workload: Workload,
    source: str | None,
    target: str,
    image: str | None,
    seconds: float,
) -> None:
    """Create the WorkloadMove, wait until the writers have stopped, and say what to copy."""
    clusters = [placement.cluster for placement in workload.status.placements]
    if source is None and len(clusters) != 1:
        where = some(clusters) or "no cluster"
        raise TenantryError(f"{workload.name} is on {where}; name one with --from")
    if earlier := await _move_of(client, workload):
        if earlier.status.phase != "Completed":
            to = earlier.spec.to
            raise TenantryError(f"a move to {to} is under way; finish it, or --abort it")
        await client.delete(_move_path(workload), earlier.metadata.uid)
    source = source or clusters[0]
    spec = {"from": source, "to": target, "image": image}
    request = {"metadata": {"name": workload.name}, "spec": spec}
    created = await client.create(WorkloadMove.kind.path(namespace=workload.tenant), request)

    status = await _wait(client, workload, lambda now: now.phase != "Pending", _PENDING_SECONDS)
    if status.phase == "Pending" and status.message:
        await client.delete(_move_path(workload), created["metadata"]["uid"])
        raise TenantryError(f"cannot move {workload.name}: {status.message}")
    status = await _wait(client, workload, lambda now: now.phase == "AwaitingCopy", seconds)
    _require_phase(status, "AwaitingCopy")
    print(f"The writers on {source} have stopped. Copy these claims to {target}:")
    print(*(f"  {workload.target_namespace}/{claim}" for claim in status.claims), sep="\n")
    print(f"Then run: tenantry workload move {workload.name} -n {workload.tenant} --copied")


async def finish_move(
    client: Client, workload: Workload, image: str | None, seconds: float
) -> None:
    """Tell the hub that the data is copied, and wait until it has compared it and cut over."""
    move = await _unfinished_move(client, workload)
    # Raising `spec.copies` asks for a new comparison, unless one is already running.
    copies = move.spec.copies + (move.status.phase != "Verifying")
    spec = {"copies": copies, "image": image or move.spec.image}
    await client.merge(_move_path(workload), {"spec": spec})

    def is_compared(status: MoveStatus) -> bool:
        return status.compared == copies and status.phase != "Verifying"

    status = await _wait(client, workload, is_compared, seconds)
    if status.phase == "AwaitingCopy" and status.compared == copies:
        raise TenantryError(f"{status.message}; the workload stays stopped: try again, or --abort")
    _require_phase(status, "Completed")
    print(f"The data is the same. {workload.name} is starting on {move.spec.to}; {status.message}")


async def abort_move(client: Client, workload: Workload) -> None:
    move = await _unfinished_move(client, workload)
    # Delete only the version just read: if the move has since cut over, it is too late to abort.
    preconditions = {"uid": move.metadata.uid, "resourceVersion": move.metadata.resource_version}
    await client.request("DELETE", _move_path(workload), {"preconditions": preconditions})
    spec = move.spec
    print(f"{workload.name} is starting again on {spec.from_}; the claims on {spec.to} are kept")


def _move_path(workload: Workload) -> str:
    return WorkloadMove.kind.path(workload.name, workload.tenant)


async def _move_of(client: Client, workload: Workload) -> WorkloadMove | None:
    found = await client.find(_move_path(workload))
    return WorkloadMove.from_document(found) if found else None


async def _unfinished_move(client: Client, workload: Workload) -> WorkloadMove:
    move = await _move_of(client, workload)
    if move is None or move.status.phase == "Completed":
        raise TenantryError(f"no move of {workload.name} is under way")
    return move


async def _wait(
    client: Client, workload: Workload, is_done: Callable[[MoveStatus], bool], seconds: float
) -> MoveStatus:
    """The move's status once `is_done` is true of it, or else when the time is up."""
    read = partial(get, client, WorkloadMove, workload.name, workload.tenant)
    with printing.waiting(f"Moving {workload.name}"):
        return (await poll(read, lambda move: is_done(move.status), seconds)).status


def _require_phase(status: MoveStatus, phase: str) -> None:
    if status.phase != phase:
        raise TenantryError(f"the move is still {status.phase}: {status.message}")
