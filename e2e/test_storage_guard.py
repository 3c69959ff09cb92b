"""By default a tenant gets only volumes that are provisioned for it."""

from contextlib import contextmanager
from functools import partial

import pytest

from e2e.harness import admitted, can, logged_in, person, unique
from sync.kube.errors import StatusError
from sync.kube.objects import (
    CLAIM,
    EVENT,
    NAMESPACE,
    POD,
    SERVICE_ACCOUNT,
    STATEFUL_SET,
    STORAGE_CLASS,
    VOLUME,
)
from testbed.waiting import wait_for

pytestmark = [pytest.mark.both_modes, pytest.mark.own_members]

STATIC = "kubernetes.io/no-provisioner"
CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
CONTAINERS = [{"name": "main", "image": "app"}]


def usable_tenant(fleet, **spec):
    eu = fleet.members["eu"]
    name = fleet.synced(members=[person("ada")], clusters={"names": ["eu"]}, **spec)
    wait_for("the account", lambda: eu.api.find(SERVICE_ACCOUNT.path("default", name)))
    wait_for("access", lambda: can(eu, "ada", name))
    return name


@pytest.fixture
def editor(eu):
    return logged_in(eu, "ada")


@contextmanager
def existing(member, type_, document):
    path = type_.path_of(member.api.create(type_.path(), document))
    try:
        yield document["metadata"]["name"]
    finally:
        member.api.delete(path)


def storage_class(member, provisioner, name=None):
    document = STORAGE_CLASS.new({"name": name or unique("class")}, provisioner=provisioner)
    return existing(member, STORAGE_CLASS, document)


def static_volume(member, class_name, **spec):
    spec |= {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "hostPath": {"path": "/data"},
        "storageClassName": class_name,
    }
    return existing(member, VOLUME, VOLUME.new({"name": unique("volume")}, spec=spec))


def claim(api, namespace, class_name=None, metadata=None, **spec):
    document = CLAIM.new(
        {"name": unique("c"), **(metadata or {})},
        spec=CLAIM_SPEC | {"storageClassName": class_name} | spec,
    )
    return CLAIM.path_of(api.create(CLAIM.path(namespace=namespace), document))


def pod(api, namespace, **volume):
    spec = {"containers": CONTAINERS, "volumes": [{"name": "data", **volume}]}
    document = POD.new({"name": unique("p")}, spec=spec)
    return POD.path_of(api.create(POD.path(namespace=namespace), document))


def ephemeral(class_name=None, **template):
    spec = CLAIM_SPEC | {"storageClassName": class_name}
    return {"volumeClaimTemplate": {"spec": spec, **template}}


def bound_volume(member, path):
    return wait_for("the binding", lambda: member.api.get(path)["spec"].get("volumeName"))


def test_no_form_of_claim_reaches_a_static_volume(fleet, editor, eu):
    with storage_class(eu, STATIC) as static:
        name = usable_tenant(fleet)
        assert bound_volume(eu, claim(editor, name))
        assert pod(editor, name, ephemeral=ephemeral())

        for class_name in (static, "", "no-such-class"):
            old_style = {"annotations": {"volume.beta.kubernetes.io/storage-class": class_name}}
            for attempt in (
                partial(claim, editor, name, class_name),
                partial(claim, editor, name, metadata=old_style),
                partial(pod, editor, name, ephemeral=ephemeral(class_name)),
                partial(pod, editor, name, ephemeral=ephemeral(metadata=old_style)),
            ):
                with pytest.raises(
                    StatusError, match=r"allowed: simulated. A class without a prov"
                ):
                    attempt()

        labels = {"app": "db"}
        spec = {
            "selector": {"matchLabels": labels},
            "serviceName": "db",
            "template": {"metadata": {"labels": labels}, "spec": {"containers": CONTAINERS}},
            "volumeClaimTemplates": [
                ephemeral(static, metadata={"name": "data"})["volumeClaimTemplate"]
            ],
        }
        editor.create(STATEFUL_SET.path("", name), STATEFUL_SET.new({"name": "db"}, spec=spec))
        refusal = f"storage class {static} is not allowed"
        wait_for("the Event", lambda: refusal in str(editor.get(EVENT.path(namespace=name))))
        assert not eu.api.find(CLAIM.path("data-db-0", name))


def test_a_claim_without_a_class_is_refused_where_there_is_no_default(fleet, editor, eu):
    name = usable_tenant(fleet)

    def set_default(value):
        annotations = {"storageclass.kubernetes.io/is-default-class": value}
        eu.api.merge(STORAGE_CLASS.path("simulated"), {"metadata": {"annotations": annotations}})

    set_default("false")
    try:
        wait_for("the refusal", lambda: not admitted(claim, editor, name))
        with pytest.raises(StatusError, match="a claim must name its storage class"):
            claim(editor, name)
    finally:
        set_default("true")
        wait_for("the default", lambda: admitted(claim, editor, name))


