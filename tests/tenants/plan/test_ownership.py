from datetime import UTC, datetime

import pytest

from federation.model.resource import ObjectMeta
from tenants.kinds.deleted_tenant import DeletedTenantSpec
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import NamespaceUsage
from tenants.labels import LEFT_BEHIND, OWNER, TENANT, boundary_labels
from tenants.plan.ownership import Ownership
from tenants.plan.subjects import original_of, suspended
from tests.builders import cluster, plan_for, tenant

PLANNED = datetime(2026, 6, 1, tzinfo=UTC)
BEFORE, AFTER = "2026-01-01T00:00:00Z", "2026-07-01T00:00:00Z"
OURS = boundary_labels("team")
RELEASED = {"tenantry.io/namespaces": "a,team"}


def owns(labels, annotations, created=BEFORE, *, deleted=(), reported=False, bound=False):
    spec = plan_for(tenant(), [cluster("eu")])
    spec = spec.but(deleted=DeletedTenantSpec(uids=list(deleted)) if deleted else None)
    plan = TenantPlan(metadata=ObjectMeta(name="team", creation_timestamp=PLANNED), spec=spec)
    last = {"team": NamespaceUsage(name="team", phase="Active", uid="it")} if reported else {}
    metadata = {"name": "team", "uid": "it", "creationTimestamp": created}
    namespace = {"metadata": metadata | {"labels": labels, "annotations": annotations}}
    return Ownership(plan, last, ["team"] if bound else []).owns(namespace)


def test_a_namespace_that_records_the_tenant_is_its_own_whatever_its_labels():
    assert owns({}, {OWNER: "uid-team/team"})
    assert owns(OURS | {LEFT_BEHIND: "uid-team"}, {OWNER: "uid-team/team"})


def test_a_namesakes_namespace_is_the_tenants_unless_that_one_was_deleted():
    earlier = {OWNER: "earlier/team"}
    assert owns(OURS, earlier)
    assert owns(OURS, earlier, deleted=["another"])
    assert not owns(OURS, earlier, deleted=["earlier"])
    assert not owns(OURS | {LEFT_BEHIND: "earlier"}, earlier)


def test_an_old_report_does_not_take_back_what_another_tenant_has_adopted():
    assert not owns(boundary_labels("other"), {OWNER: "uid-other/team"}, reported=True)


def test_what_the_first_release_made_needs_a_report_a_binding_or_a_later_date():
    assert owns(OURS, RELEASED, reported=True)
    assert owns(OURS, RELEASED, bound=True)
    assert owns(OURS, RELEASED, AFTER)
    assert not owns(OURS, RELEASED)
    assert not owns(OURS, RELEASED, AFTER, bound=True, deleted=["earlier"])


@pytest.mark.parametrize(
    ("labels", "annotations"),
    [
        ({TENANT: "team"}, {}),
        (OURS, {}),
        (OURS, {"tenantry.io/namespaces": "original"}),
        (OURS, RELEASED | {OWNER: "uid-team/original"}),
    ],
)
def test_copied_labels_and_annotations_make_no_namespace_the_tenants(labels, annotations):
    assert not owns(labels, annotations, AFTER, bound=True)


@pytest.mark.parametrize(
    "subject",
    [
        {"kind": "ServiceAccount", "name": "robot"},
        {"kind": "ServiceAccount", "name": "robot", "namespace": "a"},
        {"kind": "Group", "name": "oidc:a:b c", "apiGroup": "rbac.authorization.k8s.io"},
    ],
)
def test_a_suspended_subject_comes_back_whole_and_only_for_its_tenant(subject):
    assert original_of(suspended(subject, "uid"), "uid") == subject
    assert original_of(suspended(subject, "uid"), "another") is None
