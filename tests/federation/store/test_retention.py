from datetime import timedelta

from federation.auth.tokens import new_token
from federation.kinds.access_token import AccessToken
from federation.kinds.revision import Revision
from federation.retention import expired_tokens, old_revisions, oldest, sweep
from federation.store import writes
from tenants.kinds.tenant import Tenant
from tenants.kinds.verification import Verification
from tests.builders import tenant


async def test_only_expired_tokens_are_swept(server, open_store):
    store = await open_store(server.url)
    for user, hours in (("gone", -1), ("kept", 1)):
        _, document = new_token(user, [], timedelta(hours=hours))
        await store.commit(writes.create(AccessToken.from_document(document)))

    await sweep(store, expired_tokens)

    assert [each.spec.user for each in store.view(AccessToken).list()] == ["kept"]


async def test_ten_revisions_and_earlier_boundaries_are_kept_and_the_last_outlives_its_object(
    server, open_store
):
    store = await open_store(server.url)
    await store.commit(writes.create(tenant()))
    stored = store.view(Tenant).get("team")
    for number in range(1, 15):
        stored = stored.but(spec=stored.spec.but(enforcement="Observe" if number < 3 else None))
        await store.commit(
            writes.create(Revision.of(stored.with_metadata(generation=number), "", ""))
        )

    async def left():
        await sweep(store, old_revisions)
        return sorted(each.spec.number for each in store.view(Revision).list())

    assert await left() == [2, *range(5, 15)]
    await store.commit(writes.delete(stored))
    assert await left() == [14]


async def test_one_tenants_volume_costs_only_its_own_history(server, open_store):
    store = await open_store(server.url)
    for namespace, count in (("quiet", 2), ("noisy", 5)):
        for number in range(count):
            metadata = {"name": f"check-{number}", "namespace": namespace}
            document = {"metadata": metadata, "spec": {"cluster": "eu"}}
            await store.commit(writes.create(Verification.from_document(document)))

    await sweep(store, oldest(Verification, timedelta(hours=1), max_count=2))

    assert sorted(entry.key for entry in store.view(Verification).entries()) == [
        ("noisy", "check-3"),
        ("noisy", "check-4"),
        ("quiet", "check-0"),
        ("quiet", "check-1"),
    ]