def test_the_guard_follows_the_classes_of_the_member(fleet, editor, eu):
    name, late = usable_tenant(fleet), unique("late")
    assert not admitted(claim, editor, name, late)
    with storage_class(eu, "example.com/disk", late):
        wait_for("the new class", lambda: admitted(claim, editor, name, late))
    with storage_class(eu, STATIC, late):
        wait_for("its static namesake", lambda: not admitted(claim, editor, name, late))


def test_a_volume_that_is_reserved_for_a_claim_binds_whatever_its_class(fleet, editor, eu):
    with storage_class(eu, "example.com/disk") as dynamic:
        name = usable_tenant(fleet)
        with static_volume(eu, "", claimRef={"namespace": name, "name": "mine"}) as volume:
            path = wait_for("it", lambda: admitted(claim, editor, name, dynamic, {"name": "mine"}))
            assert bound_volume(eu, path) == volume
            editor.delete(path)


def test_what_is_listed_is_usable_and_keeps_working_once_it_is_not(fleet, editor, eu):
    with storage_class(eu, STATIC) as static, static_volume(eu, static) as volume:
        listed = {
            "storageClasses": [static],
            "csiDrivers": ["secrets.example.com"],
            "volumeAttributesClasses": ["gold"],
        }
        name = usable_tenant(fleet, isolation=listed)
        bound = claim(editor, name, static)
        assert bound_volume(eu, bound) == volume
        tuned = claim(editor, name, static, volumeAttributesClassName="gold")
        inline = pod(editor, name, csi={"driver": "secrets.example.com"})
        with pytest.raises(StatusError, match=r"csiDrivers; allowed: secrets.example.com"):
            pod(editor, name, csi={"driver": "disk.example.com"})

        fleet.edit(name, isolation=None)

        wait_for("the default rules", lambda: not admitted(claim, editor, name, static))
        with pytest.raises(StatusError, match="csiDrivers; allowed: none"):
            pod(editor, name, csi={"driver": "secrets.example.com"})
        user = pod(editor, name, persistentVolumeClaim={"claimName": bound.rpartition("/")[2]})
        for path in (user, inline, tuned, bound):
            editor.merge(path, {"metadata": {"labels": {"still": "editable"}}})
            editor.delete(path)
        wait_for("the claim to go", lambda: not eu.api.find(bound))


def test_a_volume_attributes_class_must_be_listed_also_on_an_update(fleet, editor, eu):
    if int(eu.api.get("/version")["minor"].rstrip("+")) < 34:
        pytest.skip("before Kubernetes 1.34 the API server drops the field by default")
    name = usable_tenant(fleet, isolation={"volumeAttributesClasses": ["silver"]})
    path = claim(editor, name)
    wait_for("the binding", lambda: eu.api.get(path)["status"]["phase"] == "Bound")
    with pytest.raises(StatusError, match=r"gold is not in isolation.volumeAttributesClasses"):
        claim(editor, name, volumeAttributesClassName="gold")
    with pytest.raises(StatusError, match="allowed: silver"):
        editor.merge(path, {"spec": {"volumeAttributesClassName": "gold"}})
    assert editor.merge(path, {"spec": {"volumeAttributesClassName": "silver"}})


def test_a_cluster_can_list_an_inline_driver_for_every_tenant(fleet, editor):
    name = usable_tenant(fleet)

    def is_admitted():
        return admitted(lambda: pod(editor, name, csi={"driver": "mesh.example.com"}))

    assert not is_admitted()
    with fleet.cluster_with("eu", "platform", {"csiDrivers": ["mesh.example.com"]}):
        wait_for("the driver", is_admitted)
    wait_for("its removal", lambda: not is_admitted())


def test_a_namespace_that_an_earlier_release_annotated_gets_the_defaults(fleet, eu):
    name = usable_tenant(fleet)
    fleet.delete(name)
    fleet.await_gone(name)
    newer = ("csi-drivers", "long-lived-tokens", "volume-attributes-classes")
    annotations = {f"tenantry.io/{setting}": None for setting in newer}
    eu.api.merge(NAMESPACE.path(name), {"metadata": {"annotations": annotations}})

    assert claim(eu.api, name)
    assert pod(eu.api, name, emptyDir={})
    with pytest.raises(StatusError, match="csiDrivers; allowed: none"):
        pod(eu.api, name, csi={"driver": "disk.example.com"})


def test_observe_lists_static_claims_and_inline_drivers(fleet, editor, eu):
    name = unique("legacy")
    eu.api.create(NAMESPACE.path(), NAMESPACE.new({"name": name}))
    wait_for("the account", lambda: eu.api.find(SERVICE_ACCOUNT.path("default", name)))
    claim(eu.api, name, "manual")
    pod(eu.api, name, csi={"driver": "disk.example.com"})

    usable_tenant(fleet, name=name, adopt=True, enforcement="Observe")

    inline, static = wait_for("them", lambda: fleet.status(name)["clusters"][0].get("wouldRefuse"))
    assert "inline CSI driver disk.example.com" in inline
    assert "storage class manual is not allowed" in static
    assert claim(editor, name, "manual")
