import pytest
from pydantic import ValidationError

from federation.errors import Invalid
from federation.model.resource import unknown_spec
from federation.model.validation import validated
from tenants.kinds.tenant import Tenant
from tests.builders import tenant


def from_a_later_release():
    document = tenant(
        namespaces=["a", {"name": "b"}], members=[{"kind": "User", "name": "ada", "role": "owner"}]
    ).document()
    document["spec"]["hostnames"] = {"allowed": ["a.example.com"], "denied": None}
    document["spec"]["namespaces"][1]["ttl"] = "1h"
    document["spec"]["members"][0]["until"] = "2030"
    document["status"]["borrowed"] = 3
    return document


def test_fields_from_a_later_release_outlast_an_edit():
    document = from_a_later_release()

    edited = Tenant.from_document(document).with_metadata(labels={"a": "b"})

    document["metadata"]["labels"] = {"a": "b"}
    assert edited.document() == document
    assert sorted(edited.unknown_fields) == [
        "spec.hostnames",
        "spec.members[0].until",
        "spec.namespaces[1].ttl",
        "status.borrowed",
    ]


def test_only_an_unknown_field_in_the_spec_stops_a_controller():
    document = tenant().document()
    document["status"]["borrowed"] = 3
    stored = Tenant.from_document(document)

    assert unknown_spec(None, stored) is None
    assert stored.spec == tenant().spec
    assert "spec.hostnames" in unknown_spec(stored, Tenant.from_document(from_a_later_release()))


def test_a_user_still_cannot_write_an_unknown_field():
    with pytest.raises(Invalid, match=r"spec\.hostnames: unknown field"):
        validated(Tenant, from_a_later_release())


def test_a_known_field_is_still_checked_beside_an_unknown_one():
    document = from_a_later_release()
    document["spec"]["adopt"] = "perhaps"
    with pytest.raises(ValidationError, match="adopt"):
        Tenant.from_document(document)
