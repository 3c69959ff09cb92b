from federation.kinds.cluster import Cluster
from federation.runtime.cache import FixedViews
from sync.pull.feed import Feed
from sync.runtime.sharing import SHARED_BY_THE_HUB, Sharing
from sync.runtime.view import ClusterView
from tenants.kinds.tenant import Tenant
from tests.builders import cluster, tenant
from tests.events import announce


def if_in_its_region(tenant, audience):
    return tenant if tenant.metadata.labels == audience.cluster.metadata.labels else None


def in_region(resource, region):
    return resource.with_metadata(labels={"region": region})


def test_a_cluster_sees_its_own_objects_and_is_filtered_again_when_its_labels_change():
    ours = in_region(cluster("one"), "eu")
    tenants = [in_region(tenant("a"), "eu"), in_region(tenant("b"), "us")]
    hub, events = FixedViews([ours, cluster("other"), *tenants]), []
    shared = SHARED_BY_THE_HUB | {Tenant: Sharing(if_in_its_region)}
    view = ClusterView(hub, ours, shared, is_agent=True)

    def note(old, new):
        events.append((old and old.name, new and new.name))

    with view.following(), view.view(Cluster).subscribed(note), view.view(Tenant).subscribed(note):
        assert view.view(Tenant).list_keys() == [("", "a")]
        announce(hub, in_region(cluster("other"), "us"))
        announce(hub, tenants[1].with_metadata(annotations={"changed": "yes"}))
        assert events == []

        announce(hub, in_region(ours, "us"))
        assert events[0] == ("one", "one")
        assert set(events[1:]) == {("a", None), (None, "b")}

        announce(hub, tenants[1], deleted=True)
        assert (events[3:], view.view(Tenant).list()) == ([("b", None)], [])


def test_a_feed_sends_everything_and_then_the_latest_state_of_what_changed():
    ours, tenants = cluster("one"), [tenant("a"), tenant("b")]
    hub = FixedViews([ours, cluster("other"), *tenants])
    feed = Feed(hub, ours, SHARED_BY_THE_HUB | {Tenant: Sharing(lambda tenant, _: tenant)})
    with feed.following():
        assert [item.name for item in feed.take_changes()] == ["one", "a", "b"]
        announce(hub, in_region(tenants[0], "eu"))
        announce(hub, latest := in_region(tenants[0], "us"))
        announce(hub, tenants[1], deleted=True)
        sent = [(item.name, item.object) for item in feed.take_changes()]
        assert sent == [("a", latest.document()), ("b", None)]
        assert feed.take_changes() == []
