"""The hub's `POST /restore/comparisons`, which has each member compared with the backup again.

After the hub is restored from a backup, a Restoration object blocks all writes to member clusters
until an admin accepts it. `tenantry restore diff` calls this endpoint, which raises a counter in
that object. Each cluster's worker then reads its member afresh, and reports what would change.
"""

from federation.api.endpoints import Call, Endpoint
from federation.errors import NotFound
from federation.kinds import restoration
from federation.kinds.restoration import COMPARISONS_PATH, NONE_PENDING, Restoration
from federation.model.base import Document
from federation.store import writes
from federation.store.store import Store, retry_on_conflict


def comparison_endpoint(store: Store) -> Endpoint:
    """This is an endpoint and not an edit of the Restoration, so that read access is enough."""

    @retry_on_conflict
    async def answer(_: Call) -> Document:
        await store.catch_up()
        if (pending := restoration.pending_restoration(store)) is None:
            raise NotFound(NONE_PENDING)
        spec = pending.spec.but(request=pending.spec.request + 1)
        await store.commit(writes.update(pending, pending.but(spec=spec)))
        return {"request": spec.request}

    return Endpoint(COMPARISONS_PATH, answer, ("list", Restoration.kind.plural), method="POST")
