import orjson
import pytest

from federation.errors import Expired
from federation.store.table import Entry, Table
from tenants.kinds.tenant import Tenant
from tests.builders import tenant


def put(table, name, revision):
    entry = Entry(Tenant, ("", name), orjson.dumps(tenant(name).document()), revision)
    table.record(entry.key, entry, revision)


def test_a_snapshot_shows_the_past():
    table = Table(Tenant)
    put(table, "b", 1)
    put(table, "a", 2)
    put(table, "a", 3)
    table.record(("", "b"), None, 4)
    put(table, "c", 5)

    assert [(e.key[1], e.revision) for e in table.snapshot(2)] == [("a", 2), ("b", 1)]
    assert [(e.key[1], e.revision) for e in table.snapshot(5)] == [("a", 3), ("c", 5)]


def test_a_watcher_that_falls_too_far_behind_is_told_to_list_again():
    table = Table(Tenant)
    for revision in range(1, 5001):
        table.record(("", "a"), None, revision)

    assert len(table.changes_after(4000)) == 1000
    with pytest.raises(Expired, match="too old resource version"):
        table.changes_after(100)
