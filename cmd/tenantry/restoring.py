"""What `tenantry restore diff` and `tenantry restore accept` do."""


from federation.errors import TenantryError, some
from federation.kinds.cluster import Cluster
from federation.kinds.restoration import Restoration
from federation.model.base import Document
from sync.client import Client
from sync.objects import name_of
from tenantry import printing


async def show_differences(client: Client, style: printing.Style) -> None:
    marks, clusters = await _pending(client)
    if style != "table":
        compared = {it.name: it.status.document().get("restoreDifferences") for it in clusters}
        printing.print_data(marks[0]["spec"] | {"clusters": compared}, style)
        return
    print(f"The backup is from {marks[0]['spec']['backupTakenAt']}. Accepting it would do this:")
    for cluster in clusters:
        found = cluster.status.restore_differences
        if cluster.is_pulled:
            print(
                f"{cluster.name}: its agent's token is from the backup; "
                "if that was locked out since, invite the cluster again"
            )
        if found is None:
            cause = "no report has come" if cluster.status.ready else cluster.status.explanation
            print(f"{cluster.name}: not compared yet: {cause}")
            continue
        print(f"{cluster.name}: {found.count or 'no'} differences", *found.first, sep="\n  ")
        if found.count > len(found.first):
            print(f"  and {found.count - len(found.first)} more")


async def accept(client: Client, *, force: bool) -> None:
    marks, clusters = await _pending(client)
    unseen = [it.name for it in clusters if it.status.id and not it.status.restore_differences]
    if unseen and not force:
        raise TenantryError(f"{some(unseen)} has not been compared; wait for that, or add --force")
    for mark in marks:
        await client.delete(Restoration.kind.path(name_of(mark)), mark["metadata"]["uid"])


async def _pending(client: Client) -> tuple[list[Document], list[Cluster]]:
    marks, _ = await client.list(Restoration.kind.path())
    if not marks:
        raise TenantryError("no restore is waiting to be accepted")
    return marks, [*map(Cluster.from_document, (await client.list(Cluster.kind.path()))[0])]
